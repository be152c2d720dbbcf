"""A mixture of logistic distributions, cut off at a target's bounds and rounded to its steps.

A few of them can be skewed, heavy-tailed or two-peaked. Unlike a Gaussian's, the logistic's cdf σ
has a simple integral, softplus. So what is left after cutting and rounding has closed forms too.

What falls beyond a bound is put on it. Rounding is at random, to the nearer step more often, which
leaves the mean as it is.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np

from jaxmlp._util import Array, loops, numpy_for, take_components
from jaxmlp.core import Likelihood, Mixture, softplus
from jaxmlp.tabular.calibrate.support import Support, beyond_rounding

# The shape when its parameters are 0: the nearest to a standard Gaussian, with the outer components
# at ±SPACING, all of scale SCALE, and the middle one twice as heavy as each.
SPACING, SCALE, OUTER_LOG_WEIGHT = 0.9, 0.43, -0.7
SHAPE_PARAMETERS, SPACINGS = 6, 2  # the latter come last, and add to SPACING
LARGEST_PARAMETER = 8
VARIANCE = math.pi**2 / 3  # of a logistic of scale 1
MOST_WIDENING = 4  # sds over the mean's distance from a bound; more would pile all up on the bound
NEWTON_STEPS = 5  # of `centred`; each about doubles the correct digits
# A value beyond a bound is impossible. It gets this log probability, and not minus infinity, so
# that one surprise does not wipe out a mean score.
LOG_IMPOSSIBLE = -20.0
SLACK = 1e-12  # relative; so that float64's rounding never leaves a possible value just short
NODES = np.arange(-24, 24.1, 0.25)  # of the quadrature for a variance
SMALLEST = 1e-30  # keeps a logarithm or a quotient finite in float32


def _log_softplus(z: Array) -> Array:
    """Far below 0, softplus is exp, which would underflow."""
    xp, far = numpy_for(z), math.log(SMALLEST)
    return xp.log(softplus(xp.maximum(z, far))) + xp.minimum(z - far, 0)


def _log_expm1(h: Array) -> Array:
    xp = numpy_for(h)
    return h + xp.log(-xp.expm1(-h))


class Logistic(Likelihood):
    """One component, which lies at f before the cut. The arrays are (components or 1, cases, 1).

    Its moments are taken about the mixture's mean, which is known without any integral.
    """

    scale: Array
    centre: Array  # that mean
    support: Support

    def mean(self, f: Array) -> Array:
        return self.centre

    def _log_beyond(self, sign: int, z: Array) -> Array:
        """The log probability of a standardised z or less; with a `sign` of -1, of z or more."""
        log_cdf = -softplus(-sign * z)
        if self.support.step is None:
            return log_cdf
        h = self.support.step / self.scale  # the cdf is averaged over one step
        return _log_softplus(_log_expm1(h) + log_cdf) - numpy_for(h).log(h)

    def loss(self, f: Array, y: Array) -> Array:
        """Of a probability on a bound and for a whole number, and elsewhere of a density."""
        xp, z = numpy_for(f, y), (y - f) / self.scale
        losses = 2 * softplus(z) - z  # -log σ(z) σ(-z)
        if self.support.step is None:
            losses = losses + xp.log(self.scale)
        else:  # a second difference of softplus, in a form in which nothing cancels
            h = self.support.step / self.scale
            losses = xp.log(h) - _log_softplus(2 * _log_expm1(h) - h - losses)
        for sign, end in self.support.sides():
            depth = sign * beyond_rounding(y, end)
            losses = xp.where(depth < 1, -self._log_beyond(sign, z), losses)
            losses = xp.where(depth < -1, -LOG_IMPOSSIBLE, losses)
        return losses

    def cdf(self, f: Array, y: Array) -> Array:
        """A smooth curve through the cdf at every possible value but the upper bound."""
        return numpy_for(f, y).exp(self._log_beyond(1, (y - f) / self.scale))

    def variance(self, f: Array) -> Array:
        support = self.support
        if support.step is None and not support.sides():
            return (f - self.centre) ** 2 + VARIANCE * self.scale**2

        def squares(y: Array) -> Array:
            if support.step is None:
                return (y - self.centre) ** 2
            part = ((y - support.origin) / support.step) % 1
            return (y - self.centre) ** 2 + part * (1 - part) * support.step**2

        return self.expectation(f, squares, NODES)

    def expectation(self, f: Array, of: Callable[[Array], Array], nodes: np.ndarray) -> Array:
        """After the cut, but before any rounding. The `nodes` are evenly spaced, in scales."""
        densities = np.cosh(nodes / 2) ** -2

        def term(share: Array, node: Array) -> Array:
            return share * of(self.support.clipped(f + node * self.scale))

        return loops.summed(term, f, densities / densities.sum(), nodes)

    def draw(self, rng: np.random.Generator, f: np.ndarray) -> np.ndarray:
        y = rng.logistic(f, self.scale)
        y = self.support.rounded(y, lambda steps: np.floor(steps + rng.uniform(size=f.shape)))
        return np.asarray(self.support.clipped(y))


class Logistics(Mixture):
    """One target's noise. Each case has its own weights."""

    likelihood: Logistic

    def widened(self, variance: Array) -> Self:
        noise, xp = self.likelihood, numpy_for(variance)
        for _, end in noise.support.sides():
            variance = xp.minimum(variance, (MOST_WIDENING * (noise.centre[0] - end)) ** 2)
        scale = (noise.scale**2 + variance[None] / VARIANCE) ** 0.5
        return replace(self, likelihood=replace(noise, scale=scale)).centred()

    def centred(self) -> Self:
        """Shifted, so that its mean is the `centre` after the bounds have cut it off."""
        f = self.f + (self.likelihood.centre - self.average(self.f)[None])
        if self.likelihood.support.sides():
            f = loops.fixed_point(lambda f: f + self._newton_step(f)[None], f, NEWTON_STEPS)
        return replace(self, f=f)

    def _newton_step(self, f: Array) -> Array:
        """For the logs of the mean's distances from the bounds, which are nearly straight lines."""
        xp, sides, scale = numpy_for(f), self.likelihood.support.sides(), self.likelihood.scale
        depths = [sign * (f - end) / scale for sign, end in sides]
        rooms = [softplus(depth) for depth in depths]
        within = [-xp.expm1(-room) for room in rooms]  # σ(depth)
        if len(sides) == 2:  # each bound also cuts off what is beyond the other
            rooms = [room - softplus(-other) for room, other in zip(rooms, depths[::-1])]
        inside = self.average(sum(within) - (len(sides) - 1))  # the mean's slope
        error = slope = 0.0 * inside
        for (sign, end), room in zip(sides, rooms):
            distance = self.average(scale * room) + SMALLEST
            wanted = xp.maximum(sign * (self.likelihood.centre[0] - end), SMALLEST)
            error = error + sign * (xp.log(wanted) - xp.log(distance))
            slope = slope + inside / distance
        # Between two components that are far apart the slope is nearly 0.
        reach = scale.max(axis=0) * (1 + abs(error)) + xp.ptp(f, axis=0)
        return xp.clip(error / (slope + SMALLEST), -reach, reach)

    def log_prob(self, y: Array) -> Array:
        return self._log_average(self.likelihood.loss(self.f, y[None]))

    def log_between(self, low: Array, high: Array) -> Array:
        """(cases,). Below the lower bound or above the upper, an end takes in the whole tail."""
        xp, noise = numpy_for(self.f, low), self.likelihood
        a, b = ((end[None] - self.f) / noise.scale for end in (low, high))
        has_low, has_high = (noise.support.clipped(end)[None] == end[None] for end in (low, high))
        # σ(b) - σ(a) = σ(b) σ(-a) (1 - exp(a - b)), in which nothing cancels.
        width = -xp.log(SMALLEST - xp.expm1((low - high)[None] / noise.scale))
        ends = has_low * softplus(a) + has_high * softplus(-b)
        return self._log_average(ends + (has_low & has_high) * width)

    def uncut_sd(self) -> Array:
        squares = (self.f - self.average(self.f)[None]) ** 2 + VARIANCE * self.likelihood.scale**2
        return self.average(squares) ** 0.5

    def _log_average(self, losses: Array) -> Array:
        """Without `Mixture`'s care for gaps and weights of 0, which would slow calibration."""
        xp, least = numpy_for(losses), losses.min(axis=0)
        return (xp.log(self.average(xp.exp(least[None] - losses)) + SMALLEST) - least)[:, 0]

    def has_density(self, y: Array) -> Array:
        return ~self.likelihood.support.has_mass(y)

    def cdf(self, y: Array) -> Array:
        xp, support = numpy_for(self.f, y), self.likelihood.support
        y = y + SLACK * (1 + abs(y))
        below = xp.minimum(super().cdf(support.rounded(y, xp.floor)), 1)
        below = below if support.low is None else xp.where(y < support.low, 0, below)
        return below if support.high is None else xp.where(y >= support.high, 1, below)

    def quantile(self, probability: float | np.ndarray) -> np.ndarray:
        smooth, support = Mixture(self.likelihood, self.f, self.weights), self.likelihood.support
        return np.asarray(support.clipped(support.rounded(smooth.quantile(probability), np.ceil)))

    def draw(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        cases = self.f.shape[1]
        below = np.cumsum(self.weights, axis=0)[:-1, None] < rng.uniform(size=(draws, cases))
        chosen = below.sum(axis=0), np.arange(cases)
        noise, f = take_components((self.likelihood, self.f), self.f.shape[:2], chosen)
        return noise.draw(rng, f)


def three_logistics(
    mean: Array, size: Array, shape: Array, support: Support, far: bool = False
) -> Logistics:
    """`shape` is (SHAPE_PARAMETERS, cases). It moves the outer two against the middle one.

    If they may be `far`, their spacings have no limit.
    """
    xp = numpy_for(shape)
    is_spacing = np.arange(SHAPE_PARAMETERS)[:, None] >= SHAPE_PARAMETERS - SPACINGS
    outer = xp.where(is_spacing & far, shape, xp.clip(shape, -LARGEST_PARAMETER, LARGEST_PARAMETER))
    log_weights, log_sizes, spacings = xp.stack([outer[::2], 0 * outer[::2], outer[1::2]], axis=1)
    sides = np.array([[-1.0], [0.0], [1.0]])
    weights = xp.exp(OUTER_LOG_WEIGHT * abs(sides) + log_weights)
    sizes = size[None] * xp.exp(log_sizes)
    locations = sides * sizes * (SPACING + spacings)
    noise = Logistic(SCALE * sizes[..., None], mean[None, :, None], support)
    return Logistics(noise, locations[..., None], weights / weights.sum(axis=0)[None]).centred()
