"""How much weight each bag gets, from the out-of-fold predictions."""

import numpy as np

from jaxmlp._src.likelihoods.family import Family

RESAMPLES = 10  # with more, the shares are steadier and take longer
SELECTIONS = 12  # on each resample; with more, the shares are finer and follow noise more closely
SMALLEST_SHARE = 0.03  # a bag with less is dropped, which saves time at every prediction


def blend_shares(
    rng: np.random.Generator,
    family: Family,
    f: np.ndarray,
    y: np.ndarray,
    case_weights: np.ndarray,
) -> np.ndarray:
    """Shares, (bags,), from outputs of shape (bags, cases, outputs).

    This is greedy selection with replacement (Caruana et al. 2004). On a small table one selection
    would chase noise, so it is repeated under random case weights (the Bayesian bootstrap).
    """
    # Residuals and likelihoods are linear in the blend's weights, so compute them once per bag.
    terms = family.blend_terms(f, y)
    counts = np.zeros(len(f))
    for _ in range(RESAMPLES):
        weights = case_weights * rng.exponential(size=len(y))
        total = np.zeros_like(terms[0])
        for size in range(1, SELECTIONS + 1):
            candidates = (total + terms) / size  # the blend so far, with each bag added in turn
            best = np.argmin(family.blend_losses(candidates, weights))
            total += terms[best]
            counts[best] += 1
    fewest = min(SMALLEST_SHARE * counts.sum(), counts.max())
    counts[counts < fewest] = 0
    return counts / counts.sum()


def apportion(shares: np.ndarray, count: int) -> list[int]:
    """`count` indices, each about as often as its share says, by the Sainte-Laguë method."""
    times_chosen = np.zeros(len(shares))
    chosen = []
    for _ in range(count):
        index = int(np.argmax(shares / (2 * times_chosen + 1)))
        chosen.append(index)
        times_chosen[index] += 1
    return chosen
