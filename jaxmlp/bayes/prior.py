"""Neal's hierarchical prior: groups of Gaussian parameters, each with an unknown scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxmlp._util import Array, Numeric, as_record, checks, programs, trees
from jaxmlp.core import AnyModel, per_layer, refuse_varying

NO_COLUMN = -1  # marks a parameter that is no input column's weight
PROBE_CASES = 8  # several, so that a ReLU unit is likely to be active on at least one


@as_record
@dataclass(frozen=True, kw_only=True)
class Prior:
    """For `posterior`. A layer's weights are Normal(0, σ²), and so are its biases, with another σ.

    Each precision 1/σ² has a Gamma prior with mean 1/width² and shape `shape`/2 (Neal 1996).
    The defaults are vague: σ may be hundreds of times its width, though not far below it.

    Attributes:
        weights, biases: the widths, as a number or a tuple with one for each layer. Each array
            of a `Model` has its own σ, and counts among the biases unless it is a weight.
        shape: the larger, the nearer each σ stays to its width. Infinity fixes it there.
        noise, noise_shape: the same for a noise level, or the root of a dispersion, that the
            likelihood leaves open.
        reach: the density of each σ is also multiplied by exp(-σ² / 2 reach²), which thins its
            long tail. Given no prior, `posterior` takes `Prior(reach=3)` if it standardises.

    >>> standard_normal = jm.Prior(weights=1.0, biases=1.0, shape=np.inf)
    """

    weights: float | tuple[float, ...] = 0.05
    biases: float | tuple[float, ...] = 0.05
    shape: float = 0.5
    noise: float = 0.05
    noise_shape: float = 0.5
    reach: float = math.inf

    def __post_init__(self) -> None:
        refuse_varying("Prior", **vars(self))
        for name, value in vars(self).items():
            if not (name in ("shape", "reach") and value == math.inf):
                checks.positive(name, np.asarray(value, float))


class Hierarchy(NamedTuple):
    """A `Prior` for one model's parameters, in the order of `ravel_pytree`."""

    group: Array  # (parameters,): the index of each one's group, which shares a scale
    widths: Array  # (groups,)
    shape: Numeric | None  # None where the scales are fixed
    noise: Numeric
    noise_shape: Numeric
    reach: Numeric


def by_parameter(net: AnyModel, by_array: Sequence[object]) -> np.ndarray:
    """(parameters,), from one value for each of the model's arrays."""
    return np.repeat(np.array(by_array), [leaf.size for leaf in jax.tree.leaves(net)])


def hierarchy_of(prior: Prior, net: AnyModel, column_of: np.ndarray | None) -> Hierarchy:
    """Each array of `net` is a group. With `column_of`, each column's weights are their own."""
    weights = per_layer("The prior's weights", prior.weights, net.layer_count)
    biases = per_layer("The prior's biases", prior.biases, net.layer_count)
    array_widths = np.array(
        [weights[g.layer] if g.role == "weight" else biases[g.layer] for g in net.groups()]
    )
    array_of = by_parameter(net, range(len(array_widths)))
    labels = array_of
    if column_of is not None:
        # Columns get negative labels, which no array has.
        labels = np.where(column_of == NO_COLUMN, array_of, -1 - column_of)
    _, first_of_group, group = np.unique(labels, return_index=True, return_inverse=True)
    shape = None if prior.shape == math.inf else prior.shape
    widths = array_widths[array_of[first_of_group]]
    return Hierarchy(group, widths, shape, prior.noise, prior.noise_shape, prior.reach)


def columns_of_parameters(net: AnyModel, column_of_input: np.ndarray) -> np.ndarray:
    """For each parameter, the column whose weight it is; or `NO_COLUMN`.

    A column's weights are the parameters that lose all effect when that column is 0. Testing for
    that, with arbitrary parameters and inputs, works for any kind of model.
    """
    x = np.empty((len(column_of_input), PROBE_CASES), trees.float_type(net))
    net, x = trees.patterned((net, x))

    def has_no_effect(x: Array) -> np.ndarray:
        return programs.call(_sensitivities, net, x) == 0

    always_idle = has_no_effect(x)
    column_of = np.full(net.parameter_count, NO_COLUMN)
    for column in np.unique(column_of_input):
        without_column = x * (column_of_input != column)[:, None]
        its_weights = has_no_effect(without_column) & ~always_idle
        if not its_weights.any():
            raise ValueError(
                "relevance needs a model in which every input has weights of its own, that "
                "multiply it. Change the model's first layer, or leave relevance out."
            )
        column_of[its_weights] = column
    return column_of


def _sensitivities(net: AnyModel, x: Array) -> Array:
    """(parameters,): 0 for those that affect no output. The sine stops effects cancelling."""
    gradient = jax.grad(lambda net: jnp.sum(jnp.sin(net.outputs(x))))(net)
    return ravel_pytree(gradient)[0]
