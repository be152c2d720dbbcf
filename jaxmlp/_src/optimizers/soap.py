"""The optimiser of the default ensemble: Adam in the eigenbasis of each layer's gradients.

This is the one-sided form of SOAP (Vyas et al. 2024), with decoupled weight decay. Rotating away
the correlations between a layer's inputs makes short schedules fit precisely.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxmlp._src.base import trees
from jaxmlp._src.base.types import Array, Tree
from jaxmlp._src.model.network import dot
from jaxmlp._src.model.wave_network import Traits, WaveNetwork
from jaxmlp._src.optimizers.optimizer import Optimizer, Surface

BETA1, BETA2 = 0.9, 0.97
WARM_UP = 0.05  # the share of the steps over which the step size rises; then it falls to 0
REFRESH = 40  # steps between eigendecompositions
# Inputs are rotated in bands of at most this many. The cost is then linear in their number, and
# LAPACK starts no threads of its own, which would fight with the scheduler's.
BAND = 64


class State(NamedTuple):
    mean: tuple[Array, ...]  # rotated, for each layer; and then for all other parameters
    square: tuple[Array, ...]
    covariances: tuple[Array, ...]  # (bands, inputs, inputs)
    bases: tuple[Array, ...]  # eigenvectors in rows


def _banded(weights: Array) -> Array:
    bands = -(-len(weights) // BAND)
    return jnp.pad(weights, ((0, -len(weights) % bands), (0, 0))).reshape(
        bands, -1, weights.shape[1]
    )


def _others(net: WaveNetwork) -> tuple[Array, Any]:
    return ravel_pytree((net.biases, net.scales, net.frequencies, net.phases))


def _eigenvectors(covariance: Array) -> Array:
    ridge = 1e-7 * jnp.eye(len(covariance), dtype=covariance.dtype)
    scaled = covariance / (jnp.trace(covariance) + 1e-30) + ridge
    return jax.lax.linalg.eigh(scaled, symmetrize_input=False)[0].T


def _refreshed(state: State) -> State:
    bases = tuple(jax.lax.map(_eigenvectors, bands) for bands in state.covariances)
    mean = (dot(new, dot(old.mT, m)) for new, old, m in zip(bases, state.bases, state.mean))
    return state._replace(mean=(*mean, state.mean[-1]), bases=bases)


@trees.register
@dataclass(frozen=True)
class Soap(Optimizer):
    steps: Any
    name = "soap"

    def init(self, params: WaveNetwork) -> State:
        zeros = tuple(map(jnp.zeros_like, (*map(_banded, params.weights), _others(params)[0])))
        blank = tuple(jnp.zeros((*z.shape[:2], z.shape[1]), z.dtype) for z in zeros[:-1])
        return State(zeros, zeros, blank, blank)

    def step(self, params: Tree, state: Any, surface: Surface, count: Array) -> tuple[Tree, Any]:
        gradient = surface.gradient(params)
        layers = tuple(map(_banded, gradient.weights))
        covariances = tuple(BETA2 * old + dot(g, g.mT) for old, g in zip(state.covariances, layers))
        state = state._replace(covariances=covariances)
        # The count is shared by the block, so this stays a real branch under vmap.
        due = (count % REFRESH == 0) | (count == REFRESH // 4)
        state = jax.lax.cond(due, _refreshed, lambda state: state, state)

        rotated = (*map(dot, state.bases, layers), _others(gradient)[0])
        mean = tuple(BETA1 * m + (1 - BETA1) * g for m, g in zip(state.mean, rotated))
        square = tuple(BETA2 * v + (1 - BETA2) * g * g for v, g in zip(state.square, rotated))

        traits, taken = Traits(*params.traits), (count + 1).astype(params.scales.dtype)
        done = (taken - 0.5) / self.steps
        size = traits.step_size * jnp.minimum(done / WARM_UP, (1 - done) / (1 - WARM_UP))
        unbiased = size * jnp.sqrt(1 - BETA2**taken) / (1 - BETA1**taken)
        *moves, move = (unbiased * m * jax.lax.rsqrt(v + 1e-20) for m, v in zip(mean, square))

        weights = tuple(
            (1 - size * traits.decay) * w - dot(basis.mT, m).reshape(-1, w.shape[1])[: len(w)]
            for w, basis, m in zip(params.weights, state.bases, moves)
        )
        flat, unravel = _others(params)
        others = dict(zip(("biases", "scales", "frequencies", "phases"), unravel(flat - move)))
        return replace(params, weights=weights, **others), state._replace(mean=mean, square=square)
