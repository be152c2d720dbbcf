"""The probability of the targets y, given the network's outputs f.

Each likelihood is written once. Its formulas run in JAX for training and in NumPy for prediction
(`xp` is whichever the arrays belong to), along the last axis of arrays of any shape.
"""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import Array, Numeric, numpy_for, special_for
from jaxmlp.core.formulas import BUILT_IN, Formulas, check_positive_field, check_targets
from jaxmlp.core.quantiles import draw_by_inversion
from jaxmlp.core.xla import softplus

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


class Likelihood(Formulas):
    """The base of all likelihoods. Subclass it and write `loss`; the rest is optional.

    A subclass becomes a frozen dataclass and a pytree, whose fields are fixed numbers. Any may
    be a `per_member`. Your methods see one member's numbers, and one case: outputs `f` of shape
    (outputs,) and targets `y` of shape (targets,).
    With `scale_target = True`, `fit` gives y mean 0 and sd 1, so the fields are on that scale,
    and predictions come back in y's units.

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
    scale_target: ClassVar[bool] = False
    resolution: ClassVar[int] = 0  # the distance between possible values: 1 for counts
    # The scale that f is on: "identity", "log", or another of `likelihoods.links.LINKS`. With it, a
    # fit starts near the mean of y, and intervals widen away from the training cases.
    link_function: ClassVar[str | None] = None
    # The field that sets the size of the noise. If it holds None, an ensemble estimates it.
    noise_field: ClassVar[str | None] = None
    noise_power: ClassVar[int] = 1  # that field goes as the noise's sd to this power
    # What else it decides: the best "outputs", only the "weights" of cases, or "nothing". Unless
    # that is nothing, `fit` estimates it from a pilot fit, and trains again.
    noise_decides: ClassVar[str] = "outputs"

    def loss(self, f: Array, y: Array) -> Array:
        """Minus the log probability of each target, less terms without `f`: (targets,)."""
        raise NotImplementedError(f"{type(self).__name__} must define loss(self, f, y).")

    def constant(self, y: Array) -> Array:
        """What `loss` leaves out, per target. Apart, it costs the optimiser no precision."""
        return numpy_for(y).zeros_like(y)

    def mean(self, f: Array) -> Array:
        """The prediction. By default, the first output of each target."""
        return f if self.outputs_per_target == 1 else f[..., : self.target_count(f.shape[-1])]

    def variance(self, f: Array) -> Array:
        """Of each target: (targets,). It gives `uncertainty`."""
        raise ValueError(f"uncertainty needs {type(self).__name__} to define variance(self, f).")

    def cdf(self, f: Array, y: Array) -> Array:
        """The probability of a value up to `y`: (targets,). It gives intervals and samples."""
        raise ValueError(
            f"Quantiles, intervals and samples need {type(self).__name__} to define "
            "cdf(self, f, y). For classes use predict_proba, and else log_prob."
        )

    def draw(self, rng: np.random.Generator, f: np.ndarray) -> np.ndarray:
        """Random targets, for NumPy outputs of shape (draws, cases, outputs)."""
        return draw_by_inversion(self, rng, f)

    def fisher(self, f: Array, y: Array) -> Array:
        """One case's information about `f`: (outputs, outputs). By default, the Hessian."""
        return jax.hessian(lambda f: jnp.sum(self.loss(f, y)))(f)

    def check(self, y: np.ndarray, outputs: int) -> None:
        """Raise ValueError if any of the targets, a NumPy array, is impossible."""

    def target_count(self, outputs: int) -> int:
        """How many columns y has for a model with this many outputs."""
        if outputs % self.outputs_per_target:
            raise ValueError(
                f"{type(self).__name__} needs {self.outputs_per_target} outputs per "
                f"target, but the network has {outputs}."
            )
        return outputs // self.outputs_per_target


def as_likelihood(likelihood: Likelihood | str) -> Likelihood:
    if isinstance(likelihood, Likelihood):
        return likelihood
    if isinstance(likelihood, str) and likelihood in BUILT_IN:
        return BUILT_IN[likelihood]()
    raise ValueError(
        "likelihood must be an object such as Gaussian(), or one of the names "
        f"{', '.join(BUILT_IN)}; not {likelihood!r}."
    )


