"""What training minimises: minus the log likelihood, plus a penalty on the weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import Array, ArrayLike, Numeric, Tree, trees
from jaxmlp.core.batches import chunk_size, summed
from jaxmlp.core.cases import Batch, Cases, as_batch
from jaxmlp.core.likelihood import Likelihood, as_likelihood
from jaxmlp.core.members import PerLayer, per_layer
from jaxmlp.core.model import AnyModel, Net, over_members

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
    if not isinstance(penalty, Penalty):
        penalty = as_penalty(penalty, net).sparing_fixed(net, jnp.moveaxis(batch.cases.x, -1, 0))
    return batch_loss(net, likelihood, batch, key) + penalty(net)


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
    constant = jnp.sum(batch.weights * case_constants(likelihood, batch.cases))
    return batch_loss(net, likelihood, batch) + constant


def batch_loss(
    net: AnyModel, likelihood: Likelihood, batch: Batch, key: Array | None = None
) -> Array:
    """Σ cᵢ Eᵢ. `objective`, `nll` and every step of training call this."""
    return total_loss(likelihood, outputs_with_offset(net, batch.cases, key), batch)


def outputs_with_offset(net: AnyModel, cases: Cases, key: Array | None = None) -> Array:
    f = net.outputs(cases.x, key)
    return f if cases.offset is None else f + cases.offset


def total_loss(likelihood: Likelihood, f: Array, batch: Batch) -> Array:
    chex.assert_shape(batch.weights, f.shape[1:])
    # An output that overflows on a case of weight 0 must not reach the gradient.
    f = jnp.where(batch.weights[None] != 0, f, 0)
    return jnp.sum(batch.weights * case_losses(likelihood, f, batch.cases))


def case_losses(likelihood: Likelihood, f: Array, cases: Cases) -> Array:
    """One for each case, from outputs with cases last."""
    chex.assert_shape([f, cases.y], (None, cases.y.shape[-1]))
    losses = jax.vmap(likelihood.loss, -1, -1)(f, cases.y)
    return _sum_over_targets(losses, cases, len(f), f"{type(likelihood).__name__}.loss")


def case_constants(likelihood: Likelihood, cases: Cases) -> Array:
    constants = jax.vmap(lambda y: jnp.full_like(y, likelihood.constant(y)), -1, -1)(cases.y)
    return _sum_over_targets(constants, cases, 1, f"{type(likelihood).__name__}.constant")


def _sum_over_targets(terms: Array, cases: Cases, outputs: int, source: str) -> Array:
    """(cases,), from what `source` gave for each case. Missing targets are left out."""
    rows = jnp.atleast_2d(terms)
    if rows.ndim > 2 or len(rows) not in (1, len(cases.y), outputs):
        raise ValueError(
            f"{source} must return shape {cases.y.shape[:1]}, one number for each target of one "
            f"case, not {terms.shape[:-1]}."
        )
    if cases.observed is not None:
        rows = jnp.where(cases.observed != 0, cases.observed * rows, 0)
    return jnp.sum(rows, axis=0)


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
        dtype = jax.dtypes.canonicalize_dtype(trees.float_type(net))
        if self.function is None:
            pairs = enumerate(zip(jax.tree.leaves(net), net.groups()))
            free = ((w, g) for i, (w, g) in pairs if g.role == "weight" and i not in self.fixed)
            return jnp.asarray(sum(self.strengths[g.layer] * jnp.sum(w**2) for w, g in free), dtype)
        if self.fixed:
            net = trees.with_leaves_of(jax.lax.stop_gradient(net), self.fixed, net)
        value = jnp.asarray(self.function(net), dtype)
        if value.ndim:
            raise ValueError(f"penalty must return one number, not shape {value.shape}.")
        return value


def as_penalty(penalty: PenaltyLike, net: AnyModel) -> Penalty:
    if callable(penalty):
        return penalty if isinstance(penalty, Penalty) else Penalty(function=penalty)
    strengths = per_layer("penalty", penalty, net.layer_count)
    if all(group.role not in ("weight", "gain") for group in net.groups()) and (
        trees.is_traced(strengths) or any(map(np.any, jax.tree.leaves(strengths)))
    ):
        raise ValueError(
            "penalty applies to weights: arrays with two or more axes, or with a name such as w. "
            "This model has none, so pass a function: penalty=lambda net: ..."
        )
    return Penalty(strengths)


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
        """Such as `jax.grad`. A large batch is taken in chunks, which share the penalty."""
        cases = self.batch.weights.shape[-1]
        share = self.penalty_share / max(math.ceil(cases / chunk_size(cases)), 1)

        def on_chunk(chunk: Batch, net: AnyModel) -> Array:
            return batch_loss(net, self.likelihood, chunk, self.key) + share * self.penalty(net)

        return summed(lambda chunk: transform(partial(on_chunk, chunk))(at), self.batch)
