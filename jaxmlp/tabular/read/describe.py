"""Deciding from its training values whether a column is a number, a date or a category."""

from collections import Counter
from dataclasses import replace
from enum import Enum

import numpy as np

from jaxmlp._util import checks
from jaxmlp.ensemble import privacy
from jaxmlp.tabular.read import dates, input_checks, spellings
from jaxmlp.tabular.read.columns import Column, column_numbers, distinct_levels, typical_size
from jaxmlp.tabular.read.levels import are_numerals, commonest, shortened
from jaxmlp.tabular.read.rounding import is_constant
from jaxmlp.tabular.read.values import MAX_EXACT_INTEGER, Values, as_numbers, read_values

# Each indicator is an input, so these limits trade detail against the size of the first layer.
MAX_LEVELS = 100
MAX_LINEAR_LEVELS = 5000  # a linear model holds matrices with a row and a column for each
# A category whose level numbers go to the model needs indicators for its common levels only.
MAX_INDICATORS = 32
COMMON_SHARE = 0.01
# Text with up to this many values is a category, however few rows the table has.
FEW_LEVELS = 10
# Text with more is one too, if values that recur fill this share of it, as big cities do.
RECURRING_SHARE = 0.2
# A table with fewer rows keeps its rare values: even a few levels could not all be common in it.
TINY_TABLE = FEW_LEVELS * privacy.MIN_COUNT
MAX_EXACT_FLOAT32 = 2**24

# What was made of a column of text.
AS_DATES = {
    None: "read as dates",
    True: "read as dates, day first",
    False: "read as dates, month first",
}
AS_NUMBERS = "read as numbers"
AS_TIMES_OF_DAY = "read as times of day"
UNIFIED = "read without regard to case and spaces"
SOME_RARE = "levels of under {} rows count as unknown"


class Drop(Enum):
    """Why a column is dropped."""

    CONSTANT = "constant"
    FREE_TEXT = "text that is nearly all different"
    ALL_RARE = "made of values that under {min_count} rows share"
    NEARLY_CONSTANT = "the same in all but {fewer} rows or fewer"
    SAME_AS_TARGET = "the same as the target"
    ROW_NUMBERS = "saved row numbers"

    def reason(self, min_count: int) -> str:
        """The summary's words for it."""
        return self.value.format(min_count=min_count, fewer=min_count - 1)


def describe_column(
    name: str, values: Values, categorical: bool, coded: bool, linear: bool, min_count: int
) -> tuple[Column | Drop, Values]:
    """What a training column is; and its values, with text converted to what it spells.

    Args:
        categorical: whether the user listed it in `categorical=`.
        coded: keep any number of a category's levels, for a model that takes level numbers.
        linear: keep many levels and rare values too, since each has a coefficient, and the others
            depend on it.
        min_count: the fewest rows that a value must have to be kept otherwise.
    """
    column = Column(name, "number")
    declared = categorical or values.categorical
    if values.is_text:
        column, values = _unify(column, values) if declared else _read_text(column, values)
    if not len(values.present):
        return Drop.CONSTANT, values
    column = replace(column, gaps=bool(values.missing.any()))
    if values.is_date:
        column = replace(column, kind="date", zone=dates.zone_of(values))
    keep_rare = linear or len(values.missing) < TINY_TABLE
    if declared or values.is_text:
        return _describe_category(
            column, values, categorical, coded, keep_rare, linear, min_count
        ), values
    return _describe_measurement(column, values, keep_rare, min_count), values


def _read_text(column: Column, values: Values) -> tuple[Column, Values]:
    """Convert text that plainly is something else, and report text that only may be."""
    if input_checks.are_plain_numbers(set(values.present)):
        return replace(column, note=AS_NUMBERS), read_values(column.name, as_numbers("x", values))
    date_problem = ""
    try:
        if reading := dates.read_text(column.name, values):
            values, day_first = reading
            note = AS_DATES[day_first] if values.is_date else AS_TIMES_OF_DAY
            return replace(column, day_first=day_first, note=note), values
    except dates.Unreadable as why:
        date_problem = str(why)
    column, values = _unify(column, values)
    input_checks.check_text(column.name, Counter(values.present), date_problem)
    return column, values


def _unify(column: Column, values: Values) -> tuple[Column, Values]:
    (values,), respelled = spellings.unified([values])
    return replace(column, note=UNIFIED if respelled else ""), values


