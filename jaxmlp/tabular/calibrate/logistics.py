"""A mixture of logistic distributions, cut off at a target's bounds and rounded to its steps.

A few of them can be skewed, heavy-tailed or two-peaked. Unlike a Gaussian's, the logistic's cdf σ
has a simple integral, softplus. So what is left after cutting and rounding has closed forms too.

What falls beyond a bound is put on it. Rounding is at random, to the nearer step more often, which
leaves the mean as it is.
"""

import math
from typing import NamedTuple

import jax
import numpy as np

from jaxmlp._util import Array, Numeric, numpy_for
from jaxmlp.core import invert_cdf
from jaxmlp.tabular.calibrate.support import Support, beyond_rounding

# The shape when its parameters are 0: the nearest to a standard Gaussian, with the outer components
# at ±SPACING, all of scale SCALE, and the middle one twice as heavy as each.
SPACING, SCALE, OUTER_LOG_WEIGHT = 0.9, 0.43, -0.7
SHAPE_PARAMETERS, LARGEST_PARAMETER = 6, 8
VARIANCE = math.pi**2 / 3  # of a logistic of scale 1
MOST_WIDENING = 4  # sds over the mean's distance from a bound; more would pile all up on the bound
NEWTON_STEPS = 5  # of `centred`; each about doubles the correct digits
# A value beyond a bound is impossible. It gets this log probability, and not minus infinity, so
# that one surprise does not wipe out a mean score.
LOG_IMPOSSIBLE = -20.0
SLACK = 1e-12  # relative; so that float64's rounding never leaves a possible value just short
NODES = np.arange(-24, 24.1, 0.25)  # of the quadrature for a variance
SMALLEST = 1e-30  # keeps a logarithm or a quotient finite in float32


def softplus(z: Array) -> Array:
    xp = numpy_for(z)
    return xp.logaddexp(0, z) if xp is not np else np.maximum(z, 0) + np.log1p(np.exp(-abs(z)))


def log_sigmoid(z: Array) -> Array:
    return -softplus(-z)


def _log_softplus(z: Array) -> Array:
    """Far below 0, softplus is exp, which would underflow."""
    xp, far = numpy_for(z), math.log(SMALLEST)
    return xp.log(softplus(xp.maximum(z, far))) + xp.minimum(z - far, 0)


def _log_expm1(h: Array) -> Array:
    xp = numpy_for(h)
    return h + xp.log(-xp.expm1(-h))


