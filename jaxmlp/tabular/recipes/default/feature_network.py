"""The member of the default ensemble: a perceptron on lines, steps and waves of single inputs.

Configurations differ only in arrays: their hyperparameters, their layout and their initial values.
The number of features is rounded up. So one compiled program trains them all.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import Array, Numeric, as_record, power_of_two, scramble, trees
from jaxmlp.core import AnyModel, Group, dot, transposed, xla

LINE, STEP, WAVE = 0, 1, 2  # the shapes of a feature
CUBIC_PEAK = 12**-0.5  # where t (1 - 4t²) peaks; a step rises from -CUBIC_PEAK to CUBIC_PEAK
CUBIC_GAIN = 5.196  # 3√3 to four figures, which makes the height of that peak 1
UNIT_UNIFORM_WIDTH = 12**0.5  # of a uniform distribution with sd 1
FLOAT32_BITS = 24  # in its significand
FEW_CASES = 1, 2, 3, 4  # listed, since `jax.export` has a symbol that `<` cannot compare
FEW_FEATURES = 16  # `reading_only` keeps at least this many


class Hyperparameters(NamedTuple):
    """Numbers that stay fixed while a member trains. Saved files hold them in this order."""

    step_size: Numeric
    weight_decay: Numeric  # decoupled from the gradient
    sharpness: Numeric  # a unit is a × logistic(sharpness × a): 0 is linear, 1 SiLU, 8 nearly ReLU
    dropout: Numeric = 0.0
    input_noise: Numeric = 0.0  # the sd of noise added to the inputs in training
    scale_multiplier: Numeric = 1.0  # multiplies the scales, and so how fast they learn
    scale_decay: Numeric = 0.0  # weight decay for the scales, which shuts out useless columns
    damping: Numeric = 0.0  # of the optimiser
    input_dropout: Numeric = 0.0  # how often training sets an input to 0, which is its centre
    bypass: Numeric = 0.0  # the share of the first hidden layer that skips the second: 1 is shallow


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class FeatureNetwork(AnyModel):
    """A perceptron on features that are each a function of one input, with a learned scale:

        gain × scale_multiplier × scales[scale_index] × shape(slope × x[source] + shift)

    Related numbers share an array, since every leaf adds to the time that compiling takes.
    """

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    scales: Array  # (features,), learned; the features of one column of the table share one
    lines: Array  # (2, features), fixed: slopes and shifts
    layout: Array  # (4, features), fixed: sources, scale indices, shapes and gains
    hyperparameters: Array  # the fields of `Hyperparameters`
    picks_inputs = True

    @property
    def stack_shape(self) -> tuple[int, ...]:
        return self.scales.shape[:-1]

    @property
    def is_random(self) -> bool:
        return True

    def outputs(self, x: Array, key: Array | None = None) -> jax.Array:
        """A key turns on the noise of the inputs and of the units, with one of its words each."""
        return self.outputs_after(self.first_sums(x, key), key)

    def first_sums(self, x: Array, key: Array | None = None) -> jax.Array:
        """(units, cases), without the biases."""
        sources, scale_indices, shapes, gains = jax.lax.stop_gradient(self.layout)
        slopes, shifts = jax.lax.stop_gradient(self.lines)
        sources = sources.astype(jnp.int32)
        x = _take(x, sources)
        if key is not None:  # the features of one input all see the same noise
            x = _disturbed(x, _uniform(key[0], sources, x), self._settings)
        features = _apply_shapes(slopes[:, None] * x + shifts[:, None], shapes[:, None])
        # On the weights, the scales get their gradient without one for every feature of every case.
        scales = _take(self.scales, scale_indices.astype(jnp.int32))
        factors = gains * self._settings.scale_multiplier * scales
        if key is None and features.shape[1] in FEW_CASES:  # they are fewer than the weights
            return dot(self.weights[0].T, factors[:, None] * features)
        return _weighted_sums(factors[:, None] * self.weights[0], features, key)

    def outputs_after(self, first_sums: Array, key: Array | None = None) -> jax.Array:
        settings, a = self._settings, first_sums + self.biases[0][:, None]
        z: Array | None = None
        for layer, (weights, bias) in enumerate(zip(self.weights[1:], self.biases[1:])):
            units = _swish(a, settings.sharpness)
            z = units if z is None else units + settings.bypass * (z - units)
            if key is not None:
                z = _dropout(key[1], layer, z, settings.dropout)
            a = _weighted_sums(weights, z, key) + bias[:, None]
        return jnp.asarray(a)

    @property
    def _settings(self) -> Hyperparameters:
        return Hyperparameters(*jnp.unstack(jax.lax.stop_gradient(self.hyperparameters)))

    def read_inputs(self) -> np.ndarray:
        """Of one member in NumPy: those that it has a feature of."""
        sources, _, _, gains = self.layout
        return np.unique(sources[gains != 0]).astype(int)

    def reading_only(self, inputs: np.ndarray) -> "FeatureNetwork":
        """A stack in NumPy, with only the features of these rising `inputs`, numbered from 0."""
        reads = np.isin(self.layout[:, 0], inputs) & (self.layout[:, -1] != 0)
        count = power_of_two(int(reads.sum(axis=1).max()), FEW_FEATURES)
        kept = np.argsort(~reads, axis=1, kind="stable")[:, :count]
        lines, layout = (np.take_along_axis(a, kept[:, None], 2) for a in (self.lines, self.layout))
        is_read = np.take_along_axis(reads, kept, 1)
        layout[:, 0] = np.searchsorted(inputs, layout[:, 0]) * is_read
        layout[:, -1] *= is_read
        first = self.weights[0][np.arange(len(kept))[:, None], kept]
        return replace(self, weights=(first, *self.weights[1:]), lines=lines, layout=layout)

    def with_scaled_outputs(self, factors: np.ndarray) -> "FeatureNetwork":
        """A stack with each member's outputs multiplied by its factor."""
        factors = factors.astype(self.scales.dtype)
        weights = (*self.weights[:-1], factors[:, None, None] * self.weights[-1])
        biases = (*self.biases[:-1], factors[:, None] * self.biases[-1])
        return replace(self, weights=weights, biases=biases)

    def groups(self) -> list[Group]:
        layers = range(len(self.weights))
        return [
            *(Group(layer, "weight") for layer in layers),
            *(Group(layer, "bias") for layer in layers),
            Group(0, "other"),  # the scales, which have a decay of their own
            Group(0, "fixed"),  # the lines
            Group(0, "fixed"),  # the layout
            Group(0, "fixed"),  # the hyperparameters
        ]

    def output_count(self, x: Array) -> int:
        return self.biases[-1].shape[-1]

    def unit_count(self, x: Array) -> int:
        return sum(weights.shape[-2] for weights in self.weights) + self.output_count(x)


