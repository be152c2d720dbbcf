"""How much weight each bag gets, from the out-of-fold predictions."""

from collections.abc import Callable

import numpy as np

RESAMPLES = 10  # with more, the shares are steadier and take longer
SELECTIONS = 12  # on each resample; with more, the shares are finer and follow noise more closely
SMALLEST_SHARE = 0.03  # a bag with less is dropped, which saves time at every prediction


def blend_shares(
    rng: np.random.Generator,
    terms: np.ndarray,
    losses: Callable[[np.ndarray, np.ndarray], np.ndarray],
    case_weights: np.ndarray,
) -> np.ndarray:
    """Shares, (bags,), from a family's `blend_terms` and `blend_losses`.

    This is greedy selection with replacement (Caruana et al. 2004). On a small table one selection
    would chase noise, so it is repeated under random case weights (the Bayesian bootstrap).
    """
    counts = np.zeros(len(terms))
    for _ in range(RESAMPLES):
        weights = case_weights * rng.exponential(size=len(case_weights))
        total = np.zeros_like(terms[0])
        for size in range(1, SELECTIONS + 1):
            candidates = (total + terms) / size  # the blend so far, with each bag added in turn
            best = np.argmin(losses(candidates, weights))
            total += terms[best]
            counts[best] += 1
    fewest = min(SMALLEST_SHARE * counts.sum(), counts.max())
    counts[counts < fewest] = 0
    return counts / counts.sum()


def finalists(shares: np.ndarray, lengths: np.ndarray, budget: float) -> list[int]:
    """Those with the largest `shares`, for as long as they fit in `budget` × all `lengths`."""
    chosen: list[int] = []
    left = budget * lengths.sum()
    for i in np.argsort(-shares, kind="stable").tolist():
        if shares[i] > 0 and (lengths[i] <= left or not chosen):
            chosen.append(i)
            left -= lengths[i]
    return chosen
