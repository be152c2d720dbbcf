"""Whether members that come from Markov chains can be trusted.

The estimates are those of Vehtari and others (2021), on ranks and on chains cut in half.
"""

import numpy as np
from scipy import special

BLOM_OFFSET = 3 / 8  # turns a rank into a probability for a normal quantile (Blom 1958)
TAILS = 0.05, 0.95  # the quantiles whose precision the effective size in the tails describes
VARIANCE_FLOOR = 1e-12  # gives a constant quantity an R-hat of 1, and not 0 / 0


def r_hat(draws: np.ndarray) -> np.ndarray:
    """(quantities,) from (chains, length, quantities). Chains may differ in centre or spread."""
    distances = abs(draws - np.median(draws, axis=(0, 1)))
    return np.maximum(_split_r_hat(draws), _split_r_hat(distances))


def effective_size(draws: np.ndarray) -> np.ndarray:
    """In the bulk: (quantities,) from (chains, length, quantities)."""
    return _effective_size(_normal_scores(_half_chains(draws)))


def tail_effective_size(draws: np.ndarray) -> np.ndarray:
    """The same for the 5% and 95% quantiles, whichever is less."""
    ends = np.quantile(draws, TAILS, axis=(0, 1))
    return np.minimum(*(_effective_size(1.0 * _half_chains(draws <= end)) for end in ends))


def _effective_size(scores: np.ndarray) -> np.ndarray:
    chains, length, _ = scores.shape
    within, total = _variances(scores)
    correlations = 1 - (within - _autocovariances(scores)) / total
    correlations[0] = 1
    count = chains * length
    # Chains that alternate could give a time near 0. This caps the result at count × log10(count).
    return count / np.maximum(_autocorrelation_time(correlations), 1 / np.log10(count))


def _split_r_hat(draws: np.ndarray) -> np.ndarray:
    within, total = _variances(_normal_scores(_half_chains(draws)))
    return np.sqrt(total / within)


def _half_chains(draws: np.ndarray) -> np.ndarray:
    """Each chain as two, so that one that is still moving disagrees with itself."""
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    """In place of each value, the normal quantile of its rank among those of all chains."""
    ranks = np.apply_along_axis(_ranks, 0, draws.reshape(-1, draws.shape[2]))
    probabilities = (ranks - BLOM_OFFSET) / (len(ranks) + 1 - 2 * BLOM_OFFSET)
    return special.ndtri(probabilities).reshape(draws.shape)


def _ranks(values: np.ndarray) -> np.ndarray:
    """Ties share their mean rank. `scipy.stats` has this, but is slow to import."""
    _, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[indices]


def _variances(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance within chains, and an estimate of the total that adds that between them."""
    length = scores.shape[1]
    within = scores.var(axis=1, ddof=1).mean(axis=0)
    between = scores.mean(axis=1).var(axis=0, ddof=1)
    total = within * (1 - 1 / length) + between
    return within + VARIANCE_FLOOR, total + VARIANCE_FLOOR


def _autocovariances(scores: np.ndarray) -> np.ndarray:
    """(lags, quantities), averaged over chains. Padding keeps the FFT from wrapping around."""
    length = scores.shape[1]
    centred = scores - scores.mean(axis=1, keepdims=True)
    power = abs(np.fft.rfft(centred, 2 * length, axis=1)) ** 2
    return np.fft.irfft(power, axis=1)[:, :length].mean(axis=0) / length


def _autocorrelation_time(correlations: np.ndarray) -> np.ndarray:
    """1 + 2 × the sum over positive lags, by the initial monotone sequence of Geyer (1992).

    The true sums of neighbouring correlations are positive and decreasing. Making the estimated
    ones so removes the noise at long lags.
    """
    pair_sums = correlations[:-1:2] + correlations[1::2]
    monotone = np.minimum.accumulate(np.maximum(pair_sums, 0))
    return 2 * monotone.sum(axis=0) - 1