def or_one(value: Numeric | None) -> Numeric:
    return 1.0 if value is None else value


class Gaussian(Likelihood, built_in="gaussian"):
    """y ~ Normal(f, sd²), with one output per target.

    `sd` is a number, or one per target. Left out it is 1, except that `fit` estimates it.

    >>> jm.Gaussian(sd=0.5).loss(1.0, 2.0)
    2.0
    """

    sd: Numeric | None = None
    scale_target = True
    link_function = "identity"
    noise_field = "sd"
    noise_decides = "nothing"

    def __post_init__(self) -> None:
        check_positive_field(self, "sd")

    def loss(self, f: Array, y: Array) -> Array:
        return (y - f) ** 2 * (0.5 / or_one(self.sd) ** 2)

    def constant(self, y: Array) -> Array:
        return numpy_for(y, self.sd).log(or_one(self.sd)) + HALF_LOG_2PI

    def variance(self, f: Array) -> Array:
        return or_one(self.sd) ** 2 * numpy_for(f).ones_like(f)

    def cdf(self, f: Array, y: Array) -> Array:
        return special_for(f, y).ndtr((y - self.mean(f)) / or_one(self.sd))

    def draw(self, rng: np.random.Generator, f: np.ndarray) -> np.ndarray:
        return rng.normal(self.mean(f), or_one(self.sd))


class Bernoulli(Likelihood, built_in="bernoulli"):
    """P(y = 1) = 1 / (1 + exp(-f)), with one output per target of 0s and 1s.

    >>> float(jm.Bernoulli().mean(0.0))
    0.5
    """

    resolution = 1
    link_function = "logit"

    def loss(self, f: Array, y: Array) -> Array:
        return softplus((1 - 2 * y) * f)

    def mean(self, f: Array) -> Array:
        return special_for(f).expit(f)

    def cdf(self, f: Array, y: Array) -> Array:
        return numpy_for(f, y).where(y >= 1, 1, (y >= 0) * (1 - self.mean(f)))

    def draw(self, rng: np.random.Generator, f: np.ndarray) -> np.ndarray:
        return rng.binomial(1, self.mean(f))

    def check(self, y: np.ndarray, outputs: int) -> None:
        rule = "Bernoulli takes 0 and 1; for more classes use Categorical, and for counts Binomial"
        check_targets(y, (y != 0) & (y != 1), rule)


class Categorical(Likelihood, built_in="categorical"):
    """P(y = c) = softmax(f)[c], with one output per class and y in 0, 1, ...

    >>> jm.Categorical().mean(jnp.zeros(4)).tolist()
    [0.25, 0.25, 0.25, 0.25]
    """

    link_function = "softmax"

    def loss(self, f: Array, y: Array) -> Array:
        xp = numpy_for(f, y)
        # Taking off the largest output changes no probability, and keeps exp finite.
        largest = xp.max(f, axis=-1, keepdims=True)
        f = f - (largest if xp is np else jax.lax.stop_gradient(largest))
        is_target = xp.arange(f.shape[-1], dtype=f.dtype).reshape(*[1] * (f.ndim - 1), -1) == y
        chosen = xp.sum(xp.where(is_target, f, 0), axis=-1, keepdims=True)
        return xp.log(xp.sum(xp.exp(f), axis=-1, keepdims=True)) - chosen

    def mean(self, f: Array) -> Array:
        return special_for(f).softmax(f, axis=-1)

    def draw(self, rng: np.random.Generator, f: np.ndarray) -> np.ndarray:
        below = np.cumsum(self.mean(f), axis=-1)[..., :-1] < rng.uniform(size=(*f.shape[:-1], 1))
        return below.sum(axis=-1, keepdims=True)

    def check(self, y: np.ndarray, outputs: int) -> None:
        rule = f"Categorical with {outputs} outputs takes the codes 0 to {outputs - 1}"
        check_targets(y, (y < 0) | (y >= outputs) | (y % 1 != 0), rule)

    def target_count(self, outputs: int) -> int:
        if outputs < 2:
            raise ValueError("Categorical needs one output per class. With one, use Bernoulli.")
        return 1
