"""What training minimises: minus the log likelihood, plus a penalty on the weights."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from jaxmlp._src.base import settings, trees
from jaxmlp._src.base.cases import (
    Batch,
    Cases,
    as_arguments,
    as_batch,
    piece_count,
    sum_over_targets,
    summed,
)
from jaxmlp._src.base.settings import PerLayer
from jaxmlp._src.base.stacks import Net, over_members
from jaxmlp._src.base.types import Array, ArrayLike, Numeric, Tree
from jaxmlp._src.core.likelihood import Likelihood, as_likelihood
from jaxmlp._src.core.network import AnyModel

PenaltyLike: TypeAlias = object  # λ for each layer or for all, or a function of the model


@over_members
def objective(
    net: AnyModel,
    x: ArrayLike,
    y: ArrayLike,
    likelihood: Likelihood | str,
    penalty: PenaltyLike = 0.0,
    *,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    key: Array | None = None,
    assume_finite: bool = False,
) -> Array:
    """`nll` + `l2_penalty`, less the terms that no parameter affects. Training differentiates this.

    With `Gaussian(sd=1)` it is ½Σ(y - f)² + Σ λ × weight². The arguments are those of `nll`, and:

    Args:
        penalty: as in `l2_penalty`; or a function of one model, whose value is added.
        key: turns on the dropout, or other noise, of a `Model` that is `stochastic`.
        assume_finite: whether the cases of weight 0 surely hold no NaN, and need no masking.

    >>> net = jm.init(0, (1, 3, 1), scale=0.0)
    >>> float(jm.objective(net, [[0.0]], [3.0], jm.Gaussian()))
    4.5
    """
    likelihood = as_likelihood(likelihood)
    batch = as_batch(net, x, y, likelihood, sample_weight, offset, assume_finite)
    f = outputs_with_offset(net, batch.cases, key)
    if not isinstance(penalty, Penalty):
        penalty = as_penalty(penalty, net).sparing_fixed(net, jnp.moveaxis(batch.cases.x, -1, 0))
    return total_loss(likelihood, f, batch) + penalty(net)


@over_members
def nll(
    net: AnyModel,
    x: ArrayLike,
    y: ArrayLike,
    likelihood: Likelihood | str,
    *,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Array:
    """Minus the log likelihood, summed over cases, with its constants: -Σ cᵢ log p(yᵢ | f(xᵢ)).

    Args:
        net: a `Network` or `Model`; or a stack, which gives one value per member.
        x: (cases, inputs).
        y: (cases, targets); with one target, (cases,) too.
        likelihood: a `Likelihood`, or the lower-case name of a built-in one.
        sample_weight: c, as (cases,) or (cases, targets). A case of weight 0 is as good as deleted.
        offset: (cases,) or (cases, outputs), added to the outputs.

    >>> net = jm.init(0, (1, 3, 1), scale=0.0)
    >>> round(float(jm.nll(net, [[0.0]], [1], jm.Bernoulli())), 4)  # log 2
    0.6931
    """
    likelihood = as_likelihood(likelihood)
    batch = as_batch(net, x, y, likelihood, sample_weight, offset)
    loss = total_loss(likelihood, outputs_with_offset(net, batch.cases), batch)
    return loss + jnp.sum(batch.weights * case_constants(likelihood, batch.cases))


def outputs_with_offset(net: AnyModel, cases: Cases, key: Array | None = None) -> Array:
    f = net.outputs(cases.x, key)
    return f if cases.offset is None else f + cases.offset


def total_loss(likelihood: Likelihood, f: Array, batch: Batch) -> Array:
    # An output that overflows on a case of weight 0 must not reach the gradient.
    f = jnp.where(batch.weights[None] != 0, f, 0)
    return jnp.sum(batch.weights * case_losses(likelihood, f, batch.cases))


def case_losses(likelihood: Likelihood, f: Array, cases: Cases) -> Array:
    """(cases,), from outputs of shape (outputs, cases)."""
    losses = jax.vmap(likelihood.loss, -1, -1)(f, cases.y)
    return sum_over_targets(losses, cases, len(f), f"{type(likelihood).__name__}.loss")


def case_constants(likelihood: Likelihood, cases: Cases) -> Array:
    constants = jax.vmap(lambda y: jnp.full_like(y, likelihood.constant(y)), -1, -1)(cases.y)
    return sum_over_targets(constants, cases, 1, f"{type(likelihood).__name__}.constant")


@over_members
def l2_penalty(net: AnyModel, penalty: PerLayer) -> Array:
    """Σ λ × weight², with one λ, or a tuple of one per layer. Biases are free. A scalar per member.

    >>> net = jm.Network(([[1.0, 2.0]], [[3.0], [0.0]]), ([9.0, 9.0], [9.0]))
    >>> float(jm.l2_penalty(net, (1.0, 10.0)))
    95.0
    """
    return as_penalty(penalty, net)(net)


@trees.register
@dataclass(frozen=True, eq=False)
class Penalty:
    """A λ for each layer, or else the user's function. As a pytree, it has its λs traced."""

    strengths: tuple[Numeric, ...] = ()
    function: Callable[[Any], Numeric] | None = field(default=None, metadata=trees.STATIC)
    fixed: tuple[int, ...] = field(default=(), metadata=trees.STATIC)  # leaves that never move

    def sparing_fixed(self, net: AnyModel, x: Array) -> "Penalty":
        """Without a pull on the arrays that the model holds fixed, for inputs like `x`."""
        return replace(self, fixed=net.fixed_arrays(x, self.function))

    def __call__(self, net: AnyModel) -> Array:
        if self.function is not None:
            if self.fixed:
                net = trees.with_leaves_of(jax.lax.stop_gradient(net), self.fixed, net)
            return settings.penalty_value(self.function(net), net)
        pairs = enumerate(zip(jax.tree.leaves(net), net.groups()))
        leaves = (pair for position, pair in pairs if position not in self.fixed)
        terms = (self.strengths[g.layer] * jnp.sum(w**2) for w, g in leaves if g.role == "weight")
        return settings.penalty_value(sum(terms), net)


