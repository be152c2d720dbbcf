"""Instants, as seconds by the clock of one time zone, so that days and weeks keep their phase."""

import datetime
import re

import numpy as np

from jaxmlp._util import checks
from jaxmlp.tabular.read import date_text, zones
from jaxmlp.tabular.read.date_text import parse_date
from jaxmlp.tabular.read.values import (
    GAP_WORDS,
    Values,
    if_most,
    quoted,
    read_values,
    seconds_since_midnight,
)
from jaxmlp.tabular.read.zones import NO_ZONE, OWN_CLOCK

DAY = 86_400.0
PERIODS = (DAY, 7 * DAY, 365.2425 * DAY)  # the last is the Gregorian calendar's mean year
# Text whose median year lies outside these is taken for codes, such as "1001-05".
LIKELY_YEARS = (1500, 2200)
# Two-digit years that seem to span more than this have probably wrapped around the century.
MAX_SHORT_YEAR_SPAN = 75
# A column is parsed in full only if most of this many of its texts look like dates.
SAMPLE = 50
SPAN = re.compile(r"\d+(:[0-5]\d)+(\.\d+)?")  # such as "41:07", which is no time of day
HOW_TO_CONVERT = (
    "Convert the column with pandas.to_datetime, or polars' str.to_datetime, giving its format="
)


class Unreadable(Exception):
    """Says why text cannot be read as the dates or times that it looks like."""


def read_text(name: str, values: Values) -> tuple[Values, bool | None] | None:
    """A training column of text as times of day, or as dates and whether their day comes first.

    None if it does not look like either.
    """
    values = values.without(GAP_WORDS)
    texts = list(dict.fromkeys(values.present))
    sample = texts[:: max(len(texts) // SAMPLE, 1)]
    if if_most(lambda text: date_text.parse_time_of_day(text) or SPAN.fullmatch(text), sample):
        return as_times_of_day(values), None
    if if_most(date_text.is_month_and_number, sample):
        raise Unreadable(f"the number in {quoted(texts[0])} could be a day or a year")
    found = if_most(lambda text: parse_date(text, True) or parse_date(text, False), sample)
    if not found or not LIKELY_YEARS[0] <= np.median([d.year for d in found]) <= LIKELY_YEARS[1]:
        return None
    day_first = date_text.find_day_first(texts)
    dates = {text: _date(text, day_first) for text in texts}
    _check_short_years(dates)
    return _looked_up(name, values, dates), day_first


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
    try:
        return _looked_up(name, values, {text: _date(text, day_first) for text in texts})
    except Unreadable as why:
        raise ValueError(f"Column {name!r} must hold dates, but {why}. {HOW_TO_CONVERT}.") from None


def as_times_of_day(values: Values) -> Values:
    """Text such as "09:30" as seconds since midnight."""
    values, seconds = values.without(GAP_WORDS), {}
    for text in dict.fromkeys(values.present):
        if (time := date_text.parse_time_of_day(text)) is None:
            raise Unreadable(f"{quoted(text)} is no time of day")
        seconds[text] = seconds_since_midnight(time)
    return Values(np.array([seconds[text] for text in values.present]), values.missing)


def _date(text: str, day_first: bool | None) -> datetime.datetime:
    if date := parse_date(text, day_first):
        return date
    if day_first is None and date_text.can_be_swapped(text):
        raise Unreadable(f"day and month could be swapped in {quoted(text)}")
    if day_first is not None and parse_date(text, not day_first):
        first = "day" if day_first else "month"
        raise Unreadable(
            f"{quoted(text)} does not have the {first} first, as other dates of the column do"
        )
    raise Unreadable(f"{quoted(text)} is no date")


def _check_short_years(dates: dict[str, datetime.datetime]) -> None:
    """Years of two digits may not be what they were read as."""
    latest = max(dates, key=lambda text: dates[text].year)
    if not date_text.has_short_year(latest):
        return
    years = {date.year for date in dates.values()}
    days = {date.day for date in dates.values()}
    # In "24-04-13" the first number is likelier the year if it varies less than the last.
    could_be_days = all(1 <= year % 100 <= date_text.MAX_DAY for year in years)
    starts_with_day = latest.strip().startswith(f"{dates[latest].day:02}")
    if len(days) < len(years) and could_be_days and starts_with_day:
        raise Unreadable(f"day and year could be swapped in {quoted(latest)}")
    if max(years) - min(years) > MAX_SHORT_YEAR_SPAN:
        raise Unreadable(f"{quoted(latest)} could be in {max(years)} or in {max(years) - 100}")


def _looked_up(name: str, values: Values, dates: dict[str, datetime.datetime]) -> Values:
    return read_values(name, [dates[text] for text in values.present]).between(values.missing)


def zone_of(dates: Values) -> str:
    """A name such as "America/Denver"; failing that, the commonest offset; or `NO_ZONE`."""
    if dates.utc is None:
        return NO_ZONE
    return dates.zone or zones.commonest_offset(dates.present, dates.utc)


def on_clock(name: str, dates: Values, zone: str) -> np.ndarray:
    """The present values, by the clock of `zone`."""
    had_zone, has_zone = zone != NO_ZONE, dates.utc is not None
    if zone == OWN_CLOCK or not len(dates.present):
        return dates.present
    if had_zone != has_zone:
        then, now = (f"the time zone {zone}", "none") if had_zone else ("no time zone", "one")
        checks.warn(
            f"Column {name!r} had {then} in training, but now has {now}, so its times are read "
            "by the clock as they stand. Give it a zone on both sides, or on neither."
        )
    elif dates.utc is not None and zone != dates.zone:
        return zones.from_utc(dates.utc, zone)
    return dates.present


def cycles(seconds: np.ndarray) -> tuple[float, ...]:
    """The periods that these times span twice, and at whose phases they differ."""
    return tuple(p for p in PERIODS if np.ptp(seconds) >= 2 * p and np.ptp(seconds % p) > 0)
