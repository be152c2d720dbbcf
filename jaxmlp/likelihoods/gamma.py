"""Positive amounts whose spread grows with their size."""

import jax.numpy as jnp
import numpy as np

from jaxmlp._util import Array, Numeric, numpy_for, special_for
from jaxmlp.core import check_positive_field, check_targets, or_one
from jaxmlp.likelihoods.log_link import (
    LogLink,
    half_deviance,
    safe_log,
    stirling_remainder,
    with_derivatives_of,
)

LARGEST_LOG_RATIO = 70.0  # of y to its mean: divided by a small dispersion, it still fits float32


class Gamma(LogLink, built_in="gamma"):
    """Positive amounts with mean μ = exp(f) and variance dispersion × μ².

    `dispersion` is a number, or one per target. Left out it is 1, except that `fit` estimates it.

    >>> float(jm.Gamma(dispersion=0.5).variance(jnp.log(2.0)))
    2.0
    """

    dispersion: Numeric | None = None
    noise_field = "dispersion"
    noise_power = 2
    noise_decides = "nothing"

    def __post_init__(self) -> None:
        check_positive_field(self, "dispersion")

    def loss(self, f: Array, y: Array) -> Array:
        xp = numpy_for(f, y)
        log_ratio = xp.minimum(safe_log(y) - f, LARGEST_LOG_RATIO)  # a missing target is held as 0
        excess = xp.expm1(log_ratio)
        deviance = with_derivatives_of(excess - log_ratio, half_deviance(1.0, excess, log_ratio))
        return deviance / or_one(self.dispersion)

    def constant(self, y: Array) -> Array:
        shape = 1 / or_one(self.dispersion) + 0 * y
        return stirling_remainder(shape) - safe_log(shape) + safe_log(y)

    def variance(self, f: Array) -> Array:
        return or_one(self.dispersion) * self.mean(f) ** 2

    def cdf(self, f: Array, y: Array) -> Array:
        shape, ratio = 1 / or_one(self.dispersion), numpy_for(y).maximum(y, 0) / self.mean(f)
        return special_for(f, y).gammainc(shape, shape * ratio)

    def draw(self, rng: np.random.Generator, f: np.ndarray) -> np.ndarray:
        dispersion = or_one(self.dispersion)
        return rng.gamma(1 / dispersion, dispersion * self.mean(f))

    def fisher(self, f: Array, y: Array) -> Array:
        return jnp.diag(jnp.ones_like(f) / or_one(self.dispersion))

    def check(self, y: np.ndarray, outputs: int) -> None:
        check_targets(y, y <= 0, "Gamma takes amounts above 0; fit the rows with 0 apart")
