"""The members pooled into one mean, with one distribution around it for each target."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from jaxmlp._util import Array, Numeric, numpy_for
from jaxmlp.core import Likelihood, invert_cdf
from jaxmlp.ensemble import Predictive
from jaxmlp.tabular.calibrate.logistics import Logistics
from jaxmlp.tabular.calibrate.support import Support


class Stretched(NamedTuple):
    """Of one target: a mean, plus `unit` noise times a scale. It has the methods of `Logistics`."""

    unit: Likelihood
    mean: Array
    scale: Array

    @property
    def support(self) -> Support:
        return Support()

    def take(self, rows: np.ndarray | slice) -> "Stretched":
        return self._replace(mean=self.mean[rows], scale=self.scale[rows])

    def widened(self, variance: Array) -> "Stretched":
        return self._replace(scale=(self.scale**2 + variance) ** 0.5)

    def log_prob(self, y: Array) -> Array:
        z = (y - self.mean) / self.scale
        return -self.unit.loss(0 * z, z) - self.unit.constant(z) - numpy_for(z).log(self.scale)

    def cdf(self, y: Array) -> Array:
        z = (y - self.mean) / self.scale
        return self.unit.cdf(0 * z, z)

    def quantile(self, levels: np.ndarray) -> np.ndarray:
        return invert_cdf(lambda rows, y: self.take(rows).cdf(y), levels, np.asarray(self.mean), 0)

    def variance(self) -> Array:
        return self.unit.variance(self.mean) * self.scale**2

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return self.mean + self.scale * self.unit.draw(rng, np.zeros(len(self.mean)))


@dataclass(frozen=True, eq=False)
class Pooled(Predictive):
    """The members still give the mean and their disagreement. All else comes from the `parts`."""

    parts: tuple[Logistics | Stretched, ...]
    added_variance: Numeric = 0.0  # (cases, targets), which the parts already have

    def _each(self, question: Callable[[Any, int], Array]) -> Array:
        """(cases, targets), from a question of a part and its target's number."""
        answers = [question(part, target) for target, part in enumerate(self.parts)]
        return numpy_for(*answers).stack(answers, axis=-1)

    def take(self, rows: np.ndarray | slice) -> Self:
        return replace(super().take(rows), parts=tuple(part.take(rows) for part in self.parts))

    def widened(self, variance: Array, smooth: bool = False) -> Self:
        parts = tuple(part.widened(variance[:, t]) for t, part in enumerate(self.parts))
        return replace(self, parts=parts, added_variance=self.added_variance + variance)

    def uncertainty(self) -> tuple[Array, Array]:
        """The variance, divided into noise and the disagreement that it has room for."""
        total = self._each(lambda part, _: part.variance())
        shared = numpy_for(total).minimum(self.disagreement() + self.added_variance, total)
        return total - shared, shared

    def log_prob(self, y: Array) -> Array:
        xp = numpy_for(self.f, y)
        missing = xp.isnan(y)
        y = xp.where(missing, 0, y)
        return xp.where(missing, 0, self._each(lambda part, t: part.log_prob(y[:, t]))).sum(axis=1)

    def has_density(self, y: Array) -> Array:
        return self._each(lambda part, t: ~part.support.has_mass(y[:, t]))

    def cdf(self, y: Array) -> Array:
        return self._each(lambda part, t: part.cdf(y[:, t]))

    def quantile(self, probability: float | np.ndarray) -> np.ndarray:
        levels = np.broadcast_to(probability, self.f.shape[1:])
        return np.asarray(self._each(lambda part, t: part.quantile(levels[:, t])))

    def draw(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        rows = np.tile(np.arange(self.f.shape[1]), draws)
        drawn = self._each(lambda part, _: part.take(rows).draw(rng))
        return np.reshape(drawn, (draws, *self.f.shape[1:]))
