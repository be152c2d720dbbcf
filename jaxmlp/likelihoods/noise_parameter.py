"""The sd, scale, shape or dispersion of a likelihood: the field that its `noise_field` names."""

import numpy as np

from jaxmlp._util import Numeric, trees
from jaxmlp.core import Likelihood
from jaxmlp.likelihoods.auxiliary import Auxiliary, plain_of, plain_values
from jaxmlp.likelihoods.weibull import Weibull


def noise_of(likelihood: Likelihood) -> Numeric | None:
    """None if it has no such field, or leaves it open."""
    plain = plain_of(likelihood)
    return getattr(plain, plain.noise_field) if plain.noise_field else None


def has_open_noise(likelihood: Likelihood) -> bool:
    """Whether it leaves its noise parameter to be estimated."""
    return plain_of(likelihood).noise_field is not None and noise_of(likelihood) is None


def with_noise(likelihood: Likelihood, value: Numeric | None) -> Likelihood:
    """The `value` may be traced."""
    if isinstance(likelihood, Auxiliary):
        return trees.with_field(likelihood, "plain", with_noise(likelihood.plain, value))
    if likelihood.noise_field is None:
        return likelihood
    return trees.with_field(likelihood, likelihood.noise_field, value)


def first_noise(likelihood: Likelihood, guess: np.ndarray) -> np.ndarray:
    """A noise parameter to begin with, given a `guess` at the size of the noise."""
    # A Weibull begins at a constant hazard, under which no time has a huge loss.
    return np.ones_like(guess) if isinstance(plain_of(likelihood), Weibull) else guess


def largest_noise(likelihood: Likelihood, y: np.ndarray) -> np.ndarray:
    """(targets,): about the noise parameter of a model that explains nothing."""
    y = plain_values(likelihood, y)
    is_in_units = plain_of(likelihood).link_function == "identity"
    return np.nanstd(y, axis=0) if is_in_units else np.ones(y.shape[1])
