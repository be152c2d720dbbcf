"""A number by which a run knows its data again. NumPy and JAX find the same one. Pure."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import Array, numpy_for, scramble, trees
from jaxmlp.core.model import AnyModel
from jaxmlp.core.splits import Splits

NOT_GIVEN = np.zeros((), np.uint32)
AT_A_TIME = 2**16  # values, which then stay in the processor's cache


def precision(net: AnyModel) -> np.dtype:
    """The float type in which its data count as equal."""
    return np.dtype(np.float64 if trees.float_type(net) == np.float64 else np.float32)


def digest_of(values: Any, dtype: np.dtype, sets: int = 0) -> Array:
    """One uint32, of the values in that type and of their order. NaN counts as 0.

    Cases lie on the first axis; or, with `sets=1`, on the second, and each set gets its digest.
    """
    if values is None:
        return NOT_GIVEN
    # NumPy arrays stay on the host, so that their digest is no part of a program.
    is_jax = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(values))
    if is_jax:
        return jax.jit(_digest, static_argnums=(1, 2))(jnp.asarray(values), dtype, sets)
    return _digest(np.asarray(values), dtype, sets)


def _digest(values: Array, dtype: np.dtype, sets: int) -> Array:
    xp, shape = numpy_for(values), values.shape[: sets + 1]
    rows = values.reshape(math.prod(shape), -1)
    words = xp.arange(rows.shape[1] * dtype.itemsize // 4, dtype="u4")
    factors = scramble(np.uint32(1), words) | np.uint32(1)

    def of_rows(rows: Array) -> Array:
        with np.errstate(all="ignore"):
            floats = xp.asarray(rows, dtype)
            # XLA takes what is smaller for 0, and NumPy does not.
            floats = xp.where(abs(floats) >= np.finfo(dtype).tiny, floats, 0)
        bits = floats.ravel().view("u4").reshape(len(rows), len(words))
        # A product loses its upper bits, which hold the sign and the exponent.
        return xp.einsum("rw,w->r", bits ^ (bits >> 16), factors)

    if xp is np:
        chunks = np.array_split(rows, rows.size // AT_A_TIME + 1)
        sums = np.concatenate(list(map(of_rows, chunks)))
    else:
        sums = of_rows(jax.lax.stop_gradient(rows))
    return xp.sum(scramble(sums.reshape(shape), xp.arange(shape[-1], dtype="u4")), -1, "u4")


def split_digest(splits: Splits | None) -> Array:
    """One for each split."""
    if splits is None:
        return NOT_GIVEN
    sides = splits.estimation, splits.validation
    return scramble(*(digest_of(side, np.dtype(np.float32), np.ndim(side) - 1) for side in sides))
