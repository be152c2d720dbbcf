"""Distributions of the targets given the network's outputs, written for one case."""

import dataclasses
import math
from typing import Any, ClassVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from jaxmlp._src.base import checks, trees
from jaxmlp._src.base.types import Array
from jaxmlp._src.model.activations import softplus

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


@dataclass_transform(frozen_default=True)
class Likelihood:
    """The base of all likelihoods. Subclass it and write `loss`; the rest is optional.

    A subclass becomes a frozen dataclass and a pytree, whose fields are fixed numbers. Methods
    see one case: outputs `f` of shape (outputs,) and targets `y` of shape (targets,), where
    outputs = `outputs_per_target` × targets.

    >>> class Laplace(jm.Likelihood):
    ...     scale: float = 1.0
    ...     def loss(self, f, y):
    ...         return abs(y - f) / self.scale
    ...     def constant(self, y):
    ...         return jnp.log(2 * self.scale)
    >>> x, y = jm.noisy_sine(0)
    >>> jm.nll(jm.init(0, (1, 3, 1)), x, y, Laplace(0.1)).shape
    ()
    """

    outputs_per_target: ClassVar[int] = 1

    def __init_subclass__(cls) -> None:
        trees.register(dataclasses.dataclass(frozen=True)(cls))

    def loss(self, f: Array, y: Array) -> Array:
        """Minus the log probability of each target, less the terms without `f`: (targets,)."""
        raise NotImplementedError(f"{type(self).__name__} must define loss(self, f, y).")

    def constant(self, y: Array) -> Array:
        """What `loss` leaves out, per target. Apart, it costs the optimiser no precision."""
        return jnp.zeros_like(y)

    def mean(self, f: Array) -> Array:
        """The prediction. By default, the first output of each target."""
        return f[: len(f) // self.outputs_per_target]

    def fisher(self, f: Array, y: Array) -> Array:
        """The information about `f`: (outputs, outputs). By default, the Hessian of `loss`."""
        return jax.hessian(lambda f: jnp.sum(self.loss(f, y)))(f)

    def check(self, y: np.ndarray, outputs: int) -> None:
        """Raise ValueError if any of the targets, a NumPy array, is impossible."""


class Gaussian(Likelihood):
    """y ~ Normal(f, sd²), with one output per target.

    `sd` is a number, or one per target. Left out it is 1, except that `fit` estimates it.

    >>> jm.Gaussian(sd=0.5).loss(1.0, 2.0)
    2.0
    """

    sd: Any = None

    def __post_init__(self) -> None:
        _check_scale(self, "sd")

    def loss(self, f: Array, y: Array) -> Array:
        return (y - f) ** 2 * (0.5 / _or_one(self.sd) ** 2)

    def constant(self, y: Array) -> Array:
        return jnp.log(_or_one(self.sd)) + HALF_LOG_2PI


class Bernoulli(Likelihood):
    """P(y = 1) = 1 / (1 + exp(-f)), with one output per target of 0s and 1s.

    >>> float(jm.Bernoulli().mean(0.0))
    0.5
    """

    def loss(self, f: Array, y: Array) -> Array:
        return softplus((1 - 2 * y) * f)

    def mean(self, f: Array) -> Array:
        return jax.nn.sigmoid(f)

    def check(self, y: np.ndarray, outputs: int) -> None:
        _refuse(y, (y != 0) & (y != 1), "Bernoulli takes 0 and 1; for more classes use Categorical")


class Categorical(Likelihood):
    """P(y = c) = softmax(f)[c], with one output per class and y in 0, 1, ...

    >>> jm.Categorical().mean(jnp.zeros(4)).tolist()
    [0.25, 0.25, 0.25, 0.25]
    """

    def loss(self, f: Array, y: Array) -> Array:
        f = f - jax.lax.stop_gradient(jnp.max(f))
        chosen = jnp.sum(jnp.where(jnp.arange(len(f), dtype=f.dtype) == y, f, 0))
        return jnp.log(jnp.sum(jnp.exp(f), keepdims=True)) - chosen

    def mean(self, f: Array) -> Array:
        return jax.nn.softmax(f)

    def check(self, y: np.ndarray, outputs: int) -> None:
        bad = (y < 0) | (y >= outputs) | (y % 1 != 0)
        _refuse(y, bad, f"Categorical with {outputs} outputs takes the codes 0 to {outputs - 1}")


class Heteroscedastic(Likelihood):
    """A Gaussian whose sd is learned too. The outputs are the means, then the log sds.

    >>> jm.Heteroscedastic().loss(jnp.array([1.0, 0.0]), jnp.array([3.0])).tolist()
    [2.0]
    """

    outputs_per_target = 2

    def loss(self, f: Array, y: Array) -> Array:
        mean, log_sd = jnp.split(f, 2)
        return 0.5 * ((y - mean) * jnp.exp(-log_sd)) ** 2 + log_sd

    def constant(self, y: Array) -> Array:
        return jnp.full_like(y, HALF_LOG_2PI)

    def fisher(self, f: Array, y: Array) -> Array:
        _, log_sd = jnp.split(f, 2)
        return jnp.diag(jnp.concatenate([jnp.exp(-2 * log_sd), jnp.full_like(log_sd, 2)]))


class StudentT(Likelihood):
    """(y - f) / scale ~ Student's t with `df` degrees of freedom: regression with outliers.

    Left out, `scale` is 1, except that `fit` estimates it.

    >>> float(jm.StudentT(df=4.0, scale=0.1).loss(1.0, 1.0))
    0.0
    """

    df: Any = 4.0
    scale: Any = None

    def __post_init__(self) -> None:
        _check_scale(self, "df")
        _check_scale(self, "scale")

    def loss(self, f: Array, y: Array) -> Array:
        return (self.df + 1) / 2 * jnp.log1p(((y - f) / _or_one(self.scale)) ** 2 / self.df)

    def constant(self, y: Array) -> Array:
        width = _or_one(self.scale) * jnp.sqrt(self.df * math.pi)
        return jnp.log(width) + gammaln(self.df / 2) - gammaln((self.df + 1) / 2)

    def fisher(self, f: Array, y: Array) -> Array:
        return jnp.diag(jnp.full_like(f, (self.df + 1) / (self.df + 3) / _or_one(self.scale) ** 2))


class Poisson(Likelihood):
    """y ~ Poisson(exp(f)), for counts. Pass the log of an exposure as `offset`.

    >>> float(jm.Poisson().mean(0.0))
    1.0
    """

    def loss(self, f: Array, y: Array) -> Array:
        return jnp.exp(f) - y * f

    def constant(self, y: Array) -> Array:
        return gammaln(y + 1)

    def mean(self, f: Array) -> Array:
        return jnp.exp(f)

    def check(self, y: np.ndarray, outputs: int) -> None:
        _refuse(y, (y < 0) | (y % 1 != 0), "Poisson takes counts: 0, 1, 2, ...")


def _or_one(scale: Any) -> Any:
    return 1.0 if scale is None else scale


def _check_scale(likelihood: Likelihood, name: str) -> None:
    value = getattr(likelihood, name)
    if isinstance(value, tuple | list):
        likelihood.__dict__[name] = value = np.asarray(value, float)
    checks.positive(name, value)


def _refuse(y: np.ndarray, bad: np.ndarray, rule: str) -> None:
    if bad.any():
        raise ValueError(f"y holds {y[bad][0]:g}, but {rule}.")


BUILT_IN = (Gaussian, Bernoulli, Categorical, Heteroscedastic, StudentT, Poisson)
_BY_NAME = {kind.__name__.lower(): kind for kind in BUILT_IN}


def as_likelihood(likelihood: Likelihood | str) -> Likelihood:
    if isinstance(likelihood, Likelihood):
        return likelihood
    if isinstance(likelihood, str) and likelihood in _BY_NAME:
        return _BY_NAME[likelihood]()
    raise ValueError(
        "likelihood must be an object such as Gaussian(), or one of the names "
        f"{', '.join(_BY_NAME)}; not {likelihood!r}."
    )


def outputs_for(likelihood: Likelihood, y: np.ndarray) -> int:
    """How many outputs a network needs for targets of shape (cases,) or (cases, targets)."""
    if isinstance(likelihood, Categorical):
        return max(int(np.max(y[np.isfinite(y)], initial=0)) + 1, 2)
    return likelihood.outputs_per_target * math.prod(y.shape[1:])


def targets_for(likelihood: Likelihood, outputs: int) -> int:
    """How many columns y has for a network with this many outputs."""
    if isinstance(likelihood, Categorical):
        if outputs < 2:
            raise ValueError("Categorical needs one output per class. With one, use Bernoulli.")
        return 1
    if outputs % likelihood.outputs_per_target:
        raise ValueError(
            f"{type(likelihood).__name__} needs {likelihood.outputs_per_target} outputs per "
            f"target, but the network has {outputs}."
        )
    return outputs // likelihood.outputs_per_target
