"""Counts that vary more than Poisson's."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import Array, Numeric, numpy_for, special_for
from jaxmlp.core import check_positive_field, check_targets, or_one, softplus
from jaxmlp.likelihoods.log_link import (
    LogLink,
    finite_exp,
    half_deviance,
    poisson_draws,
    safe_log,
    stirling_remainder,
    with_derivatives_of,
)


class NegativeBinomial(LogLink, built_in="negative_binomial"):
    """Counts with mean μ = exp(f) and variance μ + dispersion × μ².

    `dispersion` is a number, or one per target. Left out it is 1, except that `fit` estimates it.

    >>> float(jm.NegativeBinomial(dispersion=0.5).variance(jnp.log(2.0)))
    4.0
    """

    dispersion: Numeric | None = None
    noise_field = "dispersion"
    noise_power = 2
    noise_decides = "weights"  # how much the large counts weigh
    resolution = 1

    def __post_init__(self) -> None:
        check_positive_field(self, "dispersion")

    def loss(self, f: Array, y: Array) -> Array:
        # This is the binomial deviance of y failures and `size` successes, with log odds u.
        size, mean = 1 / or_one(self.dispersion), finite_exp(f)
        xp, trials = numpy_for(f, y, size), y + size
        u = f - xp.log(size)
        # The logs of the expected numbers of each, over those that were seen.
        failures = xp.log(trials) - safe_log(y) - softplus(-u)
        successes = xp.log1p(y / size) - softplus(u)
        excess = size * ((mean - y) / (size + mean))  # of failures
        precise = half_deviance(y, excess, failures) + half_deviance(size, -excess, successes)
        return with_derivatives_of(-y * failures - size * successes, precise)

    def constant(self, y: Array) -> Array:
        size = 1 / or_one(self.dispersion)
        factorials = stirling_remainder(y) + stirling_remainder(size + 0 * y)
        return factorials - stirling_remainder(y + size) + numpy_for(y, size).log1p(y / size)

    def variance(self, f: Array) -> Array:
        return self.mean(f) + or_one(self.dispersion) * self.mean(f) ** 2

    def cdf(self, f: Array, y: Array) -> Array:
        size, xp = 1 / or_one(self.dispersion), numpy_for(f, y)
        chance = size / (size + self.mean(f))  # of a success
        return xp.where(y < 0, 0, special_for(f, y).betainc(size, xp.floor(abs(y)) + 1, chance))

    def draw(self, rng: np.random.Generator, f: np.ndarray) -> np.ndarray:
        dispersion = or_one(self.dispersion)
        return poisson_draws(rng, rng.gamma(1 / dispersion, dispersion * self.mean(f)))

    def fisher(self, f: Array, y: Array) -> Array:
        dispersion = or_one(self.dispersion)
        return jnp.diag(jax.nn.sigmoid(f + jnp.log(dispersion)) / dispersion)

    def check(self, y: np.ndarray, outputs: int) -> None:
        check_targets(y, (y < 0) | (y % 1 != 0), "NegativeBinomial takes counts: 0, 1, 2, ...")
