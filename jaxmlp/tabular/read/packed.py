"""Inputs that are too large to write out, since each category stands for many features.

The features of one category take only a few combinations of values. So each row keeps one small
code for them, and they are looked up a minibatch or a chunk at a time.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import checks, row_chunks, trees
from jaxmlp.core import LazyInputs

# Smaller inputs are written out: that is quicker, and lets tables share compiled programs.
MOST_DENSE_BYTES = 2**28
COPIES = 3  # of the inputs in training: as read, as checked, and on the device
# Looked-up values are compiled into programs, so they must be far fewer than the rows.
FEWEST_ROWS_PER_CODE = 64


class Part(NamedTuple):
    """Some features of all rows."""

    features: np.ndarray  # their places among all
    values: np.ndarray  # (rows, features); or with `codes`, one row for each code
    codes: np.ndarray | None = None  # (rows,)


@dataclass(frozen=True)
class Recipe:
    """Feature j is `numbers[number[j]]`; or for index -1, `values[start[j] + codes[code[j]]]`."""

    digest: str  # of the arrays. JAX compares recipes by it, to tell which programs they share
    number: np.ndarray = field(compare=False, repr=False)
    code: np.ndarray = field(compare=False, repr=False)
    start: np.ndarray = field(compare=False, repr=False)
    values: np.ndarray = field(compare=False, repr=False)


@trees.register
@dataclass(frozen=True, eq=False)
class Packed(LazyInputs):
    """Stands for a (rows, features) array.

    `x[rows]` stays packed. `x[rows, features]` and `np.asarray(x)` are written out.
    """

    numbers: np.ndarray  # (rows, at least 1)
    codes: np.ndarray  # likewise
    recipe: Recipe = field(metadata=trees.STATIC)
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.recipe.start)

    @property
    def dtype(self) -> np.dtype:
        return self.numbers.dtype

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            rows, features = index
            return self[rows]._written_out(features)
        return trees.take(self, index)

    def __matmul__(self, matrix: np.ndarray) -> np.ndarray:
        return np.concatenate([self[rows, :] @ matrix for rows in row_chunks(*self.shape)])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self._written_out(slice(None)), dtype)

    def _written_out(self, features: np.ndarray | slice) -> np.ndarray:
        recipe = self.recipe
        number, code, start = (a[features] for a in (recipe.number, recipe.code, recipe.start))
        check_room(len(self), len(start), self.dtype)
        x, plain = np.empty((len(self), len(start)), self.dtype), np.flatnonzero(number >= 0)
        for rows in row_chunks(*x.shape):
            x[rows] = recipe.values.take(start + self.codes[rows].take(code, axis=1))
            x[rows, plain] = self.numbers[rows].take(number[plain], axis=1)
        return x

    def unpacked(self) -> jax.Array:
        recipe = self.recipe
        places = recipe.start[:, None] + self.codes[recipe.code].astype(jnp.int32)
        looked_up = jnp.asarray(recipe.values).at[places].get(mode="promise_in_bounds")
        return jnp.where(recipe.number[:, None] >= 0, self.numbers[recipe.number], looked_up)

    def parts(self, features: int) -> list[Part]:
        """Those from which the first so many features can be put together again."""
        recipe = self.recipe
        is_plain = recipe.number[:features] >= 0
        parts = [Part(np.flatnonzero(is_plain), self[:, np.flatnonzero(is_plain)])]
        for code in np.unique(recipe.code[:features][~is_plain]):
            own = np.flatnonzero(~is_plain & (recipe.code[:features] == code))
            codes = self.codes[:, code]
            places = recipe.start[own] + np.arange(int(codes.max()) + 1)[:, None]
            parts.append(Part(own, recipe.values[places], codes))
        return parts


Inputs: TypeAlias = Any  # a NumPy array with rows first, or `Packed`


def check_room(rows: int, features: int, dtype: np.dtype, copies: int = 1) -> None:
    checks.fits_in_memory(
        copies * rows * features * dtype.itemsize,
        f"{features:,} inputs for each of {rows:,} rows",
        "Use fewer rows or columns, or merge the rare levels of categories.",
    )


def is_large(rows: int, features: int, dtype: np.dtype) -> bool:
    return rows * features * dtype.itemsize > MOST_DENSE_BYTES


def _with_codes(part: Part) -> Part:
    """Or as it is, if its rows are of too many kinds."""
    features, values, _ = part
    # Equal rows have equal sums. That the reverse holds too is checked.
    sums = (values * np.sqrt(np.arange(values.shape[1]) + np.pi)).sum(axis=1)
    _, firsts, codes = np.unique(sums, return_index=True, return_inverse=True)
    if len(firsts) * FEWEST_ROWS_PER_CODE > len(values) or (values[firsts][codes] != values).any():
        return part
    return Part(features, values[firsts], codes)


def pack(parts: Iterable[Part], rows: int, width: int, dtype: np.dtype) -> Packed:
    """Features that no part has are 0."""
    number = np.full(width, -1, np.int32)
    code, start = np.zeros((2, width), np.int32)
    numbers, codes = [np.zeros((rows, 1), dtype)], [np.zeros(rows, np.uint8)]
    values = [np.zeros(1, dtype)]
    for part in parts:
        count, kinds = len(part.features), len(part.values)
        if part.codes is None:
            number[part.features] = sum(a.shape[1] for a in numbers) + np.arange(count)
            numbers.append(np.asarray(part.values, dtype))
        else:
            code[part.features] = len(codes)
            start[part.features] = sum(map(len, values)) + kinds * np.arange(count)
            codes.append(part.codes.astype(np.min_scalar_type(kinds)))
            values.append(part.values.T.ravel().astype(dtype))
    arrays = number, code, start, np.concatenate(values)
    recipe = Recipe(trees.fingerprint(*arrays), *arrays)
    return Packed(np.hstack(numbers), np.stack(codes, axis=1), recipe)


def extended(x: Inputs, kept: int, parts: Iterable[Part], width: int) -> Inputs:
    """The first `kept` features of `x`, and then those of `parts`, which have no codes."""
    mostly_new = width > 2 * kept
    if isinstance(x, Packed) or (mostly_new and is_large(len(x), width, x.dtype)):
        old = x.parts(kept) if isinstance(x, Packed) else [Part(np.arange(kept), x[:, :kept])]
        return pack(chain(old, map(_with_codes, parts)), len(x), width, x.dtype)
    wider = np.zeros((len(x), width), x.dtype)
    wider[:, :kept] = x[:, :kept]
    for part in parts:
        wider[:, part.features] = part.values
    return wider
