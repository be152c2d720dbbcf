"""The families of marked targets. They pass on to the plain family what needs no marks."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize

from jaxmlp._src.base import trees
from jaxmlp._src.base.types import Array, Numeric
from jaxmlp._src.core.average import Mixture
from jaxmlp._src.core.likelihood import Likelihood
from jaxmlp._src.likelihoods.adjustment import Adjustment, Validation
from jaxmlp._src.likelihoods.family import TINY, Family, family_of, levels_of, shares_below
from jaxmlp._src.likelihoods.marked import Censored, WithTrials
from jaxmlp._src.likelihoods.parameters import fit_noise_parameter

FURTHEST_MOVE = 3.0  # from a pilot fit; it keeps the search finite where nearly all is censored


def _of_plain(name: str) -> Any:
    return property(lambda family: getattr(family.plain, name))


class MarkedFamily(Family):
    @property
    def plain(self) -> Family:
        return family_of(self.likelihood.plain)

    def _marked(self, plain: Likelihood) -> Likelihood:
        return trees.with_field(self.likelihood, "plain", plain)

    parameter, parameter_power = _of_plain("parameter"), _of_plain("parameter_power")
    given, parameter_for = _of_plain("given"), _of_plain("parameter_for")
    link_name, takes_logits = _of_plain("link_name"), _of_plain("takes_logits")
    link, inverse_link = _of_plain("link"), _of_plain("inverse_link")
    contrasts, trimmed = _of_plain("contrasts"), _of_plain("trimmed")
    log_exposure, check_offset = _of_plain("log_exposure"), _of_plain("check_offset")
    has_log_scale, is_discrete = _of_plain("has_log_scale"), _of_plain("is_discrete")
    widening_scale, widens_by_members = _of_plain("widening_scale"), _of_plain("widens_by_members")
    advice_to_widen = _of_plain("advice_to_widen")

    def for_scaled_target(self, scale: np.ndarray) -> Likelihood:
        return self._marked(self.plain.for_scaled_target(scale))

    def with_parameter(self, value: Numeric | None) -> Likelihood:
        return self._marked(self.plain.with_parameter(value))

    def largest_parameter(self, y: np.ndarray) -> np.ndarray:
        return self.plain.largest_parameter(self.values(y))

    def values(self, y: np.ndarray) -> np.ndarray:
        """(cases, 1): rough stand-ins for targets that need no marks."""
        return y[:, :1]

    def first_outputs(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> Numeric:
        return self.plain.first_outputs(self.values(y), weights, offset[:, :1])

    def responses(self, y: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        return self.plain.responses(self.values(y), most)

    def may_be_outliers(self, log_prob: np.ndarray) -> np.ndarray:
        return np.zeros(len(log_prob), bool)


@family_of.register(Censored)
class CensoredTargets(MarkedFamily):
    marks = "censored"
    parameter_moves_outputs = True

    @property
    def name(self) -> str:
        return f"{self.plain.name}, censored"

    def estimate(self, held: Validation, disagreement: np.ndarray | float = 0.0) -> Adjustment:
        return fit_noise_parameter(self, held) if self.is_open else Adjustment()

    def parameter_after_pilot(self, held: Validation) -> np.ndarray:
        """A wrong guess shifted and stretched the outputs, so both are fitted along with it."""
        scored = held.weights.any(axis=0)
        f, weights, y = held.f[:, scored], held.weights[:, scored], held.y[scored]
        shares, centre = held.case_weights[scored] / held.case_weights[scored].sum(), f.mean()

        def loss(point: np.ndarray) -> float:
            log_parameter, shift, log_stretch = point
            moved = centre + shift + np.exp(log_stretch) * (f - centre)
            mixture = Mixture(self.with_parameter(np.exp(log_parameter)), moved, weights)
            return -float(shares @ mixture.log_prob(y))

        start = np.r_[np.log(super().parameter_after_pilot(held)), 0, 0]
        bounds = [(value - FURTHEST_MOVE, value + FURTHEST_MOVE) for value in start]
        return np.exp(minimize(loss, start, bounds=bounds).x[:1])

    def widen(self, mixture: Mixture, variance: Array) -> Mixture:
        plain = replace(mixture, likelihood=mixture.likelihood.plain)  # type: ignore[attr-defined]
        wide = self.plain.widen(plain, variance)
        return replace(wide, likelihood=self._marked(wide.likelihood))

    def uncertainty(self, mixture: Mixture) -> tuple[Array, Array]:
        return self.plain.uncertainty(replace(mixture, likelihood=mixture.likelihood.plain))  # type: ignore[attr-defined]

    def has_density(self, mixture: Mixture, y: Array) -> Array:
        is_exact = (y[:, 1:] == 0) & (not self.is_discrete)
        return is_exact & np.array([[True, False]])

    def errors(self, mixture: Mixture, y: np.ndarray) -> np.ndarray:
        """Unknown. Those of the uncensored cases alone would be of the short times."""
        return np.full((len(y), 1), np.nan)

    def levels(self, mixture: Mixture, y: np.ndarray) -> np.ndarray:
        below, up_to = levels_of(mixture, y[:, :1])
        return np.array([below, np.where(y[:, 1:] > 0, 1, up_to)])

    def covered(self, mixture: Mixture, y: np.ndarray, coverage: float) -> np.ndarray:
        """A censored case counts by the chance that its true value is in the interval."""
        levels, tail = self.levels(mixture, y), (1 - coverage) / 2
        chances = shares_below(levels, 1 - tail) - shares_below(levels, tail)
        return np.where(y[:, 1:] > 0, chances, super().covered(mixture, y, coverage))


@family_of.register(WithTrials)
class TargetsWithTrials(MarkedFamily):
    marks = "trials"
    is_share = _of_plain("is_share")

    @property
    def name(self) -> str:
        return "Binomial"

    def values(self, y: np.ndarray) -> np.ndarray:
        """The shares."""
        trials = np.maximum(y[:, 1:], TINY)
        return y[:, :1] / (self.likelihood.of(trials).unit * trials)

    def with_marks(self, mixture: Mixture, marks: Array) -> Mixture:
        return replace(mixture, likelihood=self.likelihood.of(marks[None]))

    def errors(self, mixture: Mixture, y: np.ndarray) -> np.ndarray:
        return super().errors(self.with_marks(mixture, y[:, 1:]), y[:, :1])

    def levels(self, mixture: Mixture, y: np.ndarray) -> np.ndarray:
        return levels_of(self.with_marks(mixture, np.maximum(y[:, 1:], 1)), y[:, :1])
