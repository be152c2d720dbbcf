"""Quantiles at which to place the bends of a feature."""

import numpy as np

from jaxmlp.tabular.read import microaggregated


def spread_quantiles(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """A compromise between the quantiles of the rows and those of the distinct values.

    By rows alone, a value that most rows share would attract most of them.
    """
    distinct, counts = np.unique(microaggregated(values), return_counts=True)
    rank_among_rows = (np.cumsum(counts) - counts / 2) / len(values)
    ranks = rank_among_rows + np.linspace(0, 1, len(distinct))
    return np.interp(levels * np.ptp(ranks) + ranks[0], ranks, distinct)
