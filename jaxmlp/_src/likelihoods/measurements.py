"""The families in which y is a mean plus noise, in y's own units."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from jaxmlp._src.base import trees
from jaxmlp._src.base.namespace import numpy_for
from jaxmlp._src.base.types import Array, Numeric
from jaxmlp._src.core.average import Mixture
from jaxmlp._src.core.likelihood import Gaussian, Likelihood, or_one
from jaxmlp._src.likelihoods.adjustment import Adjustment, NoiseLearner, Validation
from jaxmlp._src.likelihoods.family import TINY, BuiltIn, family_of
from jaxmlp._src.likelihoods.heteroscedastic import Heteroscedastic
from jaxmlp._src.likelihoods.learned_noise import NETWORK_TERMS, fit_noise
from jaxmlp._src.likelihoods.noise import SMALLEST_NOISE, ConstantNoise
from jaxmlp._src.likelihoods.pooled import Pooled
from jaxmlp._src.likelihoods.rescaled import Rescaled
from jaxmlp._src.likelihoods.student_t import StudentT
from jaxmlp._src.likelihoods.support import Support

MOST_DISAGREEMENT = 0.75  # of the residuals' variance, so that some noise is always left
EM_STEPS, EM_START = 50, 1e6  # for the squared scale of a t: from above, where no case is ignored
FEWEST_FOR_SKEW = 500  # cases, to show that it changes with the input
BULK, BULK_WIDTHS = (0.15, 0.85), 4  # values further from these quantiles are trimmed


@family_of.register(Gaussian)
class Measurements(BuiltIn):
    parameter = "sd"
    outlier_advice = ' If such values are real, pass likelihood="studentt".'

    def for_scaled_target(self, scale: np.ndarray) -> Likelihood:
        if self.given is None:
            return self.likelihood
        if np.shape(self.given) not in ((), scale.shape):
            raise ValueError(
                f"{self.parameter} must be one number, or one for each of {len(scale)} targets."
            )
        return self.with_parameter(np.asarray(self.given) / scale)

    def largest_parameter(self, y: np.ndarray) -> np.ndarray:
        return np.nanstd(y, axis=0)

    def blend_terms(self, f: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.nan_to_num(y - self.likelihood.mean(f))

    def blend_losses(self, blends: np.ndarray, case_weights: np.ndarray) -> np.ndarray:
        # In logs, each target counts by its relative error.
        return np.log(np.einsum("bct,c->bt", blends**2, case_weights) + TINY).sum(axis=1)

    def unit_scale(self, f: Array) -> Numeric:
        """The size of the noise, if the noise parameter is 1."""
        return 1.0

    def unit_noise(self, target: int) -> Likelihood:
        """The shape of one target's noise, around 0 and with a parameter of 1."""
        return Gaussian()

    def squared_scale(self, squares: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Its maximum likelihood estimate, from the squared residuals of each target."""
        mean = np.sum(weights * squares, axis=0) / np.maximum(weights.sum(axis=0), TINY)
        return np.maximum(mean, SMALLEST_NOISE**2)

    def estimate(self, held: Validation, disagreement: np.ndarray | float = 0.0) -> Adjustment:
        if self.given is not None:
            return Adjustment()
        variance = self.squared_scale(*self._squared_residuals(held))
        # The residuals contain the members' disagreement, which the mixture will add again.
        shared = np.minimum(disagreement, MOST_DISAGREEMENT * variance)
        spread = np.sqrt((shared + TINY) / (disagreement + TINY))
        return ConstantNoise(np.sqrt(variance - shared), spread)

    def _squared_residuals(self, held: Validation) -> tuple[np.ndarray, np.ndarray]:
        """(cases, targets), and their weights: 0 for the missing and those not held out."""
        residuals = held.y - Mixture(self.likelihood, held.f, held.weights).mean()
        weights = (held.case_weights * held.weights.sum(axis=0))[:, None] * ~np.isnan(held.y)
        return np.nan_to_num(residuals) ** 2, weights

    def calibrate(
        self, held: Validation, learn_noise: NoiseLearner, supports: Sequence[Support] | None
    ) -> Adjustment:
        if self.given is not None:
            return Adjustment()
        has_skew = supports is not None and len(held.y) >= FEWEST_FOR_SKEW
        networks, guesses = zip(
            learn_noise("size"), learn_noise("skew") if has_skew else (None, None)
        )
        noise = fit_noise(self, held, guesses, supports)
        are_used = [noise.coefficients[..., term].any() for term in NETWORK_TERMS]
        sizes, skews = (stack if is_used else None for stack, is_used in zip(networks, are_used))
        return replace(noise, size_networks=sizes, skew_networks=skews)

    def with_disagreement(
        self, held_out: Mixture, adjustment: Adjustment, disagreement: np.ndarray
    ) -> Mixture:
        if not isinstance(adjustment, ConstantNoise):
            return held_out
        within = held_out.disagreement()[held_out.weights.any(axis=0)].mean(axis=0)
        return self.widen(held_out, np.maximum(adjustment.spread**2 * disagreement - within, 0))

    def widening_scale(self) -> Callable[[Array], Array]:
        return self.likelihood.mean

    def widen(self, mixture: Mixture, variance: Array) -> Mixture:
        if isinstance(mixture, Pooled):
            return mixture.widened(variance)
        noise = self.rescaled(mixture)
        return replace(mixture, likelihood=replace(noise, added_variance=variance[None]))

    def rescaled(self, mixture: Mixture) -> Rescaled:
        """The mixture's likelihood, in the form that `ConstantNoise` gives it."""
        if isinstance(mixture.likelihood, Rescaled):
            return mixture.likelihood
        scale = or_one(type(self)(mixture.likelihood).given) * self.unit_scale(mixture.f)
        return Rescaled(mixture.likelihood, 0.0, 1.0, scale, 0.0)  # type: ignore[arg-type]

    def uncertainty(self, mixture: Mixture) -> tuple[Array, Array]:
        if isinstance(mixture, Pooled):
            return mixture.uncertainty()
        xp, noise = numpy_for(mixture.f), self.rescaled(mixture)
        variances = noise.base.variance(mixture.f)
        # What was added is a squared scale, and heavy tails have more variance than that.
        tails = xp.where(xp.isfinite(variances), variances / noise.base_scale**2, 1)
        added = mixture.average(noise.added_variance * tails)
        return mixture.average(variances * noise.scale**2), mixture.disagreement() + added

    def has_density(self, mixture: Mixture, y: Array) -> Array:
        if isinstance(mixture, Pooled):
            return mixture.has_density(y)
        return super().has_density(mixture, y)

    def advice_to_reshape(self) -> str:
        return "To have the shape of the noise learned, leave out likelihood and hidden."

    def may_be_outliers(self, log_prob: np.ndarray) -> np.ndarray:
        return np.ones(len(log_prob), bool)  # the estimate of the noise swells to fit them


@family_of.register(StudentT)
class RobustMeasurements(Measurements):
    parameter = "scale"

    def trimmed(self, y: np.ndarray) -> np.ndarray:
        # One wild value would otherwise shrink all the others to nothing.
        low, high = np.nanquantile(y, BULK, axis=0)
        margin = np.where(high > low, BULK_WIDTHS * (high - low), np.inf)
        return np.clip(y, low - margin, high + margin)

    @property
    def needs_pilot(self) -> bool:
        return self.is_open  # the scale decides what counts as an outlier

    def blend_losses(self, blends: np.ndarray, case_weights: np.ndarray) -> np.ndarray:
        noise = StudentT(self.likelihood.df, self.given)
        return np.einsum("bct,c->b", noise.loss(np.zeros(1), blends), case_weights)

    def unit_noise(self, target: int) -> Likelihood:
        df = self.likelihood.df
        return trees.with_field(StudentT(), "df", df[target % len(df)] if np.ndim(df) else df)

    def squared_scale(self, squares: np.ndarray, weights: np.ndarray) -> np.ndarray:
        df, estimate = self.likelihood.df, np.full(squares.shape[1], EM_START)
        for _ in range(EM_STEPS):
            precisions = (df + 1) / (df + squares / estimate)
            estimate = super().squared_scale(precisions * squares, weights)
        return estimate

    def advice_to_reshape(self) -> str:
        return f"Outliers on one side do that, if they are ignored. {super().advice_to_reshape()}"

    def may_be_outliers(self, log_prob: np.ndarray) -> np.ndarray:
        return np.zeros(len(log_prob), bool)


@family_of.register(Heteroscedastic)
class VaryingMeasurements(Measurements):
    """The outputs hold the size of the noise, so what is estimated is one factor for all."""

    parameter = None  # type: ignore[assignment]

    def for_means(self) -> Likelihood:
        return Gaussian()

    def unit_scale(self, f: Array) -> Numeric:
        return self.likelihood.sd(f)

    def estimate(self, held: Validation, disagreement: np.ndarray | float = 0.0) -> Adjustment:
        mixture = Mixture(self.likelihood, held.f, held.weights)
        squares, weights = self._squared_residuals(held)
        expected = np.maximum(mixture.noise() + mixture.disagreement(), TINY)
        factor = np.sqrt(self.squared_scale(squares / expected, weights))
        return ConstantNoise(factor, np.ones_like(factor))

    def with_disagreement(
        self, held_out: Mixture, adjustment: Adjustment, disagreement: np.ndarray
    ) -> Mixture:
        return held_out
