"""Factorisations that several threads may ask for at once, each for a block of members.

On a CPU, JAX 0.10 splits a large batch of matrices among its pool of threads, and the thread that
asked waits for them. With a worker on every core, the whole pool can be waiting, for ever. So these
functions take a block's matrices in batches that are too small to be split.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmlp._util import Array, Tree

SPLIT_FROM = 200_000  # operations in a batch, as jaxlib's lapack_kernels.cc counts them
EIGENVECTOR_COST = 10  # times the cube of the size, by the same count
FEW_ROWS = 32  # up to which calling LAPACK to whiten each matrix costs more than the arithmetic


def solve(matrix: Array, side: Array) -> Array:
    """`matrix`⁻¹ × a vector, by Cholesky's method. It is NaN if the matrix is indefinite."""

    def of_one(matrix: Array, side: Array) -> Array:
        return jax.scipy.linalg.cho_solve((_cholesky(matrix), True), side)

    return _in_small_batches(of_one, len(matrix) ** 3 // 3 + len(matrix) ** 2)(matrix, side)


def whitened(matrix: Array, sides: Array) -> Array:
    """L⁻¹ × `sides`, where L is the Cholesky factor of `matrix`."""
    if len(matrix) <= FEW_ROWS:
        return _eliminated(matrix, sides)

    def of_one(matrix: Array, sides: Array) -> Array:
        return lax.linalg.triangular_solve(_cholesky(matrix), sides, left_side=True, lower=True)

    return _in_small_batches(of_one, len(matrix) ** 2 * max(sides.shape))(matrix, sides)


def eigh(matrix: Array) -> tuple[Array, Array]:
    of_one = partial(jnp.linalg.eigh, symmetrize_input=False)
    return _in_small_batches(of_one, EIGENVECTOR_COST * len(matrix) ** 3)(matrix)


def _eliminated(matrix: Array, sides: Array) -> Array:
    """`whitened`, by row operations that take [matrix | sides] to [Lᵀ | L⁻¹ × sides]."""
    size = len(matrix)
    places = jnp.arange(size, dtype=jnp.uint32)[:, None]

    def eliminate(pivot: Array, rows: Array) -> Array:
        row = (rows[pivot] / jnp.sqrt(rows[pivot, pivot]))[None]
        below = jnp.where(places > pivot, row[:, :size].T, 0)
        return jnp.where(places == pivot, row, rows - below * row)

    rows = jnp.concatenate([matrix, sides], axis=1)
    return lax.fori_loop(np.uint32(0), np.uint32(size), eliminate, rows)[:, size:]


def _cholesky(matrix: Array) -> Array:
    return lax.linalg.cholesky(matrix, symmetrize_input=False)


def _in_small_batches(function: Callable[..., Tree], cost: int) -> Callable[..., Tree]:
    """`function`, whose dearest call to LAPACK takes so many operations for each matrix."""
    most = max((SPLIT_FROM - 1) // max(cost, 1), 1)

    def of_stacks(*stacks: Array) -> Tree:
        members = len(stacks[0])
        if members <= most:
            return jax.vmap(function)(*stacks)
        size = max(size for size in range(1, most + 1) if members % size == 0)
        return lax.platform_dependent(
            *stacks,
            cpu=lambda *stacks: lax.map(lambda own: function(*own), stacks, batch_size=size),
            default=jax.vmap(function),
        )

    def mapping(inner: Callable[..., Tree], inner_axes: int) -> Callable[..., Tree]:
        """`inner`, whose arrays have so many axes of members. A `vmap` joins its own to them."""
        wrapped = jax.custom_batching.custom_vmap(inner)

        @wrapped.def_vmap
        def joined(members: int, are_mapped: list[bool], *arrays: Array) -> tuple[Tree, Tree]:
            stacks = [
                array if is_mapped else lax.broadcast(array, (members,))
                for array, is_mapped in zip(arrays, are_mapped)
            ]
            shape = stacks[0].shape[: 1 + inner_axes]
            results = mapping(of_stacks, 1)(*(lax.collapse(a, 0, len(shape)) for a in stacks))
            results = jax.tree.map(lambda a: a.reshape(*shape, *a.shape[1:]), results)
            return results, jax.tree.map(lambda _: True, results)

        return wrapped

    return mapping(function, 0)
