"""The derivative of an optimum by whatever its objective depends on.

At an optimum w the gradient g(w, λ) is 0, whatever λ is. So H dw + (∂g/∂λ) dλ = 0, where H is the
Hessian. One linear solve then gives dw, and it does not matter how the optimiser got there.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jax.scipy.sparse.linalg import cg

from jaxmlp._util import Array
from jaxmlp.core.model import Net
from jaxmlp.core.objective import Objective
from jaxmlp.core.xla import dot

Linear = Callable[[Array], Array]

# The most parameters for which a parameters × parameters matrix, such as the Hessian, is built.
DENSE_LIMIT = 2_000
# A direction is flat if its curvature is below this share of the largest, by the float's bytes.
FLAT = {4: 1e-6, 8: 1e-10}
MOST_RESIDUAL = 1e-3  # of an iterative solve, relative to its right side


def as_optimum(objective: Objective, net: Net) -> Net:
    """`net`, with the derivative of an optimum."""
    flat, unravel = ravel_pytree(net)

    def gradient(flat: Array) -> Array:
        return ravel_pytree(objective.gradient(unravel(flat)))[0]

    solve = _solve_directly if len(flat) <= DENSE_LIMIT else _solve_iteratively
    return unravel(lax.custom_root(gradient, flat, lambda _, found: found, solve))


def _solve_directly(times_hessian: Linear, right: Array) -> Array:
    """The pseudo-inverse makes no move along a flat direction, such as a dead unit's bias."""
    hessian = jax.lax.map(times_hessian, jnp.eye(len(right), dtype=right.dtype), batch_size=64)
    return dot(jnp.linalg.pinv(hessian, rtol=FLAT[right.dtype.itemsize], hermitian=True), right)


def _solve_iteratively(times_hessian: Linear, right: Array) -> Array:
    """Conjugate gradient, which never enters a flat direction. If it fails, the result is NaN."""

    def solve(times_hessian: Linear, right: Array) -> Array:
        found, _ = cg(times_hessian, right, tol=FLAT[right.dtype.itemsize] ** 0.75)
        residual = jnp.linalg.norm(times_hessian(found) - right)
        return jnp.where(residual <= MOST_RESIDUAL * jnp.linalg.norm(right), found, jnp.nan)

    return lax.custom_linear_solve(times_hessian, right, solve, symmetric=True)
