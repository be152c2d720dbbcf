"""The predictive distribution: the one form in which an ensemble answers every question."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jaxmlp._util import Array, numpy_for, special_for
from jaxmlp.core import Likelihood, Mixture, or_one
from jaxmlp.ensemble.rescaled import Rescaled, unit_scale
from jaxmlp.likelihoods import (
    LARGEST_LOG,
    Censored,
    Classes,
    Identity,
    Link,
    Log,
    WithTrials,
    is_discrete,
    link_of,
    noise_of,
    plain_of,
)

TINY = 1e-300  # keeps a logarithm or a quotient finite
JUST_BELOW = 1e-10  # a relative step that rounding in float64 does not undo
ADDED_VARIANCES = 1e-30, 4.0  # of a log mean: the least keeps the gradient of its root finite
FEWEST_COMPONENTS = 8  # that can be fanned out into a smooth distribution


@dataclass(frozen=True, eq=False)
class Predictive(Mixture):
    """The members' mixture, on the model's scale. It can be widened, and checked against y.

    Where a method takes y, that has the second column of an `Auxiliary` likelihood.
    """

    @property
    def link(self) -> Link:
        return link_of(self.likelihood)

    def predictions(self, means: Array | None = None) -> Array:
        """The mixture's mean, or these `means`; with a column for each class of a single target."""
        means, link = self.mean() if means is None else means, self.link
        if isinstance(link, Classes) and (chances := link.chances(means)).shape[-2] == 1:
            return chances[..., 0, :]
        return means

    def with_trials(self, trials: Array) -> Self:
        """For cases with (cases, 1) `trials`, if the likelihood takes them."""
        if not isinstance(self.likelihood, WithTrials):
            return self
        return replace(self, likelihood=self.likelihood.of(trials[None]))

    def uncertainty(self) -> tuple[Array, Array]:
        """The noise within members, and the disagreement between them."""
        likelihood, link = plain_of(self.likelihood), self.link
        if isinstance(link, Classes):  # entropies: the members' mean, and what their average adds

            def entropy(means: Array) -> Array:
                return special_for(means).entr(link.chances(means)).sum(axis=-1)

            noise = self.average(entropy(self.member_means()))
            return noise, numpy_for(noise).maximum(entropy(self.mean()) - noise, 0)
        if not isinstance(likelihood, Rescaled):
            return self.noise(), self.disagreement()
        xp, variances = numpy_for(self.f), likelihood.base.variance(self.f)
        # What was added is a squared scale, and heavy tails have more variance than that.
        tails = xp.where(xp.isfinite(variances), variances / likelihood.base_scale**2, 1)
        added = self.average(likelihood.added_variance * tails)
        return self.average(variances * likelihood.scale**2), self.disagreement() + added

    def widened(self, variance: Array, smooth: bool = False) -> Self:
        """With more disagreement, (cases, targets), around the same mean. See `can_widen`.

        A log link has no scale to add to, so the members' log means fan out instead. To be
        `smooth`, a few members are first repeated.
        """
        if isinstance(self.likelihood, Censored):
            wide = replace(self, likelihood=self.likelihood.plain).widened(variance, smooth)
            return replace(wide, likelihood=Censored(wide.likelihood))
        if isinstance(self.link, Identity):
            noise = self.likelihood
            if not isinstance(noise, Rescaled):
                scale = or_one(noise_of(noise)) * unit_scale(noise, self.f)
                noise = Rescaled(noise, 0.0, 1.0, scale, 0.0)  # type: ignore[arg-type]
            return replace(self, likelihood=replace(noise, added_variance=variance[None]))
        xp, special = numpy_for(self.f), special_for(self.f)
        copies = -(-FEWEST_COMPONENTS // len(self.f)) if smooth else 1
        f = xp.repeat(xp.clip(self.f, -LARGEST_LOG[8], LARGEST_LOG[8]), copies, axis=0)
        weights = xp.repeat(self.weights, copies, axis=0)[..., None] / copies
        normal_scores = special.ndtri(xp.cumsum(weights, axis=0) - weights / 2)
        fanned = f + normal_scores * xp.sqrt(xp.clip(variance, *ADDED_VARIANCES))[None]
        before, after = (special.logsumexp(logs, 0, weights, True) for logs in (f, fanned))
        return replace(self, f=fanned + before - after, weights=weights[..., 0])

    def moderated(self, variance: Array) -> Self:
        """For classes, which cannot be widened: allows for (cases, outputs) `variance` of logits.

        This is the probit approximation to the mean of a logistic function of a Gaussian.
        """
        if not isinstance(self.link, Classes):
            return self
        return replace(self, f=self.link.centred(self.f) / (1 + np.pi / 8 * variance[None]) ** 0.5)

    def observed(self, y: Array) -> tuple[Self, Array, Array]:
        """The distribution of the targets alone, their values, and whether each is censored."""
        xp, values = numpy_for(y), y[:, :1]
        if isinstance(self.likelihood, Censored):
            return replace(self, likelihood=self.likelihood.plain), values, y[:, 1:] > 0
        if isinstance(self.likelihood, WithTrials):
            return self.with_trials(xp.maximum(y[:, 1:], 1)), values, xp.zeros(values.shape, bool)
        return self, y, xp.zeros(y.shape, bool)

    def has_density(self, y: Array) -> Array:
        """(cases, targets): where `log_prob` is a density, and so changes with y's units."""
        return ~self.observed(y)[2] & (not is_discrete(self.likelihood))

    def errors(self, y: np.ndarray) -> np.ndarray:
        """(cases, targets), for numbers: the prediction less the truth."""
        plain, values, _ = self.observed(y)
        # Those of the uncensored cases alone would be of the short times.
        are_unknown = isinstance(self.likelihood, Censored)
        return np.full(values.shape, np.nan) if are_unknown else np.asarray(plain.mean() - values)

    def levels(self, y: np.ndarray) -> np.ndarray:
        """(cases, targets, 2): the cdf's range over the values that y may stand for."""
        plain, values, is_censored = self.observed(y)
        below = plain.cdf(values - JUST_BELOW * (abs(values) + 1))
        return np.stack([below, np.where(is_censored, 1, plain.cdf(values))], axis=-1)

    def covered(self, y: np.ndarray, coverage: float) -> np.ndarray:
        """(cases, targets): whether y is in its central interval, or among the likeliest labels.

        A censored case counts by the chance that its true value is.
        """
        if isinstance(link := self.link, Classes):
            chances = link.chances(self.mean())
            own = np.take_along_axis(chances, y.astype(int)[..., None], axis=-1)
            return np.sum(chances * (chances > own), axis=-1) < coverage
        levels, tail = self.levels(y), (1 - coverage) / 2
        # Counts put probability on the ends of an interval, which belong to it.
        is_inside = (levels[..., 1] >= tail) & (levels[..., 0] < 1 - tail)
        chances = shares_below(levels, 1 - tail) - shares_below(levels, tail)
        return np.where(self.observed(y)[2], chances, is_inside)


def can_widen(likelihood: Likelihood) -> bool:
    return isinstance(link_of(likelihood), Identity | Log)


def has_intervals(likelihood: Likelihood) -> bool:
    """Or for classes, sets of likeliest labels."""
    return isinstance(link_of(likelihood), Classes) or type(likelihood).cdf is not Likelihood.cdf


def shares_below(levels: np.ndarray, probability: float) -> np.ndarray:
    """Whether each y is below that quantile. A y with mass of its own may be so in part."""
    below, up_to = np.moveaxis(levels, -1, 0)
    return np.clip((probability - below) / np.maximum(up_to - below, JUST_BELOW), 0, 1)
