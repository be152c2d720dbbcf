"""Dates and times that arrive as text. dateutil parses them.

dateutil finds a date in nearly anything, such as "May", "1-2" or "10", and takes what is lacking
from today. So it is only asked about text that has the parts of a date. It also settles the order
of day and month for each text alone, while here the whole column settles it.
"""

import datetime
import re
from collections.abc import Iterable
from contextlib import suppress

from dateutil import parser

# Longer text is no date: a weekday, a month, a time and a zone, all in full, take less.
MAX_LENGTH = 80
# Two-digit years run from 1969 to 2068, as in POSIX. dateutil's own range moves with today's date.
FIRST_SHORT_YEAR = 1969
MONTHS_PER_YEAR = 12
MAX_DAY = 31
DAY_LENGTH = len("2024-03-01")
# What a text leaves out comes from here, so that a month alone means its first day.
DEFAULT = datetime.datetime(1, 1, 1)

NUMBER = re.compile(r"\d+")
WORD = re.compile(r"[^\W\d_]+")
# From the first colon's number to the end of the word: a time, with its fraction and offset.
CLOCK = re.compile(r"\d+:[\d:.,]+(\s*\w*[-+][\d:]+)?")
OFFSET = re.compile(r"Z|[-+]\d\d:?\d\d")
# dateutil reads "GMT+2" and "CET+1" as POSIX does, as west. In a table they mean east.
NAME_OF_OFFSET = re.compile(r"(?<=[\d ])(?![AP]M)[A-Z]{1,5}(?=[-+]\d)")


class _FixedCentury(parser.parserinfo):
    def convertyear(self, year: int, century_specified: bool = False) -> int:
        if century_specified or year >= 100:
            return year
        return FIRST_SHORT_YEAR + (year - FIRST_SHORT_YEAR) % 100


_VOCABULARY = _FixedCentury()
_PARSER = parser.parser(_VOCABULARY)
_ISO_PARSER = parser.isoparser(sep="T")


def parse_date(text: str, day_first: bool | None = None) -> datetime.datetime | None:
    """The date that `text` spells. None if it spells none, or none in this order of day and month.

    With `day_first=None`, text is read only where it allows one order.
    """
    text = text.strip()
    if _may_be_iso(text):
        with suppress(ValueError, OverflowError):  # it is ten times quicker than the full parser
            return _ISO_PARSER.isoparse(_as_iso(text))
    if not _has_parts_of_date(text):
        return None
    pair = day_and_month(text)
    if pair is None:
        return _parsed(text, day_first=False)
    first, second = pair
    if day_first is None:
        if can_be_swapped(text):
            return None
        day_first = first > MONTHS_PER_YEAR
    month = second if day_first else first
    return _parsed(text, day_first) if month <= MONTHS_PER_YEAR and first <= MAX_DAY else None


def parse_time_of_day(text: str) -> datetime.time | None:
    """The time in text such as "09:30" or "9:30:15.5 pm"; None for any other, such as "2:1"."""
    clock = CLOCK.match(text.strip())
    if not clock or len(text) > MAX_LENGTH or _date_numbers(text):
        return None
    _, minutes, *_ = [*NUMBER.findall(text), ""]
    parsed = _parsed(text, day_first=False) if len(minutes) == 2 else None
    # In the span "08:00-12:00" dateutil sees a time and its offset.
    if parsed is None or parsed.tzinfo or parsed.date() != DEFAULT.date():
        return None
    return parsed.time()


def day_and_month(text: str) -> tuple[int, int] | None:
    """The two numbers before the year, if `text` leaves it to their order which is the month."""
    if text[:4].isdigit():
        return None  # the year is first
    numbers = _date_numbers(text)
    if len(numbers) < 3 or len(numbers[0]) > 2 or len(numbers[1]) > 2 or _names_month(text):
        return None
    return int(numbers[0]), int(numbers[1])


