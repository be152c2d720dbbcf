"""The one quantile solver. It needs nothing of a distribution but its cdf."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from jaxmlp._util import Array, take_components

LARGEST = 1e100  # of a quantile: its square is still a float64
SMALLEST = 1e-300  # anything nearer to zero counts as zero, as it does for XLA
TOLERANCE = 1e-10  # in sds of a Gaussian
FIRST_STEP = 1e-3  # from the start, relative to its size
FREE_SECANTS = 6  # after so many, a secant step must have halved the error to earn another
SHRINK = 8  # the solved rows are set aside when all but one in so many are solved


class _Search(NamedTuple):
    """For each entry: a bracket (low, high], the point to try, and the point tried before."""

    low: np.ndarray
    high: np.ndarray
    point: np.ndarray
    last_point: np.ndarray
    last_error: np.ndarray


def invert_cdf(
    cdf: Callable[[np.ndarray | slice, np.ndarray], Array],
    levels: np.ndarray,
    start: np.ndarray,
    resolution: int,
) -> np.ndarray:
    """The least y at which the cdf reaches its level, for each entry of `levels`.

    `cdf(rows, y)` serves some rows of the first axis. `start` is a guess, such as the mean. A
    `resolution` of 1 says that y is whole, which only saves time.

    This is the secant method on the normal quantile of the cdf, which is a straight line for a
    Gaussian. Wherever that makes no headway, it bisects.
    """
    ends, unknown = np.full(levels.shape, LARGEST), np.full(levels.shape, np.nan)
    start = np.clip(np.nan_to_num(start[..., : levels.shape[-1]]), -LARGEST / 2, LARGEST / 2)
    search = _Search(-ends, ends, np.round(start) if resolution else start, unknown, unknown)
    found, targets = np.empty(levels.shape), ndtri(levels)
    rows: np.ndarray | slice = slice(None)
    with np.errstate(all="ignore"):
        for turn in itertools.count():
            error = ndtri(cdf(rows, search.point)) - targets[rows]
            search = _narrowed(search, error, turn, resolution)
            found[rows] = search.high
            unsolved = (search.point != search.high).any(axis=tuple(range(1, levels.ndim)))
            if not unsolved.any():
                break
            if SHRINK * unsolved.sum() <= len(unsolved):
                rows = np.arange(len(levels))[rows][unsolved]
                search = _Search(*(part[unsolved] for part in search))
    return found + 0.0  # which turns -0 into 0


def draw_by_inversion(likelihood: Any, rng: np.random.Generator, f: np.ndarray) -> np.ndarray:
    """Quantiles at uniform levels, for outputs of shape (draws, cases, outputs)."""

    def cdf(rows: np.ndarray | slice, y: np.ndarray) -> Array:
        some, outputs = take_components((likelihood, f), f.shape[:2], rows)
        return some.cdf(outputs, y)

    levels = rng.uniform(size=(*f.shape[:2], likelihood.target_count(f.shape[2])))
    return invert_cdf(cdf, levels, likelihood.mean(f), likelihood.resolution)


def _narrowed(search: _Search, error: np.ndarray, turn: int, resolution: int) -> _Search:
    """The search after trying its point. A solved entry has its point at `high`."""
    point, solved = search.point, abs(error) < TOLERANCE
    low = np.where((error < 0) | solved, point, search.low)
    high = np.where((error < 0) & ~solved, search.high, point)

    if turn == 0:
        secant = point - np.sign(error) * FIRST_STEP * (abs(point) + FIRST_STEP)
    else:
        secant = point - error * (point - search.last_point) / (error - search.last_error)
    trusted = (turn < FREE_SECANTS) | (abs(error) < abs(search.last_error) / 2)
    trial = np.where(trusted & (low < secant) & (secant < high), secant, _middle(low, high))
    if resolution:
        trial = np.clip(np.round(trial), low + resolution, high - resolution)
    return _Search(low, high, np.where((low < trial) & (trial < high), trial, high), point, error)


def _middle(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The float with as many floats below it as above it in the bracket.

    So 64 bisections reach any float exactly, whatever its size.
    """
    gap = np.float64(SMALLEST).view(np.int64)

    def rank(y: np.ndarray) -> np.ndarray:
        return np.maximum(abs(y).view(np.int64) - gap, 0) * np.where(y < 0, -1, 1)

    lower, upper = rank(low), rank(high)
    middle = (lower >> 1) + (upper >> 1) + (lower & upper & 1)  # their sum would overflow
    return np.sign(middle) * (abs(middle) + gap).view(np.float64)
