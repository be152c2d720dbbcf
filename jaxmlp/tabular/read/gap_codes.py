"""Numbers such as -9999 and 999, which many files hold in place of a missing value.

Each could also be a true value, so it is reported, and not replaced.
"""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from jaxmlp._util import checks, listing
from jaxmlp.tabular.read.columns import Column
from jaxmlp.tabular.read.values import MAX_EXACT_INTEGER

# The digits of a code: 99, 999.9 and 8888; or 997 and 9998, as surveys have for "refused".
CODE_DIGITS = re.compile(r"99+|99+[678]|777+|888+")
# Codes up to this size, such as 99 and 99.9, are common as true values too.
SHORT_CODE = 100
# Binary formats mark a gap by an end of their integer type.
INTEGER_LIMITS = frozenset(
    {-32768, -32767, 32767, 65535, -(2**31), 1 - 2**31, 2**31 - 1, 2**32 - 1}
)
# Among quantities that cannot be negative, these are codes too.
SMALL_NEGATIVE_CODES = (-1, -7, -8, -9)
# A value with no such look must come this often, this many times the others' range beyond them.
MIN_REPEATS = 3
FAR = 10
# With fewer different values, a column is a scale or a set of codes, whose range says little.
MIN_DISTINCT = 10
# Within the range, a code must come at least this often, and this many times as often as any
# other value but zero.
MIN_SPIKE = 10
SPIKE_RATIO = 5
# A file may have a few codes side by side, such as 997, 998 and 999.
MAX_CODES = 3
MAX_REPORTED = 4  # columns in one warning


def check_training(columns: Sequence[Column], numbers: np.ndarray) -> None:
    """One warning, for all columns that seem to hold a code."""
    found = []
    for column, values in zip(columns, numbers.T):
        if column.kind != "number":
            continue
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        if code := _code_at_an_end(distinct, counts) or _code_within(distinct, counts):
            found.append(_finding(column, values, code))
    _warn(found, "stands apart from the column's other values")


def check_later(columns: Sequence[Column], numbers: np.ndarray, outside: np.ndarray) -> set[int]:
    """Likewise for codes that lie `outside` training's range. Returns their columns' indices."""
    found = {}
    for i in np.flatnonzero(outside.any(axis=0)).tolist():
        column, values = columns[i], numbers[:, i]
        if column.kind == "number" and (code := _code_outside(values, *column.ends)):
            found[i] = _finding(column, values, code)
    _warn(list(found.values()), "lies outside the range that training saw")
    return set(found)


def _finding(column: Column, values: np.ndarray, code: float) -> str:
    return f"{column.name!r} holds {_spelled(code)} in {np.sum(values == code):,} row(s)"


def _warn(found: Sequence[str], why: str) -> None:
    if found:
        checks.warn(
            f"Column {listing(found, MAX_REPORTED)}. That {why}, but is used as a number. If it "
            "is a code for a missing value, replace it with NaN."
        )


def _spelled(value: float) -> str:
    if value % 1 == 0 and abs(value) < MAX_EXACT_INTEGER:
        return f"{value:.0f}"
    # No more digits than float32 holds, so that 999.9 looks the same in either precision.
    return f"{value:.7g}"


def _looks_like_code(value: float) -> bool:
    digits = _spelled(abs(value)).replace(".", "")
    return value in INTEGER_LIMITS or bool(CODE_DIGITS.fullmatch(digits))


def _stands_out(value: float, count: int, low: float, high: float, varied: bool) -> bool:
    """Whether a value seems a code, beside true values from `low` to `high`.

    `varied` is whether there are enough of those for their range to mean something.
    """
    distance = max(low - value, value - high)
    span = high - low
    if value == 0 or span == 0:
        return False  # an amount may well be zero, and two values are as good as any other two
    only_negative = value < 0 <= low
    if _looks_like_code(value):
        telling = count > 1 or abs(value) > SHORT_CODE or value < 0
        return telling and (only_negative or distance > span)
    if not varied or count < MIN_REPEATS:
        return False
    # From -1 to 0 is an ordinary step for whole numbers.
    small_code = only_negative and value in SMALL_NEGATIVE_CODES and distance > 1
    return small_code or distance > FAR * span


def _code_at_an_end(distinct: np.ndarray, counts: np.ndarray) -> float | None:
    """Try `MAX_CODES` values at each end, and then fewer, until all stand out from the rest."""
    if not any(counts[i] >= MIN_REPEATS or _looks_like_code(distinct[i]) for i in (0, -1)):
        return None  # a shortcut for most columns
    size = len(distinct)
    for below, above in itertools.product(range(MAX_CODES, -1, -1), repeat=2):
        if not 0 < below + above <= size - 2:
            continue
        rest = distinct[below : size - above]
        aside = [*range(below), *range(size - above, size)]
        varied = len(rest) >= MIN_DISTINCT
        if all(_stands_out(distinct[i], counts[i], rest[0], rest[-1], varied) for i in aside):
            code = distinct[max(aside, key=counts.__getitem__)]
            return None if code > 0 and _are_prices(rest) else code
    return None


def _code_within(distinct: np.ndarray, counts: np.ndarray) -> float | None:
    """A value such as 999 that is far commoner than any other, in a column that goes past it."""
    counts = np.where(distinct == 0, 0, counts)
    commonest = counts.argmax()
    value = distinct[commonest]
    if len(distinct) < MIN_DISTINCT or abs(value) <= SHORT_CODE or not _looks_like_code(value):
        return None
    spike = counts[commonest] >= max(SPIKE_RATIO * np.delete(counts, commonest).max(), MIN_SPIKE)
    return value if spike and not _are_prices(distinct) else None


def _code_outside(values: np.ndarray, low: float, high: float) -> float | None:
    """Among those values of a later column that lie outside training's range."""
    distinct, counts = np.unique(values[(values < low) | (values > high)], return_counts=True)
    # The commonest values are tried first, and then the most extreme.
    commonest = np.argsort(-counts, kind="stable")[:MAX_CODES]
    for i in (*commonest, 0, -1):
        # Any other far value that fills the column is a scenario, or a shift of the whole column.
        suspect = _looks_like_code(distinct[i]) or counts[i] <= len(values) / 2
        if suspect and _stands_out(distinct[i], counts[i], low, high, varied=True):
            return distinct[i]
    return None


def _are_prices(values: np.ndarray) -> bool:
    """Whether most end in 9, as 49 and 19.99 do. Then so may a true value of 999."""
    highest = values[-MIN_DISTINCT:]
    return sum(_spelled(value).endswith("9") for value in highest) > len(highest) / 2
