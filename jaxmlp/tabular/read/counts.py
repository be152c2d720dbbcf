"""Tables whose weights count their rows. They are read as the rows that were counted."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from jaxmlp.core import Likelihood
from jaxmlp.likelihoods import Identity, link_of, noise_of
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
SURELY_MISSING_PAIRS = 10  # once in 20,000 times
SMALL_COUNT = 5  # the median, in a tally that has seen only some of the rows that could occur
MOSTLY_SHARED = 0.75  # of the rows, that share their inputs in a tally that has seen most of them
TOO_EVEN = 0.001  # the level of the test
LEAST_SHARED = 0.1  # of the rows, that must share their inputs for that test
FEWEST_SHARED_INPUTS = 15  # unless most rows do, since a few pairs often differ in y by chance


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
    return _lacks_repeats(x, targets, weights) or _is_too_even(*map(row_hashes, (x, targets)))


def _lacks_repeats(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> bool:
    """Whether no row occurs twice, although several would in a sample.

    Large weights need more evidence, since taking them for counts would shrink the errors most.
    """
    rows = len(x)
    if frequencies(row_hashes(np.c_[x, y])).max() > 1:
        return False
    twins = frequencies(row_hashes(x)) - 1
    with_same_inputs = max(twins.sum() / 2, chance_of_match(x) * rows * (rows - 1) / 2)
    expected = with_same_inputs * chance_of_match(y)
    if np.median(weights) > SMALL_COUNT and np.mean(twins > 0) < MOSTLY_SHARED:
        return expected >= SURELY_MISSING_PAIRS
    return expected >= min(MISSING_PAIRS, MISSING_PAIRS_PER_ROW * rows)


def _is_too_even(inputs: np.ndarray, targets: np.ndarray) -> bool:
    """Whether all inputs list the same outcomes, more evenly than a sample would.

    This is the lower tail of Pearson's χ² test. It still holds of a tally that has lost a column.
    """
    shared = frequencies(inputs) > 1
    are_few = len(np.unique(inputs[shared])) < FEWEST_SHARED_INPUTS
    if shared.mean() < (MOSTLY_SHARED if are_few else LEAST_SHARED):
        return False
    inputs, targets = inputs[shared], targets[shared]
    cells = frequencies(inputs + targets * np.uint64(3))
    statistic = len(inputs) * (np.sum(cells / frequencies(inputs) / frequencies(targets)) - 1)
    df = (len(np.unique(inputs)) - 1) * (len(np.unique(targets)) - 1)
    return bool(df > 0 and special.chdtr(df, max(statistic, 0)) < TOO_EVEN)


def relative_weights(weights: np.ndarray, likelihood: Likelihood) -> np.ndarray:
    """Those that count no rows get the mean 1, so that their unit changes nothing.

    Beside a noise level that the user gave, they have a unit: each divides its row's variance.
    """
    has_unit = noise_of(likelihood) is not None and isinstance(link_of(likelihood), Identity)
    return weights if has_unit else weights / weights.mean()


def repeated_rows(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each case, its row and its weight. Unless the total is large, each weighs 1."""
    most = max(MOST_CASES, FEWEST_CASES_EACH * len(counts))
    repeats = np.ceil(counts * min(most / counts.sum(), 1)).astype(int)
    source = np.repeat(np.arange(len(counts)), repeats)
    return source, counts[source] / repeats[source]
