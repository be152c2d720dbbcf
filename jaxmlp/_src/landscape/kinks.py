"""Optima where the objective has no gradient, as when cases sit on the kinks of ReLU units."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from jaxmlp._src.base import trees
from jaxmlp._src.base.types import Array
from jaxmlp._src.landscape.terrain import Reading, Terrain
from jaxmlp._src.optimizers.directions import Bfgs

STATIONARY = 1e-7  # the slope per case, relative to the objective if that is large
NEARBY = 1e-8  # relative to the length of the parameters


@trees.register
@dataclass(frozen=True)
class KinkBfgs(Bfgs):
    """With the weak Wolfe condition, BFGS steps across kinks, learns them, and settles on them."""

    restart_after = 40

    def curvature_condition(self, slope: Array, start_slope: Array, trials: Array) -> Array:
        return slope >= self.wolfe_c2 * start_slope


class Bundle(NamedTuple):
    """Gradients at and very near a point, and the shares that give their shortest mixture."""

    points: np.ndarray
    gradients: np.ndarray
    shares: np.ndarray

    @property
    def gradient(self) -> np.ndarray:
        return self.shares @ self.gradients


def level(height: np.ndarray) -> np.ndarray:
    """The steepest slope that counts as none."""
    return STATIONARY * np.maximum(abs(height), 1)


def reach(points: np.ndarray) -> np.ndarray:
    return NEARBY * (1 + np.linalg.norm(points, axis=-1, keepdims=True))


def bundles(terrain: Terrain, points: np.ndarray, reading: Reading) -> list[Bundle]:
    """Look for zero in the subgradient of each point. Where the gradient is zero, that is all.

    Take a tiny step against the shortest mixture so far. If the objective falls as promised, the
    point is not stationary. If not, the step has crossed a kink, and the gradient there makes
    the mixture shorter.
    """
    found = [Bundle(p[None], g[None], np.ones(1)) for p, g in zip(points, reading.gradient)]
    levels = level(reading.height)
    rows = np.flatnonzero(np.isfinite(reading.slope) & (reading.slope > levels))
    for _ in range(10 + 4 * points.shape[1]):
        rows = rows[[np.linalg.norm(found[i].gradient) > levels[i] / 100 for i in rows]]
        if not len(rows):
            break
        up = np.array([found[i].gradient for i in rows])
        trials = points[rows] - reach(points[rows]) * up / np.linalg.norm(up, axis=1)[:, None]
        gradients = terrain.read(trials).gradient
        crossed = np.sum(gradients * up, axis=1) < 0.9 * np.sum(up * up, axis=1)
        rows = rows[crossed]
        for i, trial, gradient in zip(rows, trials[crossed], gradients[crossed]):
            every = np.vstack([found[i].gradients, gradient])
            found[i] = Bundle(np.vstack([found[i].points, trial]), every, _shortest(every))
    return found


def stationary(terrain: Terrain, points: np.ndarray) -> np.ndarray:
    reading = terrain.read(points)
    slopes = [np.linalg.norm(bundle.gradient) for bundle in bundles(terrain, points, reading)]
    return np.array(slopes) <= level(reading.height)


def _shortest(gradients: np.ndarray) -> np.ndarray:
    # Asking the shares to sum to 1 by least squares only scales the answer.
    matrix = np.vstack([gradients.T / abs(gradients).max(), np.ones(len(gradients))])
    shares = nnls(matrix, np.eye(1, len(matrix), len(matrix) - 1)[0], maxiter=50 * len(matrix))[0]
    return shares / shares.sum()
