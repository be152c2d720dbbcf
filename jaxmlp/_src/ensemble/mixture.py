"""The predictive distribution: a mixture with one component per member, on the network's scale."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from scipy import special
from scipy.optimize.elementwise import find_root

from jaxmlp._src.model.likelihoods import HALF_LOG_2PI, Bernoulli, Categorical, Likelihood, Poisson

NORMAL_DF = 1e6  # so many degrees of freedom stand for a Gaussian


@dataclass(frozen=True, eq=False)
class Mixture:
    """This base serves any likelihood. Subclasses know more of theirs."""

    likelihood: Likelihood
    f: np.ndarray  # (members, cases, outputs)
    weights: np.ndarray  # (members, cases), or (members, 1)

    def average(self, values: np.ndarray) -> np.ndarray:
        return np.sum(self.weights[..., None] * values, axis=0)

    def member_means(self) -> np.ndarray:
        return np.asarray(jax.vmap(jax.vmap(self.likelihood.mean))(self.f), float)

    def mean(self) -> np.ndarray:
        return self.average(self.member_means())

    def terms(self, y: np.ndarray) -> np.ndarray:
        """(members, cases, targets) log probabilities."""

        def one(f: Any, y: Any) -> Any:
            return -(self.likelihood.loss(f, y) + self.likelihood.constant(y)).reshape(-1)

        return np.asarray(jax.vmap(jax.vmap(one), (0, None))(self.f, y), float)

    def member_log_probs(self, y: np.ndarray) -> np.ndarray:
        """(members, cases), over the targets that are not NaN."""
        terms = self.terms(np.nan_to_num(y))
        return np.sum(np.where(np.isnan(y[:, : terms.shape[-1]]), 0, terms), axis=-1)

    def log_prob(self, y: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            terms = self.member_log_probs(y) + np.log(self.weights)
            top = np.maximum(terms.max(axis=0), -1e300)
            return top + np.log(np.exp(terms - top).sum(axis=0))

    def quantile(self, probability: float) -> np.ndarray:
        raise self._refusal("Quantiles and intervals need")

    def draw(self, rng: np.random.Generator, chosen: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """(draws, cases, targets), from the components at the `chosen` (members, cases)."""
        raise self._refusal("Samples need")

    def uncertainty(self) -> tuple[np.ndarray, np.ndarray]:
        raise self._refusal("The split of uncertainty needs")

    def _refusal(self, what: str) -> ValueError:
        return ValueError(
            f"{what} a built-in likelihood for measurements or counts, not "
            f"{type(self.likelihood).__name__}. For classes use predict_proba, and else log_prob."
        )

    def _solve(self, cdf: Any, probability: float, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Where the mixture of `cdf(value, cases, targets)` reaches `probability`."""
        weights = np.broadcast_to(self.weights, self.f.shape[:2])

        def excess(value: np.ndarray, case: np.ndarray, target: np.ndarray) -> np.ndarray:
            case, target = case.astype(int), target.astype(int)
            return np.sum(weights[:, case] * cdf(value, case, target), axis=0) - probability

        places = tuple(np.indices(low.shape).reshape(2, -1))
        found = find_root(
            excess, (low.ravel(), high.ravel()), args=places, tolerances={"fatol": 1e-12}
        )
        return found.x.reshape(low.shape)


def log_density(residual: np.ndarray, scale: Any, df: Any) -> np.ndarray:
    """Of Student's t."""
    square = (residual / scale) ** 2
    if np.all(df >= NORMAL_DF):
        return -0.5 * square - np.log(scale) - HALF_LOG_2PI
    constant = special.betaln(df / 2, 0.5) + 0.5 * np.log(df)
    return -(df + 1) / 2 * np.log1p(square / df) - np.log(scale) - constant


