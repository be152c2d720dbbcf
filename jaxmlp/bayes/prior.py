"""Neal's hierarchical prior: groups of Gaussian parameters, each with an unknown scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxmlp._util import (
    Array,
    Numeric,
    checks,
    normals,
    pickled_as_record,
    programs,
    trees,
    uniforms,
)
from jaxmlp.core import AnyModel, per_layer

NO_COLUMN = -1  # marks a parameter that is no input column's weight
PROBE_CASES = 8  # several, so that a ReLU unit is likely to be active on at least one


@pickled_as_record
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

    def group_sums(self, values: Array) -> Array:
        """(groups,) from (parameters,)."""
        return jax.ops.segment_sum(values, self.group.astype(jnp.int32), len(self.widths))

    def gibbs_scales(self, key: Array, flat: Array, scales: Array) -> Array:
        """New scales, (parameters,), from their distribution given the parameters `flat`.

        For a group of k parameters w, the precision 1/σ² is Gamma, with the shape
        (`shape` + k) / 2 and the rate (`shape` × width² + Σ w²) / 2. A Metropolis test of
        each draw then allows for `reach`.
        """
        if self.shape is None:
            return scales
        group_sizes = self.group_sums(jnp.ones_like(flat))
        gammas, succeeded = _try_gamma(key, (self.shape + group_sizes) / 2)
        twice_rate = self.shape * self.widths**2 + self.group_sums(flat**2)
        new_scales = jnp.sqrt(twice_rate / (2 * gammas))
        group = self.group.astype(jnp.int32)
        log_chances = (scales**2 - new_scales[group] ** 2) / (2 * self.reach**2)
        accepted = jnp.log(uniforms(key, "reach", gammas))[group] < log_chances
        return jnp.where(succeeded[group] & accepted, new_scales[group], scales)

    def noise_energy(self, log_scale: Array) -> Array:
        """Minus the log prior density of the log of the noise's scale, up to a constant."""
        return self.noise_shape * (log_scale + (self.noise * jnp.exp(-log_scale)) ** 2 / 2)


def _try_gamma(key: Array, shapes: Array) -> tuple[Array, Array]:
    """Gamma variates of rate 1, by one try of Marsaglia and Tsang's (2000) rejection method.

    It also returns where the try succeeded, which is at least 19 times in 20. That chance depends
    on the shape alone, so a chain may keep its old value after a failure, and needs no loop.
    """
    z = normals(key, "gamma", shapes)
    test_uniform, shape_uniform = uniforms(key, "gamma test", jnp.stack([shapes, shapes]))
    # The method needs a shape of at least 1, so it draws for shape + 1. Its d is that less 1/3.
    d = shapes + 2 / 3
    v = (1 + z / jnp.sqrt(9 * d)) ** 3
    # A Gamma(a + 1) variate times a uniform one to the power 1 / a is Gamma(a).
    gammas = d * v * shape_uniform ** (1 / shapes)
    succeeded = jnp.log(test_uniform) < z**2 / 2 + d * (1 - v + jnp.log(v))
    return gammas, succeeded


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
