"""The noise level, or a temperature for classes: what is estimated on the held-out cases."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.optimize import minimize_scalar

from jaxmlp._util import Array, as_record, listing, row_chunks, trees
from jaxmlp.core import Gaussian, Likelihood, Mixture
from jaxmlp.ensemble.distribution import TINY, Predictive
from jaxmlp.ensemble.rescaled import Rescaled, unit_scale
from jaxmlp.ensemble.steps import MeanOutputs, Step
from jaxmlp.ensemble.weights import in_effective_rows
from jaxmlp.likelihoods import (
    Heteroscedastic,
    StudentT,
    has_open_noise,
    plain_of,
    plain_values,
    with_noise,
)

MOST_CALIBRATION_CASES = 10_000  # plenty to fit a handful of numbers
SMALLEST_NOISE = 1e-7  # of the target's sd: about float32's rounding
MOST_DISAGREEMENT = 0.75  # of the residuals' variance, so that some noise is always left
EM_STEPS, EM_START = 50, 1e6  # for the squared scale of a t: from above, where no case is ignored
NOISE_PARAMETERS = 1e-6, 1e3  # the range that is searched
LOG_TEMPERATURES = -1, 2  # likewise
# The precision of a Gaussian prior on the log temperature. Without it, classes that happen to
# separate would be called certain.
TEMPERATURE_PRIOR = 8


class Validation(NamedTuple):
    """The outputs of members on cases that they held out, beside the truth."""

    f: np.ndarray  # (members, cases, outputs)
    weights: np.ndarray  # (members, cases): 0 where a member did not hold the case out
    y: np.ndarray  # (cases, targets), with NaN for the missing
    case_weights: np.ndarray


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class Adjustment(Step):
    """A step that is estimated out of fold. Every ensemble has one; this one changes nothing."""

    @property
    def has_learned_shape(self) -> bool:
        """Whether the noise's shape was learned, and so is not the likelihood's."""
        return False

    def held_out(self, predictive: Predictive, mean_outputs: Any = None) -> Predictive:
        """Applied to a mixture that has, for each case, only members that held it out."""
        return self.noise(self.means(predictive, cast(Array, None)), mean_outputs)

    def with_disagreement(self, held_out: Predictive, disagreement: np.ndarray) -> Predictive:
        """The mixture of one fold's members, widened by what was left to the other folds."""
        return held_out

    def refitted(self, likelihood: Likelihood, held: Validation) -> "Adjustment":
        """One of the same kind, for another model."""
        return estimate_noise(likelihood, held)

    def parameter(self) -> np.ndarray | None:
        """(targets,): the likelihood's noise parameter, if that is what was estimated."""
        return None

    def scaled(self, likelihood: Likelihood, factor: np.ndarray) -> "Adjustment":
        """With the sd of each target's noise, if that was estimated, times its `factor`."""
        return self

    def summary_rows(self, likelihood: Likelihood, scale: np.ndarray) -> dict[str, str]:
        """Given the `scale` of each target."""
        return {}


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class ConstantNoise(Adjustment):
    """Members are also drawn toward their mean, since the residuals include their disagreement."""

    scale: np.ndarray  # (targets,)
    spread: np.ndarray  # (targets,): 1 leaves the members where they are

    def noise(self, predictive: Predictive, mean_outputs: MeanOutputs) -> Predictive:
        shift = (self.spread[None, None] - 1) * (
            predictive.member_means() - predictive.mean()[None]
        )
        unit = with_noise(predictive.likelihood, None)
        scales = self.scale[None, None], unit_scale(unit, predictive.f)
        return replace(predictive, likelihood=Rescaled(unit, shift, *scales, 0.0))  # type: ignore[arg-type]

    def with_disagreement(self, held_out: Predictive, disagreement: np.ndarray) -> Predictive:
        if isinstance(cast(Rescaled, held_out.likelihood).base, Heteroscedastic):
            return held_out  # its factor was estimated for one fold's members
        within = held_out.disagreement()[held_out.weights.any(axis=0)].mean(axis=0)
        return held_out.widened(np.maximum(self.spread**2 * disagreement - within, 0))

    def parameter(self) -> np.ndarray:
        return self.scale

    def scaled(self, likelihood: Likelihood, factor: np.ndarray) -> Adjustment:
        return ConstantNoise(self.scale * factor, self.spread * factor)


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class NoiseParameter(Adjustment):
    """Fills in the sd, scale, shape or dispersion that the likelihood left open."""

    values: np.ndarray  # (1, targets); or for draws from a posterior, (members, targets)

    def means(self, predictive: Predictive, x: Array) -> Predictive:
        likelihood = with_noise(predictive.likelihood, self.values[:, None])
        return replace(predictive, likelihood=likelihood)

    def parameter(self) -> np.ndarray:
        return np.mean(self.values, axis=0)

    def scaled(self, likelihood: Likelihood, factor: np.ndarray) -> Adjustment:
        return NoiseParameter(self.values * factor ** plain_of(likelihood).noise_power)

    def summary_rows(self, likelihood: Likelihood, scale: np.ndarray) -> dict[str, str]:
        values = [f"{value:.4g}" for value in self.parameter() * scale]
        return {str(plain_of(likelihood).noise_field): listing(values)}


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class Temperature(Adjustment):
    """Divides the logits."""

    value: float

    def means(self, predictive: Predictive, x: Array) -> Predictive:
        return replace(predictive, f=predictive.f / self.value)

    def refitted(self, likelihood: Likelihood, held: Validation) -> Adjustment:
        return fit_temperature(likelihood, held)


