"""The ensemble's prediction: a mixture, with one component for each member."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jaxmlp._util import Array, numpy_for, take_components
from jaxmlp.core.likelihood import Likelihood
from jaxmlp.core.quantiles import invert_cdf


@dataclass(frozen=True, eq=False)
class Mixture:
    """p(y) = Σ weight × p(y | f), over the members. Only quantiles and draws need NumPy arrays."""

    likelihood: Likelihood  # a field of shape (members, cases, targets) varies with them
    f: Array  # (members, cases, outputs)
    weights: Array  # (members, cases), or (members, 1). They sum to 1 over the members

    def average(self, values: Array) -> Array:
        return (self.weights[..., None] * values).sum(axis=0)

    def member_means(self) -> Array:
        return self.likelihood.mean(self.f)

    def mean(self) -> Array:
        return self.average(self.member_means())

    def noise(self) -> Array:
        """The variance within members. With `disagreement`, it adds up to the mixture's."""
        return self.average(self.likelihood.variance(self.f))

    def disagreement(self) -> Array:
        means = self.member_means()
        return self.average((means - self.average(means)[None]) ** 2)

    def member_log_probs(self, y: Array) -> Array:
        """(members, cases): minus each case's `nll`, over its targets that are not NaN."""
        xp = numpy_for(self.f, y)
        missing = xp.isnan(y)[None]
        y = xp.where(missing, 1, y[None])  # any possible value will do
        losses = self.likelihood.loss(self.f, y)
        losses = xp.where(missing[..., np.arange(losses.shape[-1]) % y.shape[-1]], 0, losses)
        return -losses.sum(axis=-1) - xp.where(missing, 0, self.likelihood.constant(y)).sum(axis=-1)

    def log_prob(self, y: Array) -> Array:
        xp = numpy_for(self.f, y)
        with np.errstate(divide="ignore"):  # a case may have members of weight 0, or no others
            terms = self.member_log_probs(y) + xp.log(self.weights)
            largest = xp.maximum(terms.max(axis=0), xp.finfo(terms.dtype).min)
            return largest + xp.log(xp.exp(terms - largest).sum(axis=0))

    def cdf(self, y: Array) -> Array:
        return self.average(self.likelihood.cdf(self.f, y[None]))

    def take(self, rows: np.ndarray | slice) -> Self:
        """The mixture of these cases."""
        parts = self.likelihood, self.f, self.weights[..., None]
        likelihood, f, weights = take_components(parts, self.f.shape[:2], (slice(None), rows))
        return replace(self, likelihood=likelihood, f=f, weights=weights[..., 0])

    def quantile(self, probability: float | np.ndarray) -> np.ndarray:
        start = np.asarray(self.mean())[:, : self.likelihood.target_count(self.f.shape[-1])]
        levels, resolution = np.full(start.shape, probability), self.likelihood.resolution
        return invert_cdf(lambda rows, y: self.take(rows).cdf(y), levels, start, resolution)

    def draw(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        """(draws, cases, targets): first a member, by weights that all cases share, and then y."""
        (members, cases), weights = self.f.shape[:2], np.asarray(self.weights[:, 0], float)
        chosen = rng.choice(members, (draws, cases), p=weights / weights.sum()), np.arange(cases)
        likelihood, f = take_components((self.likelihood, self.f), (members, cases), chosen)
        return likelihood.draw(rng, f)
