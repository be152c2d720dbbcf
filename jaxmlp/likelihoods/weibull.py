"""Times until something happens."""

import jax.numpy as jnp
import numpy as np

from jaxmlp._util import Array, Numeric, numpy_for, special_for
from jaxmlp.core import Likelihood, check_positive_field, check_targets, or_one
from jaxmlp.likelihoods.log_link import finite_exp, safe_log

LARGEST_LOG_HAZARD = 70.0  # summed over many cases, its exponential still fits in float32


class Weibull(Likelihood, built_in="weibull"):
    """Times with P(time > y) = exp(-(y / exp(f)) ** shape), so that f is the log of their scale.

    The hazard rises with time if `shape` is above 1. Left out it is 1, except that `fit` estimates
    it.

    >>> round(float(jm.Weibull(shape=2.0).cdf(0.0, 1.0)), 4)  # 1 - 1 / e
    0.6321
    """

    shape: Numeric | None = None
    link_function = "log scale"
    noise_field = "shape"
    noise_power = -1

    def __post_init__(self) -> None:
        check_positive_field(self, "shape")

    def log_hazard(self, f: Array, y: Array) -> Array:
        """Of the cumulative hazard up to y."""
        logs = or_one(self.shape) * (safe_log(y) - f)
        return numpy_for(logs).minimum(logs, LARGEST_LOG_HAZARD)

    def loss(self, f: Array, y: Array) -> Array:
        logs = self.log_hazard(f, y)
        return numpy_for(logs).exp(logs) - logs

    def constant(self, y: Array) -> Array:
        return safe_log(y) - safe_log(or_one(self.shape))

    def _moment(self, f: Array, power: int) -> Array:
        log_gamma = special_for(f, self.shape).gammaln(1 + power / or_one(self.shape))
        return finite_exp(power * f + log_gamma)

    def mean(self, f: Array) -> Array:
        return self._moment(f, 1)

    def variance(self, f: Array) -> Array:
        return self._moment(f, 2) - self._moment(f, 1) ** 2

    def cdf(self, f: Array, y: Array) -> Array:
        xp = numpy_for(f, y, self.shape)
        return xp.where(y > 0, -xp.expm1(-xp.exp(self.log_hazard(f, y))), 0)

    def draw(self, rng: np.random.Generator, f: np.ndarray) -> np.ndarray:
        return np.asarray(finite_exp(f) * rng.weibull(or_one(self.shape), f.shape))

    def fisher(self, f: Array, y: Array) -> Array:
        return jnp.diag(jnp.ones_like(f) * or_one(self.shape) ** 2)

    def check(self, y: np.ndarray, outputs: int) -> None:
        rule = "Weibull takes times above 0; for an event on the first day, put half a day"
        check_targets(y, y <= 0, rule)
