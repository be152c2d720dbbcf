"""Successes out of a known number of trials."""

import numpy as np
from scipy import special

from jaxmlp._util import Array, Numeric, as_record, numpy_for, special_for
from jaxmlp.core import Likelihood, check_positive_field, check_targets, softplus
from jaxmlp.likelihoods.log_link import (
    half_deviance,
    safe_log,
    stirling_remainder,
    with_derivatives_of,
)

SLACK = 1e-12  # relative; so that a share times its trials is not just short of a whole number


class Binomial(Likelihood, built_in="binomial"):
    """y successes in so many `trials`, each with the chance 1 / (1 + exp(-f)).

    Where rows differ in their number of trials, pass `trials=` to `fit`.

    >>> float(jm.Binomial(trials=10).mean(0.0))
    5.0
    """

    trials: Numeric = 1
    resolution = 1
    link_function = "binomial logit"

    def __post_init__(self) -> None:
        check_positive_field(self, "trials")

    @property
    def unit(self) -> Numeric:
        """What one success adds to y."""
        return 1

    def loss(self, f: Array, y: Array) -> Array:
        hits, misses, expit = y / self.unit, self.trials - y / self.unit, special_for(f).expit
        # The logs of the expected numbers of each, over those that were seen.
        of_hits = -softplus(-f) - safe_log(hits / self.trials)
        of_misses = -softplus(f) - safe_log(misses / self.trials)
        excess = misses * expit(f) - hits * expit(-f)  # of hits
        precise = half_deviance(hits, excess, of_hits) + half_deviance(misses, -excess, of_misses)
        return with_derivatives_of(-hits * of_hits - misses * of_misses, precise)

    def constant(self, y: Array) -> Array:
        successes = y / self.unit
        failures = numpy_for(y, self.trials).maximum(self.trials - successes, 0)
        of_all = stirling_remainder(self.trials + 0 * successes)
        return stirling_remainder(successes) + stirling_remainder(failures) - of_all

    def mean(self, f: Array) -> Array:
        return self.unit * self.trials * special_for(f).expit(f)

    def variance(self, f: Array) -> Array:
        return self.unit * self.mean(f) * special_for(f).expit(-f)

    def cdf(self, f: Array, y: Array) -> Array:
        xp, functions = numpy_for(f, y, self.trials), special_for(f, y, self.trials)
        most = xp.floor(y / self.unit * (1 + SLACK))
        inside = xp.clip(most, 0, self.trials - 1)
        chance = functions.betainc(self.trials - inside, inside + 1, functions.expit(-f))
        return xp.where(most < 0, 0, xp.where(most >= self.trials, 1, chance))

    def draw(self, rng: np.random.Generator, f: np.ndarray) -> np.ndarray:
        return np.asarray(self.unit * rng.binomial(np.int64(self.trials), special.expit(f)))

    def check(self, y: np.ndarray, outputs: int) -> None:
        rule = (
            "Binomial takes whole numbers of successes, up to the number of trials. Give fit that "
            "number as trials=; y may then also be the share of them, from 0 to 1"
        )
        check_targets(y, (y < 0) | (y > self.trials) | (y % 1 != 0), rule)


@as_record
class BinomialShare(Binomial):
    """y is the share of the trials that succeeded."""

    resolution = 0

    @property
    def unit(self) -> Numeric:
        return 1 / self.trials

    def check(self, y: np.ndarray, outputs: int) -> None:
        check_targets(y, (y < 0) | (y > 1), "this model takes shares of the trials, from 0 to 1")
