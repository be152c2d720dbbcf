"""The order of minibatches: a fresh permutation for each member and pass, which is never stored."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxmlp._src.base.cases import Batch, Cases, cases_last
from jaxmlp._src.base.keys import scramble
from jaxmlp._src.base.types import Array

SHUFFLE_ROUNDS = 8  # each leaves half of the positions alone, so 1 in 256 is never moved
FLOAT_BITS = 24  # a float32 holds so many exactly


class Cursor(NamedTuple):
    """A place in the endless sequence of shuffled passes."""

    epoch: Array
    position: Array


def shuffle(position: Array, count: jax.Array, seed: Array) -> Array:
    """Where a random permutation of range(count) sends each position.

    This is swap-or-not (Hoang, Morris and Rogaway 2012), which costs neither memory nor a sort.
    """

    def one_round(turn: Array, position: Array) -> Array:
        bits = scramble(seed, turn)
        # In floats, because integer division is slow; any pivot in range gives a permutation.
        leading = (bits >> (32 - FLOAT_BITS)).astype(jnp.float32)
        pivot = (leading * count.astype(jnp.float32) / 2**FLOAT_BITS).astype(jnp.int32)
        partner = jnp.minimum(pivot, count - 1) - position
        partner += jnp.where(partner < 0, count, 0)
        swap = scramble(bits, jnp.maximum(position, partner)) >> 31 == 1
        return jnp.where(swap, partner, position)

    # Unrolled, the rounds would be fused into the gather that follows, which is not vectorised.
    return lax.fori_loop(0, SHUFFLE_ROUNDS, one_round, position)


def next_rows(cursor: Cursor, size: int, count: jax.Array, seed: Array) -> tuple[Array, Cursor]:
    """The next `size` of `count` rows. Batches run on into the next pass, so none is short."""
    ahead = cursor.position + jnp.arange(size, dtype=jnp.int32)
    epochs = cursor.epoch + lax.div(ahead, count)
    rows = shuffle(lax.rem(ahead, count), count, scramble(seed, epochs))
    end = cursor.position + size
    return rows, Cursor(cursor.epoch + lax.div(end, count), lax.rem(end, count))


def gather(cases: Cases, weights: Array, rows: Array) -> Batch:
    def take(values: jax.Array) -> Array:
        return values.at[rows].get(mode="promise_in_bounds")

    return Batch(cases_last(jax.tree.map(take, cases)), take(jnp.asarray(weights)))


def weighted_rows(weights: Array) -> Array:
    """The numbers of the rows whose weight is not 0, and then zeros up to the same length."""
    return jnp.nonzero(weights, size=len(weights))[0].astype(jnp.int32)


def shuffled_batches(
    cases: Cases, weights: Array, usable: Array, size: int, seed: Array
) -> Callable[[Cursor], tuple[Batch, Cursor]]:
    """A function that gives the next minibatch of the `usable` rows, as `weighted_rows` lists them.

    On average, the weights of a minibatch have the sum that `weights` has.
    """
    count = jnp.sum(weights != 0, dtype=jnp.int32)
    weights = weights * count.astype(weights.dtype) / size

    def next_batch(cursor: Cursor) -> tuple[Batch, Cursor]:
        places, cursor = next_rows(cursor, size, count, seed)
        rows = jnp.asarray(usable).at[places].get(mode="promise_in_bounds")
        return gather(cases, weights, rows), cursor

    return next_batch
