"""Quantiles that give away no single row."""

import numpy as np

from jaxmlp.ensemble import MIN_COUNT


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
