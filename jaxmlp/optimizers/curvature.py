"""Second derivatives of an objective: (parameters, parameters), in the order of `ravel_pytree`."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxmlp._util import Array, Numeric, programs, scramble, trees
from jaxmlp.core import (
    CHUNK_CASES,
    AnyModel,
    Batch,
    Likelihood,
    Objective,
    Penalty,
    loss_trace,
    outputs_with_offset,
    summed,
    total_loss,
)

Scalar: TypeAlias = Callable[[Array], Array]
Product: TypeAlias = Callable[[Scalar, Array, Array], Array]  # its Hessian at a point × a vector

FEW = 32  # parameters or targets; with more, the Fisher information costs dozens of gradients
PROBES = 8  # of its diagonal, whose entries then have an error of about a half
SHORT_SUM = 128  # terms, whose roundings do no harm even if they add up
DITHER = 4  # roundings of a longer sum, by which its terms are made to differ


def hessian_matrix(objective: Objective, net: AnyModel) -> Array:
    flat, unravel = ravel_pytree(net)
    return objective.derivative(lambda f: jax.hessian(lambda flat: f(unravel(flat))), flat)


def fisher_matrix(objective: Objective, net: AnyModel) -> Array:
    """The Hessian, with the Fisher information Jᵀ F J in place of the likelihood's part."""

    def information(batch: Batch) -> Array:
        cases, weights = batch.cases, batch.weights[None]
        f = jnp.where(weights != 0, outputs_with_offset(net, cases), 0)
        about_f = jax.vmap(objective.likelihood.fisher, -1, -1)(f, cases.y)
        if cases.observed is not None:
            weights = weights * cases.observed
        about_f *= jnp.tile(weights, (len(f) // len(weights), 1))[None]
        jacobian = output_jacobian(net, cases.x)
        scaled = jnp.sum(about_f[:, :, None] * jacobian[None], axis=1)
        return jnp.einsum("opc,oqc->pq", jacobian, scaled, precision="highest")

    of_penalty = objective.penalty_share * penalty_hessian(objective.penalty, net)
    return summed(information, objective.batch) + of_penalty


def dithered(objective: Objective) -> Objective:
    """With case weights that differ by a few roundings of their sum.

    In a long sum of equal terms, as for a bias, every rounding errs the same way. That would make
    the Fisher information of redundant parameters indefinite.
    """
    weights = objective.batch.weights
    if len(weights) <= SHORT_SUM:
        return objective
    spread = DITHER * min(len(weights), CHUNK_CASES) * jnp.finfo(weights.dtype).eps
    weights *= 1 + spread * jnp.sin(jnp.arange(len(weights), dtype=weights.dtype))
    return replace(objective, batch=objective.batch._replace(weights=weights))


def curvature_diagonal(objective: Objective, net: AnyModel, times_hessian: Product) -> Array:
    """An estimate of the diagonal of Jᵀ H J, where H is the Hessian of the loss by the outputs.

    It is the mean square of Jᵀ z, where z is random and has the variances in H's diagonal. That
    costs a few gradients, and builds no matrix.
    """
    flat, unravel = ravel_pytree(net)

    def rough_diagonal(function: Scalar, at: Array) -> Array:
        """The Hessian's, in size, by Hutchinson's method. It is exact for a diagonal Hessian."""
        return jnp.abs(times_hessian(function, at, _signs(0, at)))

    def information(batch: Batch) -> Array:
        f, pull_back = jax.vjp(lambda flat: outputs_with_offset(unravel(flat), batch.cases), flat)
        about_f = rough_diagonal(lambda f: total_loss(objective.likelihood, f, batch), f)

        def add_probe(number: Array, total: Array) -> Array:
            return total + pull_back(jnp.sqrt(about_f) * _signs(number + 1, f))[0] ** 2

        return jax.lax.fori_loop(0, PROBES, add_probe, jnp.zeros_like(flat)) / PROBES

    of_penalty = rough_diagonal(lambda flat: objective.penalty(unravel(flat)), flat)
    return summed(information, objective.batch) + objective.penalty_share * of_penalty


def _by_autodiff(function: Scalar, at: Array, vector: Array) -> Array:
    return jax.grad(lambda at: jnp.sum(jax.grad(function)(at) * vector))(at)


def _by_differences(function: Scalar, at: Array, vector: Array) -> Array:
    step = jnp.finfo(at.dtype).eps ** 0.25 * jnp.maximum(jnp.abs(at).max(), 1)
    return (jax.grad(function)(at + step * vector) - jax.grad(function)(at)) / step


def _signs(draw: Numeric, like: Array) -> Array:
    places = jnp.arange(like.size, dtype=jnp.uint32).reshape(like.shape)
    bits = scramble(scramble(jnp.uint32(0), draw), places)
    return 2 * (bits >> 31).astype(like.dtype) - 1


def affordable_fisher(objective: Objective, net: AnyModel) -> Array:
    """The matrix for a small model, and otherwise a stand-in for its diagonal."""
    is_small = max(net.parameter_count, len(objective.batch.cases.y)) <= FEW
    # JAX raises these for a user's loss or penalty that has only a first derivative.
    with contextlib.suppress(TypeError, ValueError, NotImplementedError):
        if is_small:
            return fisher_matrix(dithered(objective), net)
        return curvature_diagonal(objective, net, _by_autodiff)
    return curvature_diagonal(objective, net, _by_differences)


def penalty_hessian(penalty: Penalty, net: AnyModel) -> Array:
    flat, unravel = ravel_pytree(net)
    if penalty.function is None:
        # A sum of squares has a diagonal Hessian, equal to its gradient at 1.
        return jnp.diag(ravel_pytree(jax.grad(penalty)(unravel(jnp.ones_like(flat))))[0])
    return jax.hessian(lambda flat: penalty(unravel(flat)))(flat)


def output_jacobian(net: AnyModel, x: Array) -> Array:
    """(outputs, parameters, cases), at inputs with cases last."""
    flat, unravel = ravel_pytree(net)

    def of_case(case: Array) -> Array:
        return jax.jacrev(lambda flat: unravel(flat).outputs(case[..., None])[:, 0])(flat)

    return jax.vmap(of_case, -1, -1)(x)


def output_derivatives(
    likelihood: Likelihood, f: np.ndarray, y: np.ndarray, expected: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Of each case's loss by its outputs: (cases, outputs), and (cases, outputs, outputs).

    These give a linear model's curvature for a few matrix products, and one compiled program
    serves tables of every size. `expected` asks for the Fisher information. `y` may hold NaN.
    """
    parts, code = [], partial(loss_trace, likelihood, f.shape[1], y.shape[1], np.dtype(float))
    with jax.enable_x64(True):
        likelihood = jax.tree.map(lambda field: np.asarray(field, float), likelihood)
        for first in range(0, len(f), CHUNK_CASES):
            rows = np.arange(first, first + CHUNK_CASES) % len(f)
            arguments = likelihood, f[rows], y[rows], np.asarray(expected)
            parts.append(programs.call(_output_derivatives, *arguments, code=code))
    slopes, curvatures = trees.concatenate(parts)
    return slopes[: len(f)], curvatures[: len(f)]


def _output_derivatives(
    likelihood: Likelihood, f: Array, y: Array, expected: Array
) -> tuple[Array, Array]:
    def of_case(f: Array, y: Array) -> tuple[Array, Array]:
        observed = jnp.resize(~jnp.isnan(y), f.shape)
        y = jnp.nan_to_num(y, nan=1)  # any possible value will do

        def loss(f: Array) -> Array:
            return jnp.sum(likelihood.loss(f, y))

        curvature = jnp.where(expected, likelihood.fisher(f, y), jax.hessian(loss)(f))
        both_observed = jnp.outer(observed, observed)
        return jnp.where(observed, jax.grad(loss)(f), 0), jnp.where(both_observed, curvature, 0)

    return jax.vmap(of_case)(f, y)
