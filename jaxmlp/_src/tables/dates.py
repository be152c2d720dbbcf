"""Instants, as seconds by the clock of one time zone, so that days and weeks keep their phase."""

import datetime
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxmlp._src.base import checks
from jaxmlp._src.tables import date_text, zones
from jaxmlp._src.tables.values import (
    GAP_WORDS,
    Values,
    quoted,
    read_values,
    seconds_since_midnight,
)
from jaxmlp._src.tables.zones import NO_ZONE, OWN_CLOCK

DAY = 86_400.0
PERIODS = (DAY, 7 * DAY, 365.2425 * DAY)  # the last is the Gregorian calendar's mean year
# Text whose median year lies outside these is taken for codes, such as "1001-05".
LIKELY_YEARS = (1500, 2200)
# Two-digit years that seem to span more than this have probably wrapped around the century.
MAX_SHORT_YEAR_SPAN = 75
# A column is parsed in full only if most of this many of its texts look like dates.
SAMPLE = 50
HOW_TO_CONVERT = (
    "Convert the column with pandas.to_datetime, or polars' str.to_datetime, giving its format="
)


class Reading(NamedTuple):
    """What came of trying to read a column of text as dates or times."""

    values: Values | None = None  # None if it stays text
    day_first: bool | None = None
    problem: str = ""  # why it stays text, if it does look like dates


def read_text(name: str, values: Values) -> Reading:
    """A training column of text as dates, or as seconds since midnight, if all of it is such."""
    values = values.without(GAP_WORDS)
    texts = list(dict.fromkeys(values.present))
    if len(texts) < 2:
        return Reading()
    sample = texts[:: max(len(texts) // SAMPLE, 1)]
    if _most([date_text.parse_time_of_day(text) is not None for text in sample]):
        return _read_times_of_day(values, texts)
    if _most(list(map(date_text.is_month_and_number, sample))):
        return Reading(problem=f"the number in {quoted(texts[0])} could be a day or a year")
    found = [date_text.parse_date(t, True) or date_text.parse_date(t, False) for t in sample]
    if not _most([date is not None for date in found]):
        return Reading()
    year = np.median([date.year for date in found if date])
    if not LIKELY_YEARS[0] <= year <= LIKELY_YEARS[1]:
        return Reading()

    day_first = date_text.find_day_first(texts)
    parsed = {text: date_text.parse_date(text, day_first) for text in texts}
    if problem := _why_unread(parsed, day_first) or _doubtful_years(parsed):
        return Reading(problem=problem)
    return Reading(_looked_up(name, values, parsed), day_first)


def as_dates(name: str, values: Values, day_first: bool | None) -> Values:
    """A later column as dates, or an error. `day_first` is the order that training found."""
    values = values.without(GAP_WORDS)
    if values.is_date or not len(values.present):
        return values
    if not values.is_text:
        raise ValueError(
            f"Column {name!r} held dates in training, but now holds {values.present[0]}. "
            f"{HOW_TO_CONVERT}."
        )
    texts = dict.fromkeys(values.present)
    if day_first is None:
        day_first = date_text.find_day_first(texts)
    parsed = {text: date_text.parse_date(text, day_first) for text in texts}
    if problem := _why_unread(parsed, day_first):
        raise ValueError(f"Column {name!r} must hold dates, but {problem}. {HOW_TO_CONVERT}.")
    return _looked_up(name, values, parsed)


def as_times_of_day(values: Values) -> Values | None:
    """Text such as "09:30" as seconds since midnight; None if any is something else."""
    values = values.without(GAP_WORDS)
    return _read_times_of_day(values, list(dict.fromkeys(values.present))).values


def _read_times_of_day(values: Values, texts: Sequence[str]) -> Reading:
    seconds = {}
    for text in texts:
        time = date_text.parse_time_of_day(text)
        if time is None:
            return Reading(problem=f"{quoted(text)} is no time of day")
        seconds[text] = seconds_since_midnight(time)
    return Reading(Values(np.array([seconds[text] for text in values.present]), values.missing))


def _most(flags: Sequence[bool]) -> bool:
    return sum(flags) >= max(len(flags) / 2, 2)


def _why_unread(parsed: dict[str, datetime.datetime | None], day_first: bool | None) -> str:
    text = next((text for text, date in parsed.items() if date is None), None)
    if text is None:
        return ""
    if day_first is None and date_text.can_be_swapped(text):
        return f"day and month could be swapped in {quoted(text)}"
    if day_first is not None and date_text.parse_date(text, not day_first):
        first = "day" if day_first else "month"
        return f"{quoted(text)} does not have the {first} first, as other dates of the column do"
    return f"{quoted(text)} is no date"


def _doubtful_years(parsed: dict[str, datetime.datetime | None]) -> str:
    """Why years of two digits may not be what they were read as; or ""."""
    dates = {text: date for text, date in parsed.items() if date}
    latest = max(dates, key=lambda text: dates[text].year)
    if not date_text.has_short_year(latest):
        return ""
    years = {date.year for date in dates.values()}
    days = {date.day for date in dates.values()}
    # In "24-04-13" the first number is likelier the year if it varies less than the last.
    could_be_days = all(1 <= year % 100 <= date_text.MAX_DAY for year in years)
    starts_with_day = latest.strip().startswith(f"{dates[latest].day:02}")
    if len(days) < len(years) and could_be_days and starts_with_day:
        return f"day and year could be swapped in {quoted(latest)}"
    if max(years) - min(years) > MAX_SHORT_YEAR_SPAN:
        return f"{quoted(latest)} could be in {max(years)} or in {max(years) - 100}"
    return ""


def _looked_up(name: str, values: Values, parsed: dict[str, datetime.datetime | None]) -> Values:
    dates = read_values(name, [parsed[text] for text in values.present])
    return dates._replace(missing=values.missing)


def zone_of(dates: Values) -> str:
    """A name such as "America/Denver"; failing that, the commonest offset; or `NO_ZONE`."""
    if dates.utc is None:
        return NO_ZONE
    return dates.zone or zones.commonest_offset(dates.present, dates.utc)


def on_clock(name: str, dates: Values, zone: str) -> np.ndarray:
    """The present values, by the clock of `zone`."""
    if zone == OWN_CLOCK or not len(dates.present) or (zone == NO_ZONE and dates.utc is None):
        return dates.present
    if zone == NO_ZONE or dates.utc is None:
        then, now = (
            ("no time zone", "one") if zone == NO_ZONE else (f"the time zone {zone}", "none")
        )
        checks.warn(
            f"Column {name!r} had {then} in training, but now has {now}, so its times are read "
            "by the clock as they stand. Give it a zone on both sides, or on neither."
        )
        return dates.present
    if zone == dates.zone:
        return dates.present
    return zones.from_utc(dates.utc, zone)


def to_seconds(clock: np.ndarray) -> np.ndarray:
    """Since 1970."""
    return clock.astype("datetime64[ms]").astype(float) / 1000


def from_seconds(seconds: np.ndarray) -> np.ndarray:
    return np.round(seconds).astype(np.int64).astype("datetime64[s]")


def cycles(seconds: np.ndarray) -> tuple[float, ...]:
    """The periods that these times span twice, and at whose phases they differ."""
    return tuple(p for p in PERIODS if np.ptp(seconds) >= 2 * p and np.ptp(seconds % p) > 0)
