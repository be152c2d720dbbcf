"""Sums of step functions, fitted on histograms. They serve only to choose generated features."""

from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from jaxmlp._util import spaced_rows

EDGES = np.arange(1, 8) / 8  # the quantiles at which a step function may change
BINS = 2 * len(EDGES) + 2  # between the edges; on them, for values that many rows share; and gaps
EDGE_ROWS = 256  # enough to place the edges
PRIOR_ROWS = 10  # a step is shrunk as if its bin had so many more rows, with nothing to explain
LARGEST_LOGIT_STEP = 1  # Newton's steps overshoot where a class is rare
AT_A_TIME = 256  # candidates
TINY = 1e-12


def binned(values: np.ndarray) -> np.ndarray:
    """The number of each value's bin, where each row of `values` has edges of its own."""
    with np.errstate(over="ignore"):
        values = values.astype(np.float32)
    sample = np.sort(values[:, spaced_rows(values.shape[1], 1, EDGE_ROWS)])  # with the gaps last
    known = np.count_nonzero(~np.isnan(sample), axis=1, keepdims=True)
    bins = np.isnan(values) * np.uint8(BINS - 1)
    for edge in np.take_along_axis(sample, (EDGES * known).astype(int), axis=1).T[..., None]:
        bins += values >= edge
        bins += values > edge
    return bins


class Booster(NamedTuple):
    """One sum for every split and response, with a logistic loss for classes, or squared error."""

    y: np.ndarray  # (rows, 1, responses)
    weights: np.ndarray  # (rows, splits, 1), with mean 1 over a split's estimation rows
    f: np.ndarray  # (rows, splits, responses)
    is_classes: bool

    @classmethod
    def starting(cls, responses: np.ndarray, weights: np.ndarray, is_classes: bool) -> "Booster":
        """At a constant. `responses` are centred, and `weights` are (rows, splits)."""
        y = (responses > 0 if is_classes else responses)[:, None].astype(np.float32)
        rows = np.count_nonzero(weights, axis=0)
        weights = (weights * rows / (weights.sum(axis=0) + TINY)).astype(np.float32)[..., None]
        mean = (np.sum(weights * y, axis=0) + 0.5) / (rows[:, None] + 1)
        start = (special.logit(mean) if is_classes else mean).astype(np.float32)
        return cls(y, weights, np.tile(start, (len(y), 1, 1)), is_classes)

    def of_split(self, split: int) -> "Booster":
        return self._replace(weights=self.weights[:, [split]], f=self.f[:, [split]])

    def gains(self, bins: np.ndarray) -> np.ndarray:
        """(candidates, splits): twice the log likelihood that a step function on each would gain.

        `bins` is (candidates, rows).
        """
        derivatives, found = self._derivatives(), []
        for first in range(0, len(bins), AT_A_TIME):
            slopes, curvatures = _histograms(bins[first : first + AT_A_TIME], derivatives)
            found.append(np.sum(slopes**2 / curvatures, axis=(1, 3)))
        return np.concatenate(found)

    def with_step_function(self, bins: np.ndarray) -> "Booster":
        """After one Newton step in each of these bins, (rows,)."""
        slopes, curvatures = _histograms(bins[None], self._derivatives())
        limit = LARGEST_LOGIT_STEP if self.is_classes else np.inf
        return self._replace(f=self.f + np.clip(slopes / curvatures, -limit, limit)[0, bins])

    def _derivatives(self) -> np.ndarray:
        """(rows, 2, splits, responses): the log likelihood's slope, and minus its curvature."""
        if self.is_classes:
            chance = special.expit(self.f)
            return self.weights[:, None] * np.stack([self.y - chance, chance * (1 - chance)], 1)
        residuals = self.weights * (self.y - self.f)
        variance = np.sum(residuals**2, axis=0) / (self.weights.sum(axis=0) + TINY) + TINY
        return np.stack([residuals / variance, self.weights / variance], axis=1)


def _histograms(bins: np.ndarray, derivatives: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sums of slopes and of curvatures, each (candidates, BINS, splits, responses)."""
    count, rows = bins.shape
    places = (bins.T + BINS * np.arange(count, dtype=np.int32)).ravel()
    starts = np.arange(0, places.size + 1, count, dtype=np.int32)
    is_in = sparse.csc_array((np.ones(places.size, "f4"), places, starts), (count * BINS, rows))
    sums = (is_in @ derivatives.reshape(rows, -1)).reshape(count, BINS, *derivatives.shape[1:])
    return sums[:, :, 0], sums[:, :, 1] + PRIOR_ROWS * derivatives[:, 1].mean(axis=0) + TINY
