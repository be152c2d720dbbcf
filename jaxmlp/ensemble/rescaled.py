"""Noise of another size, around another centre."""

import numpy as np

from jaxmlp._util import Array, Numeric, numpy_for
from jaxmlp.core import Likelihood
from jaxmlp.likelihoods import Heteroscedastic


class Rescaled(Likelihood):
    """The distribution of `base`, stretched about its mean and then shifted. It only predicts.

    The arrays broadcast to (members, cases, targets).
    """

    base: Likelihood
    shift: Array
    scale: Array  # the stretch for the noise
    base_scale: Array  # the size that the noise of `base` has by itself
    added_variance: Array  # for inputs that are far from all training rows
    link_function = "identity"

    def stretch(self) -> Array:
        return (self.scale**2 + self.added_variance / self.base_scale**2) ** 0.5

    def _in_base(self, f: Array, y: Array) -> Array:
        centre = self.base.mean(f)
        return centre + (y - centre - self.shift) / self.stretch()

    def loss(self, f: Array, y: Array) -> Array:
        # The constant is in here since it is that of the transformed y, which depends on f.
        y, xp = self._in_base(f, y), numpy_for(f)
        return self.base.loss(f, y) + self.base.constant(y) + xp.log(self.stretch())

    def mean(self, f: Array) -> Array:
        return self.base.mean(f) + self.shift

    def variance(self, f: Array) -> Array:
        return self.base.variance(f) * self.stretch() ** 2

    def cdf(self, f: Array, y: Array) -> Array:
        return self.base.cdf(f, self._in_base(f, y))

    def draw(self, rng: np.random.Generator, f: np.ndarray) -> np.ndarray:
        return self.mean(f) + self.stretch() * (self.base.draw(rng, f) - self.base.mean(f))

    def target_count(self, outputs: int) -> int:
        return self.base.target_count(outputs)


def unit_scale(likelihood: Likelihood, f: Array) -> Numeric:
    """The size of the noise, if the noise parameter is 1."""
    return likelihood.sd(f) if isinstance(likelihood, Heteroscedastic) else 1.0
