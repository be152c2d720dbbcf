"""Counts whose variance is their mean."""

import jax.numpy as jnp
import numpy as np

from jaxmlp._util import Array, numpy_for, special_for
from jaxmlp.core import check_targets
from jaxmlp.likelihoods.log_link import (
    LogLink,
    finite_exp,
    half_deviance,
    poisson_draws,
    safe_log,
    stirling_remainder,
    with_derivatives_of,
)


class Poisson(LogLink, built_in="poisson"):
    """y ~ Poisson(exp(f)), for counts.

    >>> float(jm.Poisson().mean(0.0))
    1.0
    """

    resolution = 1

    def loss(self, f: Array, y: Array) -> Array:
        xp = numpy_for(f, y)
        mean = finite_exp(f) if xp is np else jnp.exp(f)  # training must see an overflow
        excess, log_ratio = mean - y, f - safe_log(y)
        return with_derivatives_of(excess - y * log_ratio, half_deviance(y, excess, log_ratio))

    def constant(self, y: Array) -> Array:
        return stirling_remainder(y)

    def variance(self, f: Array) -> Array:
        return self.mean(f)

    def cdf(self, f: Array, y: Array) -> Array:
        xp = numpy_for(f, y)
        return xp.where(y < 0, 0, special_for(f, y).gammaincc(xp.floor(abs(y)) + 1, self.mean(f)))

    def draw(self, rng: np.random.Generator, f: np.ndarray) -> np.ndarray:
        return poisson_draws(rng, np.asarray(self.mean(f)))

    def check(self, y: np.ndarray, outputs: int) -> None:
        check_targets(y, (y < 0) | (y % 1 != 0), "Poisson takes counts: 0, 1, 2, ...")
