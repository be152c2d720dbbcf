"""The parts of format 1 that no migration can turn into today's objects. They stay as classes."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxmlp._util import Array, as_record, trees
from jaxmlp.core import AnyModel, affine


def _cubic(t: Array) -> Array:
    """Format 1's stand-in for a sine of period 1, on -½ to ½. The factor, 3√3, makes its peak 1."""
    return 5.196 * t * (1 - 4 * t * t)


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class WaveNetwork(AnyModel):
    """The member of its default ensembles. It only predicts."""

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    scales: Array  # (inputs,)
    frequencies: Array  # (measurements, waves); the measurements are the first inputs
    phases: Array
    traits: Array  # (6,), of which two matter after training

    @property
    def stack_shape(self) -> tuple[int, ...]:
        return self.scales.shape[:-1]

    def outputs(self, x: Array, key: Array | None = None) -> jax.Array:
        measured = len(self.frequencies)
        amplitude, sharpness = self.traits[2:4]
        turns = self.frequencies[:, :, None] * x[:measured, None] + self.phases[:, :, None]
        waves = _cubic(turns - jnp.round(turns)) * (amplitude * self.scales[:measured, None, None])
        z = jnp.concatenate([self.scales[:, None] * x, waves.reshape(-1, x.shape[1])])
        for weights, bias in zip(self.weights[:-1], self.biases[:-1]):
            a = affine(weights, bias, z)
            z = a * (0.5 + 0.5 * jnp.tanh(0.5 * sharpness * a))
        return affine(self.weights[-1], self.biases[-1], z)

    def output_count(self, x: Array) -> int:
        return self.biases[-1].shape[-1]
