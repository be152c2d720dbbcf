"""One column as plain NumPy values, whatever library and storage type it came in."""

import datetime
import itertools
from collections.abc import Callable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple, TypeVar

import narwhals.stable.v2 as nw
import numpy as np

from jaxmlp._util import checks
from jaxmlp.tabular.read import zones

# Text that one CSV reader takes for a gap or a boolean, and another leaves as it is.
GAP_WORDS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null"})
BOOLEANS = {"true": 1, "false": 0}
MAX_EXACT_INTEGER = 2**53  # floats hold every whole number below this
EPOCH = datetime.datetime(1970, 1, 1)
MAX_QUOTED = 60  # characters of a value in a message

Found = TypeVar("Found")


def quoted(value: object) -> str:
    """A value from the user's table, as a message shows it."""
    return repr(str(value)[:MAX_QUOTED])


def if_most(read: Callable[[str], Found | None], texts: Sequence[str]) -> list[Found]:
    """What `read` finds in these texts, if it finds something in most of them; or else nothing."""
    found = list(filter(None, map(read, texts)))
    return found if len(found) >= max(len(texts) / 2, 2) else []


def as_text(value: object) -> str:
    """A number, a date or a level, briefly."""
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, "auto"))
    return f"{value:.6g}" if isinstance(value, float | np.floating) else str(value)


class Values(NamedTuple):
    """A column. Text is held as Python objects, since NumPy pads strings to the longest."""

    present: np.ndarray  # the values that are not missing: numbers, text, or times by the clock
    missing: np.ndarray  # (cases,) booleans
    categorical: bool = False  # by its dtype
    utc: np.ndarray | None = None  # the same times in UTC, if they have a zone
    zone: str = ""  # its IANA name, if it has one
    order: tuple[Any, ...] = ()  # the levels, if its dtype lists them in an order
    ordinal: bool = False  # whether that order is meant. A polars Enum must have one anyway

    @property
    def is_text(self) -> bool:
        return len(self.present) > 0 and isinstance(self.present[0], str)

    @property
    def is_date(self) -> bool:
        return self.present.dtype.kind == "M"

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The different values in rising order, and each present value's index among them."""
        if self.present.dtype != object:
            return np.unique(self.present, return_inverse=True)
        indices = {value: i for i, value in enumerate(sorted(set(self.present)))}
        return np.fromiter(indices, object), np.fromiter(map(indices.get, self.present), int)

    def spread(self, numbers: np.ndarray) -> np.ndarray:
        """One float per case, from one number per present value."""
        if len(numbers) == len(self.missing):
            return numbers.astype(float, copy=False)
        column = np.full(len(self.missing), np.nan)
        column[~self.missing] = numbers
        return column

    def filled(self) -> np.ndarray:
        """Codes that are equal where the values are, with one more for the missing."""
        return np.nan_to_num(self.spread(self.distinct()[1]), nan=-1)

    def at(self, rows: np.ndarray) -> "Values":
        """Those cases where `rows` is true; or those that it numbers, which may repeat."""
        if rows.dtype == bool and rows.all():
            return self
        kept = (np.cumsum(~self.missing) - 1)[rows][~self.missing[rows]]
        utc = None if self.utc is None else self.utc[kept]
        return self._replace(present=self.present[kept], missing=self.missing[rows], utc=utc)

    def without(self, gaps: frozenset[str] = frozenset({""})) -> "Values":
        """Text that is blank, or spells one of `gaps`, as missing."""
        if not self.is_text:
            return self
        found = {text for text in set(self.present) if text.strip().lower() in gaps}
        if not found:
            return self
        gone = np.fromiter(map(found.__contains__, self.present), bool)
        return self._replace(present=self.present[~gone], missing=gone).between(self.missing)

    def between(self, gaps: np.ndarray) -> "Values":
        """A longer column, in which these cases fill the places that are not `gaps`."""
        missing = gaps.copy()
        missing[~gaps] = self.missing
        return self._replace(missing=missing)