def can_be_swapped(text: str) -> bool:
    """Whether `text` is one date with the day first, and another with the month first."""
    pair = day_and_month(text)
    return pair is not None and max(pair) <= MONTHS_PER_YEAR and pair[0] != pair[1]


def find_day_first(texts: Iterable[str]) -> bool | None:
    """Whether the day comes first, by the numbers that are too high for months; None if none is."""
    pairs = [pair for pair in map(day_and_month, texts) if pair]
    for_day_first = sum(first > MONTHS_PER_YEAR for first, _ in pairs)
    for_month_first = sum(second > MONTHS_PER_YEAR for _, second in pairs)
    return for_day_first >= for_month_first if for_day_first or for_month_first else None


def has_short_year(text: str) -> bool:
    return all(len(number) <= 2 for number in _date_numbers(text))


def is_month_and_number(text: str) -> bool:
    """Such as "Apr-24", in which the number could be a day or a year."""
    numbers = _date_numbers(text)
    return len(numbers) == 1 and has_short_year(text) and _names_month(text) and bool(_parsed(text))


def _may_be_iso(text: str) -> bool:
    """Whether `text` starts as ISO 8601 does, with slashes allowed for its hyphens.

    The standard also has "2024", "20240301" and "2024-061", but in a table those are codes.
    """
    if not text[:4].isdigit():
        return False
    extended = text[4:5] in ("-", "/") and (text[7:8] in ("", "-", "/") or text[5:6] == "W")
    return extended or (text[:8].isdigit() and text[8:9] == "T")


def _as_iso(text: str) -> str:
    """The common departures from ISO 8601 undone, so that the quick parser takes them."""
    text = text.replace("/", "-", 2).replace(" UTC", "Z").replace("UTC", "Z").replace(" ", "T", 1)
    day, rest = text[:DAY_LENGTH], text[DAY_LENGTH:]
    # XML gives a day a zone, with no time.
    return f"{day}T00{rest}" if OFFSET.fullmatch(rest) and "T" not in day else text


def _date_numbers(text: str) -> list[str]:
    """The numbers in `text`, but for those of a time of day."""
    return NUMBER.findall(CLOCK.sub(" ", text)) if len(text) <= MAX_LENGTH else []


def _names_month(text: str) -> bool:
    return any(map(_VOCABULARY.month, WORD.findall(text)))


def _has_parts_of_date(text: str) -> bool:
    """Whether `text` has at least a year and a month, written as dates are and codes are not."""
    lengths = [len(number) for number in _date_numbers(text)]
    if not lengths or not set(lengths) <= {1, 2, 4}:
        return False
    if _names_month(text):
        return 4 in lengths or (len(lengths) == 2 and lengths[1] == 2)
    if len(lengths) == 2:  # "2024/3" or "03-2024", but not 2024.3
        return lengths.count(4) == 1 and set(NUMBER.sub("", text)) in ({"/"}, {"-"})
    if len(lengths) < 3 or "," in text[:6] or (len(lengths) > 3 and not WORD.search(text)):
        return False
    if 4 in (lengths[0], lengths[2]):
        return True
    # With a year of two digits: "14.04.24" and "4/1/24", but not the version "1.4.24".
    padded = lengths[:3] == [2, 2, 2] and ("." in text or "-" in text)
    return padded or (lengths[2] == 2 and "/" in text)


def _parsed(text: str, day_first: bool = False) -> datetime.datetime | None:
    try:
        text = NAME_OF_OFFSET.sub(lambda name: name[0] if _names_month(name[0]) else "", text)
        return _PARSER.parse(text, DEFAULT, dayfirst=day_first, tzinfos=_fixed_offset)
    except (ValueError, ArithmeticError):
        return None


def _fixed_offset(name: str | None, seconds: int | None) -> datetime.timezone | None:
    """An abbreviation such as "CST" is no offset: it means several, and dateutil would take the
    one of this machine."""
    return None if seconds is None else datetime.timezone(datetime.timedelta(seconds=seconds))
