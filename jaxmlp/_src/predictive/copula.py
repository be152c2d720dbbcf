"""Joint draws of several targets, by a Gaussian copula. Each keeps its own distribution."""

import numpy as np
from scipy.special import ndtr, ndtri

from jaxmlp._src.core.average import Mixture
from jaxmlp._src.likelihoods.family import TINY, levels_of
from jaxmlp._src.predictive.pieces import AllRows, for_all_rows
from jaxmlp._src.tables.data import Data

MOST_TARGETS = 1000  # the correlations take the square of this; more are drawn independently
EXTREME = 1e-4  # levels are kept so far from 0 and 1, so that no outlier sets a correlation
NARROW = 1e-6  # of the levels that a value spans; below it, they count as one


def fit_copula(data: Data, mixture: AllRows) -> np.ndarray | None:
    """(targets, targets): a square root of the correlations of the out-of-fold normal scores."""
    if not (1 < data.y.shape[1] <= MOST_TARGETS and data.schema.family.has_intervals):
        return None
    y = np.nan_to_num(data.y)
    scores = for_all_rows(mixture, lambda part, rows: _normal_scores(levels_of(part, y[rows])))
    seen = ~np.isnan(data.y) & mixture.weights.any(axis=0)[:, None]
    scores = np.where(seen, scores, 0) * np.sqrt(data.weights)[:, None]
    squares = (scores**2).T @ seen  # of each target, over the rows that also have the other
    correlations = scores.T @ scores / (np.sqrt(squares * squares.T) + TINY)

    # A count or a label tells only part of its normal score, which weakens its correlations.
    told = np.minimum(np.diag(squares) / (data.weights @ seen + TINY), 1)
    told = np.where(data.schema.family.is_discrete | _have_ties(data.y), told + TINY**0.5, 1)
    correlations = np.clip(correlations / np.sqrt(np.outer(told, told)), -1, 1)
    np.fill_diagonal(correlations, 1)

    variances, directions = np.linalg.eigh(correlations)
    root = directions * np.sqrt(np.maximum(variances, 0))
    return root / np.linalg.norm(root, axis=1, keepdims=True)


def _have_ties(y: np.ndarray) -> np.ndarray:
    return np.array([len(np.unique(column)) < np.sum(~np.isnan(column)) for column in y.T])


def _normal_scores(levels: np.ndarray) -> np.ndarray:
    """The mean of a standard Gaussian between its quantiles at these two levels."""
    low, high = levels = EXTREME + (1 - 2 * EXTREME) * levels
    first, second = np.exp(-(ndtri(levels) ** 2) / 2) / np.sqrt(2 * np.pi)
    between = (first - second) / np.maximum(high - low, NARROW)
    return np.where(high - low > NARROW, between, ndtri(high))


def draw_jointly(
    mixture: Mixture, root: np.ndarray, rng: np.random.Generator, draws: int
) -> np.ndarray:
    """(draws, cases, targets): each target's quantile, at levels that are correlated."""
    cases = mixture.f.shape[1]
    levels = ndtr(rng.normal(size=(draws * cases, len(root))) @ root.T)
    drawn = mixture.take(np.tile(np.arange(cases), draws)).quantile(levels)
    return drawn.reshape(draws, cases, len(root))
