"""Whether a point is stationary, even on a kink, as when a case sits at a ReLU unit's corner.

A point is stationary in Clarke's sense if zero lies in the convex hull of the gradients around
it. As in bundle methods, nearby gradients are collected, and the shortest vector in their hull
stands for the gradient. Where the loss is smooth, that is the gradient.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from jaxmlp._util import Array
from jaxmlp.landscape.evaluator import Landscape, Points, scale_of
from jaxmlp.optimizers import Bfgs

GRADIENT_TOLERANCE = 1e-7  # a norm that counts as zero; relative to the loss, if that exceeds 1
POLISHED = 1e-2  # the share of that tolerance below which more work is pointless
# Relative to `scale_of`. Kinks farther away are missed, and much shorter steps are rounded away.
SAMPLING_RADIUS = 1e-8
CROSSING = 0.9  # over so short a step, only a kink leaves less than this share of the slope
# Zero is a convex combination of at most parameters + 1 gradients, if of any (Carathéodory).
# More are allowed, since some trials find gradients that turn out to be of no use.
TRIALS_PER_PARAMETER = 4
EXTRA_TRIALS = 10
NNLS_ITERATIONS = 50  # per row; generous, since SciPy raises an error when they run out


class NonsmoothBfgs(Bfgs):
    """BFGS with the weak Wolfe condition: slope ≥ c₂ × the slope at the start of the search.

    The strong condition bounds |slope|, which no step near a kink can meet. With the weak one,
    BFGS steps across kinks, learns them as very high curvature, and settles on them.
    """

    restart_after = 40  # trials; finding a kink by bisection takes many

    def curvature_condition(self, slope: Array, start_slope: Array, trials: Array) -> Array:
        return slope >= self.wolfe_c2 * start_slope


class Bundle(NamedTuple):
    """The gradients at a point, which comes first, and at others very near it."""

    loss: float
    vectors: np.ndarray
    gradients: np.ndarray
    coefficients: np.ndarray  # of the shortest convex combination of the gradients

    @property
    def subgradient(self) -> np.ndarray:
        return self.coefficients @ self.gradients

    @property
    def norm(self) -> float:
        return float(np.linalg.norm(self.subgradient))

    @property
    def is_stationary(self) -> bool:
        return bool(is_zero(self.norm, self.loss))


def is_zero(gradient_norm: np.ndarray | float, loss: np.ndarray | float) -> np.ndarray:
    return gradient_norm <= GRADIENT_TOLERANCE * np.maximum(np.abs(loss), 1)


def is_polished(gradient_norm: np.ndarray | float, loss: np.ndarray | float) -> np.ndarray:
    return is_zero(gradient_norm / POLISHED, loss)


def bundles_at(landscape: Landscape, points: Points) -> list[Bundle]:
    """Look for a zero subgradient at each point whose gradient is not zero.

    Take a tiny step against the shortest subgradient so far. If the loss still falls there, the
    point is not stationary. If not, the step has crossed a kink, and the gradient beyond it makes
    the subgradient shorter.
    """
    vectors, losses, norms = points.vector, points.loss, points.gradient_norm
    alone = zip(losses, vectors[:, None], points.gradient[:, None])
    bundles = [Bundle(*point, np.ones(1)) for point in alone]
    rows = np.flatnonzero(np.isfinite(norms + losses) & ~is_zero(norms, losses))
    for _ in range(EXTRA_TRIALS + TRIALS_PER_PARAMETER * vectors.shape[1]):
        rows = rows[[not is_polished(bundles[row].norm, losses[row]) for row in rows]]
        if not len(rows):
            break
        uphill = np.array([bundles[row].subgradient for row in rows])
        radii = SAMPLING_RADIUS * scale_of(vectors[rows])[:, None]
        trials = vectors[rows] - radii * uphill / np.linalg.norm(uphill, axis=1)[:, None]
        gradients = landscape.evaluate(trials).gradient
        crossed = np.sum(gradients * uphill, axis=1) < CROSSING * np.sum(uphill * uphill, axis=1)
        rows = rows[crossed]
        for row, trial, gradient in zip(rows, trials[crossed], gradients[crossed]):
            sides = np.vstack([bundles[row].vectors, trial])
            slopes = np.vstack([bundles[row].gradients, gradient])
            bundles[row] = Bundle(losses[row], sides, slopes, _shortest_combination(slopes))
    return bundles


def _shortest_combination(gradients: np.ndarray) -> np.ndarray:
    """The c ≥ 0 with Σc = 1 that minimises |c @ gradients|, by non-negative least squares.

    The constraint Σc = 1 is one more row to fit. That only scales the answer.
    """
    matrix = np.vstack([gradients.T / abs(gradients).max(), np.ones(len(gradients))])
    target = np.zeros(len(matrix))
    target[-1] = 1
    coefficients, _ = nnls(matrix, target, maxiter=NNLS_ITERATIONS * len(matrix))
    return coefficients / coefficients.sum()