class Logistics(NamedTuple):
    """Of one target. The first three arrays are (components, cases)."""

    weights: Array
    locations: Array
    scales: Array
    mean: Array
    support: Support

    def take(self, rows: np.ndarray | slice) -> "Logistics":
        return Logistics(*(array[..., rows] for array in self[:-1]), self.support)  # type: ignore[call-arg, index]

    def widened(self, variance: Array) -> "Logistics":
        for _, end in self.support.sides():
            variance = numpy_for(variance).minimum(
                variance, (MOST_WIDENING * (self.mean - end)) ** 2
            )
        return self._replace(scales=(self.scales**2 + variance[None] / VARIANCE) ** 0.5).centred()

    def average(self, values: Array) -> Array:
        return (self.weights * values).sum(axis=0)

    def standardised(self, y: Numeric) -> Array:
        return (numpy_for(y).asarray(y)[None] - self.locations) / self.scales

    def centred(self) -> "Logistics":
        """Shifted, so that it has its `mean` after the bounds have cut it off."""
        found = self._shifted(self.mean - self.average(self.locations))
        for _ in range(NEWTON_STEPS if self.support.sides() else 0):
            found = found._shifted(found._newton_step())
        return found

    def _shifted(self, shift: Array) -> "Logistics":
        return self._replace(locations=self.locations + shift[None])

    def _newton_step(self) -> Array:
        """For the logs of the mean's distances from the bounds, which are nearly straight lines."""
        xp, sides = numpy_for(self.locations), self.support.sides()
        depths = [sign * (self.locations - end) / self.scales for sign, end in sides]
        rooms = [softplus(depth) for depth in depths]
        within = [-xp.expm1(-room) for room in rooms]  # σ(depth)
        if len(sides) == 2:  # each bound also cuts off what is beyond the other
            rooms = [room - softplus(-other) for room, other in zip(rooms, depths[::-1])]
        inside = self.average(sum(within) - (len(sides) - 1))  # the mean's slope
        error = slope = 0.0 * self.mean
        for (sign, end), room in zip(sides, rooms):
            distance = self.average(self.scales * room) + SMALLEST
            wanted = xp.maximum(sign * (self.mean - end), SMALLEST)
            error = error + sign * (xp.log(wanted) - xp.log(distance))
            slope = slope + inside / distance
        # Between two components that are far apart the slope is nearly 0.
        reach = self.scales.max(axis=0) * (1 + abs(error)) + xp.ptp(self.locations, axis=0)
        return xp.clip(error / (slope + SMALLEST), -reach, reach)

    def _log_beyond(self, sign: int, y: Numeric) -> Array:
        """Each component's log probability of y or less; or with a `sign` of -1, of y or more."""
        log_cdf = log_sigmoid(sign * self.standardised(y))
        if self.support.step is None:
            return log_cdf
        h = self.support.step / self.scales  # the cdf is averaged over one step
        return _log_softplus(_log_expm1(h) + log_cdf) - numpy_for(h).log(h)

    def log_prob(self, y: Array) -> Array:
        """A probability on a bound and for a whole number, and elsewhere a density."""
        xp, z = numpy_for(self.locations, y), self.standardised(y)
        logs = z - 2 * softplus(z)  # log σ(z) σ(-z)
        if self.support.step is None:
            logs = logs - xp.log(self.scales)
        else:  # a second difference of softplus, in a form in which nothing cancels
            h = self.support.step / self.scales
            logs = _log_softplus(2 * _log_expm1(h) - h + logs) - xp.log(h)
        for sign, end in self.support.sides():
            depth = sign * beyond_rounding(y, end)[None]
            logs = xp.where(depth < 1, self._log_beyond(sign, y), logs)
            logs = xp.where(depth < -1, LOG_IMPOSSIBLE, logs)
        largest = logs.max(axis=0)
        return largest + xp.log(self.average(xp.exp(logs - largest[None])) + SMALLEST)

    def _smooth_cdf(self, y: Array) -> Array:
        """It is the cdf at every possible value but the upper bound."""
        xp = numpy_for(self.locations, y)
        return xp.minimum(self.average(xp.exp(self._log_beyond(1, y))), 1)

    def cdf(self, y: Array) -> Array:
        xp, support = numpy_for(self.locations, y), self.support
        y = y + SLACK * (1 + abs(y))
        below = self._smooth_cdf(support.rounded(y, xp.floor))
        below = below if support.low is None else xp.where(y < support.low, 0, below)
        return below if support.high is None else xp.where(y >= support.high, 1, below)

    def quantile(self, levels: np.ndarray) -> np.ndarray:
        start, support = np.asarray(self.mean), self.support
        y = invert_cdf(lambda rows, y: self.take(rows)._smooth_cdf(y), levels, start, 0)
        return support.clipped(support.rounded(y, np.ceil))

    def variance(self) -> Array:
        mean, support, xp = self.mean, self.support, numpy_for(self.locations)
        deviations = self.locations - mean[None]
        if support.step is None and not support.sides():
            return self.average(deviations**2 + VARIANCE * self.scales**2)

        def squares(node: Array) -> Array:
            y = support.clipped(self.locations + node * self.scales)
            if support.step is None:
                return (y - mean[None]) ** 2
            part = ((y - support.origin) / support.step) % 1
            return (y - mean[None]) ** 2 + part * (1 - part) * support.step**2

        shares = np.cosh(NODES / 2) ** -2
        shares /= shares.sum()
        if xp is np:  # one node at a time takes little memory
            return self.average(sum(share * squares(node) for share, node in zip(shares, NODES)))
        return self.average(xp.tensordot(shares, jax.vmap(squares)(NODES), 1))

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        cases = np.arange(len(self.mean))
        below = np.cumsum(self.weights, axis=0)[:-1] < rng.uniform(size=len(cases))
        chosen = below.sum(axis=0), cases
        y = rng.logistic(self.locations[chosen], self.scales[chosen])
        y = self.support.rounded(y, lambda steps: np.floor(steps + rng.uniform(size=len(cases))))
        return np.asarray(self.support.clipped(y))


def three_logistics(mean: Array, size: Array, shape: Array, support: Support) -> Logistics:
    """`shape` is (SHAPE_PARAMETERS, cases). It moves the outer two against the middle one."""
    xp = numpy_for(shape)
    shape = xp.clip(shape, -LARGEST_PARAMETER, LARGEST_PARAMETER)

    def with_middle(outer: Array) -> Array:
        return xp.stack([outer[0], 0 * outer[0], outer[1]])

    weights = xp.exp(with_middle(OUTER_LOG_WEIGHT + shape[0:2]))
    sizes = size[None] * xp.exp(with_middle(shape[2:4]))
    locations = np.array([[-1], [0], [1]]) * sizes * with_middle(SPACING + shape[4:6])
    weights = weights / weights.sum(axis=0, keepdims=True)
    return Logistics(weights, locations, SCALE * sizes, mean, support).centred()
