"""The per-case arrays, and what the likelihood makes of them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxmlp._src.base.types import Array
from jaxmlp._src.model.likelihoods import Categorical, Likelihood, targets_for
from jaxmlp._src.model.network import Network, as_inputs


class Cases(NamedTuple):
    """Arrays with one row per case; or, after `cases_last`, one column."""

    x: Array  # (cases, inputs)
    y: Array  # (cases, targets)
    offset: Array | None = None  # (cases, outputs)
    observed: Array | None = None  # (cases, targets): 0 where a single target is missing


def as_targets(y: Array, cases: int, targets: int) -> Array:
    """`y` as (cases, targets), so that it can never broadcast to (cases, cases)."""
    shaped = y[:, None] if y.ndim == 1 else y
    if shaped.shape != (cases, targets):
        wanted = f"({cases},)" if targets == 1 else f"({cases}, {targets})"
        raise ValueError(f"y must have shape {wanted} to match x and the outputs, not {y.shape}.")
    return shaped


def as_offset(offset: Array, cases: int, outputs: int, likelihood: Likelihood) -> Array:
    """`offset` as (cases, outputs). One per case, or per target, shifts the means alone."""
    if offset.shape == (cases, outputs):
        return offset
    targets = targets_for(likelihood, outputs)
    if isinstance(likelihood, Categorical) or offset.shape not in (
        (cases,),
        (cases, 1),
        (cases, targets),
    ):
        wanted = f"({cases},)" if outputs == 1 else f"({cases}, {outputs})"
        raise ValueError(f"offset must have shape {wanted}, not {offset.shape}.")
    xp = offset.__array_namespace__()
    means = xp.broadcast_to(offset.reshape(cases, -1), (cases, targets))
    return xp.pad(means, ((0, 0), (0, outputs - targets)))


def as_cases(
    net: Network, x: Array, y: Array, likelihood: Likelihood, offset: Array | None
) -> Cases:
    """Check the shapes against the network. The values may be traced."""
    dtype = jnp.result_type(net.weights[0])
    inputs, *_, outputs = net.sizes
    x = as_inputs(jnp.asarray(x, dtype), inputs)
    y = as_targets(jnp.asarray(y, dtype), len(x), targets_for(likelihood, outputs))
    if offset is not None:
        offset = as_offset(jnp.asarray(offset, dtype), len(x), outputs, likelihood)
    return Cases(x, y, offset)


def as_weights(sample_weight: Any, cases: Cases) -> Array:
    if sample_weight is None:
        return jnp.ones(len(cases.x), cases.x.dtype)
    weights = jnp.asarray(sample_weight, cases.x.dtype)
    if weights.shape != (len(cases.x),):
        raise ValueError(f"sample_weight must have shape ({len(cases.x)},), not {weights.shape}.")
    return weights


def blank_unused(cases: Cases, weights: Array) -> Cases:
    """Zero the rows of weight 0: a NaN there would reach the gradient as 0 × NaN."""
    return jax.tree.map(lambda values: jnp.where(weights[:, None] != 0, values, 0), cases)


def cases_last(cases: Cases) -> Cases:
    return jax.tree.map(jnp.transpose, cases)


def with_offset(f: Array, cases: Cases) -> Array:
    return f if cases.offset is None else f + cases.offset


def case_losses(likelihood: Likelihood, f: Array, cases: Cases) -> Array:
    """The loss of each case, from outputs (outputs, cases) and cases-last arrays."""
    return _sum_observed(jax.vmap(likelihood.loss, -1, -1)(f, cases.y), cases)


def case_constants(likelihood: Likelihood, cases: Cases) -> Array:
    def constant(y: Array) -> Array:
        return jnp.broadcast_to(likelihood.constant(y), y.shape).astype(y.dtype)

    return _sum_observed(jax.vmap(constant, -1, -1)(cases.y), cases)


def _sum_observed(terms: Array, cases: Cases) -> Array:
    terms = jnp.atleast_2d(terms)
    return jnp.sum(terms if cases.observed is None else terms * cases.observed, axis=0)
