"""What each input column is, and its values as one number per case.

A column's kind is fixed by training. Later values are brought to it, whatever their storage type.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxmlp._src.tables import dates, input_checks
from jaxmlp._src.tables.levels import GAP, PLAIN_NUMBER, UNKNOWN, Levels, shortened
from jaxmlp._src.tables.values import EXACT, GAPS, Values, as_numbers

MOST_LEVELS = 100
MOST_SHOWN, RARE = 32, 0.01  # a coded category has indicators only for its common levels
PLAIN = (float, int, bool, np.float64, np.int64)
FREE_TEXT = "text that is nearly all different"


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    kind: str  # "number", "date", "category" or "dropped"
    gaps: bool = False  # whether training saw missing values, which then get an indicator
    levels: np.ndarray = field(default_factory=lambda: np.zeros(0))  # numbers or text
    periods: tuple[float, ...] = ()  # of a date's cycles, in seconds
    note: str = ""  # for the summary
    shown: np.ndarray | None = None  # the places of the levels with an indicator, if not all
    zone: str | None = None  # of its times: "" for none, and None where that was not recorded
    numerals: np.ndarray | None = None  # what levels such as "01" spell, if all do; they rise
    ends: tuple[float, float] = (-np.inf, np.inf)  # of a number or date in training
    size: float = np.nan  # the median magnitude of a number, zeros aside
    novelty: float = 0.0  # the share of new rows that can be expected to match no level

    @cached_property
    def codes(self) -> np.ndarray:
        """What stands for each level among a table's numbers. They rise."""
        if self.levels.dtype.kind != "U":
            return self.levels
        return np.arange(len(self.levels), dtype=float) if self.numerals is None else self.numerals

    def has_seen(self, number: float) -> bool:
        """Whether training had a value like this one of `column_numbers`."""
        if number != number:
            return self.gaps
        low, high = self.ends
        return number in self._known if self.kind == "category" else low <= number <= high

    @cached_property
    def _known(self) -> frozenset[float]:
        return frozenset(self.codes.tolist())

    @cached_property
    def _lookup(self) -> Levels:
        return Levels(self.levels.tolist())


def rounding(values: np.ndarray, size: float) -> float:
    """How far apart rounding alone can put these floats, near a value of this `size`."""
    if not (values % 1).any():
        return 0.0
    with np.errstate(over="ignore"):
        single = (values == values.astype(np.float32)).all()
    return size * (2.0**-21 if single else 2.0**-45)


def is_constant(values: np.ndarray) -> bool:
    """Whether these floats are equal but for rounding."""
    span, size = np.ptp(values), abs(values).max()
    # What is left of a difference that should be 0 has few bits, unlike a tiny measurement.
    residue = size < 2.0**-45 and not (values * 2.0**60 % 1).any()
    return bool(residue or (span <= 1e-6 * size and span <= rounding(values, size)))


def typical_size(values: np.ndarray) -> float:
    sizes = abs(values[abs(values) > 0])
    return float(np.median(sizes)) if len(sizes) else np.nan


def describe_column(name: str, values: Values, categorical: bool, coded: bool = False) -> Column:
    """`coded` keeps every level of a category, for a model that takes level numbers."""
    values, declared = values.without(), categorical or values.categorical
    if values.is_text and not declared:
        texts = {text for text in set(values.present) if text.strip().lower() not in GAPS}
        if len(texts) > 1 and all(map(dates.YEAR_FIRST.fullmatch, texts)):
            values = dates.as_dates(name, values)
    column = Column(name, "number", bool(values.missing.any()))
    if not len(values.present):
        return Column(name, "dropped", note="constant")
    if values.is_date:
        column = replace(column, kind="date", zone=dates.zone_of(values))
    if declared or values.is_text:
        return _describe_category(column, values, categorical, coded)

    distinct = np.unique(numbers := column_numbers(column, values)[~values.missing])
    if not column.gaps and is_constant(distinct):
        return Column(name, "dropped", note="constant")
    column = replace(column, ends=(float(distinct[0]), float(distinct[-1])))
    if values.is_date:
        return replace(column, periods=dates.cycles(distinct))
    input_checks.check_numbers(name, distinct, len(numbers))
    return replace(column, size=typical_size(numbers))


