"""Joint draws of several targets, by a Gaussian copula. Each keeps its own distribution."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from jaxmlp._util import as_record, trees
from jaxmlp.ensemble.chunked import Chunked
from jaxmlp.ensemble.data import Data
from jaxmlp.ensemble.distribution import TINY, Predictive, has_intervals
from jaxmlp.ensemble.steps import Step

MOST_TARGETS = 1000  # the correlations take the square of this; more are drawn independently
MOST_ROWS = 5000  # which give a correlation to about 0.01
EXTREME = 1e-4  # levels are kept so far from 0 and 1, so that no outlier sets a correlation
NARROW = 1e-3  # of the levels that a value spans; below it, they count as one
SWEEPS, SWEEPS_WORK = (2, 100), 2e9  # as many as take so many multiplications


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class Copula(Step):
    # (targets, targets): a square root of the correlations of normal scores. An older file may have
    # None, for targets that are drawn without it.
    root: np.ndarray

    def draw(self, predictive: Predictive, rng: np.random.Generator, draws: int) -> np.ndarray:
        """(draws, cases, targets): each target's quantile, at levels that are correlated."""
        cases = predictive.f.shape[1]
        levels = ndtr(rng.normal(size=(draws * cases, len(self.root))) @ self.root.T)
        drawn = predictive.take(np.tile(np.arange(cases), draws)).quantile(levels)
        return drawn.reshape(draws, cases, len(self.root))


def fit_copula(data: Data, predictive: Chunked) -> Copula | None:
    """From the normal scores of the targets out of fold.

    A count or a label only puts its score between two ends, and a missing target not even that.
    Such scores are drawn given the others, in turn with estimating the correlations (Hoff 2007).
    """
    targets = data.targets.shape[1]
    if not (1 < targets <= MOST_TARGETS and has_intervals(data.likelihood)):
        return None
    y, rows = np.nan_to_num(data.y), np.flatnonzero(predictive.held)
    rows = rows[:: -(-len(rows) // MOST_ROWS)]
    levels = predictive.map(lambda part, some: part.levels(y[some]))
    levels = np.where(np.isnan(data.y[rows, :, None]), [0, 1], levels[rows]).T
    levels = EXTREME + (1 - 2 * EXTREME) * levels  # (2, targets, rows)
    ends, scores = ndtri(levels), ndtri(levels.mean(axis=0))
    unknown = np.flatnonzero((levels[1] - levels[0] > NARROW).any(axis=1))

    shares, rng = data.weights[rows] / data.weights[rows].sum(), np.random.default_rng(0)
    sweeps = int(np.clip(SWEEPS_WORK / (scores.size * targets), *SWEEPS)) if len(unknown) else 1
    products = np.zeros((targets, targets))
    for sweep in range(sweeps):
        # The ridge keeps the inverse finite where targets outnumber rows.
        precision = np.linalg.inv(
            scores * shares @ scores.T + np.eye(targets) * targets / len(rows)
        )
        for t in unknown:
            mean, sd = scores[t] - precision[t] @ scores / precision[t, t], precision[t, t] ** -0.5
            low, high = ndtr((ends[:, t] - mean) / sd)
            drawn = mean + sd * ndtri(low + (high - low) * rng.uniform(size=len(rows)))
            scores[t] = np.clip(drawn, *ends[:, t])
        if sweep >= sweeps // 2:
            products += scores * shares @ scores.T

    variances, directions = np.linalg.eigh(products)
    root = directions * np.sqrt(np.maximum(variances, TINY**0.5))
    return Copula(root / np.linalg.norm(root, axis=1, keepdims=True))