def as_penalty(penalty: PenaltyLike, net: AnyModel) -> Penalty:
    if callable(penalty):
        return penalty if isinstance(penalty, Penalty) else Penalty(function=penalty)
    has_weights = any(group.role == "weight" for group in net.groups())
    return Penalty(settings.penalty_strengths(penalty, net.layer_count, has_weights))


@trees.register
@dataclass(frozen=True, eq=False)
class Objective:
    """What an optimiser sees: `objective` on one batch, as a function of the parameters alone.

    In training it is per case: the case weights and the penalty are divided by the total weight.
    """

    likelihood: Likelihood
    penalty: Penalty
    batch: Batch
    penalty_share: Numeric = 1.0
    key: Array | None = None  # for a model that is random
    step: Numeric = 0  # members that train together share it, so a branch on it stays a branch

    def value(self, net: AnyModel) -> Array:
        return self.derivative(lambda function: function, net)

    def gradient(self, net: Net) -> Net:
        return self.derivative(jax.grad, net)

    def value_and_gradient(self, net: Net) -> tuple[Array, Net]:
        return self.derivative(jax.value_and_grad, net)

    def derivative(self, transform: Callable[..., Callable[..., Tree]], at: object) -> Tree:
        """Such as `jax.grad`. A large batch is taken in pieces, which share the penalty."""
        share = self.penalty_share / piece_count(self.batch)
        penalty = Penalty(function=lambda net: share * self.penalty(net))

        def of_piece(piece: Batch) -> Tree:
            fixed: dict[str, Any] = {"likelihood": self.likelihood, "penalty": penalty}
            fixed |= as_arguments(piece)
            return transform(lambda net: objective(net, **fixed, key=self.key))(at)

        return summed(of_piece, self.batch)
