"""Taking the cases a few at a time: in chunks, for a sum over all; or in shuffled minibatches.

Each member has a fresh permutation for each pass, which is never stored.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, cast

import chex
import jax
import jax.numpy as jnp
from jax import lax

from jaxmlp._util import Array, Numeric, Tree, as_record, scramble
from jaxmlp.core.cases import Batch, Cases, LazyInputs, cases_last

CHUNK_CASES = 4096  # evaluated at a time, so that memory does not follow cases × units
VECTOR = 16  # float32s in the widest vector of a processor
SHUFFLE_ROUNDS = 8  # each leaves half of the positions alone, so 1 in 256 is never moved
FLOAT_BITS = 24  # a float32 holds so many exactly


def chunk_size(cases: int, most: int = CHUNK_CASES) -> int:
    """For chunks of about equal size, in whole vectors."""
    chunks = math.ceil(cases / most)
    return VECTOR * math.ceil(cases / (VECTOR * chunks)) if chunks > 1 else max(cases, 1)


def summed(function: Callable[[Batch], Tree], batch: Batch, count: Numeric | None = None) -> Tree:
    """`function`, which sums over its cases, applied to chunks of `batch` and added up.

    Cases past `count`, which may be traced, are padding: small chunks skip most of that.
    """
    total = batch.weights.shape[-1]
    size = chunk_size(total, CHUNK_CASES if count is None else CHUNK_CASES // VECTOR)

    def of_cases(cases: Cases, weights: Array) -> Tree:
        x = cases.x.unpacked() if isinstance(cases.x, LazyInputs) else cases.x
        return function(Batch(cases._replace(x=x), weights))

    def of_chunk(number: Array) -> Tree:
        # The last chunk overlaps the one before it, and gives the shared cases no weight.
        start = jnp.minimum(number * size, total - size)
        part = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, size, axis=-1), batch)
        is_new = jnp.broadcast_to(start + jnp.arange(size) >= number * size, part.weights.shape)
        return of_cases(part.cases, jnp.where(is_new, part.weights, 0))

    if total <= size:
        return of_cases(*batch)
    chunks = -(-(total if count is None else cast(int, count)) // size)
    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_chunk, 0))
    return lax.fori_loop(0, chunks, lambda i, sums: jax.tree.map(jnp.add, sums, of_chunk(i)), zero)


@as_record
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
    chex.assert_rank([weights, rows], 1)

    def take(values: jax.Array) -> Array:
        return values.at[rows].get(mode="promise_in_bounds")

    return Batch(cases_last(jax.tree.map(take, cases)), take(jnp.asarray(weights)))