@dataclass(frozen=True, eq=False)
class RealMixture(Mixture):
    """Components are Student's t, centred on members drawn toward their mean by `spread`."""

    scale: np.ndarray  # broadcasts to (members, cases, targets)
    df: np.ndarray  # (targets,)
    spread: np.ndarray  # (targets,); 1 leaves the members where they are
    drift: np.ndarray | float = 0.0  # (cases, targets): a further scale, beyond the training range

    def member_means(self) -> np.ndarray:
        return self.f[..., : len(self.df)]

    def components(self) -> tuple[np.ndarray, np.ndarray]:
        mean = self.mean()
        centres = mean + self.spread * (self.member_means() - mean)
        return centres, np.broadcast_to(np.hypot(self.scale, self.drift), centres.shape)

    def terms(self, y: np.ndarray) -> np.ndarray:
        return log_density(y - self.components()[0], np.hypot(self.scale, self.drift), self.df)

    def quantile(self, probability: float) -> np.ndarray:
        centres, scales = self.components()
        each = centres + scales * special.stdtrit(self.df, probability)

        def cdf(value: np.ndarray, case: np.ndarray, target: np.ndarray) -> np.ndarray:
            z = (value - centres[:, case, target]) / scales[:, case, target]
            return (
                special.ndtr(z) if self.df.min() >= NORMAL_DF else special.stdtr(self.df[target], z)
            )

        room = 0.1 * scales.max(axis=0) + 1e-12 * abs(each).max(axis=0)
        return self._solve(cdf, probability, each.min(axis=0) - room, each.max(axis=0) + room)

    def draw(self, rng: np.random.Generator, chosen: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        centres, scales = (part[chosen] for part in self.components())
        return centres + scales * rng.standard_t(self.df, centres.shape)

    def uncertainty(self) -> tuple[np.ndarray, np.ndarray]:
        centres = self.components()[0]
        tails = np.where(self.df > 2, self.df / np.maximum(self.df - 2, 1e-12), np.inf)
        noise = self.average(np.broadcast_to(self.scale, centres.shape) ** 2) * tails
        beyond = self.drift**2 * np.where(self.df > 2, tails, 1)  # else the noise is infinite
        return noise, self.average((centres - self.mean()) ** 2) + beyond


class CountMixture(Mixture):
    def member_means(self) -> np.ndarray:
        return np.exp(self.f)

    def terms(self, y: np.ndarray) -> np.ndarray:
        return y * self.f - np.exp(self.f) - special.gammaln(y + 1)

    def quantile(self, probability: float) -> np.ndarray:
        rates = self.member_means()

        def cdf(count: np.ndarray, case: np.ndarray, target: np.ndarray) -> np.ndarray:
            return special.gammaincc(count + 1, rates[:, case, target])  # continuous in the count

        high = rates.max(axis=0) + 10 * np.sqrt(rates.max(axis=0)) + 40
        root = self._solve(cdf, probability, np.full_like(high, -1), high)
        return np.ceil(np.maximum(root - 1e-9, 0))

    def draw(self, rng: np.random.Generator, chosen: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        return rng.poisson(np.exp(self.f[chosen]))

    def uncertainty(self) -> tuple[np.ndarray, np.ndarray]:
        return self.mean(), self.average((self.member_means() - self.mean()) ** 2)


class ClassMixture(Mixture):
    def _log_tables(self) -> np.ndarray:
        """(members, cases, targets, classes)."""
        if isinstance(self.likelihood, Categorical):
            return special.log_softmax(self.f, axis=-1)[..., None, :]
        return special.log_expit(np.stack([-self.f, self.f], axis=-1))

    def member_means(self) -> np.ndarray:
        """With one target, the probability of each class; with several, of each one's second."""
        tables = np.exp(self._log_tables())
        return tables[..., 0, :] if tables.shape[-2] == 1 else tables[..., 1]

    def terms(self, y: np.ndarray) -> np.ndarray:
        return np.take_along_axis(self._log_tables(), y.astype(int)[None, ..., None], -1)[..., 0]

    def draw(self, rng: np.random.Generator, chosen: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        tables = self._log_tables()[chosen]
        return np.argmax(tables + rng.gumbel(size=tables.shape), axis=-1)

    def uncertainty(self) -> tuple[np.ndarray, np.ndarray]:
        tables = np.exp(self._log_tables())
        noise = self.average(special.entr(tables).sum(axis=-1))
        total = special.entr(np.sum(self.weights[..., None, None] * tables, axis=0)).sum(axis=-1)
        return noise, np.maximum(total - noise, 0)


def discrete_mixture(likelihood: Likelihood, f: np.ndarray, weights: np.ndarray) -> Mixture:
    """The mixture for a likelihood that has no noise level to calibrate."""
    kind = {Bernoulli: ClassMixture, Categorical: ClassMixture, Poisson: CountMixture}
    return kind.get(type(likelihood), Mixture)(likelihood, f, weights)
