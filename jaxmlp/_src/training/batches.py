"""Which cases a step sees."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxmlp._src.base.keys import scramble
from jaxmlp._src.base.types import Array, Tree
from jaxmlp._src.model.cases import Cases, cases_last

PIECE = 4096  # cases evaluated at a time, so that memory does not follow cases × units
SHUFFLE_ROUNDS = 8


class Batch(NamedTuple):
    cases: Cases  # cases last
    weights: Array  # (cases,), or (sets, cases)


class Cursor(NamedTuple):
    """A place in the endless sequence of shuffled passes."""

    epoch: Array
    position: Array


def shuffle(position: Array, count: Array, seed: Array) -> Array:
    """Where a random permutation of range(count) sends each position.

    This is swap-or-not (Hoang, Morris and Rogaway 2012). It stores no permutation, so a fresh
    one for each member and pass costs neither memory nor a sort.
    """
    for turn in range(SHUFFLE_ROUNDS):
        bits = scramble(seed, turn)
        # In floats, because integer division is slow; any pivot in range gives a permutation.
        pivot = ((bits >> 8).astype(jnp.float32) * count.astype(jnp.float32) / 2**24).astype("i4")
        partner = jnp.minimum(pivot, count - 1) - position
        partner += jnp.where(partner < 0, count, 0)
        swap = scramble(bits, jnp.maximum(position, partner)) >> 31 == 1
        position = jnp.where(swap, partner, position)
    return position


def next_rows(cursor: Cursor, size: int, count: Array, seed: Array) -> tuple[Array, Cursor]:
    """The next `size` of `count` rows. Batches run on into the next pass, so none is short."""
    ahead = cursor.position + jnp.arange(size, dtype=jnp.int32)
    rows = shuffle(
        lax.rem(ahead, count), count, scramble(seed, cursor.epoch + lax.div(ahead, count))
    )
    end = cursor.position + size
    return rows, Cursor(cursor.epoch + lax.div(end, count), lax.rem(end, count))


def gather(cases: Cases, weights: Array, rows: Array) -> Batch:
    def take(values: Array) -> Array:
        return values.at[rows].get(mode="promise_in_bounds")

    return Batch(cases_last(jax.tree.map(take, cases)), take(weights))


def summed(function: Callable[[Batch], Tree], batch: Batch) -> Tree:
    """`function`, which sums over its cases, applied to pieces of `batch` and added up."""
    total = batch.weights.shape[-1]
    if total <= PIECE:
        return function(batch)
    pieces = -(-total // PIECE)
    size = 16 * -(-total // (16 * pieces))

    def piece(number: Array) -> Tree:
        # The last piece overlaps the one before it, and gives the shared cases no weight.
        start = jnp.minimum(number * size, total - size)
        part = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, size, axis=-1), batch)
        new = start + jnp.arange(size) >= number * size
        new = jnp.broadcast_to(new, part.weights.shape)
        return function(Batch(part.cases, jnp.where(new, part.weights, 0)))

    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(piece, 0))
    return lax.fori_loop(0, pieces, lambda i, sums: jax.tree.map(jnp.add, sums, piece(i)), zero)
