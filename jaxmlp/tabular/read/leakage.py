"""Inputs that tell the target of the training rows, but will not tell that of new ones.

A copy of the target and saved row numbers plainly are no inputs, so they are dropped. A column
that determines the target, or a serial number that predicts it, may be honest, and is reported.
"""

import re
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from scipy.special import chdtrc

from jaxmlp._util import checks, listing
from jaxmlp.tabular.read.columns import Column
from jaxmlp.tabular.read.levels import grouped, meaning, shortened
from jaxmlp.tabular.read.rounding import FLOAT64_ROUNDING, are_different_whole, are_whole
from jaxmlp.tabular.read.table import Table
from jaxmlp.tabular.read.values import Values

# What pandas, polars, pyarrow, Spark and R call a saved index, which has no name in its file.
NAMELESS = re.compile(r"|Unnamed: 0(\.\d+)*|__index_level_0__|_c0|\.\.\.1")
# Names for row numbers that a measurement could have too.
ROW_NUMBER = re.compile(
    r"index|idx|level_0|Unnamed: \d+|row[ _.]?(n[or]|num|number|names?|id|idx|index)?",
    re.IGNORECASE,
)
# A serial column with one of these words in its name is a time, which may well predict.
TIME_WORDS = frozenset(
    {"t", "time", "timestamp", "date", "year", "quarter", "month", "week", "day", "hour", "minute"}
    | {"second", "period", "step", "epoch", "age"}
)
KEY_ROWS = 8  # compared first, so that few columns are compared with a target in full

# With this many rows outside the commonest value of y, a column separates them from as many others
# by a chance of 1 in 90,000.
MIN_ROWS = 10
# Among numbers, y counts as classes if it has at most this many values, of `MIN_ROWS` on average.
MAX_CLASSES = 20
# A rounded copy of y gives it away if it explains this share of the variance of y's ranks. Four
# equal bands explain 0.94.
MIN_EXPLAINED_BY_COPY = 0.9
MAX_TARGETS = 10  # that each input is tried against, since the time grows with their product

# A serial number is cut into this many bands. It predicts y if they explain this share of its
# variance, by more than would happen with this probability by chance.
BANDS = 10
MIN_EXPLAINED_BY_SERIAL = 0.05
SIGNIFICANCE = 1e-4
# Shuffled, serial numbers still fill most of their range; less what a split or a filter took.
MIN_DENSITY = 0.5
# Consecutive row numbers start at most this many times their span from 0, as a test set's do.
LATEST_START = 10
# Sorted numbers that correlate so well with their ranks are spread evenly, as sampled IDs are.
EVEN_SPREAD = 0.99


def target_test(targets: Sequence[Values]) -> Callable[[Values], bool]:
    """Tells whether a column holds the same values as one of y's, in whatever storage type."""
    by_key = grouped(targets, _key)
    return lambda values: any(_are_equal(values, one) for one in by_key.get(_key(values), ()))


