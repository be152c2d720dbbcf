"""Whether a point is stationary, by a test that depends on no units; and which units would suit it.

With g the gradient and F the Fisher information, a step of -F⁻¹g promises to lower the objective
by ½ g·F⁻¹g. That gain is the same in any units of the parameters, and it is compared with the
rounding of the objective, which has the same unit.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxmlp._util import Array, trees
from jaxmlp.core import AnyModel, Objective
from jaxmlp.optimizers import lapack

# Added to a diagonal of ones, in machine epsilons for each parameter. It covers the rounding of a
# matrix that redundant parameters make singular.
RIDGE = 4
# The ridge of a model with a penalty lies between the first, for each parameter, and the second.
MIN_PENALISED_RIDGE, MAX_PENALISED_RIDGE = 2e-8, 0.01
NEARLY_FLAT = 0.25  # the nullity of a direction whose curvature is three times the ridge
NEWLY_FLAT = 0.5  # a rise in the nullity that means one more flat direction
SLOPE_ERROR = 4  # the rounding of a gradient, in epsilons of a typical case's
ROUNDINGS = 16  # a gain of no more than so many says nothing
# A search that is stuck may end further off, since along a narrow valley no single step of it gains
# more than one rounding. This is a share of the objective, by the bytes of the float type.
GAIN_IF_STUCK = {4: 5e-5, 8: 5e-11}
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
    nullity: Array  # about how many directions F cannot tell from flat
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
    objective: Objective,
    net: AnyModel,
    value: Array,
    gradient: Array,
    fisher: Array,
    *,
    stuck: Array,
    first_nullity: Array,
) -> Review:
    """`fisher` is the matrix, or only its diagonal. `first_nullity` is that of the start."""
    flat = ravel_pytree(net)[0]
    limits = jnp.finfo(flat.dtype)
    root = jnp.sqrt(jnp.abs(fisher if fisher.ndim == 1 else jnp.diag(fisher)))
    size = jnp.linalg.norm(root * flat)
    inert = root < limits.tiny**0.5  # its curvature has underflowed
    if_stuck = GAIN_IF_STUCK[flat.dtype.itemsize] * jnp.abs(value)
    allowed = jnp.where(stuck, if_stuck, ROUNDINGS * rounding(value))
    allowed += (PARAMETER_ERROR * limits.eps * size) ** 2

    # A penalty switches units off and merges them. F is then singular, and promises a gain for
    # moving a bias many times its own size, where the model no longer holds. A ridge discounts it.
    penalised = _is_penalised(objective, net, root)
    discount = jnp.fmin(allowed / (root * flat) ** 2, MAX_PENALISED_RIDGE)
    discount = jnp.where(penalised, discount + len(flat) * MIN_PENALISED_RIDGE, 0)
    ridge = len(flat) * RIDGE * limits.eps + discount
    # A slope without curvature, as under an absolute loss, still counts unless it underflows too.
    to_unit = jnp.where(inert, limits.eps / limits.tiny**0.5, 1 / root)
    gain, nullity, flat_slope = _gain_and_flatness(fisher, gradient, to_unit, ridge)

    # Without one, rounding hides what is left to gain along a flat direction. That is nothing if
    # the parameters are redundant. But a direction that has become flat is a valley along which
    # they run off, and one with a slope is not truly flat. An exact fit has nothing left.
    ran_off = nullity > first_nullity + NEWLY_FLAT
    slope_error = SLOPE_ERROR * limits.eps * jnp.sqrt(2 * jnp.abs(value))
    slopes = (nullity > NEARLY_FLAT) & (flat_slope > slope_error)
    hides_gain = (ran_off | slopes) & ~penalised & (jnp.abs(value) > allowed)
    on_plateau = fisher.ndim == 2 and _is_on_plateau(objective, net, inert, value, size)

    has_size = jnp.isfinite(size)
    is_stationary = (gain <= allowed) & has_size & ~(hides_gain | on_plateau)
    scale, is_uneven = _units(flat, value, root)
    return Review(is_stationary, nullity, is_uneven, scale, jnp.where(has_size, size, 0))


def _is_penalised(objective: Objective, net: AnyModel, root: Array) -> Array:
    """A penalty counts as none if it is lost in the rounding of its parameters' curvature."""
    flat, pull = ravel_pytree(net)[0], ravel_pytree(jax.grad(objective.penalty)(net))[0]
    lost = RIDGE * jnp.finfo(flat.dtype).eps * jnp.where(pull != 0, root * flat, 0) ** 2
    return jnp.sum(objective.penalty_share * jnp.abs(pull * flat) - lost) > 0


def _is_on_plateau(
    objective: Objective, net: AnyModel, inert: Array, value: Array, size: Array
) -> Array:
    """Whether inert parameters have no effect only here, like a rate at which every decay is 0.

    Then the objective is another with them at 0, and has a slope by them there. An unused
    parameter fails the first test, and a frozen one the second.
    """
    flat, unravel = ravel_pytree(net)
    cleared = trees.with_leaves_of(net, objective.penalty.fixed, unravel(jnp.where(inert, 0, flat)))
    other, slopes = objective.value_and_gradient(cleared)
    is_level = jnp.abs(other - value) <= ROUNDINGS * rounding(value, size)
    return ~is_level & jnp.any(inert & (ravel_pytree(slopes)[0] != 0))


def _gain_and_flatness(
    fisher: Array, gradient: Array, to_unit: Array, ridge: Array
) -> tuple[Array, Array, Array]:
    """The gain, the nullity, and the length of the gradient's part along flat directions.

    They are worked out in units that give F a diagonal of ones, and are NaN if F curves downward.
    """
    scaled, zero = to_unit * gradient, jnp.zeros((), fisher.dtype)
    if fisher.ndim == 1:
        return jnp.sum(scaled**2) / 2, zero, zero
    matrix = to_unit[:, None] * fisher * to_unit[None] + jnp.diag(ridge)
    # ridge / (F + ridge) keeps the flat directions and drops the others. Its trace counts them.
    sides = jnp.concatenate([scaled[:, None], jnp.diag(jnp.sqrt(ridge))], axis=1)
    whitened = lapack.whitened(matrix, sides)
    of_gradient, of_ridge = whitened[:, :1], whitened[:, 1:]
    flat_part = jnp.sqrt(ridge) * jnp.sum(of_ridge * of_gradient, axis=0)
    return jnp.sum(of_gradient**2) / 2, jnp.sum(of_ridge**2), jnp.linalg.norm(flat_part)


def _units(flat: Array, value: Array, root: Array) -> tuple[Array, Array]:
    """The `scale` and `is_uneven` of a `Review`, from the root of F's diagonal."""
    # A parameter with little curvature would take huge steps, and land on a plateau. So its unit
    # is cut until a step that could remove the whole objective changes it by its own size.
    own = jnp.abs(flat) / jnp.sqrt(jnp.abs(value))
    scale = jnp.minimum(1 / root, jnp.where(own > 0, own, jnp.inf))
    scale = jnp.where(jnp.isfinite(scale) & (scale > 0), scale, 1)
    # Without the bounds, a network with a saturated unit, or little noise, would count as uneven.
    reach = jnp.sqrt(jnp.maximum(jnp.abs(value), 1)) / root
    reach = jnp.minimum(reach, jnp.maximum(jnp.abs(flat), 1))
    return scale, reach.max() > UNEVEN * reach.min()
