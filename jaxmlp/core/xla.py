"""Quicker forms of three formulas: tanh(a), log(1 + exp(a)), and wᵀz + b.

Nothing here is part of the method. Each is arranged for the compiler, XLA, and tested against the
plain formula.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jaxmlp._util import Array, Numeric, numpy_for

Arguments = tuple[Array, ...]

# Accelerators would otherwise round the factors to about three digits.
dot = functools.partial(jnp.matmul, precision="highest")

# tanh(a) / a as a ratio of polynomials in a², fitted on ±8 to a relative error of 1.5e-7.
NUMERATOR = 1.147514783e-05, 2.955810890e-03, 1.293035773e-01, 1.0
DENOMINATOR = 2.473243497e-07, 2.393153751e-04, 2.383579843e-02, 4.626361193e-01, 1.0
LARGEST_SQUARE = 64

# From this release, the gradient of a product with one column is quicker as a plain sum.
SLOW_VECTOR_PRODUCTS = jax.__version_info__ >= (0, 12)
FEW_INPUTS, FEW_UNITS = 2, 4  # so few are quicker added one by one than by a matrix product


def any_dot(left: Array, right: Array) -> Array:
    """`dot`, for code that also runs in NumPy."""
    return left @ right if numpy_for(left, right) is np else dot(left, right)


@jax.jit
def tanh(a: Array) -> Array:
    """XLA's own takes a third of a step. In float32, this is as exact and quicker."""
    return _rational_tanh(a) if a.dtype == np.float32 else jnp.tanh(a)


@jax.custom_jvp
def _rational_tanh(a: Array) -> Array:
    # Unlike `clip`, each `where` is one instruction, and still lets a NaN through.
    square = jnp.where(a * a > LARGEST_SQUARE, LARGEST_SQUARE, a * a)
    top, bottom = a * polynomial(NUMERATOR, square), polynomial(DENOMINATOR, square)
    top = jnp.where(top > bottom, bottom, top)
    return jnp.where(top < -bottom, -bottom, top) / bottom  # last, or XLA splits the kernel there


_rational_tanh.defjvps(lambda tangent, z, _: tangent * (1 - z * z))


def polynomial(coefficients: tuple[float, ...], at: Numeric) -> Numeric:
    """By Horner's rule, with the highest power first."""
    total: Numeric = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * at + coefficient
    return total


def transposed(matrix: Array) -> jax.Array:
    """For a left factor. If it is not written out first, the product goes to a slower library."""
    return jax.lax.optimization_barrier(matrix.mT)


def softplus(a: Array) -> Array:
    """log(1 + exp(a)), whose gradient needs no logarithm."""
    if isinstance(a, jax.Array):
        return _softplus(a)
    return np.maximum(a, 0) + np.log1p(np.exp(-abs(a)))  # quicker than np.logaddexp


_softplus = jax.custom_jvp(lambda a: jnp.logaddexp(a, 0))
_softplus.defjvps(lambda tangent, _, a: tangent * jax.nn.sigmoid(a))


def affine(weights: Array, bias: Array, z: Array, reads_inputs: bool = False) -> jax.Array:
    """wᵀz + b: summed inputs (fan_out, cases) from values (fan_in, cases).

    `reads_inputs` marks a hidden layer whose `z` is x, which takes no gradient in training.
    """
    if reads_inputs and len(z) <= FEW_INPUTS:
        # Without a matrix product, XLA fuses the layer into one kernel, and its gradient into few.
        start = jnp.broadcast_to(bias[:, None], (len(bias), z.shape[1]))
        return sum((w[:, None] * row[None] for w, row in zip(weights, z)), start)
    if reads_inputs:
        return _input_affine(weights, bias, z)
    if SLOW_VECTOR_PRODUCTS and weights.shape[1] == 1:
        return _weighted_sum(weights, z) + bias[:, None]
    return dot(weights.T, z) + bias[:, None]


_input_affine = jax.custom_jvp(lambda weights, bias, x: affine(weights, bias, x))


@functools.partial(_input_affine.defjvp, symbolic_zeros=True)
def _input_affine_jvp(primals: Arguments, tangents: Arguments) -> tuple[Array, Array]:
    # As the weight of an input that is always 1, the bias gets its gradient from the weights'
    # matrix product. XLA's own sum over cases would take a third of the step.
    (weights, bias, x), (*changes, dx) = primals, tangents
    dw, db = (jnp.zeros(d.shape, d.dtype) if isinstance(d, SymbolicZero) else d for d in changes)
    ones = jnp.ones((1, x.shape[1]), x.dtype)
    change = dot(jnp.concatenate([dw, db[None]]).T, jnp.concatenate([x, ones]))
    if not isinstance(dx, SymbolicZero):
        change += dot(weights.T, dx)
    return affine(weights, bias, x), change


@jax.custom_jvp
def _weighted_sum(weights: Array, z: Array) -> jax.Array:
    if 0 < len(z) <= FEW_UNITS:
        terms = (w[:, None] * row for w, row in zip(weights, z[:, None]))
        return jax.lax.optimization_barrier(sum(terms))
    return dot(weights.T, z)


@_weighted_sum.defjvp
def _weighted_sum_jvp(primals: Arguments, tangents: Arguments) -> tuple[Array, Array]:
    (weights, z), (dw, dz) = primals, tangents
    # Without the barrier, this is miscompiled along with a later sum over 32,769 cases or more.
    change = jax.lax.optimization_barrier(jnp.sum(dw * z + weights * dz, axis=0)[None])
    return _weighted_sum(weights, z), change