def _key(values: Values) -> Hashable:
    sample = values.present[:: max(len(values.present) // KEY_ROWS, 1)]
    return tuple(meaning(shortened(value)) for value in sample.tolist())


def _are_equal(one: Values, other: Values) -> bool:
    if not np.array_equal(one.missing, other.missing):
        return False
    if not {one.present.dtype.kind, other.present.dtype.kind} <= set("biuf"):
        pairs = set(zip(one.present.tolist(), other.present.tolist()))
        return all(a == b or meaning(shortened(a)) == meaning(shortened(b)) for a, b in pairs)
    a, b = one.present.astype(float), other.present.astype(float)
    with np.errstate(over="ignore"):
        one_is_rounded = (a == b.astype(np.float32)).all() or (b == a.astype(np.float32)).all()
    return bool(one_is_rounded or np.allclose(a, b, rtol=FLOAT64_ROUNDING, atol=0))


def is_row_number(table: Table, name: str, rows: np.ndarray) -> bool:
    """Whether in these `rows` the column is a saved index, which may be shuffled or filtered."""
    nameless = NAMELESS.fullmatch(name)
    if not (nameless or ROW_NUMBER.fullmatch(name)):
        return False
    # A counted row is listed many times, but has one number.
    values = table.column(name).at(rows if rows.dtype == bool else np.unique(rows))
    numbers = values.present
    if numbers.dtype.kind not in "iuf" or values.missing.any() or numbers.min() < 0:
        return False
    # An index counts from 0, so even a part of it starts nearer to 0 than years or prices do.
    span = np.ptp(numbers)
    if numbers.min() > (LATEST_START if len(numbers) > MIN_DENSITY * span else 1) * span:
        return False
    # An index repeats where tables were stacked, or rows drawn with replacement.
    return are_whole(numbers) if nameless else are_different_whole(numbers)


def check_leakage(
    columns: Sequence[Column],
    numbers: np.ndarray,
    y: np.ndarray,
    classes: bool,
    named: bool,
    timed: bool = False,
) -> None:
    """Warn of serial numbers that predict y, and of other columns that determine it.

    `y` is (cases, targets). `named` is whether the columns have names, which simulated data lack.
    `timed` is whether the rows are in time order, in which a sorted column is no leak.
    """
    used = [i for i, column in enumerate(columns) if column.kind != "dropped"]
    if len(used) < 2:
        return  # an only input is what the user means to learn from
    suspects = [i for i in used if not (timed and np.all(np.diff(numbers[:, i]) >= 0))]
    serials = [i for i in suspects if _is_serial(columns[i], numbers[:, i])]
    predicting, determining = set(), set()
    for target in y.T[:MAX_TARGETS]:
        order = np.argsort(target)[: np.count_nonzero(~np.isnan(target))]
        codes = np.unique(target[order], return_inverse=True)[1]
        if not _varies_enough(codes):
            continue
        for i in suspects:
            values = numbers[order, i]
            if i in serials and _predicts(values, codes, classes):
                predicting.add(i)
            elif _gives_away(columns[i], values, codes, classes, many_to_one=named):
                determining.add(i)

    if predicting:
        checks.warn(
            f"Column {_names(columns, predicting)} holds serial numbers, yet predicts y, as an ID "
            "does in a table that was sorted. Scores will then flatter, and new rows be predicted "
            "badly. Drop it, unless it measures something, such as time."
        )
    # If all inputs do, such as x and its powers, then y is simply a function without noise.
    if 0 < len(determining) < len(used):
        checks.warn(
            f"Column {_names(columns, determining)} alone gives y away in the training rows. If "
            "it is derived from y, or not known when you predict, drop it: scores will flatter."
        )


def _names(columns: Sequence[Column], indices: set[int]) -> str:
    return listing([repr(columns[i].name) for i in sorted(indices)])


# Below, `codes` number the different values of y in rising order, and the rows are sorted by them.


def _varies_enough(codes: np.ndarray) -> bool:
    return len(codes) >= 2 * MIN_ROWS and len(codes) - np.bincount(codes).max() >= MIN_ROWS


def _gives_away(
    column: Column, values: np.ndarray, codes: np.ndarray, classes: bool, many_to_one: bool
) -> bool:
    """Whether the column is a relabelling of y, or a monotone function of it that loses little.

    With `many_to_one`, also whether y is a coarser function of the column, such as a threshold.
    """
    gaps = np.isnan(values)
    if gaps.any():
        if _determines(gaps.astype(int), codes):
            return True
        values, codes = values[~gaps], codes[~gaps]
        if gaps.mean() > 0.5 or not _varies_enough(codes):
            return False

    # The lowest and highest value that the column has for each value of y.
    starts = np.flatnonzero(np.diff(codes, prepend=-1))
    low = np.minimum.reduceat(values, starts)
    high = np.maximum.reduceat(values, starts)
    if not many_to_one and (low < high).any():
        return False
    if column.kind == "category":
        return _determines(np.unique(values, return_inverse=True)[1], codes)
    like_classes = classes or len(starts) <= min(MAX_CLASSES, len(codes) / MIN_ROWS)
    if like_classes and _is_split_by_rule(values, np.sort(low), high[np.argsort(low)]):
        return True
    monotone = (high[:-1] <= low[1:]).all() or (low[:-1] >= high[1:]).all()
    if classes or not monotone:
        return False
    levels = np.unique(values, return_inverse=True)[1]
    return _explained(levels, _ranks(codes)) >= MIN_EXPLAINED_BY_COPY


def _is_split_by_rule(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> bool:
    """Whether the classes' ranges, from `low` to `high` in rising order, lie apart by a rule.

    A rule gives a class one value, or cuts through the values at a threshold. Kinds that really
    differ, such as two species, have a spread each, and a clear margin between them.
    """
    margins = low[1:] - high[:-1]
    if (margins <= 0).any():
        return False
    if np.count_nonzero(low < high) <= 1:
        return True
    distinct = np.unique(values)
    within_class = ~np.isin(distinct[:-1], high)
    return margins.min() <= np.diff(distinct)[within_class].max()


def _determines(levels: np.ndarray, codes: np.ndarray) -> bool:
    """Whether each level has one value of y, and levels repeat enough for that to be telling."""
    code_of_level = np.zeros(levels.max() + 1, int)
    code_of_level[levels] = codes
    return len(code_of_level) * MIN_ROWS <= len(codes) and (code_of_level[levels] == codes).all()


def words_of(name: str) -> set[str]:
    """Those of a name such as "daysOpen" or "DAYS_OPEN", in lower case and in the singular too."""
    words = {word.lower() for word in re.findall("[A-Za-z][a-z]+|[A-Z]+|[a-z]", name)}
    return words | {word.removesuffix("s") for word in words}


def _is_serial(column: Column, values: np.ndarray) -> bool:
    """Whether these are different whole numbers, nearly consecutive or else sorted and even."""
    if column.kind != "number" or not are_whole(values) or words_of(column.name) & TIME_WORDS:
        return False
    steps = np.diff(values)
    if (steps > 0).all() or (steps < 0).all():
        is_even = abs(np.corrcoef(values, np.arange(len(values)))[0, 1]) > EVEN_SPREAD
        return bool(is_even or MIN_DENSITY * np.median(abs(steps)) <= 1)
    return len(values) > MIN_DENSITY * np.ptp(values) and are_different_whole(values)


def _predicts(serial: np.ndarray, codes: np.ndarray, classes: bool) -> bool:
    """Whether y differs between bands of the serial number, both clearly and by enough to matter.

    The test is Kruskal and Wallis's on the ranks of a measurement, and the same on the indicator
    of each of the commonest classes.
    """
    bands = np.argsort(np.argsort(serial)) * BANDS // len(serial)
    if classes:
        commonest = np.argsort(-np.bincount(codes))[:MAX_CLASSES]
        explained = max(_explained(bands, 1.0 * (codes == code)) for code in commonest)
    else:
        explained = _explained(bands, _ranks(codes))
    p_value = chdtrc(BANDS - 1, (len(codes) - 1) * explained)
    return explained >= MIN_EXPLAINED_BY_SERIAL and p_value < SIGNIFICANCE


def _ranks(codes: np.ndarray) -> np.ndarray:
    """With ties at their mean rank."""
    counts = np.bincount(codes)
    return (np.cumsum(counts) - (counts - 1) / 2)[codes]


def _explained(groups: np.ndarray, y: np.ndarray) -> float:
    """The share of y's variance that lies between the groups, which are numbered from 0."""
    means = np.bincount(groups, y) / np.bincount(groups)
    return float(means[groups].var() / y.var())
