"""The stages in which the coefficients of one target's `LearnedNoise` are fitted."""

from collections.abc import Callable

import numpy as np

from jaxmlp.ensemble import SMALLEST_NOISE, TINY
from jaxmlp.tabular.calibrate.far import with_far_components
from jaxmlp.tabular.calibrate.pooled import Part
from jaxmlp.tabular.calibrate.scoring import Regression

# The precisions of the coefficients' priors, for terms with an sd of 1: of the constant, and of
# the others. The shape changes only on far more evidence than the size does.
SIZE_PRIOR, SHAPE_PRIOR = (0.01, 4), (2, 30)
SMALLEST_TERM_SD = 1e-3  # so that a constant term can be standardised
# Nats a row that a component for far rows may cost. It costs more only where they are common, and
# then the usual stages follow them well enough.
MOST_FAR_LOSS = 0.03


def fit_coefficients(
    distribution: Callable[[np.ndarray], Part],
    y: np.ndarray,
    residuals: np.ndarray,
    terms: np.ndarray,
    weights: np.ndarray,
    parameters: int,
    sides: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """(parameters, terms): first a simple size and one shape, then how each of them varies.

    The first term is the constant, and the last is the regression on the clearest inputs.
    `sides` are as from `far_sides`. They come back too, as zeros if far rows got no component.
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
    if sides.any():
        apart = with_far_components(regression, stages[1:], residuals / np.exp(start[0]), sides)
        losses = log_probs(found @ standardised) - log_probs(apart @ standardised)
        are_apart = np.average(losses, weights=weights) < MOST_FAR_LOSS
        found, sides = (apart, sides) if are_apart else (found, 0 * sides)
    coefficients = found / sd
    coefficients[:, 0] += start[:, 0] - coefficients @ centre
    return coefficients, sides