def _describe_measurement(
    column: Column, values: Values, keep_rare: bool, min_count: int
) -> Column | Drop:
    numbers = column_numbers(column, values)[~values.missing]
    distinct, counts = np.unique(numbers, return_counts=True)
    if not column.gaps and is_constant(distinct):
        return Drop.CONSTANT
    # The centre and scale of such a column would give the few other values away.
    departures = _departures(counts, values)
    if departures < min_count and not keep_rare:
        return Drop.NEARLY_CONSTANT
    nearly_constant = departures < privacy.MIN_COUNT
    ends = float(distinct[0]), float(distinct[-1])
    column = replace(column, ends=ends, has_rare_values=nearly_constant)
    if values.is_date:
        return replace(column, periods=dates.cycles(distinct))
    return replace(column, size=typical_size(numbers))


def _departures(counts: np.ndarray, values: Values) -> int:
    """The rows that lack the commonest value. `counts` are of the values, and a gap is one more."""
    return len(values.missing) - int(max(counts.max(), values.missing.sum()))


def _describe_category(
    column: Column,
    values: Values,
    categorical: bool,
    coded: bool,
    keep_rare: bool,
    linear: bool,
    min_count: int,
) -> Column | Drop:
    levels, indices = distinct_levels(column, values)
    counts = np.bincount(indices)
    cases = len(indices)
    if len(levels) == 1 and not column.gaps:
        return Drop.CONSTANT
    is_varied = values.is_text and not categorical and len(levels) > max(cases / 2, FEW_LEVELS)
    if is_varied and counts[counts >= max(min_count, 2)].sum() < RECURRING_SHARE * cases:
        return Drop.FREE_TEXT
    if levels.dtype.kind == "f" and (largest := abs(levels).max()) >= MAX_EXACT_INTEGER:
        checks.warn(
            f"Column {column.name!r} holds codes such as {largest:.0f} as floats, which have lost "
            "their last digits. Read it as text, with dtype=str in pandas."
        )

    most = MAX_LINEAR_LEVELS if linear else MAX_LEVELS
    if linear and len(levels) > most:
        checks.warn(
            f"Column {column.name!r} has {len(levels):,} levels, and a linear model tells at most "
            f"{most:,} apart. The rest share one effect, which may bias the other coefficients. "
            "Merge levels, or fit the rows of fewer."
        )
    if not keep_rare or is_varied or len(levels) > most:
        is_common = counts >= min_count
        if _departures(counts, values) < min_count:
            return Drop.NEARLY_CONSTANT
        if not is_common.any():
            return Drop.ALL_RARE
        if not is_common.all():
            levels, counts = levels[is_common], counts[is_common]
            column = replace(column, note=column.note or SOME_RARE.format(min_count))
    if len(levels) > most and not coded:
        kept = commonest(counts, most)
        levels, counts = levels[kept], counts[kept]
        column = replace(column, note=f"only its {most:,} commonest values are told apart")
    if counts.min() < privacy.MIN_COUNT:
        column = replace(column, has_rare_values=True)
    levels = _as_floats_or_text(levels)
    numerals = _numerals(levels)
    if numerals is not None:
        order = np.argsort(numerals)
        levels, counts, numerals = levels[order], counts[order], numerals[order]
    if coded and len(levels) > MAX_INDICATORS:
        common = np.count_nonzero(counts >= COMMON_SHARE * cases)
        indicators = int(np.clip(common, 1, MAX_INDICATORS))
        column = replace(column, shown=commonest(counts, indicators))
    # The Good-Turing estimate: new values are about as common as those that came only once.
    novelty = float(1 - counts[counts > 1].sum() / cases)
    return replace(column, kind="category", levels=levels, numerals=numerals, novelty=novelty)


def _as_floats_or_text(levels: np.ndarray) -> np.ndarray:
    """Levels are stored as floats where that loses nothing, and otherwise as text."""
    kind = levels.dtype.kind
    if kind in "bf" or (kind in "iu" and abs(levels).max() < MAX_EXACT_INTEGER):
        return levels.astype(float)
    return np.array([shortened(str(level)) for level in levels])


def _numerals(levels: np.ndarray) -> np.ndarray | None:
    """The numbers that text levels such as "01" spell, if all do and float32 keeps them apart.

    Used as the levels' codes, they make 1 mean "01" in a table, in an array and under jit alike.
    """
    if levels.dtype.kind != "U" or not are_numerals(levels):
        return None
    numbers = levels.astype(float)
    if abs(numbers).max() >= MAX_EXACT_FLOAT32:
        return None
    return numbers if len(set(numbers.astype(np.float32))) == len(levels) else None
