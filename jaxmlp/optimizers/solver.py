"""Newton's method in NumPy, for one small problem whose derivatives the caller can write down.

Unlike the optimisers it compiles nothing, and it returns the curvature at the minimum.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

FLAT = 1e-13  # of the largest curvature: about what rounding leaves of a zero
SHORTEST_STEP = 1e-7  # too short to matter, in coordinates of about unit scale

# The loss at a point; and, on demand, its gradient and its Hessian or a stand-in for that.
Expansion: TypeAlias = tuple[float, Callable[[], tuple[np.ndarray, np.ndarray]]]


class Minimum(NamedTuple):
    point: np.ndarray
    gain: float  # how far the objective fell
    step: np.ndarray  # Newton's last. After convergence it is not taken, and is the distance left
    converged: bool
    is_flat: bool  # whether the Hessian is singular
    freedom: np.ndarray  # each coordinate's degree of freedom: below 1 as far as the prior holds it

    @property
    def polished(self) -> np.ndarray:
        return self.point + self.step if self.converged else self.point


def inverse_root(hessian: np.ndarray) -> tuple[np.ndarray, bool]:
    """R such that R Rᵀ is the inverse; and whether a direction is flat, and so was only bounded.

    A negative curvature counts as a positive one, so that every Newton step descends.
    """
    values, vectors = np.linalg.eigh(np.nan_to_num(hessian))
    values = abs(values)[..., None, :]
    floor = FLAT * np.maximum(values.max(axis=-1, keepdims=True), FLAT)
    return vectors / np.sqrt(np.maximum(values, floor)), bool(np.any(values < floor))


def minimize(
    expand: Callable[[np.ndarray], Expansion],
    start: np.ndarray,
    tolerance: float,
    prior: np.ndarray | float = 0.0,
    *,
    steps: int = 50,
    halvings: int = 30,
    longest_step: float = np.inf,
    has_time: Callable[[], object] = lambda: True,
) -> Minimum:
    """Minimise loss + ½ Σ prior × point², until a step promises to gain less than `tolerance`.

    Leading axes of `start` make the Hessian block diagonal, as (..., coordinates, coordinates).
    """

    def with_prior(point: np.ndarray) -> Expansion:
        with np.errstate(all="ignore"):  # a trial step may overflow
            loss, derivatives = expand(point)
            return loss + np.sum(prior * point**2) / 2, derivatives

    point, (first, derivatives) = start, with_prior(start)
    value = first
    for _ in range(steps):
        gradient, hessian = derivatives()
        root, is_flat = inverse_root(hessian + np.eye(start.shape[-1]) * np.expand_dims(prior, -1))
        scaled = root.mT @ (gradient + prior * point)[..., None]
        step = -(root @ scaled)[..., 0]
        length = abs(step).max()
        if converged := bool(np.sum(scaled**2) / 2 < tolerance or length < SHORTEST_STEP):
            break
        for share in min(longest_step / length, 1) * 0.5 ** np.arange(halvings):
            if (trial := with_prior(point + share * step))[0] < value:
                break
        else:  # at a kink, or where rounding hides all progress
            break
        point, (value, derivatives) = point + share * step, trial
        if not has_time():
            break
    freedom = 1 - prior * np.sum(root**2, axis=-1)
    return Minimum(point, first - value, step, converged, is_flat, freedom)
