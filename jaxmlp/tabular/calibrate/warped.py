"""The distribution of a target that was modelled on a `Warp`, back on its own scale."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jaxmlp._util import Array, Numeric, numpy_for
from jaxmlp.core import Mixture
from jaxmlp.tabular.calibrate.logistics import LOG_IMPOSSIBLE, SLACK, Logistics
from jaxmlp.tabular.calibrate.support import Support
from jaxmlp.tabular.read import Warp

NODES = np.arange(-12, 12.1, 0.5)  # of the quadrature: few, since every prediction needs the mean


def warped_support(own: Support, warp: Warp | None) -> Support:
    """That of z. Whole numbers are not evenly spaced there, so `Warped` does the rounding."""
    if warp is None:
        return own
    low, high = (None if end is None else warp.forward(end) for end in (own.low, own.high))
    return Support(low, high, margin=own.margin)


@dataclass(frozen=True, eq=False)
class Warped:
    """The distribution of one target, from that of its z. Arrays are (cases, 1)."""

    z: Logistics
    warp: Warp
    support: Support

    def take(self, rows: np.ndarray | slice) -> Self:
        return replace(self, z=self.z.take(rows))

    def widened(self, variance: Array) -> Self:
        return replace(self, z=self.z.widened(variance))

    def mean(self) -> Array:
        return self._moment(0.0, 1)

    def member_means(self, members: Mixture) -> Array:
        """(members, cases, 1), from their z. What the noise adds is shared out by their slopes."""
        plain = self.warp.inverse(members.f)
        slopes = self.warp.slope(plain)
        # A case that no member held out has an average of 0.
        shares = slopes / numpy_for(slopes).maximum(members.average(slopes), self.warp.scale)[None]
        return plain + shares * (self.mean() - members.average(plain))[None]

    def noise(self) -> Array:
        return self._moment(self.mean()[None], 2)

    def _moment(self, about: Numeric, power: int) -> Array:
        noise = self.z.likelihood

        def powers(z: Array) -> Array:
            return (self.warp.inverse(self.warp.counted(z, noise.centre)) - about) ** power

        return self.z.average(noise.expectation(self.z.f, powers, NODES))

    def has_density(self, y: Array) -> Array:
        return self.z.has_density(self.warp.forward(y)) & (self.support.step is None)

    def log_prob(self, y: Array) -> Array:
        xp, step = numpy_for(self.z.f, y), self.support.step
        if step is None:
            log_slopes = xp.where(self.has_density(y), xp.log(self.warp.slope(y)), 0)
            return self.z.log_prob(self.warp.forward(y)) - log_slopes[:, 0]
        found = self.z.log_between(self.warp.forward(y - step / 2), self.warp.forward(y + step / 2))
        return xp.where(abs(self.support.clipped(y) - y)[:, 0] > step / 2, LOG_IMPOSSIBLE, found)

    def cdf(self, y: Array) -> Array:
        if (step := self.support.step) is not None:
            y = self.support.rounded(y + SLACK * (1 + abs(y)), numpy_for(y).floor) + step / 2
        return self.z.cdf(self.warp.forward(y))

    def quantile(self, probability: float | np.ndarray) -> np.ndarray:
        return self._possible(self.z.quantile(probability))

    def draw(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        return self._possible(self.z.draw(rng, draws))

    def _possible(self, z: np.ndarray) -> np.ndarray:
        y = self.support.rounded(self.warp.inverse(z), np.round)
        return np.asarray(self.support.clipped(y))
