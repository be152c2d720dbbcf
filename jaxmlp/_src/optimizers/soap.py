"""The optimiser of the default ensemble: Adam in the eigenbasis of each layer's gradients.

This is the one-sided form of SOAP (Vyas et al. 2024), with decoupled weight decay. Rotating away
the correlations between a layer's inputs lets a few hundred steps do the work of thousands.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import register_dataclass

from jaxmlp._src.base.types import Array, Tree
from jaxmlp._src.model.wave_network import WaveNetwork
from jaxmlp._src.optimizers.optimizer import Optimizer, Surface

BETA1, BETA2 = 0.9, 0.97
WARM_UP = 0.05  # the share of the steps over which the step size rises; then it falls to 0
REFRESH = 40  # steps between eigendecompositions
WIDEST = 256  # a layer with more inputs gets plain Adam

dot = partial(jnp.matmul, precision="highest")


class State(NamedTuple):
    mean: Any
    square: Any
    covariances: tuple[Array | None, ...]
    bases: tuple[Array | None, ...]


def _learned(net: WaveNetwork) -> Tree:
    return net.weights, (net.biases, net.scales, net.frequencies, net.phases)


def _eigenvectors(covariance: Array) -> Array:
    ridge = 1e-7 * jnp.eye(len(covariance), dtype=covariance.dtype)
    scaled = covariance / (jnp.trace(covariance) + 1e-30) + ridge
    return jnp.linalg.eigh(scaled, symmetrize_input=False)[1]


def _rotated(bases: tuple[Array | None, ...], tree: Tree, back: bool = False) -> Tree:
    weights, rest = tree
    return tuple(
        w if q is None else dot(q if back else q.T, w) for q, w in zip(bases, weights)
    ), rest


@register_dataclass
@dataclass(frozen=True)
class Soap(Optimizer):
    steps: Any
    name = "soap"

    def init(self, params: WaveNetwork) -> State:
        zeros = jax.tree.map(jnp.zeros_like, _learned(params))
        bases = tuple(
            jnp.eye(len(w), dtype=w.dtype) if len(w) <= WIDEST else None for w in params.weights
        )
        return State(zeros, zeros, jax.tree.map(jnp.zeros_like, bases), bases)

    def step(self, params: Tree, state: Any, surface: Surface, count: Array) -> tuple[Tree, Any]:
        gradient = _learned(surface.gradient(params))
        covariances = tuple(
            None if old is None else BETA2 * old + dot(g, g.T)
            for old, g in zip(state.covariances, gradient[0])
        )
        # The count is shared by the block, so this stays a real branch under vmap.
        bases = jax.lax.cond(
            (count % REFRESH == 0) | (count == REFRESH // 4),
            lambda: jax.tree.map(_eigenvectors, covariances),
            lambda: state.bases,
        )
        mean = jax.tree.map(lambda m, g: BETA1 * m + (1 - BETA1) * g, state.mean, gradient)
        square = jax.tree.map(
            lambda v, g: BETA2 * v + (1 - BETA2) * g * g, state.square, _rotated(bases, gradient)
        )
        direction = jax.tree.map(
            lambda m, v: m * jax.lax.rsqrt(v + 1e-20), _rotated(bases, mean), square
        )
        direction = _rotated(bases, direction, back=True)

        taken = (count + 1).astype(params.scales.dtype)
        done = (taken - 0.5) / self.steps
        size = params.traits.step_size * jnp.minimum(done / WARM_UP, (1 - done) / (1 - WARM_UP))
        unbiased = size * jnp.sqrt(1 - BETA2**taken) / (1 - BETA1**taken)
        weights, rest = jax.tree.map(lambda w, d: w - unbiased * d, _learned(params), direction)
        weights = tuple(w * (1 - size * params.traits.decay) for w in weights)
        biases, scales, frequencies, phases = rest
        params = replace(
            params,
            weights=weights,
            biases=biases,
            scales=scales,
            frequencies=frequencies,
            phases=phases,
        )
        return params, State(mean, square, covariances, bases)
