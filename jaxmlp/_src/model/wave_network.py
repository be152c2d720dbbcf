"""The member of the default ensemble: a perceptron with learned input scales and waves.

Kinds of member differ only in their `Traits` and starting values, so one program trains them all.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import register_dataclass

from jaxmlp._src.base.keys import scramble
from jaxmlp._src.base.types import Array
from jaxmlp._src.model.network import affine


class Traits(NamedTuple):
    """Numbers that stay fixed while a member trains."""

    step_size: Any
    decay: Any  # decoupled weight decay
    amplitude: Any  # of the waves; 0 switches them off
    sharpness: Any  # a unit is a × logistic(sharpness × a): 1 is SiLU, and 8 is nearly ReLU
    dropout: Any
    jitter: Any  # the sd of noise added to the inputs


@register_dataclass
@dataclass(frozen=True, eq=False)
class WaveNetwork:
    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    scales: Array  # (inputs,)
    frequencies: Array  # (measurements, waves); the measurements are the first inputs
    phases: Array
    traits: Array  # the values of a Traits, as one array, which compiles faster than six


def wave(turns: Array) -> Array:
    """A cubic with period 1 that resembles half a sine. XLA vectorises it, unlike the sine."""
    t = turns - jnp.round(turns)
    return 5.196 * t * (1 - 4 * t * t)


def _uniform(seed: Array, like: Array) -> Array:
    bits = scramble(seed, jnp.arange(like.size, dtype=jnp.uint32).reshape(like.shape))
    return (bits >> 8).astype(jnp.int32).astype(like.dtype) / 2**24


def wave_outputs(net: WaveNetwork, x: Array, seed: Array | None) -> Array:
    """Outputs (outputs, cases) from inputs (inputs, cases). A seed turns on jitter and dropout."""
    traits = Traits(*jax.lax.stop_gradient(net.traits))
    if seed is not None:
        x = x + traits.jitter * 12**0.5 * (_uniform(seed, x) - 0.5)
    measured = len(net.frequencies)
    waves = wave(net.frequencies[:, :, None] * x[:measured, None] + net.phases[:, :, None])
    waves *= traits.amplitude * net.scales[:measured, None, None]
    z = jnp.concatenate([net.scales[:, None] * x, waves.reshape(-1, x.shape[1])])
    for layer, (weights, bias) in enumerate(zip(net.weights[:-1], net.biases[:-1])):
        a = affine(weights, bias, z)
        z = a * (0.5 + 0.5 * jnp.tanh(0.5 * traits.sharpness * a))
        if seed is not None:
            kept = _uniform(scramble(~seed, layer), z) >= traits.dropout
            z = jnp.where(kept, z * (1 / (1 - traits.dropout)), 0)
    return affine(net.weights[-1], net.biases[-1], z)