def _describe_category(column: Column, values: Values, named: bool, coded: bool) -> Column:
    levels, places = _spelled(column, values)
    counts, cases = np.bincount(places), len(places)
    if len(levels) + column.gaps <= 1:
        return Column(column.name, "dropped", note="constant")
    if values.is_text and not (named or values.categorical):
        input_checks.check_text(column.name, levels.tolist())
    if values.is_text and not named and len(levels) > max(cases / 2, 10):
        return Column(column.name, "dropped", note=FREE_TEXT)
    input_checks.check_codes(column.name, levels)

    if len(levels) > MOST_LEVELS and not coded:
        kept = np.sort(np.argsort(-counts, kind="stable")[:MOST_LEVELS])
        levels, counts = levels[kept], counts[kept]
        column = replace(column, note=f"only its {MOST_LEVELS} commonest values are told apart")
    if levels.dtype.kind in "bf" or (levels.dtype.kind in "iu" and abs(levels).max() < EXACT):
        levels = levels.astype(float)
    else:
        levels = np.array([shortened(str(level)) for level in levels])
        if (numerals := _numerals(levels)) is not None:
            order = np.argsort(numerals)
            levels, counts = levels[order], counts[order]
            column = replace(column, numerals=numerals[order])
    if coded and len(levels) > MOST_SHOWN:
        common = np.argsort(-counts, kind="stable")[:MOST_SHOWN]
        shown = common[: max(np.sum(counts >= RARE * cases), 1)]
        column = replace(column, shown=np.sort(shown))
    # As Good and Turing found, new values are about as common as those that came only once.
    novelty = float(1 - counts[counts > 1].sum() / cases)
    return replace(column, kind="category", levels=levels, novelty=novelty)


def _numerals(levels: np.ndarray) -> np.ndarray | None:
    """As codes, these let a number mean the same in a table, in an array and under jit."""
    if not all(map(PLAIN_NUMBER.fullmatch, levels)):
        return None
    numbers = levels.astype(float)
    apart = abs(numbers).max() < 2**24 and len(set(numbers.astype(np.float32))) == len(levels)
    return numbers if apart else None


def _spelled(column: Column, values: Values) -> tuple[np.ndarray, np.ndarray]:
    """`values.distinct()`, with dates as text."""
    if not values.is_date:
        return values.distinct()
    clock = dates.on_clock(column.name, values, column.zone)
    distinct, places = np.unique(clock, return_inverse=True)
    return np.datetime_as_string(distinct, "auto"), places


def column_numbers(column: Column, values: Values, bare: bool = False) -> np.ndarray:
    """Numbers as they are, dates as seconds, and levels as their `codes`.

    `bare` values are from an array of numbers, which holds dates and text in that form already.
    """
    if column.kind == "category":
        return _category_numbers(column, values, bare)
    if column.kind == "date" and not bare:
        values = dates.as_dates(column.name, values)
        return values.spread(dates.to_seconds(dates.on_clock(column.name, values, column.zone)))
    numbers = as_numbers(f"Column {column.name!r} of x", values)
    if np.isinf(numbers).any():
        raise ValueError(
            f"Column {column.name!r} of x holds {numbers[np.isinf(numbers)][0]}. "
            "Replace it with a number, or with NaN to mark it missing."
        )
    return numbers


def plain_numbers(column: Column, cells: list[Any]) -> list[float] | None:
    """`column_numbers` for a few Python objects that need no reading; None if any does."""
    if column.kind == "number":
        plain = all(type(cell) in PLAIN and abs(cell) < 1e300 for cell in cells)
        return cells if plain else None
    places = column._lookup.places
    if all(type(cell) in (str, *PLAIN) and cell in places for cell in cells):
        return [column.codes[places[cell]] for cell in cells]
    return None


def column_values(column: Column, numbers: np.ndarray) -> np.ndarray:
    """From `column_numbers` back to the user's terms, for values that are present and known."""
    if column.kind == "category":
        return column.levels[np.searchsorted(column.codes, numbers)]
    return dates.from_seconds(numbers) if column.kind == "date" else numbers


def _category_numbers(column: Column, values: Values, bare: bool) -> np.ndarray:
    if column.zone and values.is_text and all(map(dates.YEAR_FIRST.fullmatch, values.present)):
        values = dates.as_dates(column.name, values)
    distinct, inverse = _spelled(column, values)
    places = np.array([column._lookup.place(value) for value in distinct.tolist()], int)
    codes = column.codes[np.maximum(places, 0)]
    if (places < 0).any():
        codes[places == UNKNOWN], codes[places == GAP] = min(column.codes[0], 0) - 1, np.nan
        if distinct.dtype.kind in "fiu" and column.levels.dtype.kind == "f":
            codes = np.where(places < 0, distinct, codes)
    if bare and column.levels.dtype.kind == "U":
        spelled = (places >= 0).any() and all(map(PLAIN_NUMBER.fullmatch, column.levels))
        codes = codes if spelled else distinct
    numbers = values.spread(codes[inverse])
    # pandas reads a level such as "None" or "NA" as a gap.
    if not (column.gaps or bare) and values.missing.any() and column._lookup.place("") >= 0:
        numbers[values.missing] = column.codes[column._lookup.place("")]
    return numbers