def cubic(t: Array) -> Array:
    """On -½ to ½ it resembles a sine of period 1. XLA vectorises it, unlike the sine."""
    return CUBIC_GAIN * t * (1 - 4 * t * t)


def _apply_shapes(t: Array, shapes: Array) -> jax.Array:
    """A line is t itself. A step is the cubic, flat beyond its peaks. A wave repeats the cubic."""
    clipped = jnp.where(abs(t) < CUBIC_PEAK, t, jnp.where(t < 0, -CUBIC_PEAK, CUBIC_PEAK))
    wrapped = t - jnp.round(t)
    curves = cubic(jnp.where(shapes == WAVE, wrapped, clipped))
    return jnp.where(shapes == LINE, t, curves)


def _disturbed(x: Array, uniform: Array, hyperparameters: Hyperparameters) -> jax.Array:
    """With input dropout and noise. One draw serves both: what is kept is uniform again."""
    rate = hyperparameters.input_dropout
    noise = ((uniform - rate) * (1 / (1 - rate)) - 0.5) * UNIT_UNIFORM_WIDTH
    return jnp.where(uniform < rate, 0, x + hyperparameters.input_noise * noise)


def _swish(a: Array, sharpness: Numeric) -> jax.Array:
    """a × logistic(sharpness × a), with the logistic written as a tanh."""
    return a * (0.5 + 0.5 * jnp.tanh(0.5 * sharpness * a))


def _dropout(seed: Array, layer: int, z: Array, rate: Numeric) -> jax.Array:
    units = layer * len(z) + jnp.arange(len(z))  # numbered through all layers, of equal width
    kept = _uniform(seed, units, z) >= rate
    return jnp.where(kept, z * (1 / (1 - rate)), 0)


def _uniform(seed: Array, rows: Array, like: Array) -> jax.Array:
    """Noise from 0 to 1 in the shape of `like`, the same in rows that have the same number."""
    cases = like.shape[1]
    bits = scramble(seed, rows[:, None] * cases + jnp.arange(cases)[None])
    top_bits = (bits >> (32 - FLOAT32_BITS)).astype(jnp.int32)
    return top_bits.astype(like.dtype) / 2**FLOAT32_BITS


def _take(values: Array, rows: Array) -> jax.Array:
    """`values[rows]`, without the checks of the indices."""
    return jnp.asarray(values).at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _weighted_sums(weights: Array, z: Array, key: Array | None) -> jax.Array:
    """wᵀz. Training has its gradient by hand, since JAX's own transposes the larger factors."""
    if key is not None:
        return _trained_sums(weights, z)
    if xla.SLOW_VECTOR_PRODUCTS and weights.shape[1] == 1 and z.shape[1] not in FEW_CASES:
        return dot(jnp.tile(weights, 2).T, z)[:1]  # there, two outputs are quicker than one
    return dot(weights.T, z)


def _sums_forward(weights: Array, z: Array) -> tuple[Array, tuple[Array, Array]]:
    return dot(transposed(weights), z), (weights, z)


def _sums_backward(saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    weights, z = saved
    # Without the barrier, XLA computes g a second time, slowly, in transposing it.
    g = jax.lax.optimization_barrier(g)
    return dot(z, g.T), dot(weights, g)


_trained_sums = jax.custom_vjp(lambda weights, z: dot(weights.T, z))
_trained_sums.defvjp(_sums_forward, _sums_backward)
