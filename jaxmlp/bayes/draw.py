"""One state of a Markov chain, in the form that the training loop moves and records.

Its potential energy is minus its log posterior density. The loop's objective is this energy per
case. Dividing by `penalty_share`, which is 1 / the number of cases, gives the total again.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import Array, Numeric, trees
from jaxmlp.core import (
    AnyModel,
    Batch,
    Group,
    Likelihood,
    Objective,
    VectorLayout,
    case_constants,
    case_losses,
    in_arrays,
    outputs_with_offset,
    summed,
)
from jaxmlp.likelihoods import with_noise

OwnPrior: TypeAlias = Callable[[Any], Numeric]  # minus the log density of one model


@trees.register
@dataclass(frozen=True, eq=False)
class Draw(AnyModel):
    """A model with its hyperparameters. Its parameters are one vector, which compiles faster."""

    flat: Array  # (parameters,), in the order of `ravel_pytree`
    scales: Array  # (parameters,): each one's prior sd
    learned: Array | None  # (targets,): the noise level or dispersion, if it is being sampled
    layout: VectorLayout = field(metadata=trees.STATIC)
    fixed: tuple[int, ...] = field(metadata=trees.STATIC)  # the model's unsampled leaves

    @property
    def net(self) -> AnyModel:
        return self.layout.unravel(self.flat)

    def outputs(self, x: Array, key: Array | None = None) -> jax.Array:
        f = self.net.outputs(x)
        # Without the barrier, XLA puts the few classes on the last axis of a softmax's gradient,
        # which is far slower.
        return jax.lax.optimization_barrier(f) if len(f) > 1 else f

    def groups(self) -> list[Group]:
        return [Group(0, "other") for _ in jax.tree.leaves(self)]

    @property
    def stack_shape(self) -> tuple[int, ...]:
        return self.flat.shape[:-1]

    def where_sampled(self, values: Array) -> Array:
        """`values`, (parameters,), with 0 for those of the fixed arrays."""
        if not self.fixed:
            return values
        return jnp.where(in_arrays(self._net_shapes(), self.fixed), 0, values)

    def input_type(self, x: Array) -> np.dtype:
        return self._net_shapes().input_type(x)

    def _net_shapes(self) -> AnyModel:
        return jax.eval_shape(lambda draw: draw.net, self)

    def unit_count(self, x: Array) -> int:
        return self._net_shapes().unit_count(x)


@dataclass(frozen=True)
class PriorEnergy:
    """Minus the log prior density of a draw's parameters: Gaussian, given their scales, or `own`.

    Unlike closures, two of these are equal if their functions are, and share a compiled program.
    """

    own: OwnPrior | None

    def __call__(self, draw: Draw) -> Numeric:
        if self.own is not None:
            return self.own(draw.net)
        return jnp.sum(draw.where_sampled(draw.flat) ** 2 * (0.5 / draw.scales**2))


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
