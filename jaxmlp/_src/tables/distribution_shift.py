"""Warnings about a later table whose values the model cannot have understood."""

from collections.abc import Sequence

import numpy as np

from jaxmlp._src.base import checks, trees
from jaxmlp._src.tables import dates
from jaxmlp._src.tables.columns import Column, typical_size
from jaxmlp._src.tables.encoding import Encoding
from jaxmlp._src.tables.table import Table

MARGIN = 0.5  # of the training range: going a little past an end is ordinary
FACTOR, ENOUGH = 30, 10  # a change of unit; and the different values that it takes to see one


def check_like_training(columns: Sequence[Column], table: Table, numbers: np.ndarray) -> None:
    """One warning, for all columns in which most rows are unlike training's."""
    if len(numbers) == 1 and all(map(Column.has_seen, columns, numbers[0].tolist())):
        return  # far sooner than by arrays
    half = len(numbers) / 2
    low, high = np.array([column.ends for column in columns]).T
    far = (numbers < low - MARGIN * (high - low)) | (numbers > high + MARGIN * (high - low))
    found = []
    for column, values, gaps, beyond in zip(
        columns, numbers.T, np.isnan(numbers).sum(axis=0).tolist(), far.sum(axis=0).tolist()
    ):
        if gaps > half and not column.gaps:
            complaint = "is mostly missing, and never was in training"
        elif column.kind == "category":
            complaint = _unmatched(column, table, values)
        elif beyond > (len(values) - gaps) / 2 and column.ends[0] < column.ends[1]:
            ends, middle = (_shown(column, v) for v in (column.ends, [np.nanmedian(values)]))
            complaint = f"is around {middle}, far outside its training range of {ends}"
        else:
            complaint = _resized(column, values) if len(values) >= 2 * ENOUGH else ""
        found += [f"Column {column.name!r} {complaint}."] if complaint else []
    if found:
        more = f" So are {len(found) - 4:,} more." * (len(found) > 4)
        checks.warn(
            f"Most values are unlike training's. {' '.join(found[:4])}{more} Check units, "
            "spelling and the order of columns, or distrust these predictions."
        )


def _shown(column: Column, numbers: Sequence[float]) -> str:
    if column.kind == "date":
        return " to ".join(np.datetime_as_string(dates.from_seconds(np.array(numbers)), "auto"))
    return " to ".join(f"{number:.6g}" for number in numbers)


def _unmatched(column: Column, table: Table, values: np.ndarray) -> str:
    present = ~np.isnan(values)
    places = np.minimum(np.searchsorted(column.codes, values), len(column.codes) - 1)
    strange = present & (column.codes[places] != values)
    count, seen = np.count_nonzero(strange), np.count_nonzero(present)
    if count <= seen * (1 + column.novelty) / 2 or column.novelty**count > 0.01:
        return ""
    example = str(table.column(column.name).at(strange).present[0])[:60]
    return (
        f"matches no level in {count:,} of {seen:,} row(s), which count as unknown: it holds "
        f"{example!r}, where training had values such as {str(column.levels[0])!r}"
    )


def _resized(column: Column, values: np.ndarray) -> str:
    some = values[:: -(-len(values) // 1000)]
    size = typical_size(some)
    resized = size > FACTOR * column.size or FACTOR * size < column.size
    if not resized or len(np.unique(some)) < ENOUGH:
        return ""
    return f"is typically of size {size:.3g}, and was {column.size:.3g} in training"


def check_precision(encoding: Encoding) -> None:
    """JAX rounds a traced x before it can be centred, or matched to levels."""
    step = np.finfo(dtype := trees.default_float()).eps

    def is_blurred(column: Column) -> bool:
        if column.kind == "category":
            return len(np.unique(column.codes.astype(dtype))) < len(column.codes)
        low, high = column.ends
        return 0 < min((high - low, *column.periods)) < 1000 * step * max(-low, high)

    for column in filter(is_blurred, encoding.columns):
        checks.warn(
            f"The values of column {column.name!r} are too close together for {dtype}, in which "
            "JAX computes this. Turn on jax_enable_x64, or fit on smaller numbers."
        )
