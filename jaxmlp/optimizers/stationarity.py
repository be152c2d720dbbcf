"""Whether a point is stationary, by a test that depends on no units; and which units would suit it.

With g the gradient and F the Fisher information, a step of -F⁻¹g promises to lower the objective
by ½ g·F⁻¹g. That gain is the same in any units of the parameters, and it is compared with the
rounding of the objective, which has the same unit.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxmlp._util import Array
from jaxmlp.core import AnyModel, Objective

# In machine epsilons, on a unit diagonal. It lets a model have parameters that are redundant.
RIDGE = 8
# The gain that is still rounding. A search that is stuck may stop further off, since along a
# narrow valley no single step of it gains more than one rounding.
ROUNDINGS, ROUNDINGS_IF_STUCK = 16, 256
# An exact fit has an objective of 0, so there the gain is compared with what a change of so many
# epsilons in every parameter would cost.
PARAMETER_ERROR = 2
# The outputs' errors in different cases mostly cancel. This share is left of about 64 cases.
UNCANCELLED = 1 / 8
# Parameters whose natural steps differ by this factor are too unlike to share one step length.
UNEVEN = 1e3


class Review(NamedTuple):
    """What the curvature says of a point."""

    is_stationary: Array
    is_uneven: Array  # whether the parameters need steps of very different sizes
    scale: Array  # for each parameter, a unit in which its curvature is about 1
    size: Array  # √Σ Fᵢᵢ wᵢ²: how far the outputs move if each parameter w moves by its own size


def rounding(value: Array, size: Array | None = None) -> Array:
    """How far rounding alone can move the difference of two objectives of about this `value`.

    Comparisons of objectives allow for it. Otherwise, in float32, they reject good steps. With
    the `size` of a `Review` it includes the rounding of the outputs, which dominates a close fit.
    """
    eps, value = jnp.finfo(value.dtype).eps, jnp.abs(value)
    if size is None:
        return 2 * eps * value
    of_outputs = eps * size * (UNCANCELLED * jnp.sqrt(value) + eps * size)
    return 2 * eps * value + jnp.where(size > 0, of_outputs, 0)


def review(
    objective: Objective, net: AnyModel, value: Array, gradient: Array, fisher: Array, stuck: Array
) -> Review:
    """`fisher` is the matrix, or only its diagonal."""
    flat, unravel = ravel_pytree(net)
    limits = jnp.finfo(flat.dtype)
    root = jnp.sqrt(jnp.abs(fisher if fisher.ndim == 1 else jnp.diag(fisher)))
    size = jnp.linalg.norm(root * flat)
    inert = root < limits.tiny**0.5  # its curvature has underflowed
    to_unit = jnp.where(inert, 0, 1 / root)

    allowed = jnp.where(stuck, ROUNDINGS_IF_STUCK, ROUNDINGS).astype(flat.dtype) * rounding(value)
    allowed += (PARAMETER_ERROR * limits.eps * size) ** 2
    # An inert parameter may be unused, like the bias of a dead unit. Or it may have run onto a
    # plateau, like a rate at which every exponential is 0. Only then does clearing it matter.
    cleared = objective.value(unravel(jnp.where(inert, 0, flat)))
    is_level = jnp.abs(cleared - value) <= ROUNDINGS * rounding(value, size)
    is_stationary = (_gain(fisher, gradient, to_unit) <= allowed) & (is_level | ~inert.any())

    # A parameter with little curvature would take huge steps, and land on such a plateau. So its
    # unit is cut until a step that could remove the whole objective changes it by its own size.
    natural, own = 1 / root, jnp.abs(flat) / jnp.sqrt(jnp.abs(value))
    scale = jnp.minimum(natural, jnp.where(own > 0, own, jnp.inf))
    scale = jnp.where(jnp.isfinite(scale) & (scale > 0), scale, 1)
    # Without the bound, every network with a saturated unit would count as uneven.
    bounded = jnp.minimum(natural, jnp.maximum(jnp.abs(flat), 1))
    is_uneven = bounded.max() > UNEVEN * bounded.min()
    has_size = jnp.isfinite(size)
    return Review(is_stationary & has_size, is_uneven, scale, jnp.where(has_size, size, 0))


def _gain(fisher: Array, gradient: Array, to_unit: Array) -> Array:
    """½ g·F⁻¹g, in units that give F a diagonal of ones. It is NaN if F curves downward."""
    whitened = to_unit * gradient
    if fisher.ndim == 2:
        ridge = RIDGE * jnp.finfo(fisher.dtype).eps * jnp.eye(len(fisher), dtype=fisher.dtype)
        matrix = to_unit[:, None] * fisher * to_unit[None] + ridge
        factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
        whitened = lax.linalg.triangular_solve(factor, whitened[:, None], left_side=True, lower=True)
    return jnp.sum(whitened**2) / 2
