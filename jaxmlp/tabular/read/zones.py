"""Time zones, by the names that `Column.zone` holds.

A zone is a name in the IANA database, such as "Europe/Oslo", or a fixed offset, such as "+01:00".
The rules come from `zoneinfo`, which uses the tzdata package where the system has no database.
"""

import datetime
from contextlib import suppress
from zoneinfo import ZoneInfo

import numpy as np

# The times have no zone. A later one that has is read by its clock, with a warning.
NO_ZONE = ""
# The column is tied to no zone: each time is read by its own clock, whether or not it has a zone.
OWN_CLOCK = "own clock"

# The times that Python's datetime can hold in every zone.
EARLIEST = np.datetime64("0001-01-03T00:00:00")
LATEST = np.datetime64("9999-12-29T00:00:00")


def known_name(description: str) -> str:
    """The IANA name in a library's description of a zone; or "".

    dateutil describes a zone by the path of its file, which ends in the name.
    """
    parts = description.removeprefix("tzfile(").strip("'\")").replace("\\", "/").split("/")
    if parts[-1] == "localtime":
        return ""  # it would mean another zone on another machine
    for start in range(len(parts)):
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo("/".join(parts[start:])).key
    return ""


def commonest_offset(clock: np.ndarray, utc: np.ndarray) -> str:
    """As a zone, such as "-07:00"."""
    minutes, counts = np.unique((clock - utc) // np.timedelta64(1, "m"), return_counts=True)
    zone = datetime.timezone(datetime.timedelta(minutes=int(minutes[counts.argmax()])))
    return datetime.time(tzinfo=zone).isoformat().removeprefix("00:00:00")


def from_utc(utc: np.ndarray, zone: str) -> np.ndarray:
    """What the clocks of `zone` show at these instants."""
    if zone[0] in "+-":
        return utc + np.timedelta64(datetime.datetime.strptime(zone, "%z").utcoffset())
    # The rules are asked once a day, and for each instant only on days when the clocks change.
    days, indices = np.unique(utc.astype("datetime64[D]"), return_inverse=True)
    at_start = _offsets(days, zone)
    changes = (at_start != _offsets(days + np.timedelta64(1, "D"), zone))[indices]
    offsets = at_start[indices]
    offsets[changes] = _offsets(utc[changes], zone)
    return utc + offsets


def _offsets(utc: np.ndarray, zone: str) -> np.ndarray:
    """Not through `datetime.fromtimestamp`, which on Windows refuses times before 1970."""
    rules = ZoneInfo(zone)
    instants = np.clip(utc.astype("datetime64[s]"), EARLIEST, LATEST).tolist()
    local = (instant.replace(tzinfo=datetime.UTC).astimezone(rules) for instant in instants)
    return np.array([time.utcoffset() for time in local], "timedelta64[s]")
