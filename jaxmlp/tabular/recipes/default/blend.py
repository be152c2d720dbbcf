"""How much weight each bag gets, from the out-of-fold predictions."""

import numpy as np

from jaxmlp.core import Gaussian, Likelihood, Mixture
from jaxmlp.ensemble import TINY
from jaxmlp.likelihoods import StudentT

RESAMPLES = 10  # with more, the shares are steadier and take longer
SELECTIONS = 12  # on each resample; with more, the shares are finer and follow noise more closely
SMALLEST_SHARE = 0.03  # a bag with less is dropped, which saves time at every prediction


def blend_shares(
    rng: np.random.Generator,
    likelihood: Likelihood,
    f: np.ndarray,
    y: np.ndarray,
    case_weights: np.ndarray,
) -> np.ndarray:
    """Shares, (bags,), from their outputs, (bags, cases, outputs).

    This is greedy selection with replacement (Caruana et al. 2004). On a small table one selection
    would chase noise, so it is repeated under random case weights (the Bayesian bootstrap).
    """
    terms, counts = _terms(likelihood, f, y), np.zeros(len(f))
    for _ in range(RESAMPLES):
        weights = case_weights * rng.exponential(size=len(case_weights))
        total = np.zeros_like(terms[0])
        for size in range(1, SELECTIONS + 1):
            candidates = (total + terms) / size  # the blend so far, with each bag added in turn
            best = np.argmin(_losses(likelihood, candidates, weights))
            total += terms[best]
            counts[best] += 1
    fewest = min(SMALLEST_SHARE * counts.sum(), counts.max())
    counts[counts < fewest] = 0
    return counts / counts.sum()


def _terms(likelihood: Likelihood, f: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For each bag and case, what is linear in a blend's weights: a residual or a probability."""
    if isinstance(likelihood, Gaussian | StudentT):
        return np.nan_to_num(y - likelihood.mean(f))
    bags = (Mixture(likelihood, one[None], np.ones((1, 1))) for one in f)
    log_probs = np.concatenate([bag.member_log_probs(y) for bag in bags])
    # A factor for each case changes no comparison, and this one prevents underflow.
    return np.exp(log_probs - log_probs.max(axis=0))


def _losses(likelihood: Likelihood, blends: np.ndarray, case_weights: np.ndarray) -> np.ndarray:
    """Of each blend, from its weighted mean of `_terms`."""
    if isinstance(likelihood, StudentT):
        noise = StudentT(likelihood.df, likelihood.scale)
        return np.einsum("bct,c->b", noise.loss(np.zeros(1), blends), case_weights)
    if isinstance(likelihood, Gaussian):  # in logs, each target counts by its relative error
        return np.log(np.einsum("bct,c->bt", blends**2, case_weights) + TINY).sum(axis=1)
    return -np.sum(np.log(blends + TINY) * case_weights, axis=1)


def finalists(shares: np.ndarray, lengths: np.ndarray, budget: float) -> list[int]:
    """Those with the largest `shares`, for as long as they fit in `budget` × all `lengths`."""
    chosen: list[int] = []
    left = budget * lengths.sum()
    for i in np.argsort(-shares, kind="stable").tolist():
        if shares[i] > 0 and (lengths[i] <= left or not chosen):
            chosen.append(i)
            left -= lengths[i]
    return chosen
