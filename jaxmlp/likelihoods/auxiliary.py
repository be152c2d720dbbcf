"""Targets with an auxiliary one: whether they are censored, or their number of trials.

That is a second column of y. So it goes wherever y goes, and training needs to know nothing of it.
These likelihoods read it to score a case, and leave all else to the plain one.
"""

from typing import ClassVar, cast

import numpy as np

from jaxmlp._util import Array, as_record, numpy_for, trees
from jaxmlp.core import Likelihood
from jaxmlp.likelihoods.binomial import Binomial
from jaxmlp.likelihoods.survival import log_survival


class Auxiliary(Likelihood):
    plain: Likelihood
    argument: ClassVar[str]  # of `fit`, which gives the second column

    outputs_per_target = property(lambda self: self.plain.outputs_per_target)  # type: ignore[assignment]
    scale_target = property(lambda self: self.plain.scale_target)  # type: ignore[assignment]
    resolution = property(lambda self: self.plain.resolution)  # type: ignore[assignment]

    def mean(self, f: Array) -> Array:
        return self.plain.mean(f)

    def variance(self, f: Array) -> Array:
        return self.plain.variance(f)

    def cdf(self, f: Array, y: Array) -> Array:
        return self.plain.cdf(f, y)

    def draw(self, rng: np.random.Generator, f: np.ndarray) -> np.ndarray:
        return self.plain.draw(rng, f)

    def target_count(self, outputs: int) -> int:
        return 2

    def values(self, y: np.ndarray) -> np.ndarray:
        """(cases, 1): rough stand-ins for the targets, that need no second column."""
        return y[:, :1]


def plain_of(likelihood: Likelihood) -> Likelihood:
    return likelihood.plain if isinstance(likelihood, Auxiliary) else likelihood


def plain_values(likelihood: Likelihood, y: np.ndarray) -> np.ndarray:
    return likelihood.values(y) if isinstance(likelihood, Auxiliary) else y


def _and_a_zero(constant: Array) -> Array:
    return numpy_for(constant).concatenate([constant, 0 * constant], axis=-1)


@as_record
class Censored(Auxiliary):
    """A 1 in the second column says that the true value is at least y."""

    argument = "censored"

    def says_nothing(self, y: Array) -> Array:
        """(..., 1): whether a time, an amount or a count is only known to be at least 0."""
        is_never_negative = self.plain.link_function in ("log", "log scale")
        return (y[..., :1] == 0) & (y[..., 1:] > 0) & is_never_negative

    def loss(self, f: Array, y: Array) -> Array:
        xp, is_void, is_censored = numpy_for(f, y), self.says_nothing(y), y[..., 1:] > 0
        y = xp.where(is_void, 1, y[..., :1])  # the formulas may take its logarithm
        # An overflow in the branch that is not taken must not reach the gradient.
        exact = self.plain.loss(xp.where(is_censored, 0, f), y)
        at_least = log_survival(self.plain, xp.where(is_censored, f, 0), y - self.resolution)
        return xp.where(is_void, 0, xp.where(is_censored, -at_least, exact))

    def constant(self, y: Array) -> Array:
        constant = self.plain.constant(y[..., :1])
        return _and_a_zero(numpy_for(y, constant).where(y[..., 1:] > 0, 0, constant))

    def check(self, y: np.ndarray, outputs: int) -> None:
        if not np.isin(y[:, 1], (0, 1)).all():
            raise ValueError(
                f"censored holds {y[~np.isin(y[:, 1], (0, 1)), 1][0]:g}, but must be true or 1 "
                "where the event has not happened yet, and false or 0 where it has."
            )
        self.plain.check(y[~self.says_nothing(y)[:, 0], 0], outputs)


@as_record
class WithTrials(Auxiliary):
    """The plain likelihood is a `Binomial` of one trial, so its mean is the chance of success."""

    argument = "trials"

    def values(self, y: np.ndarray) -> np.ndarray:
        """The shares."""
        trials = np.maximum(y[:, 1:], 1)
        return y[:, :1] / (self.of(trials).unit * trials)

    def of(self, trials: Array) -> Binomial:
        return cast(Binomial, trees.with_field(self.plain, "trials", trials))

    def loss(self, f: Array, y: Array) -> Array:
        return self.of(y[..., 1:]).loss(f, y[..., :1])

    def constant(self, y: Array) -> Array:
        return _and_a_zero(self.of(y[..., 1:]).constant(y[..., :1]))

    def check(self, y: np.ndarray, outputs: int) -> None:
        check_trials(y[:, 1])
        self.of(y[:, 1]).check(y[:, 0], outputs)


def check_trials(trials: np.ndarray) -> None:
    usable = (trials >= 1) & (trials < np.inf) & (trials == np.round(trials))
    if not usable.all():
        raise ValueError(
            f"trials holds {trials[~usable][0]:g}, but must hold whole numbers of at least 1. "
            "Leave out rows with none."
        )
