"""The distribution of a target that was modelled on a `Warp`, back on its own scale."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from jaxmlp._util import Array, Numeric, numpy_for
from jaxmlp.core import Mixture
from jaxmlp.ensemble import privacy
from jaxmlp.tabular.calibrate.logistics import LOG_IMPOSSIBLE, SLACK, Logistics
from jaxmlp.tabular.calibrate.support import Support
from jaxmlp.tabular.read import Warp

NODES = np.arange(-12, 12.1, 0.5)  # of the quadrature: few, since every prediction needs the mean
# The scale of a logistic in log y, beyond the knees. Tails then fall at least as fast as 1 / y⁴.
THIN_SCALE = 0.25
LEAST_ROOM = 2  # in log y: how far from its mean a knee may always lie, even past the largest row
UNTOUCHED = 0.98  # of the residuals lie short of each knee, so that usual intervals do not change
HALVINGS = 7  # in a bisection


def warped_support(own: Support, warp: Warp | None) -> Support:
    """That of z. Whole numbers are not evenly spaced there, so `Warped` does the rounding."""
    if warp is None:
        return own
    low, high = (None if end is None else warp.forward(end) for end in (own.low, own.high))
    return Support(low, high, margin=own.margin)


@dataclass(frozen=True, eq=False)
class Warped:
    """The distribution of one target, from that of its z. Arrays are (cases, 1).

    A logistic's tail in z is a power law in y, which may have no mean. And a wide component that
    only the small values need would give the large ones that tail too. So beyond two knees, z is
    drawn in before it is mapped to y.
    """

    z: Logistics
    warp: Warp
    support: Support

    def take(self, rows: np.ndarray | slice) -> Self:
        return replace(self, z=self.z.take(rows))

    def widened(self, variance: Array) -> Self:
        return replace(self, z=self.z.widened(variance))

    @cached_property
    def _knees(self) -> tuple[Array, Array, Array]:
        """The lower and the upper, and the factor on any distance beyond them."""
        warp, noise, xp = self.warp, self.z.likelihood, numpy_for(self.z.f)
        mean, sd = noise.centre[0], self.z.uncut_sd()

        def knee(sign: int, reach: Numeric) -> Array:
            if (bound := noise.support.low if sign < 0 else noise.support.high) is not None:
                return bound + 0 * mean  # which leaves no tail
            to_largest = xp.maximum(warp.largest - sign * (warp.centre + warp.scale * mean), 0)
            return mean + sign * xp.minimum(reach * sd, (to_largest + LEAST_ROOM) / warp.scale)

        factor = xp.minimum(THIN_SCALE / (warp.scale * noise.scale.max(axis=0)), 1)
        return knee(-1, warp.reaches[0]), knee(1, warp.reaches[1]), factor

    def _stretched(self, z: Array, power: int) -> Array:
        """With a `power` of 1 the tails are drawn in, and with -1 that is undone."""
        low, high, factor = (one[(None,) * (z.ndim - 2)] for one in self._knees)
        inner = numpy_for(z, low).clip(z, low, high)
        return inner + factor**power * (z - inner)

    def _y(self, z: Array) -> Array:
        return self.warp.inverse(self._stretched(z, 1))

    def _z(self, y: Array) -> Array:
        return self._stretched(self.warp.forward(y), -1)

    def expectation(self, of: Callable[[Array], Array]) -> Array:
        """Of a function of y, before any rounding."""
        return self.z.average(
            self.z.likelihood.expectation(self.z.f, lambda z: of(self._y(z)), NODES)
        )

    def mean(self) -> Array:
        return self.expectation(lambda y: y)

    def member_means(self, members: Mixture, mean: Array) -> Array:
        """(members, cases, 1), from their z. What the noise adds is shared out by their slopes."""
        plain = self.warp.inverse(members.f)
        slopes = self.warp.slope(plain)
        # A case that no member held out has an average of 0.
        shares = slopes / numpy_for(slopes).maximum(members.average(slopes), self.warp.scale)[None]
        return plain + shares * (mean - members.average(plain))[None]

    def noise(self) -> Array:
        mean = self.mean()[None]
        return self.expectation(lambda y: (y - mean) ** 2)

    def has_density(self, y: Array) -> Array:
        return self.z.has_density(self._z(y)) & (self.support.step is None)

    def log_prob(self, y: Array) -> Array:
        xp, step, z = numpy_for(self.z.f, y), self.support.step, self._z(y)
        if step is None:
            low, high, factor = self._knees
            slopes = self.warp.slope(y) * xp.where((z < low) | (z > high), factor, 1)
            return self.z.log_prob(z) - xp.where(self.has_density(y), xp.log(slopes), 0)[:, 0]
        found = self.z.log_between(self._z(y - step / 2), self._z(y + step / 2))
        return xp.where(abs(self.support.clipped(y) - y)[:, 0] > step / 2, LOG_IMPOSSIBLE, found)

    def cdf(self, y: Array) -> Array:
        if (step := self.support.step) is not None:
            y = self.support.rounded(y + SLACK * (1 + abs(y)), numpy_for(y).floor) + step / 2
        return self.z.cdf(self._z(y))

    def quantile(self, probability: float | np.ndarray) -> np.ndarray:
        return self._possible(self.z.quantile(probability))

    def draw(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        return self._possible(self.z.draw(rng, draws))

    def _possible(self, z: np.ndarray) -> np.ndarray:
        y = self.support.rounded(self._y(z), np.round)
        return np.asarray(self.support.clipped(y))


def with_knees(fitted: Warped, y: np.ndarray, weights: np.ndarray) -> Warp:
    """Each knee lies where the means on its side of 0 add up to the out-of-fold `y`, (cases, 1)."""
    # Rounded, and not the very largest, so that no row is given away.
    largest = np.sort(abs(np.arcsinh(y[:, 0])))[-privacy.MIN_COUNT :][0]
    warp, mean = (
        replace(fitted.warp, largest=np.ceil(4 * largest) / 4),
        fitted.z.likelihood.centre[0],
    )
    residuals = (warp.forward(y) - mean) / fitted.z.uncut_sd()

    def reach(sign: int) -> float:
        def excess_at(reach: float) -> float:
            knees = replace(warp, reaches=(reach, reach))
            return excess(replace(fitted, warp=knees), y, weights, sign)

        near, far = np.quantile(sign * residuals, [UNTOUCHED, 1]).clip(1) * [1, 2]
        found = bisected(excess_at, near, far) if np.any(sign * y > 0) else far
        return float(np.ceil(8 * found) / 8)

    return replace(warp, reaches=(reach(-1), reach(1)))


def excess(fitted: Warped, y: np.ndarray, weights: np.ndarray, sign: int) -> float:
    """Of the means over `y`, on that side of 0.

    Each case counts relative to its size, as in Duan's (1983) smearing estimate.
    """
    sizes = fitted.warp.slope(fitted.warp.inverse(fitted.z.likelihood.centre[0]))
    means = fitted.expectation(lambda values: np.maximum(sign * values, 0))
    return float(np.sum(weights[:, None] * (means - np.maximum(sign * y, 0)) / sizes))


def bisected(rising: Callable[[float], float], low: float, high: float) -> float:
    """Where a function passes 0, or else the nearer end. `scipy.optimize` is slow to import."""
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        low, high = (low, middle) if rising(middle) > 0 else (middle, high)
    return high
