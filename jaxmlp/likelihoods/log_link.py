"""What the likelihoods of counts and amounts share: the mean exp(f), and precise arithmetic.

Their textbook formulas subtract terms of size y log y to leave one of size 1, which is lost in
float32 once y passes about 1e5. So each is written as a deviance, which is 0 for a perfect fit,
plus a small remainder of Stirling's formula. The idea is Loader's (2000), for the binomial.
"""

import math

import jax
import numpy as np

from jaxmlp._util import Array, Numeric, numpy_for, special_for, with_derivative_of
from jaxmlp.core import Likelihood, polynomial

# The largest log of a mean: near the end of float32, and where a square still fits in float64.
LARGEST_LOG = {4: 88.0, 8: 200.0}  # by the bytes of the type

NEAR = 1 / 3  # of |m - x| / (m + x), so m is within a factor 2 of x
ATANH_SERIES = tuple(1 / k for k in range(35, 1, -2))  # enough terms for float64, that near
STIRLING_SERIES = 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12
STIRLING_FROM = 8.0  # beyond, the series is exact to 2e-13


class LogLink(Likelihood):
    """y has mean exp(f)."""

    link_function = "log"

    def mean(self, f: Array) -> Array:
        return finite_exp(f)


def finite_exp(f: Array) -> Array:
    xp = numpy_for(f)
    largest = LARGEST_LOG[max(xp.result_type(f, 1.0).itemsize, 4)]
    return xp.exp(xp.clip(f, -largest, largest))


def safe_log(x: Numeric) -> Array:
    """0 at 0, for a logarithm that is multiplied by x."""
    xp = numpy_for(x)
    return xp.log(xp.where(x > 0, x, 1))


def half_deviance(x: Numeric, excess: Array, log_ratio: Array) -> Array:
    """m - x - x log(m / x), given the `excess` m - x and that logarithm.

    The two cancel where m is near x. There, log(m / x) = 2 atanh(v) gives a series in v.
    """
    xp = numpy_for(x, excess, log_ratio)
    near = abs(excess) < NEAR * (excess + 2 * x)
    v = xp.where(near, excess, 0) / xp.where(near, excess + 2 * x, 1)
    series = excess * v - 2 * x * v**3 * polynomial(ATANH_SERIES, v * v)
    return xp.where(near, series, excess - x * log_ratio)


def stirling_remainder(x: Numeric) -> Array:
    """log x! - x log x + x, which is about ½ log 2πx."""
    xp = numpy_for(x)
    is_small = x < STIRLING_FROM
    small, large = xp.where(is_small, x, STIRLING_FROM), xp.where(is_small, STIRLING_FROM, x)
    exact = special_for(x).gammaln(small + 1) - small * safe_log(small) + small
    series = 0.5 * xp.log(2 * math.pi * large) + polynomial(STIRLING_SERIES, large**-2) / large
    return xp.where(is_small, exact, series)


def with_derivatives_of(plain: Array, precise: Array) -> Array:
    """The `precise` value, differentiated by a `plain` formula for the same, which is quicker."""
    if isinstance(precise, jax.Array):
        return with_derivative_of(plain, jax.lax.stop_gradient(precise))
    return precise


def poisson_draws(rng: np.random.Generator, means: np.ndarray) -> np.ndarray:
    """NumPy's are int64s. Beyond those, a count equals its mean to nine digits."""
    huge = means > 1e18
    return np.where(huge, means, rng.poisson(np.where(huge, 0, means)))
