"""Factorisations that several threads may ask for at once, each for a block of members.

On a CPU, JAX 0.10 splits a large batch of matrices among its pool of threads, and the thread that
asked waits for them. With a worker on every core, the whole pool can be waiting, for ever. So these
functions take a block's matrices in batches that are too small to be split.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from jaxmlp._util import Array, Tree

SPLIT_FROM = 200_000  # operations in a batch, as jaxlib's lapack_kernels.cc counts them
EIGENVECTOR_COST = 10  # times the cube of the size, by the same count


def solve(matrix: Array, side: Array) -> Array:
    """`matrix`⁻¹ × a vector, by Cholesky's method. It is NaN if the matrix is indefinite."""

    def of_one(matrix: Array, side: Array) -> Array:
        return jax.scipy.linalg.cho_solve((_cholesky(matrix), True), side)

    return _in_small_batches(of_one, len(matrix) ** 3 // 3 + len(matrix) ** 2)(matrix, side)


def whitened(matrix: Array, sides: Array) -> Array:
    """L⁻¹ × `sides`, where L is the Cholesky factor of `matrix`."""

    def of_one(matrix: Array, sides: Array) -> Array:
        return lax.linalg.triangular_solve(_cholesky(matrix), sides, left_side=True, lower=True)

    return _in_small_batches(of_one, len(matrix) ** 2 * max(sides.shape))(matrix, sides)


def eigh(matrix: Array) -> tuple[Array, Array]:
    of_one = partial(jnp.linalg.eigh, symmetrize_input=False)
    return _in_small_batches(of_one, EIGENVECTOR_COST * len(matrix) ** 3)(matrix)


def _cholesky(matrix: Array) -> Array:
    return lax.linalg.cholesky(matrix, symmetrize_input=False)


def _in_small_batches(function: Callable[..., Tree], cost: int) -> Callable[..., Tree]:
    """`function`, whose dearest call to LAPACK takes so many operations for each matrix."""
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    def for_members(members: int, are_mapped: list[bool], *arrays: Array) -> tuple[Tree, Tree]:
        arrays = tuple(
            array if is_mapped else jnp.broadcast_to(array, (members, *array.shape))
            for array, is_mapped in zip(arrays, are_mapped)
        )
        most = max((SPLIT_FROM - 1) // max(cost, 1), 1)
        if members <= most:
            results = jax.vmap(function)(*arrays)
        else:
            size = max(size for size in range(1, most + 1) if members % size == 0)
            results = lax.platform_dependent(
                *arrays,
                cpu=lambda *arrays: lax.map(lambda own: function(*own), arrays, batch_size=size),
                default=jax.vmap(function),
            )
        return results, jax.tree.map(lambda _: True, results)

    return wrapped
