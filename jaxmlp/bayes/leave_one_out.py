"""Leave-one-out scores from the draws of one posterior (Vehtari, Gelman and Gabry 2017).

The posterior without case i is the whole one divided by p(y_i | parameters). So weighting each
draw by the inverse of that probability leaves the case out, with no further sampling. The largest
weights are noisy, and are replaced by the quantiles of a Pareto distribution fitted to them.
"""

import math

import numpy as np
from scipy.special import softmax

MAX_PARETO_SHAPE = 0.7  # above it, a few draws carry a case's weight, and its score is optimistic
SMALLEST_EXCESS = 1e-150  # over the cutoff; it keeps a tail of equal weights finite
FEWEST_IN_TAIL = 5  # weights, to fit a distribution to
GRID_POINTS = 30  # and the root of the tail's length more: of Zhang and Stephens's (2009) estimate
PRIOR_SHAPE, PRIOR_WEIGHT = 0.5, 10  # toward which the shape is drawn, as if by so many weights


def smoothed_weights(log_ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (cases, draws): weights that sum to 1 for each case, and the shape of their tail."""
    cases, draws = log_ratios.shape
    ratios = np.exp(log_ratios - log_ratios.max(axis=1, keepdims=True))
    length = math.ceil(min(draws / 5, 3 * math.sqrt(draws)))
    shapes = np.full(cases, np.inf)
    if length >= FEWEST_IN_TAIL:
        largest = np.argsort(ratios, axis=1)[:, -length - 1 :]
        cutoff, tail = np.split(np.take_along_axis(ratios, largest, axis=1), [1], axis=1)
        shapes, scales = _fit_pareto(tail - cutoff + SMALLEST_EXCESS)
        above = 1 - (np.arange(length) + 0.5) / length
        with np.errstate(over="ignore"):  # no weight passes the largest raw one anyway
            excess = (scales / shapes)[:, None] * (above ** -shapes[:, None] - 1)
        np.put_along_axis(ratios, largest[:, 1:], np.minimum(cutoff + excess, 1), axis=1)
    return ratios / ratios.sum(axis=1, keepdims=True), shapes


def _fit_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape and scale of a generalised Pareto distribution, for each row of sorted values.

    Given θ = -shape / scale, the likeliest shape is the mean of log(1 - θ x). The estimate of θ is
    the mean of a grid of them, weighted by the likelihood.
    """
    length = excess.shape[1]
    points = GRID_POINTS + math.isqrt(length)
    quartile = excess[:, [round(length / 4) - 1]]
    spacing = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    grid = 1 / excess[:, -1:] + spacing / (3 * quartile)
    shapes = np.log1p(-grid[..., None] * excess[:, None]).mean(axis=-1)
    with np.errstate(invalid="ignore"):  # θ = 0 gives 0 / 0, and its neighbours stand in for it
        log_likelihoods = np.nan_to_num(length * (np.log(-grid / shapes) - shapes - 1), nan=-np.inf)
    theta = np.sum(grid * softmax(log_likelihoods, axis=1), axis=1)
    shape = np.log1p(-theta[:, None] * excess).mean(axis=1)
    return (length * shape + PRIOR_WEIGHT * PRIOR_SHAPE) / (length + PRIOR_WEIGHT), -shape / theta
