"""Features that are looked up by the level of a category, or by the levels of two."""

from dataclasses import dataclass

import numpy as np

from jaxmlp._util import Array, as_record, numpy_for
from jaxmlp.tabular.read.generated import Generated, generated_features
from jaxmlp.tabular.read.levels import index_in


@as_record
@dataclass(frozen=True, eq=False)
class Lookup:
    sources: np.ndarray  # the inputs that hold its level numbers
    strides: np.ndarray  # a cell's number is the sum of level numbers × these
    cells: np.ndarray  # those that enough training rows had, rising
    values: np.ndarray  # (cells, features); any other cell gets zeros
    # Like `values`, but each split's features come from its estimation rows alone. They serve for
    # rows that it held out. Their differences give away rows, so a file has none by default.
    by_split: np.ndarray | None = None


@as_record
@dataclass(frozen=True, eq=False)
class Expansion:
    """The last step of an encoding: level numbers give way to features that were learned from y."""

    kept: int  # the inputs that come before the level numbers; or with them, for a trend to read
    lookups: tuple[Lookup, ...]
    width: int  # zeros fill up to this, so that similar tables share compiled programs
    generated: Generated | None = None  # features that follow those of the lookups

    @property
    def first_generated(self) -> int:
        return self.kept + sum(lookup.values.shape[1] for lookup in self.lookups)


def cell_numbers(sources: np.ndarray, strides: np.ndarray, x: Array) -> Array:
    """(cases,), and -1 where a level is unknown."""
    levels = x[:, sources].astype(np.int32)
    cells = (levels * strides[None]).sum(axis=1)
    return numpy_for(x).where(levels.min(axis=1) < 0, -1, cells)


def _looked_up(lookup: Lookup, x: Array) -> Array:
    xp = numpy_for(x)
    if not len(lookup.cells):
        return xp.zeros((x.shape[0], lookup.values.shape[1]), x.dtype)
    indices = index_in(lookup.cells, cell_numbers(lookup.sources, lookup.strides, x))
    return xp.where(indices[:, None] >= 0, xp.asarray(lookup.values)[indices], 0).astype(x.dtype)


def expanded(expansion: Expansion, x: Array, measurements: Array) -> Array:
    """The inputs that are kept, the features that are looked up, and those that are generated."""
    parts = [x[:, : expansion.kept], *(_looked_up(lookup, x) for lookup in expansion.lookups)]
    if expansion.generated is not None:
        parts.append(generated_features(expansion.generated, measurements).astype(x.dtype))
    xp, padding = numpy_for(*parts), expansion.width - sum(part.shape[1] for part in parts)
    return xp.concatenate([*parts, xp.zeros((x.shape[0], padding), x.dtype)], axis=1)
