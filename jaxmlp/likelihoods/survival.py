"""The log probability of a value above y, which a censored case has in place of a density.

1 - cdf rounds to 0 far in the tail, where it then has no gradient. So the built-in likelihoods
each have a formula for the tail itself.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxmlp._util import Array, numpy_for, special_for
from jaxmlp.core import Gaussian, Likelihood, or_one
from jaxmlp.likelihoods.gamma import Gamma
from jaxmlp.likelihoods.heteroscedastic import Heteroscedastic
from jaxmlp.likelihoods.negative_binomial import NegativeBinomial
from jaxmlp.likelihoods.poisson import Poisson
from jaxmlp.likelihoods.student_t import StudentT
from jaxmlp.likelihoods.weibull import Weibull

LEAST_CHANCE = 1e-18  # its square, which a second derivative divides by, fits in float32


def log_survival(likelihood: Likelihood, f: Array, y: Array) -> Array:
    """By exact type, since a subclass may have another cdf."""
    return FORMULAS.get(type(likelihood), _from_cdf)(likelihood, f, y)


def _log(chance: Array) -> Array:
    xp = numpy_for(chance)
    return xp.log(xp.maximum(chance, LEAST_CHANCE))


def _from_cdf(likelihood: Likelihood, f: Array, y: Array) -> Array:
    return _log(1 - likelihood.cdf(f, y))


def _gaussian(likelihood: Gaussian, f: Array, y: Array) -> Array:
    z = (likelihood.mean(f) - y) / likelihood.variance(f) ** 0.5
    return special_for(z).log_ndtr(z)


def _student_t(likelihood: StudentT, f: Array, y: Array) -> Array:
    unit, t = StudentT(likelihood.df), (f - y) / or_one(likelihood.scale)
    return _log(_t_cdf(unit, t) if isinstance(t, jax.Array) else unit.cdf(0 * t, t))


@jax.custom_jvp
def _t_cdf(unit: StudentT, t: Array) -> Array:
    return unit.cdf(0 * t, t)


@_t_cdf.defjvp
def _t_cdf_jvp(values: tuple[StudentT, Array], changes: tuple[Any, Array]) -> tuple[Array, Array]:
    """The density. JAX's own derivative of the cdf is 0 times infinity near the middle."""
    unit, t = values
    return _t_cdf(unit, t), changes[1] * jnp.exp(-unit.loss(0 * t, t) - unit.constant(t))


def _weibull(likelihood: Weibull, f: Array, y: Array) -> Array:
    return -numpy_for(f, y).exp(likelihood.log_hazard(f, y))


def _gamma(likelihood: Gamma, f: Array, y: Array) -> Array:
    shape = 1 / or_one(likelihood.dispersion)
    return _log(special_for(f, y).gammaincc(shape, shape * y / likelihood.mean(f)))


def _poisson(likelihood: Poisson, f: Array, y: Array) -> Array:
    above = special_for(f, y).gammainc(abs(y) + 1, likelihood.mean(f))
    return numpy_for(f, y).where(y < 0, 0, _log(above))


def _negative_binomial(likelihood: NegativeBinomial, f: Array, y: Array) -> Array:
    size, mean = 1 / or_one(likelihood.dispersion), likelihood.mean(f)
    above = special_for(f, y).betainc(abs(y) + 1, size, mean / (size + mean))
    return numpy_for(f, y).where(y < 0, 0, _log(above))


FORMULAS: dict[type, Callable[[Any, Array, Array], Array]] = {
    Gaussian: _gaussian,
    Heteroscedastic: _gaussian,
    StudentT: _student_t,
    Weibull: _weibull,
    Gamma: _gamma,
    Poisson: _poisson,
    NegativeBinomial: _negative_binomial,
}
