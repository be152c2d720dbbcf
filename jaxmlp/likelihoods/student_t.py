"""Measurements with outliers."""

import jax.numpy as jnp
import numpy as np
import scipy.special

from jaxmlp._util import Array, Numeric, numpy_for, special_for
from jaxmlp.core import Likelihood, check_positive_field, or_one


class StudentT(Likelihood, built_in="studentt"):
    """(y - f) / scale ~ Student's t with `df` degrees of freedom: regression with outliers.

    Left out, `scale` is 1, except that `fit` estimates it.

    >>> float(jm.StudentT(df=4.0, scale=0.1).loss(1.0, 1.0))
    0.0
    """

    df: Numeric = 4.0
    scale: Numeric | None = None
    scale_target = True
    link_function = "identity"
    noise_field = "scale"
    noise_decides = "weights"  # by saying what is an outlier

    def __post_init__(self) -> None:
        check_positive_field(self, "df")
        check_positive_field(self, "scale")

    def loss(self, f: Array, y: Array) -> Array:
        square = ((y - f) / or_one(self.scale)) ** 2
        return (self.df + 1) / 2 * numpy_for(square, self.df).log1p(square / self.df)

    def constant(self, y: Array) -> Array:
        xp = numpy_for(y, self.df, self.scale)
        log_beta = special_for(self.df).betaln(self.df / 2, 0.5)
        return xp.log(or_one(self.scale) * xp.sqrt(self.df)) + xp.asarray(log_beta, float)

    def variance(self, f: Array) -> Array:
        xp = numpy_for(f, self.df)
        finite = self.df > 2
        factor = xp.where(finite, self.df / xp.where(finite, self.df - 2, 1), np.inf)
        return or_one(self.scale) ** 2 * factor * xp.ones_like(f)

    def cdf(self, f: Array, y: Array) -> Array:
        t = (y - self.mean(f)) / or_one(self.scale)
        if numpy_for(t) is np:
            return scipy.special.stdtr(self.df, t)
        # JAX lacks that function, so this is its definition.
        tail = special_for(t).betainc(self.df / 2, 0.5, self.df / (self.df + t**2)) / 2
        return jnp.where(t < 0, tail, 1 - tail)

    def draw(self, rng: np.random.Generator, f: np.ndarray) -> np.ndarray:
        return self.mean(f) + or_one(self.scale) * rng.standard_t(self.df, f.shape)

    def fisher(self, f: Array, y: Array) -> Array:
        return jnp.diag(jnp.full_like(f, (self.df + 1) / (self.df + 3) / or_one(self.scale) ** 2))
