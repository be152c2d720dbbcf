"""Adjustments of one number: a temperature for classes, or a likelihood's noise parameter."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize_scalar

from jaxmlp._src.base import trees
from jaxmlp._src.base.packed import row_pieces
from jaxmlp._src.base.summary import listing
from jaxmlp._src.base.types import Array
from jaxmlp._src.base.weights import in_effective_rows
from jaxmlp._src.core.average import Mixture
from jaxmlp._src.core.likelihood import Likelihood
from jaxmlp._src.likelihoods.adjustment import Adjustment, Validation
from jaxmlp._src.likelihoods.family import Family

LOG_TEMPERATURES = -1, 2  # the range that is searched
# The precision of a Gaussian prior on the log temperature. Without it, classes that happen to
# separate would be called certain.
TEMPERATURE_PRIOR = 8
NOISE_PARAMETERS = 1e-6, 1e3  # the range that is searched


@trees.register
@dataclass(frozen=True, eq=False)
class Temperature(Adjustment):
    """Divides the logits."""

    value: float

    def outputs(self, f: Array) -> Array:
        return f / self.value

    def refitted(self, family: Family, held: Validation) -> Adjustment:
        return fit_temperature(family.likelihood, held)


def fit_temperature(likelihood: Likelihood, held: Validation) -> Temperature:
    case_weights = in_effective_rows(held.case_weights)  # the prior is in units of cases
    weights = np.broadcast_to(held.weights, held.f.shape[:2])

    def loss(log_temperature: float) -> float:
        total = TEMPERATURE_PRIOR / 2 * log_temperature**2
        for rows in row_pieces(len(held.y), held.f[:, 0].size):
            f = held.f[:, rows] / np.exp(log_temperature)
            log_probs = Mixture(likelihood, f, weights[:, rows]).log_prob(held.y[rows])
            total -= np.sum(case_weights[rows] * log_probs)
        return total

    found = minimize_scalar(loss, bounds=LOG_TEMPERATURES, options={"xatol": 1e-2})
    return Temperature(float(np.exp(found.x)))


@trees.register
@dataclass(frozen=True, eq=False)
class NoiseParameter(Adjustment):
    """Fills in the sd, scale, shape or dispersion that the likelihood left open."""

    values: np.ndarray  # (1, targets); or for draws from a posterior, (members, targets)

    def mixture(self, family: Family, f: Array, weights: Array, *guesses: Array | None) -> Mixture:
        return Mixture(self.for_means(family), f, weights)

    def for_means(self, family: Family) -> Likelihood:
        return family.with_parameter(self.values[:, None])

    def parameter(self) -> np.ndarray:
        return np.mean(self.values, axis=0)

    def widened(self, family: Family, factor: np.ndarray) -> Adjustment:
        return replace(self, values=self.values * factor**family.parameter_power)

    def facts(self, family: Family, scale: np.ndarray) -> dict[str, str]:
        return {str(family.parameter): listing([f"{v:.4g}" for v in self.parameter() * scale])}


def fit_noise_parameter(family: Family, held: Validation) -> NoiseParameter:
    """The values under which the members' mixture gives each target most probability."""
    scored, targets = held.weights.sum(axis=0) > 0, np.arange(len(family.largest_parameter(held.y)))

    def best(target: int) -> float:
        alone = np.where(targets == target, held.y, np.nan)

        def loss(log_value: float) -> float:
            mixture = Mixture(family.with_parameter(np.exp(log_value)), held.f, held.weights)
            return -np.sum(held.case_weights * np.where(scored, mixture.log_prob(alone), 0))

        return minimize_scalar(loss, bounds=np.log(NOISE_PARAMETERS), options={"xatol": 1e-6}).x

    return NoiseParameter(np.exp([[best(target) for target in targets.tolist()]]))