def read_values(name: str, column: list[Any] | np.ndarray | nw.Series[Any]) -> Values:
    if isinstance(column, list):
        return _from_objects(name, column)
    if isinstance(column, np.ma.MaskedArray):
        return _from_array(name, column.compressed()).between(np.ma.getmaskarray(column))
    if isinstance(column, np.ndarray):
        return _from_array(name, column)
    dtype = column.dtype
    if dtype in (nw.Categorical, nw.Enum):
        return _from_categorical(name, column)
    plain = dtype.is_numeric() and dtype not in (nw.Int128, nw.UInt128, nw.Decimal)
    if not (plain or dtype in (nw.Boolean, nw.Datetime, nw.Duration)):
        return _from_objects(name, column.to_list())
    missing = column.is_null().to_numpy().astype(bool)
    column = column.drop_nulls() if missing.any() else column
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        return _from_zoned(column, dtype.time_zone, missing)
    # polars and pyarrow keep NaN apart from null.
    return _from_array(name, column.to_numpy()).between(missing)


def _from_categorical(name: str, column: nw.Series[Any]) -> Values:
    """Gaps are taken out first, since beside one pandas turns the bin (0, 18] into (0.0, 18.0]."""
    missing = column.is_null().to_numpy().astype(bool)
    values = _from_objects(name, column.drop_nulls().to_list()).between(missing)
    order = () if missing.all() else tuple(_from_objects(name, _order(column)).present.tolist())
    ordinal = bool(order) and not column.implementation.is_polars()
    return values._replace(categorical=True, order=order, ordinal=ordinal)


def _order(column: nw.Series[Any]) -> list[Any]:
    """The levels of an ordered categorical or an Enum; and of any other, none."""
    if isinstance(column.dtype, nw.Enum):  # as narwhals calls an ordered one of pandas too
        return list(column.dtype.categories)
    native = column.to_native()
    if not (column.implementation.is_pyarrow() or hasattr(native.dtype, "pyarrow_dtype")):
        return []
    # narwhals cannot list the levels of an Arrow dictionary of bins, or of one that pandas holds.
    array = nw.dependencies.get_pyarrow().chunked_array(column.to_arrow()).combine_chunks()
    return array.dictionary.to_pylist() if array.type.ordered else []


def _from_zoned(times: nw.Series[Any], description: str, missing: np.ndarray) -> Values:
    """Each dataframe library has its own copy of the zones' rules, or none. One copy serves all."""
    utc = times.dt.timestamp("us").to_numpy().astype("datetime64[us]")
    zone = zones.known_name(description)
    clock = zones.from_utc(utc, zone) if zone else times.dt.replace_time_zone(None).to_numpy()
    return Values(clock, missing, utc=utc, zone=zone)


def _from_array(name: str, array: np.ndarray) -> Values:
    kind = array.dtype.kind
    if kind in "OSTUcV":
        return _from_objects(name, array.tolist())
    missing = np.isnan(array) if kind in "fMm" else np.zeros(len(array), bool)
    present = array[~missing] if missing.any() else array
    return Values(present / np.timedelta64(1, "s") if kind == "m" else present, missing)


def _is_missing(value: object) -> bool:
    if isinstance(value, float | np.floating | Decimal | np.datetime64 | np.timedelta64):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant")