def estimate_noise(
    likelihood: Likelihood, held: Validation, disagreement: np.ndarray | float = 0.0
) -> Adjustment:
    """For a plain average: only what the likelihood leaves open is estimated.

    `disagreement` is the variance between the means of all members.
    """
    varies = isinstance(likelihood, Heteroscedastic)
    if not (varies or has_open_noise(likelihood)):
        return Adjustment()
    if not (varies or isinstance(likelihood, Gaussian | StudentT)):
        return _searched_noise(likelihood, held)
    mixture = Mixture(likelihood, held.f, held.weights)
    squares = np.nan_to_num(held.y - mixture.mean()) ** 2
    weights = (held.case_weights * held.weights.sum(axis=0))[:, None] * ~np.isnan(held.y)
    if varies:  # the outputs hold the size of the noise, so one factor for all is left to find
        expected = np.maximum(mixture.noise() + mixture.disagreement(), TINY)
        factor = np.sqrt(_mean_square(squares / expected, weights))
        return ConstantNoise(factor, np.ones_like(factor))
    variance = _mean_square(squares, weights)
    if isinstance(likelihood, StudentT):
        df, variance = likelihood.df, np.full_like(variance, EM_START)
        for _ in range(EM_STEPS):
            variance = _mean_square((df + 1) / (df + squares / variance) * squares, weights)
    # The residuals contain the members' disagreement, which the mixture will add again.
    shared = np.minimum(disagreement, MOST_DISAGREEMENT * variance)
    spread = np.sqrt((shared + TINY) / (disagreement + TINY))
    return ConstantNoise(np.sqrt(variance - shared), spread)


def _mean_square(squares: np.ndarray, weights: np.ndarray) -> np.ndarray:
    mean = np.sum(weights * squares, axis=0) / np.maximum(weights.sum(axis=0), TINY)
    return np.maximum(mean, SMALLEST_NOISE**2)


def _searched_noise(likelihood: Likelihood, held: Validation) -> NoiseParameter:
    """The values under which the members' mixture gives each target most probability."""
    scored = held.weights.sum(axis=0) > 0
    targets = np.arange(plain_values(likelihood, held.y).shape[1])

    def best(target: int) -> float:
        alone = np.where(targets == target, held.y, np.nan)

        def loss(log_value: float) -> float:
            mixture = Mixture(with_noise(likelihood, np.exp(log_value)), held.f, held.weights)
            return -np.sum(held.case_weights * np.where(scored, mixture.log_prob(alone), 0))

        with np.errstate(invalid="ignore"):  # the search steps past an infinite loss by itself
            return minimize_scalar(loss, bounds=np.log(NOISE_PARAMETERS), options={"xatol": 1e-6}).x

    return NoiseParameter(np.exp([[best(target) for target in targets.tolist()]]))


def fit_temperature(likelihood: Likelihood, held: Validation) -> Temperature:
    case_weights = in_effective_rows(held.case_weights)  # the prior is in units of cases
    weights = np.broadcast_to(held.weights, held.f.shape[:2])

    def loss(log_temperature: float) -> float:
        total = TEMPERATURE_PRIOR / 2 * log_temperature**2
        for rows in row_chunks(len(held.y), held.f[:, 0].size):
            f = held.f[:, rows] / np.exp(log_temperature)
            log_probs = Mixture(likelihood, f, weights[:, rows]).log_prob(held.y[rows])
            total -= np.sum(case_weights[rows] * log_probs)
        return total

    found = minimize_scalar(loss, bounds=LOG_TEMPERATURES, options={"xatol": 1e-2})
    return Temperature(float(np.exp(found.x)))
