"""The members pooled into one mean, with one distribution around it for each target."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from jaxmlp._util import Array, Numeric, numpy_for
from jaxmlp.core import Mixture
from jaxmlp.ensemble import Predictive
from jaxmlp.tabular.calibrate.logistics import Logistics
from jaxmlp.tabular.calibrate.warped import Warped

# One target's distribution. A `Predictive` is one component at 0, which is shifted and stretched.
Part: TypeAlias = Logistics | Warped | Predictive


@dataclass(frozen=True, eq=False)
class Pooled(Predictive):
    """The members still give their disagreement. All else comes from the `parts`.

    For a warped target, `f` holds z. Only `mean` and `member_means` are on y's own scale.
    """

    parts: tuple[Part, ...]
    means: Array  # (cases, targets), which widening leaves as they are
    added_variance: Numeric = 0.0  # (cases, targets), which the parts already have

    @classmethod
    def of(cls, members: Mixture, parts: tuple[Part, ...]) -> Self:
        pooled = cls(members.likelihood, members.f, members.weights, parts, members.mean())
        means = pooled._each(
            lambda part, t: part.mean() if isinstance(part, Warped) else pooled.means[:, t]
        )
        return replace(pooled, means=means)

    def mean(self) -> Array:
        return self.means

    def member_means(self) -> Array:
        def of_members(part: Part, t: slice) -> Array:
            own = Mixture(self.likelihood, self.f[..., t], self.weights)
            return part.member_means(own, self.means[:, t]) if isinstance(part, Warped) else own.f

        return self._each(of_members)

    def _each(self, question: Callable[[Part, slice], Array]) -> Array:
        """The answers side by side, to a question of a part and its target's column."""
        answers = [question(part, slice(t, t + 1)) for t, part in enumerate(self.parts)]
        return numpy_for(*answers).concatenate(answers, axis=-1)

    def take(self, rows: np.ndarray | slice) -> Self:
        parts = tuple(part.take(rows) for part in self.parts)
        return replace(super().take(rows), parts=parts, means=self.means[rows])

    def widened(self, variance: Array, smooth: bool = False) -> Self:
        """`variance` is that of the outputs, so for a warped target it is that of z."""

        def added(part: Part, t: slice) -> Array:
            slope = part.warp.slope(self.mean()[:, t]) if isinstance(part, Warped) else 1
            return variance[:, t] * slope**2

        parts = tuple(part.widened(variance[:, t, None]) for t, part in enumerate(self.parts))
        return replace(self, parts=parts, added_variance=self.added_variance + self._each(added))

    def uncertainty(self) -> tuple[Array, Array]:
        """The variance, divided into noise and the disagreement that it has room for."""
        total = self._each(lambda part, _: part.noise())
        shared = numpy_for(total).minimum(self.disagreement() + self.added_variance, total)
        return total - shared, shared

    def log_prob(self, y: Array) -> Array:
        xp = numpy_for(self.f, y)
        known = xp.where(xp.isnan(y), 0, y)
        log_probs = self._each(lambda part, t: part.log_prob(known[:, t])[:, None])
        return xp.where(xp.isnan(y), 0, log_probs).sum(axis=1)

    def has_density(self, y: Array) -> Array:
        return self._each(lambda part, t: part.has_density(y[:, t]))

    def cdf(self, y: Array) -> Array:
        return self._each(lambda part, t: part.cdf(y[:, t]))

    def quantile(self, probability: float | np.ndarray) -> np.ndarray:
        levels = np.broadcast_to(probability, self.f.shape[1:])
        return np.asarray(self._each(lambda part, t: part.quantile(levels[:, t])))

    def draw(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        def drawn(part: Part, _: slice) -> np.ndarray:
            if isinstance(part, Logistics | Warped):
                return part.draw(rng, draws)
            # Choosing the only component would use up random numbers, and so change seeded draws.
            return part.likelihood.draw(rng, np.zeros((draws, *part.f.shape[1:])))

        return np.asarray(self._each(drawn))
