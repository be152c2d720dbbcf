"""Second derivatives of an objective: (parameters, parameters), in the order of `ravel_pytree`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxmlp._util import Array, programs, scramble, trees
from jaxmlp.core import (
    CHUNK_CASES,
    AnyModel,
    Batch,
    Likelihood,
    Objective,
    Penalty,
    outputs_with_offset,
    summed,
)

FEW_PARAMETERS = 32  # with more, the Fisher information costs as much as dozens of gradients
PROBES = 8  # of its diagonal, whose entries then have an error of about a half


def hessian_matrix(objective: Objective, net: AnyModel) -> Array:
    flat, unravel = ravel_pytree(net)
    return objective.derivative(lambda f: jax.hessian(lambda flat: f(unravel(flat))), flat)


def _output_information(likelihood: Likelihood, net: AnyModel, batch: Batch) -> Array:
    """F, the weighted information of each case about its outputs: (outputs, outputs, cases)."""
    cases, weights = batch.cases, batch.weights[None]
    f = jnp.where(weights != 0, outputs_with_offset(net, cases), 0)
    about_f = jax.vmap(likelihood.fisher, -1, -1)(f, cases.y)
    if cases.observed is not None:
        weights = weights * cases.observed
    return about_f * jnp.tile(weights, (len(f) // len(weights), 1))[None]


def fisher_matrix(objective: Objective, net: AnyModel) -> Array:
    """The Hessian, with the Fisher information Jᵀ F J in place of the likelihood's part."""

    def information(batch: Batch) -> Array:
        about_f = _output_information(objective.likelihood, net, batch)
        jacobian = output_jacobian(net, batch.cases.x)
        scaled = jnp.sum(about_f[:, :, None] * jacobian[None], axis=1)
        return jnp.einsum("opc,oqc->pq", jacobian, scaled, precision="highest")

    of_penalty = objective.penalty_share * penalty_hessian(objective.penalty, net)
    return summed(information, objective.batch) + of_penalty


def fisher_diagonal(objective: Objective, net: AnyModel) -> Array:
    """An estimate of the diagonal of `fisher_matrix`, for the cost of a few gradients.

    It is the mean square of Jᵀ z, where z is random and has the variances in F's diagonal.
    """
    flat, unravel = ravel_pytree(net)

    def information(batch: Batch) -> Array:
        about_f = _output_information(objective.likelihood, net, batch)
        root = jnp.sqrt(jnp.abs(jnp.diagonal(about_f).T))
        _, pull_back = jax.vjp(lambda flat: unravel(flat).outputs(batch.cases.x), flat)
        places = jnp.arange(root.size, dtype=jnp.uint32).reshape(root.shape)

        def add_probe(number: Array, total: Array) -> Array:
            bits = scramble(scramble(jnp.uint32(0), number), places)
            uniform = bits.astype(root.dtype) / 2.0**31 - 1  # with a variance of 1/3
            return total + pull_back(root * uniform)[0] ** 2

        return jax.lax.fori_loop(0, PROBES, add_probe, jnp.zeros_like(flat)) * (3 / PROBES)

    # The sums of the Hessian's rows, which are its diagonal if it has a term for each parameter.
    slope = jax.grad(lambda flat: objective.penalty(unravel(flat)))
    of_penalty = jax.grad(lambda flat: jnp.sum(slope(flat)))(flat)
    return summed(information, objective.batch) + objective.penalty_share * jnp.abs(of_penalty)


def affordable_fisher(objective: Objective, net: AnyModel) -> Array:
    """The matrix for a model with few parameters, and otherwise its diagonal."""
    few = net.parameter_count <= FEW_PARAMETERS
    return (fisher_matrix if few else fisher_diagonal)(objective, net)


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
    parts = []
    with jax.enable_x64(True):
        likelihood = jax.tree.map(lambda field: np.asarray(field, float), likelihood)
        for first in range(0, len(f), CHUNK_CASES):
            rows = np.arange(first, first + CHUNK_CASES) % len(f)
            arguments = likelihood, f[rows], y[rows], np.asarray(expected)
            parts.append(programs.call(_output_derivatives, *arguments))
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
