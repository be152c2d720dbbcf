"""How many rows a weighted table amounts to, and how sure a mean over its rows is."""

import math

import numpy as np

# With a lower limit, a score rests on more rows; with a higher one, weights that balance a rare
# class are kept as they are. This one keeps them for a class of five rows.
MOST_SHARE = 0.1


def capped(weights: np.ndarray) -> np.ndarray:
    """With the largest lowered until none is over a tenth of the total, or 1/√n among few rows.

    A row that outweighs the rest would choose the model that fits it, and then be its whole score.
    """
    falling = np.sort(weights[weights > 0])[::-1]
    share = max(MOST_SHARE, len(falling) ** -0.5)
    lowered = np.arange(math.ceil(1 / share))  # how many are, for each candidate limit
    rest = np.cumsum(falling[::-1])[::-1][lowered]
    limits = share * rest / (1 - share * lowered)
    enough = np.append(limits[:-1] >= falling[lowered[:-1]], True)
    return np.minimum(weights, limits[enough.argmax()])


def effective_rows(weights: np.ndarray, groups: np.ndarray | None = None) -> float:
    """Kish's effective sample size, (Σw)² / Σw². The rows of a group count as one."""
    if not weights.any():
        return 0.0
    totals = _totals(weights / weights.max(), groups)
    return float(totals.sum() ** 2 / np.sum(totals**2))


def in_effective_rows(weights: np.ndarray) -> np.ndarray:
    """Scaled to sum to their effective number, so that they can be weighed against a prior."""
    return weights * (effective_rows(weights) / weights.sum())


def mean_and_error(
    values: np.ndarray, weights: np.ndarray, groups: np.ndarray | None = None
) -> tuple[float, float]:
    """A weighted mean over rows, and its standard error, if groups or else rows are independent."""
    shares = weights / weights.sum()
    mean = float(np.sum(shares * values))
    parts = _totals(shares * (values - mean), groups)
    count = effective_rows(weights, groups)
    return mean, math.sqrt(np.sum(parts**2) * count / max(count - 1, 1))


def _totals(values: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    if groups is None:
        return values
    return np.bincount(np.unique(groups, return_inverse=True)[1], values)
