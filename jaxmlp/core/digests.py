"""A number by which a run knows its data again. NumPy and JAX find the same one. Pure."""

from typing import Any

import jax
import numpy as np

from jaxmlp._util import Array, numpy_for, scramble
from jaxmlp.core.splits import Splits

NOT_GIVEN = np.zeros((), np.uint32)
AT_A_TIME = 2**16  # values, which then stay in the processor's cache
SMALLEST = np.finfo(np.float32).tiny  # XLA takes what is smaller for 0, and NumPy does not


def digest_of(values: Array) -> Array:
    """One uint32, of the values as float32 and of their order. NaN counts as 0."""
    xp = numpy_for(values)
    rows = values.reshape(len(values), -1)
    factors = scramble(np.uint32(1), xp.arange(rows.shape[1], dtype="u4")) | np.uint32(1)

    def of_rows(rows: Array) -> Array:
        with np.errstate(all="ignore"):
            floats = xp.asarray(rows, np.float32)
            bits = floats.view("u4") * (abs(floats) >= SMALLEST).astype("u4")
        # A product loses its upper bits, which hold the sign and the exponent.
        return xp.einsum("rc,c->r", bits ^ (bits >> 16), factors)

    if xp is np:
        sums = np.concatenate(
            [of_rows(p) for p in np.array_split(rows, rows.size // AT_A_TIME + 1)]
        )
    else:
        sums = of_rows(jax.lax.stop_gradient(rows))
    return xp.sum(scramble(sums, xp.arange(len(sums), dtype="u4")), dtype="u4")


def split_digest(split: Splits) -> Array:
    return scramble(digest_of(split.estimation), digest_of(split.validation))


def other_digests(sample_weight: Any, offset: Any, split: Splits | None) -> dict[str, Array]:
    """Of one member's arrays besides x and y."""
    return {
        "sample_weight": NOT_GIVEN if sample_weight is None else digest_of(sample_weight),
        "offset": NOT_GIVEN if offset is None else digest_of(offset),
        "splits": NOT_GIVEN if split is None else split_digest(split),
    }
