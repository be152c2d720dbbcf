"""The minimum count, and two ways to describe numbers without giving away any one of them.

A model may be saved and passed on, so what it needs for predicting must not single out a row.
"""

import numpy as np

# The fewest rows that a kept level, or a kept statistic of the target, may come from. A larger
# count hides a row among more others, and loses more of what rare levels say.
MIN_COUNT = 5


def microaggregated(values: np.ndarray) -> np.ndarray:
    """The values in rising order, changed so that at least `MIN_COUNT` of them share each.

    Those that so many share already stay. The others become the means of groups of neighbours;
    or the nearest shared value, if they are too few for a group. So no quantile is one row's.
    """
    distinct, counts = np.unique(values, return_counts=True)
    is_rare = np.repeat(counts < MIN_COUNT, counts)
    ordered = np.repeat(distinct, counts).astype(float)
    rare, shared = ordered[is_rare], distinct[counts >= MIN_COUNT]
    if len(rare) < MIN_COUNT and len(shared):
        ordered[is_rare] = shared[abs(rare[:, None] - shared).argmin(axis=1)]
    elif len(rare):
        group = np.arange(len(rare)) * max(len(rare) // MIN_COUNT, 1) // len(rare)
        ordered[is_rare] = (np.bincount(group, rare) / np.bincount(group))[group]
    return np.sort(ordered)


def rounded_outward(ranges: np.ndarray, steps: int) -> np.ndarray:
    """(2, ...) lower and upper ends, moved out to a grid that has `steps` to twice as many in each.

    The grid's spacing is a power of two, so it does not give away the exact width either.
    """
    low, high = np.asarray(ranges, float)
    has_width = np.isfinite(high - low) & (high > low)
    spacing = 2 ** np.floor(np.log2(np.where(has_width, high - low, 1) / steps))
    rounded = [np.floor(low / spacing) * spacing, np.ceil(high / spacing) * spacing]
    return np.where(has_width, rounded, [low, high])
