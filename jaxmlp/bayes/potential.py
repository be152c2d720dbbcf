"""The potential energy of a draw, which is minus its log posterior density.

The training loop's objective is this energy per case. Dividing by `penalty_share`, which is
1 / the number of cases, gives the total again.
"""

import jax.numpy as jnp

from jaxmlp._util import Array
from jaxmlp.bayes.draw import Draw
from jaxmlp.core import (
    Batch,
    Likelihood,
    Objective,
    case_constants,
    case_losses,
    outputs_with_offset,
    summed,
)
from jaxmlp.likelihoods import with_noise


def likelihood_of(draw: Draw, objective: Objective) -> Likelihood:
    """The likelihood, with the draw's noise level if that is being sampled."""
    given = objective.likelihood
    return given if draw.learned is None else with_noise(given, draw.learned)


def potential_change(objective: Objective, old: Draw, new: Draw) -> Array:
    """The potential energy of `new` minus that of `old`, without the hyperparameters' priors."""
    prior_change = objective.penalty(new) - objective.penalty(old)
    return likelihood_change(objective, old, new) + prior_change


def likelihood_change(objective: Objective, old: Draw, new: Draw) -> Array:
    """The part of that which is minus the log likelihood.

    The difference is taken case by case, since that of two totals would be lost in rounding.
    """
    same_noise = old.learned is new.learned

    def negative_log_likelihoods(draw: Draw, batch: Batch) -> Array:
        likelihood = likelihood_of(draw, objective)
        losses = case_losses(likelihood, outputs_with_offset(draw, batch.cases), batch.cases)
        if same_noise:  # the normalising constants cancel
            return losses
        return losses + case_constants(likelihood, batch.cases)

    def mean_change(batch: Batch) -> Array:
        changes = negative_log_likelihoods(new, batch) - negative_log_likelihoods(old, batch)
        return jnp.sum(batch.weights * changes)

    return summed(mean_change, objective.batch) / objective.penalty_share
