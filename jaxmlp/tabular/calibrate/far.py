"""Rare values that are many times the others, as a few large claims are.

On a log-like scale they count for little, yet they may make most of the mean. So those on each
side get an outer component of `three_logistics` to themselves, which is fitted to them alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from jaxmlp.ensemble import SMALLEST_NOISE, privacy
from jaxmlp.tabular.calibrate.logistics import OUTER_LOG_WEIGHT, SCALE, SPACING, VARIANCE
from jaxmlp.tabular.calibrate.scoring import Regression
from jaxmlp.tabular.calibrate.warped import bisected, excess, with_knees
from jaxmlp.tabular.read import Warp, robust_sd

FAR, FAR_SHARE = 4, 0.1  # robust sds from the other residuals; and of the mean, to matter
# For the lower and the upper component: the parameters of its log weight, log size and spacing.
PARAMETERS = {-1: (1, 3, 5), 1: (2, 4, 6)}
WEAK_PRIOR = 0.01  # a precision
MOST_MOVED = 0.5  # of a component's distance, to make up the mean


def far_sides(warp: Warp, y: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row, -1 or 1 if it is far below or above, and else 0.

    Those on one side must add much to the mean, and be too many for slips.
    """
    gaps = residuals - np.median(residuals)
    ratios = warp.slope(y) / warp.slope(warp.inverse(warp.forward(y) - gaps))
    sides = np.sign(gaps).astype(int) * (abs(gaps) > FAR * robust_sd(residuals)) * (ratios > 1)
    for side in np.unique(sides[sides != 0]):
        # The tail of a noisy group is nearer to the usual rows than to a typical far one.
        distances = side * gaps * (sides == side)
        sides[(sides == side) & (distances < np.average(distances, weights=distances) / 2)] = 0
    carried = np.bincount(1 + sides, weights * ratios, 3)
    are_many = np.bincount(1 + sides, weights > 0, 3) >= privacy.MIN_COUNT
    return sides * (are_many & (carried > FAR_SHARE * carried.sum()))[1 + sides]


def with_far_components(
    regression: Regression, stages: Sequence[np.ndarray], residuals: np.ndarray, sides: np.ndarray
) -> np.ndarray:
    """The coefficients. The `stages` fit what the far rows leave open.

    In the whole likelihood, the other rows would use a far component to move their own.
    """
    start, ties = np.zeros(regression.precisions.shape), np.eye(len(regression.precisions))
    is_open, unit = np.ones(start.shape, bool), robust_sd(residuals) + SMALLEST_NOISE
    start[0, 0] = np.log(unit)
    for side in np.unique(sides[sides != 0]):
        (log_weight, log_size, spacing), far = PARAMETERS[side], sides == side
        gaps, sd = _gaps(regression, far, side * (residuals - np.median(residuals)) / unit)
        size = sd / (SCALE * VARIANCE**0.5)
        start[log_weight], start[spacing] = _log_odds(regression, far), gaps / size
        start[log_weight, 0] -= OUTER_LOG_WEIGHT
        start[spacing, 0] -= SPACING
        start[log_size, 0] = np.log(size * unit)
        ties[log_size, 0] = -1  # its size is then its own, and no longer a factor on the middle's
        is_open[log_size], is_open[[log_weight, spacing], 1:] = False, False
    moved = replace(
        regression,
        log_probs=lambda found: regression.log_probs(ties @ (start @ regression.terms + found)),
    )
    return ties @ (start + moved.fit_in_stages([stage & is_open for stage in stages]))


def with_right_mean(
    distribution: Callable[..., Any],
    coefficients: np.ndarray,
    terms: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    sides: np.ndarray,
) -> tuple[np.ndarray, Warp]:
    """Coefficients and knees with which the means add up to `y`, (cases, 1).

    Knees can only lower them. They fall short where far rows come in several sizes, which one
    component cannot follow. It then moves out.
    """
    warp = with_knees(distribution(coefficients @ terms), y, weights)

    def made_up(start: np.ndarray, side: int) -> np.ndarray:
        outward, spacing = np.zeros_like(start), PARAMETERS[side][-1]
        outward[spacing, 0] = SPACING + np.mean(start[spacing] @ terms)

        def excess_at(share: float) -> float:
            moved = distribution((start + share * outward) @ terms, warp=warp)
            return excess(moved, y, weights, side)

        return start if excess_at(0) >= 0 else start + outward * bisected(excess_at, 0, MOST_MOVED)

    return reduce(made_up, np.unique(sides[sides != 0]), coefficients), warp


def _log_odds(regression: Regression, far: np.ndarray) -> np.ndarray:
    """(terms,): a logistic regression of being `far`."""
    odds = replace(
        regression,
        log_probs=lambda found: special.log_expit(np.where(far, found[0], -found[0])),
        precisions=regression.precisions[:1],
    )
    every = np.ones_like(odds.precisions, bool)
    return odds.fit_in_stages([every & (np.arange(every.size) == 0), every])[0]


def _gaps(regression: Regression, far: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, float]:
    """A Gaussian regression, (terms,), of the `far` rows' gaps; and its sd, which is at least 1."""
    gaps, terms = gaps[far], regression.terms[:, far]
    mean, spread = gaps.mean(), max(gaps.std(), 1)

    def sd(parameter: np.ndarray) -> np.ndarray:
        return np.hypot(1, spread * np.exp(parameter))

    def log_probs(found: np.ndarray) -> np.ndarray:
        return -np.log(sd(found[1])) - ((gaps - mean - spread * found[0]) / sd(found[1])) ** 2 / 2

    parameter, term = np.indices((2, len(terms)))
    precisions = np.where(term == 0, WEAK_PRIOR, 1)
    found = Regression(log_probs, terms, regression.weights[far], precisions).fit_in_stages(
        [term == 0, (term == 0) | (parameter == 0)]
    )
    return spread * found[0] + mean * (term[0] == 0), float(sd(found[1, 0]))
