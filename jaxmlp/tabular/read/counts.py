"""Tables whose weights count their rows. They are read as the rows that were counted."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from jaxmlp.tabular.read import leakage
from jaxmlp.tabular.read.copies import chance_of_match, frequencies, row_hashes
from jaxmlp.tabular.read.table import Table
from jaxmlp.tabular.read.values import Values

# A counted row is repeated, as cases that share its weight. There are about this many at most.
# More would follow the counts more closely, and take longer.
MOST_CASES = 2**15
FEWEST_CASES_EACH = 4  # on average, where the table itself is long

# These trade counts that are missed against survey weights that are taken for counts.
MISSING_PAIRS = 3  # of equal rows; a sample that should have so many has none once in 20 times
MISSING_PAIRS_PER_ROW = 1 / 8  # enough in a tiny table, such as one of 2 × 2
TOO_EVEN = 0.001  # the level of the test
LEAST_SHARED = 0.1  # of the rows, that must share their inputs for that test


def holds_counts(
    table: Table, inputs: Sequence[str], rows: np.ndarray, y: Sequence[Values], weights: np.ndarray
) -> bool:
    """Whether the `weights` of these `rows` say how often each was observed.

    Survey weights may be whole numbers too. But a survey's rows are a sample, while a tally lists
    each combination of values once, however common it is.
    """
    if (weights % 1).any() or not np.ptp(weights):
        return False
    names = [name for name in inputs if not leakage.is_row_number(table, name, rows)]
    if not names:
        return False
    x = np.transpose([table.column(name).at(rows).without().filled() for name in names])
    targets = np.transpose([values.filled() for values in y])
    return _lacks_repeats(x, targets) or _is_too_even(row_hashes(x), row_hashes(targets))


def _lacks_repeats(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether no row occurs twice, although several would in a sample."""
    rows = len(x)
    if frequencies(row_hashes(np.c_[x, y])).max() > 1:
        return False
    observed = np.sum(frequencies(row_hashes(x)) - 1) / 2
    with_same_inputs = max(observed, chance_of_match(x) * rows * (rows - 1) / 2)
    expected = with_same_inputs * chance_of_match(y)
    return expected >= min(MISSING_PAIRS, MISSING_PAIRS_PER_ROW * rows)


def _is_too_even(inputs: np.ndarray, targets: np.ndarray) -> bool:
    """Whether all inputs list the same outcomes, more evenly than a sample would.

    This is the lower tail of Pearson's χ² test. It still holds of a tally that has lost a column.
    """
    shared = frequencies(inputs) > 1
    if shared.mean() < LEAST_SHARED:
        return False
    inputs, targets = inputs[shared], targets[shared]
    cells = frequencies(inputs + targets * np.uint64(3))
    statistic = len(inputs) * (np.sum(cells / frequencies(inputs) / frequencies(targets)) - 1)
    df = (len(np.unique(inputs)) - 1) * (len(np.unique(targets)) - 1)
    return bool(df > 0 and special.chdtr(df, max(statistic, 0)) < TOO_EVEN)


def repeated_rows(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each case, its row and its weight. Unless the total is large, each weighs 1."""
    most = max(MOST_CASES, FEWEST_CASES_EACH * len(counts))
    repeats = np.ceil(counts * min(most / counts.sum(), 1)).astype(int)
    source = np.repeat(np.arange(len(counts)), repeats)
    return source, counts[source] / repeats[source]
