"""How much weight each bag gets, from the out-of-fold predictions."""

from typing import cast

import numpy as np

from jaxmlp._src.objective.likelihood import Likelihood
from jaxmlp._src.objective.mixture import RealMixture

RESAMPLES = 10  # with more, the shares are steadier and take longer
SELECTIONS = 12  # on each resample; with more, the shares are finer and follow noise more closely
SMALLEST_SHARE = 0.03  # a bag with less is dropped, which saves time at every prediction
TINY = 1e-300  # keeps a log finite


def blend_shares(
    rng: np.random.Generator,
    likelihood: Likelihood,
    f: np.ndarray,
    y: np.ndarray,
    case_weights: np.ndarray,
) -> np.ndarray:
    """Shares, (bags,), from outputs of shape (bags, cases, outputs).

    This is greedy selection with replacement (Caruana et al. 2004). On a small table one selection
    would chase noise, so it is repeated under random case weights (the Bayesian bootstrap).
    """
    # Residuals and likelihoods are linear in the blend's weights, so compute them once per bag.
    terms = _residuals_or_likelihoods(likelihood, f, y)
    counts = np.zeros(len(f))
    for _ in range(RESAMPLES):
        weights = case_weights * rng.exponential(size=len(y))
        total = np.zeros_like(terms[0])
        for size in range(1, SELECTIONS + 1):
            candidates = (total + terms) / size  # the blend so far, with each bag added in turn
            best = np.argmin(_losses(likelihood, f, candidates, weights))
            total += terms[best]
            counts[best] += 1
    fewest = min(SMALLEST_SHARE * counts.sum(), counts.max())
    counts[counts < fewest] = 0
    return counts / counts.sum()


def _residuals_or_likelihoods(likelihood: Likelihood, f: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For real targets, residuals (bags, cases, targets). Else likelihoods (bags, cases)."""
    if likelihood.has_noise:
        return np.nan_to_num(y - f)
    log_probs = likelihood.mixture(f, np.ones((len(f), 1))).member_log_probs(y)
    # A factor for each case changes no comparison, and this one prevents underflow.
    return np.exp(log_probs - log_probs.max(axis=0))


def _losses(
    likelihood: Likelihood, f: np.ndarray, candidates: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """(candidates,), from each candidate blend's residuals or likelihoods."""
    if not likelihood.has_noise:
        return -np.sum(np.log(candidates + TINY) * weights, axis=1)
    if likelihood.learned_moves_fit:
        return _student_t_losses(likelihood, f, candidates, weights)
    # Summing the logs of the squared errors makes each target count by its relative error.
    squared_errors = np.einsum("bct,c->bt", candidates**2, weights)
    return np.log(squared_errors + TINY).sum(axis=1)


def _student_t_losses(
    likelihood: Likelihood, f: np.ndarray, residuals: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Minus the log density of Student's t, up to a constant and a factor."""
    noise = cast(RealMixture, likelihood.mixture(f, weights))
    terms = np.log1p((residuals / noise.scale) ** 2 / noise.df)
    return np.einsum("bct,c->b", terms, weights)


def apportion(shares: np.ndarray, count: int) -> list[int]:
    """`count` indices, each about as often as its share says, by the Sainte-Laguë method."""
    times_chosen = np.zeros(len(shares))
    chosen = []
    for _ in range(count):
        index = int(np.argmax(shares / (2 * times_chosen + 1)))
        chosen.append(index)
        times_chosen[index] += 1
    return chosen
