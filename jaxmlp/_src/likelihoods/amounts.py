"""The families of counts, amounts and times, whose mean is exp(f) or a multiple of it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import softmax, xlogy

from jaxmlp._src.base import checks
from jaxmlp._src.base.namespace import numpy_for, special_for
from jaxmlp._src.base.types import Array, Numeric
from jaxmlp._src.core.average import Mixture
from jaxmlp._src.likelihoods.adjustment import Adjustment, Validation
from jaxmlp._src.likelihoods.family import BuiltIn, family_of, weighted_mean
from jaxmlp._src.likelihoods.gamma import Gamma
from jaxmlp._src.likelihoods.log_link import LARGEST_LOG
from jaxmlp._src.likelihoods.negative_binomial import NegativeBinomial
from jaxmlp._src.likelihoods.parameters import fit_noise_parameter
from jaxmlp._src.likelihoods.poisson import Poisson
from jaxmlp._src.likelihoods.weibull import Weibull

PSEUDO_COUNT = 0.5  # added to the total, so that the log of a mean of 0 is finite
ADDED_VARIANCES = 1e-30, 4.0  # of the log mean: the least keeps the gradient of its root finite


class Amounts(BuiltIn):
    parameter_power = 2
    link_name = "log mean"
    widens_by_members = True

    def log_exposure(self, exposure: Array) -> Array:
        with np.errstate(all="ignore"):  # in rows that are left out
            return numpy_for(exposure).log(exposure)

    def check_offset(self, offset: np.ndarray, y: np.ndarray) -> None:
        """Warn if y is more nearly proportional to the offset than to its exponential."""
        rows = (offset > 0) & ~np.isnan(y)
        if offset.min() < 0 or not y[rows].any() or not np.ptp(offset[rows]):
            return
        offset, y = offset[rows], y[rows]
        # The multinomial log likelihood of how y's total is shared out, under each reading.
        as_exposure = xlogy(y, offset / offset.sum()).sum()
        as_logarithm = xlogy(y, softmax(offset)).sum()
        if as_exposure > as_logarithm:
            checks.warn(
                f"offset, from {offset.min():.4g} to {offset.max():.4g}, looks like an exposure "
                "in natural units, but an offset is added to the log of the mean. Pass it as "
                "exposure=."
            )

    def first_outputs(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> Numeric:
        mean = weighted_mean(y, weights) + PSEUDO_COUNT / len(y)
        return np.log(mean / weighted_mean(np.exp(offset), weights))

    def estimate(self, held: Validation, disagreement: np.ndarray | float = 0.0) -> Adjustment:
        return fit_noise_parameter(self, held) if self.is_open else Adjustment()

    def widening_scale(self) -> Callable[[Array], Array]:
        return np.asarray  # the outputs, which are the logs of the means

    def widen(self, mixture: Mixture, variance: Array) -> Mixture:
        """There is no scale to add to, so the members' log means fan out instead."""
        xp, special = numpy_for(mixture.f), special_for(mixture.f)
        weights = xp.asarray(mixture.weights)[..., None]
        normal_scores = special.ndtri(xp.cumsum(weights, axis=0) - weights / 2)
        f = xp.clip(mixture.f, -LARGEST_LOG[8], LARGEST_LOG[8])
        fanned = f + normal_scores * xp.sqrt(xp.clip(variance, *ADDED_VARIANCES))[None]
        before, after = (special.logsumexp(logs, 0, weights, True) for logs in (f, fanned))
        return replace(mixture, f=fanned + before - after)

    def link(self, predictions: np.ndarray) -> np.ndarray:
        return np.log(predictions)

    def inverse_link(self, values: np.ndarray) -> np.ndarray:
        return np.exp(values)


@family_of.register(Poisson)
class Counts(Amounts):
    def advice_to_widen(self) -> str:
        return 'For counts that vary more than Poisson\'s, pass likelihood="negative_binomial".'


@family_of.register(NegativeBinomial)
class DispersedCounts(Amounts):
    parameter = "dispersion"

    @property
    def needs_pilot(self) -> bool:
        return self.is_open  # the dispersion decides how much the large counts weigh


@family_of.register(Gamma)
class PositiveAmounts(Amounts):
    parameter = "dispersion"

    def first_outputs(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> Numeric:
        return np.log(weighted_mean(y * np.exp(-offset), weights))


@family_of.register(Weibull)
class Times(PositiveAmounts):
    parameter = "shape"
    parameter_power = -1
    parameter_moves_outputs = True
    link_name = "log scale"
    has_log_scale = True

    def parameter_for(self, noise: np.ndarray) -> np.ndarray:
        return np.ones_like(noise)  # a constant hazard, under which no time has a huge loss
