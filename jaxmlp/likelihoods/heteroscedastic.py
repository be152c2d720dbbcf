"""Measurements whose noise varies with the input."""

import jax.numpy as jnp
import numpy as np

from jaxmlp._util import Array, numpy_for
from jaxmlp.core import Gaussian, Likelihood

LARGEST_LOG_SD = 40.0  # the square of its exponential still fits in float32
STANDARD = Gaussian()


class Heteroscedastic(Likelihood, built_in="heteroscedastic"):
    """A Gaussian whose sd is learned too. The outputs are the means, then the log sds.

    >>> jm.Heteroscedastic().loss(jnp.array([1.0, 0.0]), jnp.array([3.0])).tolist()
    [2.0]
    """

    outputs_per_target = 2
    scale_target = True
    link_function = "identity"

    def sd(self, f: Array) -> Array:
        xp = numpy_for(f)
        return xp.exp(xp.clip(xp.split(f, 2, axis=-1)[1], -LARGEST_LOG_SD, LARGEST_LOG_SD))

    def loss(self, f: Array, y: Array) -> Array:
        xp = numpy_for(f)
        mean, log_sd = xp.split(f, 2, axis=-1)
        # The gradient of a division by a tiny sd would overflow.
        z = (y - mean) * xp.exp(xp.minimum(-log_sd, LARGEST_LOG_SD))
        return STANDARD.loss(0.0, z) + log_sd  # type: ignore[arg-type]

    def constant(self, y: Array) -> Array:
        return numpy_for(y).full_like(y, STANDARD.constant(y), float)

    def variance(self, f: Array) -> Array:
        return self.sd(f) ** 2

    def cdf(self, f: Array, y: Array) -> Array:
        return STANDARD.cdf(0.0, (y - self.mean(f)) / self.sd(f))  # type: ignore[arg-type]

    def draw(self, rng: np.random.Generator, f: np.ndarray) -> np.ndarray:
        return rng.normal(self.mean(f), self.sd(f))

    def fisher(self, f: Array, y: Array) -> Array:
        sd = self.sd(f)
        return jnp.diag(jnp.concatenate([sd**-2, jnp.full_like(sd, 2)]))
