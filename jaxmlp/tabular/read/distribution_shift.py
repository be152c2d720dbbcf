"""Warnings about a later table whose values the model cannot have understood."""

import math
from collections.abc import Sequence

import numpy as np

from jaxmlp._util import checks, trees
from jaxmlp.tabular.read import gap_codes
from jaxmlp.tabular.read.columns import Column, column_values, typical_size
from jaxmlp.tabular.read.encoding import Encoding
from jaxmlp.tabular.read.levels import UNKNOWN, index_in
from jaxmlp.tabular.read.table import Table
from jaxmlp.tabular.read.values import as_text, quoted

# Going past an end by up to this share of the training range is ordinary.
MARGIN = 0.5
# A change of unit is mostly by 60, 100 or 1,000, and samples of one quantity seldom differ by 30.
UNIT_FACTOR = 30
# The typical size of fewer values than these is too uncertain to compare.
MIN_ROWS = 20
MIN_DISTINCT = 10
SIZE_SAMPLE = 1000  # rows that are enough for a median
# New levels are reported only if so many in a row would be less likely than this by chance.
SIGNIFICANCE = 0.01
MAX_REPORTED = 4  # columns in one warning
# A range or cycle must span this many steps of the float type: three significant digits.
MIN_STEPS = 1000


def check_like_training(columns: Sequence[Column], table: Table, numbers: np.ndarray) -> None:
    """One warning, for all columns in which most rows are unlike training's.

    A code for a gap gets a warning of its own, however few rows hold it.
    """
    if len(numbers) == 1 and all(map(Column.has_seen, columns, numbers[0].tolist())):
        return  # a shortcut, since array operations would dominate the time for one row
    low, high = np.array([column.ends for column in columns]).T
    margin = MARGIN * (high - low)
    far_counts = ((numbers < low - margin) | (numbers > high + margin)).sum(axis=0).tolist()
    gap_counts = np.isnan(numbers).sum(axis=0).tolist()
    with_codes = gap_codes.check_later(columns, numbers, (numbers < low) | (numbers > high))
    findings = []
    for i, column in enumerate(columns):
        shift = _shift(column, table, numbers[:, i], gap_counts[i], far_counts[i])
        if shift and i not in with_codes:
            findings.append(f"Column {column.name!r} {shift}.")
    if len(findings) > MAX_REPORTED:
        findings[MAX_REPORTED:] = [f"So are {len(findings) - MAX_REPORTED:,} more."]
    if findings:
        checks.warn(
            f"Most values are unlike training's. {' '.join(findings)} Check units, "
            "spelling and the order of columns, or distrust these predictions."
        )


def _shift(column: Column, table: Table, values: np.ndarray, gaps: int, far: int) -> str:
    """How a column differs from training, given its counts of gaps and far values; or ""."""
    if gaps > len(values) / 2 and not column.gaps:
        return "is mostly missing, and never was in training"
    if column.kind == "category":
        return _new_levels(column, table, values)
    low, high = column.ends
    if far > (len(values) - gaps) / 2 and low < high:
        numbers = np.array([np.nanmedian(values), low, high])
        middle, first, last = map(as_text, column_values(column, numbers))
        return f"is around {middle}, far outside its training range of {first} to {last}"
    return _change_of_unit(column, values)


def _new_levels(column: Column, table: Table, values: np.ndarray) -> str:
    present = ~np.isnan(values)
    unknown = present & (index_in(column.codes, values) == UNKNOWN)
    count, total = np.count_nonzero(unknown), np.count_nonzero(present)
    # Halfway between the share of new levels that training led one to expect, and all.
    tolerated_share = (column.novelty + 1) / 2
    if count <= tolerated_share * total or column.novelty**count > SIGNIFICANCE:
        return ""
    example = table.column(column.name).at(unknown).present[0]
    return (
        f"matches no level in {count:,} of {total:,} row(s), which count as unknown: it holds "
        f"{quoted(example)}, where training had values such as {str(column.levels[0])!r}"
    )


def _change_of_unit(column: Column, values: np.ndarray) -> str:
    if len(values) < MIN_ROWS:
        return ""
    sample = values[:: math.ceil(len(values) / SIZE_SAMPLE)]
    size = typical_size(sample)
    changed = size > UNIT_FACTOR * column.size or UNIT_FACTOR * size < column.size
    if not changed or len(np.unique(sample)) < MIN_DISTINCT:
        return ""
    return f"is typically of size {size:.3g}, and was {column.size:.3g} in training"


def check_precision(encoding: Encoding) -> None:
    """Warn of columns that lose their detail when JAX rounds a traced x, before it is centred."""
    dtype = trees.default_float()

    def is_blurred(column: Column) -> bool:
        if column.kind == "category":
            return len(np.unique(column.codes.astype(dtype))) < len(column.codes)
        low, high = column.ends
        finest_span = min((high - low, *column.periods))
        step = float(np.finfo(dtype).eps) * max(-low, high)
        return 0 < finest_span < MIN_STEPS * step

    for column in filter(is_blurred, encoding.columns):
        checks.warn(
            f"The values of column {column.name!r} are too close together for {dtype}, in which "
            "JAX computes this. Turn on jax_enable_x64, or fit on smaller numbers."
        )
