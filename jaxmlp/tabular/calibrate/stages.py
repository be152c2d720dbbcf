"""The stages in which the coefficients of one target's `LearnedNoise` are fitted."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from jaxmlp.ensemble import SMALLEST_NOISE, TINY
from jaxmlp.tabular.calibrate.logistics import OUTER_LOG_WEIGHT, SPACING
from jaxmlp.tabular.calibrate.pooled import Part
from jaxmlp.tabular.calibrate.scoring import Regression
from jaxmlp.tabular.read import Warp, robust_sd

# The precisions of the coefficients' priors, for terms with an sd of 1: of the constant, and of
# the others. The shape changes only on far more evidence than the size does.
SIZE_PRIOR, SHAPE_PRIOR = (0.01, 4), (2, 30)
SMALLEST_TERM_SD = 1e-3  # so that a constant term can be standardised
FAR, FAR_SHARE = 4, 0.1  # robust sds from the other residuals; and of the mean, to matter
FAR_SPACING = 3  # at the start, so that the far rows' component is a tenth as wide as it is far
# Nats for each far row, that their own component may cost. It costs more where they lie at no one
# distance, as when a large amount is added to some rows, whatever their size.
MOST_FAR_LOSS = 1.0


def far_rows(warp: Warp, y: np.ndarray, residuals: np.ndarray) -> np.ndarray | None:
    """Those whose y is many times too large, on one side of 0; unless they add little to a mean."""
    gaps = (residuals - np.median(residuals)) * np.sign(y)
    ratios = warp.slope(y) / warp.slope(warp.inverse(warp.forward(y) - residuals))
    is_far = gaps > FAR * robust_sd(residuals)
    far = max(is_far & (y > 0), is_far & (y < 0), key=lambda rows: ratios[rows].sum())
    return far if ratios[far].sum() > FAR_SHARE * ratios.sum() else None


def fit_coefficients(
    distribution: Callable[[np.ndarray], Part],
    y: np.ndarray,
    residuals: np.ndarray,
    terms: np.ndarray,
    weights: np.ndarray,
    parameters: int,
    far: np.ndarray | None = None,
) -> np.ndarray:
    """(parameters, terms): first a simple size and one shape, then how each of them varies.

    The first term is the constant, and the last is the regression on the clearest inputs.
    """
    centre, sd = terms.mean(axis=1), terms.std(axis=1) + SMALLEST_TERM_SD
    centre[0], sd[0] = 0, 1
    parameter, term = np.indices((parameters, len(terms)))
    is_size, is_constant = parameter == 0, term == 0
    size_prior = np.where(is_constant, *SIZE_PRIOR)
    prior = np.where(is_size, size_prior, np.where(is_constant, *SHAPE_PRIOR))
    root_mean_square = np.sqrt(weights @ residuals**2 / (weights.sum() + TINY))
    start = np.log(max(root_mean_square, SMALLEST_NOISE)) * is_size[:, :1]

    def log_probs(found: np.ndarray) -> np.ndarray:
        return np.asarray(distribution(start + found).log_prob(y[:, None]))

    standardised = (terms - centre[:, None]) / sd[:, None]
    regression = Regression(log_probs, standardised, weights, prior)
    # The clearest inputs come first, or heavy tails would explain away a small, noisy group.
    clear = is_size & (is_constant | (term == len(terms) - 1))
    stages = clear, clear | is_constant, is_size, np.ones_like(is_size)
    found = regression.fit_in_stages(stages if parameters > 1 else stages[::2])
    if far is not None:
        apart = _with_far_component(regression, stages[1:3], residuals / np.exp(start[0]), far)
        loss = weights @ (log_probs(found @ standardised) - log_probs(apart @ standardised))
        found = apart if loss < MOST_FAR_LOSS * weights[far].sum() else found
    coefficients = found / sd
    coefficients[:, 0] += start[:, 0] - coefficients @ centre
    return coefficients


def _with_far_component(
    regression: Regression, stages: tuple[np.ndarray, ...], residuals: np.ndarray, far: np.ndarray
) -> np.ndarray:
    """The coefficients, if the `far` rows have an outer component of their own.

    On a log-like scale the mean hangs on its place, which is therefore the same for all cases.
    """
    gap = residuals[far].mean() - np.median(residuals)
    log_weight, log_size, spacing = np.array([1, 3, 5]) + (gap > 0)
    start, ties = np.zeros(regression.precisions.shape), np.eye(len(regression.precisions))
    ties[log_size, 0] = -1  # its size is then its own, and no longer a factor on the middle one's
    start[0, 0] = np.log(robust_sd(residuals) + SMALLEST_NOISE)
    start[log_weight, 0] = np.log(far.mean()) - OUTER_LOG_WEIGHT
    start[log_size, 0], start[spacing, 0] = np.log(abs(gap) / (SPACING + FAR_SPACING)), FAR_SPACING
    start[log_weight, 1:] = _log_odds(regression, far)[1:]
    precisions = regression.precisions.copy()
    precisions[[log_weight, log_size], 0] = SIZE_PRIOR[0]  # it is known to be rare and far
    tied = replace(
        regression,
        log_probs=lambda found: regression.log_probs(ties @ found),
        precisions=precisions,
    )
    return ties @ tied.fit_in_stages(stages, start)


def _log_odds(regression: Regression, far: np.ndarray) -> np.ndarray:
    """(terms,): a logistic regression of being `far`.

    In the whole likelihood, the other rows would use its weight to move their own component.
    """
    odds = replace(
        regression,
        log_probs=lambda found: special.log_expit(np.where(far, found[0], -found[0])),
        precisions=regression.precisions[:1],
    )
    every = np.ones_like(odds.precisions, bool)
    return odds.fit_in_stages([every & (np.arange(every.size) == 0), every])[0]
