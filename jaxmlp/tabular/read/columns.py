"""What each input column is, and its values as one number per case.

A column's kind is fixed by training. Later values are brought to it, whatever their storage type.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from jaxmlp._util import as_record
from jaxmlp.tabular.read import date_text, dates
from jaxmlp.tabular.read.levels import GAP, UNKNOWN, Levels, are_numerals
from jaxmlp.tabular.read.values import Values, as_numbers
from jaxmlp.tabular.read.zones import NO_ZONE, OWN_CLOCK

NUMBER_TYPES = (float, int, bool, np.float64, np.int64)
LARGEST_PLAIN = 1e300  # any number below this is finite as a float


@as_record
@dataclass(frozen=True, eq=False)
class Column:
    """What training found out about one input column.

    Attributes:
        kind: "number", "date", "category" or "dropped".
        gaps: whether training saw missing values, which then get an indicator.
        levels: a category's values, as floats or as text.
        periods: the lengths of a date's cycles, in seconds.
        note: what the summary says of the column, such as why it was dropped.
        shown: the indices of the levels that have an indicator; None if all have.
        zone: the clock by which its times are read. A name such as "Europe/Oslo" or an offset
            such as "+01:00", to which other zones are converted; `NO_ZONE`; or `OWN_CLOCK`.
        numerals: the numbers that levels such as "01" spell, in rising order, if all spell one.
        ends: the lowest and highest number or date.
        size: the median magnitude of a number, zeros aside.
        novelty: the share of new rows that can be expected to match no level.
        day_first: whether its dates, written as text, had the day before the month. None if
            they did not show an order.
        has_rare_values: whether the model learns from a level or a departure from a
            constant that fewer rows have than the minimum count.
    """

    name: str
    kind: str
    gaps: bool = False
    levels: np.ndarray = field(default_factory=lambda: np.zeros(0))
    periods: tuple[float, ...] = ()
    note: str = ""
    shown: np.ndarray | None = None
    zone: str = OWN_CLOCK
    numerals: np.ndarray | None = None
    ends: tuple[float, float] = (-np.inf, np.inf)
    size: float = np.nan
    novelty: float = 0.0
    day_first: bool | None = None
    has_rare_values: bool = False

    @property
    def is_measurement(self) -> bool:
        return self.kind in ("number", "date")

    @cached_property
    def codes(self) -> np.ndarray:
        """The number that stands for each level in `column_numbers`, in rising order."""
        if self.levels.dtype.kind != "U":
            return self.levels
        return np.arange(len(self.levels), dtype=float) if self.numerals is None else self.numerals

    def has_seen(self, number: float) -> bool:
        """Whether training had a value like this one of `column_numbers`."""
        if math.isnan(number):
            return self.gaps
        low, high = self.ends
        return number in self._known if self.kind == "category" else low <= number <= high

    @cached_property
    def _known(self) -> frozenset[float]:
        return frozenset(self.codes.tolist())

    @cached_property
    def _lookup(self) -> Levels:
        return Levels(self.levels.tolist())


def quantile_of(values: np.ndarray, probability: float) -> float:
    """`np.quantile`, whose overhead would be most of the time that a wide table takes to read."""
    ordered, place = np.sort(values), probability * (len(values) - 1)
    low, high = ordered[math.floor(place)], ordered[math.ceil(place)]
    return float(low + (high - low) * (place % 1))


def typical_size(values: np.ndarray) -> float:
    """The median magnitude of the values that are neither zero nor NaN."""
    sizes = abs(values[abs(values) > 0])
    return quantile_of(sizes, 0.5) if len(sizes) else np.nan


def distinct_levels(column: Column, values: Values) -> tuple[np.ndarray, np.ndarray]:
    """`values.distinct()`, with dates as text."""
    if not values.is_date:
        return values.distinct()
    clock = dates.on_clock(column.name, values, column.zone)
    distinct, indices = np.unique(clock, return_inverse=True)
    return np.asarray(np.datetime_as_string(distinct, "auto")), indices


def column_numbers(column: Column, values: Values, bare: bool = False) -> np.ndarray:
    """Numbers as they are, dates as seconds since 1970, and levels as their `codes`.

    `bare` values are from an array of numbers, which holds dates and text in that form already.
    """
    if column.kind == "category":
        return _category_numbers(column, values, bare)
    if column.kind == "date" and not bare:
        values = dates.as_dates(column.name, values, column.day_first)
        clock = dates.on_clock(column.name, values, column.zone)
        return values.spread(clock.astype("datetime64[ms]").astype(float) / 1000)
    if values.is_text:
        with suppress(dates.Unreadable):
            values = dates.as_times_of_day(values)
    numbers = as_numbers(f"Column {column.name!r} of x", values)
    if np.isinf(numbers).any():
        raise ValueError(
            f"Column {column.name!r} of x holds {numbers[np.isinf(numbers)][0]}. "
            "Replace it with a number, or with NaN to mark it missing."
        )
    return numbers


def plain_numbers(column: Column, cells: list[Any]) -> list[float] | None:
    """A shortcut to `column_numbers` for a few Python objects; None if any needs converting."""
    if column.kind == "number":
        plain = all(type(cell) in NUMBER_TYPES and abs(cell) < LARGEST_PLAIN for cell in cells)
        return cells if plain else None
    indices = column._lookup.indices
    if all(type(cell) in (str, *NUMBER_TYPES) and cell in indices for cell in cells):
        return [column.codes[indices[cell]] for cell in cells]
    return None


def column_values(column: Column, numbers: np.ndarray) -> np.ndarray:
    """From `column_numbers` back to the user's terms, for values that are present and known."""
    if column.kind == "category":
        return column.levels[np.searchsorted(column.codes, numbers)]
    is_date = column.kind == "date"
    return np.round(numbers).astype(np.int64).astype("datetime64[s]") if is_date else numbers


def _category_numbers(column: Column, values: Values, bare: bool) -> np.ndarray:
    has_zone = column.zone not in (NO_ZONE, OWN_CLOCK)
    if has_zone and values.is_text and all(map(date_text.parse_date, values.present)):
        values = dates.as_dates(column.name, values, column.day_first)
    distinct, inverse = distinct_levels(column, values)
    numbers = values.spread(_level_codes(column, distinct, bare)[inverse])
    # pandas reads a level such as "None" or "NA" as a gap.
    if values.missing.any() and not (column.gaps or bare) and (i := column._lookup.index("")) >= 0:
        numbers[values.missing] = column.codes[i]
    return numbers


def _level_codes(column: Column, distinct: np.ndarray, bare: bool) -> np.ndarray:
    """The code of each of these values. One that matches no level gets a number that is no code."""
    indices = np.array([column._lookup.index(value) for value in distinct.tolist()], int)
    matched = indices >= 0
    text_levels = column.levels.dtype.kind == "U"
    if bare and text_levels and not (matched.any() and are_numerals(column.levels)):
        return distinct  # they spell no levels, so they are codes already
    codes = column.codes[np.maximum(indices, 0)]
    if distinct.dtype.kind in "fiu" and not text_levels:
        return np.where(matched, codes, distinct)
    codes[indices == UNKNOWN] = min(column.codes[0], 0) - 1
    codes[indices == GAP] = np.nan
    return codes