def _from_objects(name: str, cells: list[Any]) -> Values:
    values, missing, kinds = cells, np.zeros(len(cells), bool), set(map(type, cells))
    if not kinds <= {str, int}:  # asking each cell takes most of the time
        missing = np.array([type(cell) is not str and _is_missing(cell) for cell in cells], bool)
    if missing.any():
        values = list(itertools.compress(cells, ~missing))
        kinds = set(map(type, values))

    def all_are(*allowed: type) -> bool:
        return all(issubclass(kind, allowed) for kind in kinds)

    if kinds <= {float}:
        return Values(np.array(values), missing)
    if kinds == {str}:
        return Values(np.fromiter(values, object, len(values)), missing)
    if all_are(datetime.timedelta, np.timedelta64):
        return Values(np.array([span / np.timedelta64(1, "s") for span in values]), missing)
    if all_are(Real, Decimal, np.bool_):
        return Values(_numbers(values), missing)
    if all(kind.__name__ == "Period" for kind in kinds):
        return _from_dates(name, [period.start_time for period in values], missing)
    if all_are(datetime.date, np.datetime64):
        return _from_dates(name, values, missing)
    if all_are(datetime.time):
        return Values(np.array(list(map(seconds_since_midnight, values))), missing)
    if kinds == {dict} and all(cell.keys() == {"left", "right"} for cell in values):
        # The bins of pandas.cut, as pyarrow and polars hold them.
        return _from_objects(name, ["({left}, {right}]".format(**c) for c in values]).between(
            missing
        )
    if any(issubclass(kind, complex | np.complexfloating) for kind in kinds):
        raise ValueError(f"Column {name!r} holds complex numbers. Split it into two real columns.")
    if any(issubclass(kind, list | tuple | dict | set | np.ndarray) for kind in kinds):
        raise TypeError(f"Column {name!r} holds lists or dicts. Give each value its own column.")
    text = (v.decode(errors="backslashreplace") if isinstance(v, bytes) else str(v) for v in values)
    return Values(np.fromiter(text, object), missing)


def seconds_since_midnight(time: datetime.time) -> float:
    return 3600 * time.hour + 60 * time.minute + time.second + time.microsecond / 1e6


def _numbers(values: list[Any]) -> np.ndarray:
    """Whole numbers that no NumPy type holds stay Python's, since they may be codes."""
    numbers = np.array(values)
    if numbers.dtype.kind in "biu" or isinstance(values[0], float):
        return numbers.astype(float) if numbers.dtype == object else numbers
    floats = numbers.astype(float)
    if MAX_EXACT_INTEGER <= abs(floats).max() < np.inf and all(v == int(v) for v in values):
        return np.fromiter(map(int, values), object)
    return floats


def _from_dates(name: str, dates: list[Any], missing: np.ndarray) -> Values:
    tzinfos = [getattr(date, "tzinfo", None) for date in dates]
    naive = [date.replace(tzinfo=None) if tz else date for date, tz in zip(dates, tzinfos)]
    clock = _as_datetime64(naive)
    offsets = [date.utcoffset() for date, tz in zip(dates, tzinfos) if tz]
    seconds = [offset.total_seconds() for offset in offsets if offset is not None]
    if len(seconds) < len(dates):
        if seconds:
            checks.warn(
                f"Column {name!r} mixes times with and without a time zone, so each is read by its "
                "own clock. Give them all one zone."
            )
        return Values(clock, missing)
    utc, descriptions = clock - np.array(seconds).astype("timedelta64[s]"), set(map(str, tzinfos))
    zone = zones.known_name(*descriptions) if len(descriptions) == 1 else ""
    return Values(zones.from_utc(utc, zone) if zone else clock, missing, utc=utc, zone=zone)


def _as_datetime64(dates: list[Any]) -> np.ndarray:
    if any(type(date) is not datetime.datetime for date in dates):
        return np.array(dates, "datetime64[us]")
    # By way of integers, since NumPy's own conversion is several times slower.
    microseconds = ((date - EPOCH) // datetime.timedelta.resolution for date in dates)
    return np.fromiter(microseconds, np.int64, len(dates)).astype("datetime64[us]")


def as_numbers(label: str, values: Values) -> np.ndarray:
    """One float per case, with NaN for the missing. `label` names the column in errors."""
    if values.is_date:
        raise ValueError(f"{label} holds dates, but must hold numbers.")
    if not values.is_text:
        return values.spread(values.present)
    values = values.without(GAP_WORDS)
    try:
        numbers = [float(BOOLEANS.get(t.strip().lower(), str(t))) for t in values.present]
    except ValueError as error:
        raise ValueError(
            f"{label} must hold numbers ({error}). Fix or remove that value."
        ) from None
    return values.spread(np.array(numbers))
