"""Which equal rows are copies of one observation, and which were each observed.

Folds must imitate the rows that will be predicted. No new row is a copy, so copies share a fold.
Where rows repeat naturally, new rows will repeat them too, so they go to folds like any others.
"""

import numpy as np

from jaxmlp.tabular.read.rounding import are_different_whole

# Fewer repeats than this share of a class, or this number, do little harm.
WORTH_GROUPING, FEW = 0.2, 10
LEAST_GROUPS = 20

# Each of these trades optimistic scores, if copies are missed, against members that may not
# learn what recurs, if natural repeats are taken for copies.
MOST_CONFLICTS = 0.03  # of the repeated rows, whose inputs also occur with another target
UNLIKELY_MATCH = 1e-6  # the chance that two rows agree in every column
UNLIKELY_TARGET = 0.01  # the chance that a row has the target of another with the same inputs
REGULAR_SHARE = 0.9  # of the distinct rows, whose counts are multiples of one number
LOPSIDED = 4  # times as large a share of repeats as a class with more distinct rows has


def row_hashes(numbers: np.ndarray) -> np.ndarray:
    """One integer for each row, equal where the rows are."""
    hashes = np.zeros(len(numbers), np.uint64)
    for column in numbers.T:
        bits = np.where(np.isnan(column), np.inf, column + 0.0).view(np.uint64)
        hashes = (hashes ^ bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def frequencies(values: np.ndarray) -> np.ndarray:
    """For each value, how many equal it."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[codes]


def chance_of_match(numbers: np.ndarray) -> float:
    """That two rows agree in every column, if the columns were independent."""
    others = max(len(numbers) - 1, 1)
    return float(np.prod([np.mean(frequencies(column) - 1) / others for column in numbers.T]))


def find_copies(numbers: np.ndarray, y: np.ndarray, classes: bool) -> np.ndarray | None:
    """(cases,) codes that copies share; None where there are too few to matter."""
    serial = np.array([are_different_whole(column) for column in numbers.T])
    if serial.any() and not serial.all():  # row numbers do not tell copies apart
        numbers = numbers[:, ~serial]
    inputs, targets = row_hashes(numbers), row_hashes(y)
    _, first, distinct_of, counts = np.unique(
        inputs + targets * np.uint64(3), return_index=True, return_inverse=True, return_counts=True
    )
    # From here on, arrays have an entry for each distinct row.
    strata = np.unique(targets[first], return_inverse=True)[1] if classes else 0 * first
    # So large a share of the table is a common kind of row, and no fold can do without it.
    repeated = (counts > 1) & (counts <= len(y) / LEAST_GROUPS)
    surplus = np.bincount(strata, repeated * (counts - 1))
    shares = surplus / np.bincount(strata, counts)
    suspects = np.flatnonzero((shares > WORTH_GROUPING) & (surplus >= FEW))
    if not len(suspects):
        return None

    if _beyond_chance(numbers[first], y[first], repeated, classes):
        together = np.where(repeated, counts, 1)
    else:
        together = np.ones_like(counts)
        sizes = np.bincount(strata)
        for stratum in suspects:
            mine = strata == stratum
            if (multiple := _common_multiple(counts[mine])) > 1:
                together[mine] = multiple
            elif (LOPSIDED * shares[sizes > sizes[stratum]] < shares[stratum]).any():
                together[mine & repeated] = counts[mine & repeated]  # an oversampled class
    return _bunches(distinct_of, counts, together) if (together > 1).any() else None


def _beyond_chance(numbers: np.ndarray, y: np.ndarray, repeated: np.ndarray, classes: bool) -> bool:
    """Whether the `repeated` ones among these distinct rows agree as no two observations would.

    That is so if y is a measurement, whose values seldom recur. It is also so if rows are very
    detailed, unless the same inputs come with other targets, as when a product is sold many times.
    """
    same_inputs = frequencies(row_hashes(numbers))[repeated]
    same_target = (frequencies(row_hashes(y))[repeated] - 1) / len(y)
    if not classes and np.median(same_inputs * same_target) < UNLIKELY_TARGET:
        return True
    conflicts = np.mean(same_inputs > 1)
    return conflicts <= MOST_CONFLICTS and chance_of_match(np.c_[numbers, y]) < UNLIKELY_MATCH


def _common_multiple(counts: np.ndarray) -> int:
    """How many times the whole was copied. Sampling gives counts of all sizes, and so 1."""
    if len(counts) < LEAST_GROUPS:
        return 1
    candidates = np.unique(counts)
    return max((k for k in candidates if np.mean(counts % k == 0) >= REGULAR_SHARE), default=1)


def _bunches(distinct_of: np.ndarray, counts: np.ndarray, together: np.ndarray) -> np.ndarray:
    """Codes that join the occurrences of each distinct row, `together` at a time."""
    starts = (np.cumsum(counts) - counts)[distinct_of]
    occurrence = np.argsort(np.argsort(distinct_of, kind="stable")) - starts
    return starts + occurrence // together[distinct_of]
