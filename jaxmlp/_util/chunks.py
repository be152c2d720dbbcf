"""Working through many rows a few at a time, so that memory does not follow their number."""

import math
from collections.abc import Iterable

import numpy as np

from jaxmlp._util import checks
from jaxmlp._util.types import Array

CHUNK_VALUES = 2**20
IN_CACHE = 2**16  # values


def row_chunks(rows: int, width: int, values: int = CHUNK_VALUES) -> list[slice]:
    """Runs of rows that hold about so many values each. Even no rows make one chunk."""
    size = max(values // max(width, 1), 1)
    return [slice(first, first + size) for first in range(0, max(rows, 1), size)]


def join_chunks(chunks: Iterable[Array], rows: int, axis: int = 0) -> np.ndarray:
    """`np.concatenate`, without holding the chunks beside the whole."""
    whole, done = None, 0
    for chunk in map(np.asarray, chunks):
        length = chunk.shape[axis]
        if length == rows:
            return chunk
        if whole is None:
            shape = (*chunk.shape[:axis], rows, *chunk.shape[axis + 1 :])
            size = math.prod(shape) * chunk.itemsize
            checks.fits_in_memory(size, f"The answers for {rows:,} rows", "Pass fewer at a time.")
            whole = np.empty(shape, chunk.dtype)
        np.moveaxis(whole, axis, 0)[done : done + length] = np.moveaxis(chunk, axis, 0)
        done += length
    assert whole is not None
    assert done == rows
    return whole


def spaced_rows(rows: int, width: int, values: int, fewest: int = 1) -> slice:
    """Evenly spaced rows that hold at most about so many values."""
    return slice(None, None, math.ceil(rows / max(values // max(width, 1), fewest)) or 1)
