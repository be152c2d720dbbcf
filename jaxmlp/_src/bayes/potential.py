"""The potential energy of a draw, which is minus its log posterior density.

The training loop's objective is this energy per case. Dividing by `penalty_share`, which is
1 / the number of cases, gives the total again.
"""

import jax.numpy as jnp

from jaxmlp._src.base.types import Array
from jaxmlp._src.bayes.draw import Draw
from jaxmlp._src.objective.cases import case_constants, case_losses
from jaxmlp._src.objective.likelihood import Likelihood
from jaxmlp._src.objective.surface import Batch, Surface, summed


def likelihood_of(draw: Draw, surface: Surface) -> Likelihood:
    """The likelihood, with the draw's noise level if that is being sampled."""
    given = surface.likelihood
    return given if draw.learned is None else given.with_learned(draw.learned)


def potential_change(surface: Surface, old: Draw, new: Draw) -> Array:
    """The potential energy of `new` minus that of `old`, without the hyperparameters' priors.

    The difference is taken case by case, since that of two totals would be lost in rounding.
    """
    same_noise = old.learned is new.learned

    def negative_log_likelihoods(draw: Draw, batch: Batch) -> Array:
        likelihood = likelihood_of(draw, surface)
        losses = case_losses(likelihood, surface.outputs(draw, batch.cases), batch.cases)
        if same_noise:  # the normalising constants cancel
            return losses
        return losses + case_constants(likelihood, batch.cases)

    def likelihood_change(batch: Batch) -> Array:
        changes = negative_log_likelihoods(new, batch) - negative_log_likelihoods(old, batch)
        return jnp.sum(batch.weights * changes)

    prior_change = surface.energy(new) - surface.energy(old)
    return (summed(likelihood_change, surface.batch) + prior_change) / surface.penalty_share
