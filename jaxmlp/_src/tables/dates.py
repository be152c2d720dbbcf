"""Instants, as seconds by the clock of one time zone, so that days and weeks keep their phase."""

import datetime
import re

import numpy as np

from jaxmlp._src.base import checks
from jaxmlp._src.tables import zones
from jaxmlp._src.tables.values import GAP_WORDS, Values, with_offsets
from jaxmlp._src.tables.zones import NO_ZONE, OWN_CLOCK

DAY = 86_400.0
PERIODS = (DAY, 7 * DAY, 365.2425 * DAY)
# With the year first, nothing is left to guess.
YEAR_FIRST = re.compile(
    r"\s*(?P<day>\d{4}-(?:0[1-9]|1[0-2])|\d{4}[-/]\d\d[-/]\d\d)"
    r"(?:(?P<time>[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?)?"
    r"(?P<offset>Z|UTC|[-+]\d\d:?\d\d|(?<=:\d\d)[-+]\d\d)?\s*"
)
HOW_TO_CONVERT = (
    "Convert the column with pandas.to_datetime, or polars' str.to_datetime, giving its format="
)


def as_dates(name: str, values: Values) -> Values:
    """Text that starts with the year is parsed. Any other is an error."""
    values = values.without(GAP_WORDS)
    if values.is_date or not len(values.present):
        return values
    if not values.is_text:
        raise ValueError(
            f"Column {name!r} held dates in training, but now holds {values.present[0]}. "
            f"{HOW_TO_CONVERT}."
        )
    texts, places = values.distinct()
    clocks, offsets = [], []
    for text in texts:
        if not (match := YEAR_FIRST.fullmatch(text)):
            raise ValueError(
                f"Column {name!r} must hold dates, or text such as '2024-03-01', but holds "
                f"{text[:60]!r}. {HOW_TO_CONVERT}."
            )
        clocks.append(match["day"].replace("/", "-") + (match["time"] or ""))
        offsets.append(match["offset"] and _offset(match["offset"]))
    try:
        clock = np.array(clocks, "datetime64[ms]")[places]
    except ValueError as error:
        raise ValueError(f"Column {name!r} must hold dates ({error}). Fix that value.") from None
    shifts = np.array(offsets, "timedelta64[s]")[places]
    return with_offsets(name, Values(clock, values.missing), shifts)


def _offset(text: str) -> datetime.timedelta:
    digits = "+0000" if text.isalpha() else text.replace(":", "").ljust(5, "0")
    size = datetime.timedelta(hours=int(digits[1:3]), minutes=int(digits[3:]))
    return -size if digits[0] == "-" else size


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
