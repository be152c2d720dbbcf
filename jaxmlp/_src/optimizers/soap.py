"""The optimiser of the default ensemble: Adam in the eigenbasis of each layer's gradients.

This is the one-sided form of SOAP (Vyas et al. 2024), with decoupled weight decay. Rotating away
the correlations between a layer's inputs makes short schedules fit precisely. For a layer whose
gradient G has shape (inputs, outputs), a step is:

    L ← β₂ L + G Gᵀ                            the covariance
    Q ← the eigenvectors of L, in rows         now and then
    M ← β₁ M + (1 - β₁) Q G                    Adam's moments, of the rotated gradient
    V ← β₂ V + (1 - β₂) (Q G)²
    W ← (1 - η decay) W - η Qᵀ (M / √V)        η is the step size; M and V are bias-corrected

Parameters that are not weights get the same steps without the rotation.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxmlp._src.base import trees
from jaxmlp._src.base.types import Array, Numeric
from jaxmlp._src.core.descent import Net, Optimizer
from jaxmlp._src.core.network import AnyModel
from jaxmlp._src.core.objective import Objective
from jaxmlp._src.core.xla import dot

BETA1 = 0.9  # Adam's usual value
BETA2 = 0.97  # a memory of about 30 steps, where Adam's usual 1,000 would outlast a short schedule
WARM_UP = 0.05  # the share of the steps over which the step size rises; then it falls to 0
# Steps between eigendecompositions, each of which costs as much as several steps.
REFRESH_EVERY = 80
# The first basis rests on one gradient, so it is also refreshed at these early steps.
EARLY_REFRESHES = (10, 40)
# Inputs are rotated in bands of at most this many. The cost is then linear in their number.
MAX_BAND = 64
# Added to the diagonal of a covariance of trace 1, which may be singular. About float32's epsilon.
RIDGE = 1e-7
# These two only prevent 0 / 0, where a gradient has always been zero.
TRACE_EPSILON = 1e-30
ADAM_EPSILON = 1e-20


class State(NamedTuple):
    mean: tuple[Array, ...]  # M for each layer, in bands; and last, for all other parameters
    square: tuple[Array, ...]  # V, likewise
    covariances: tuple[Array, ...]  # L for each layer: (bands, band size, band size)
    bases: tuple[Array, ...]  # Q, likewise


def _weight_matrices(net: AnyModel) -> list[Array]:
    """Each weight as (inputs, outputs); a convolution's other axes count as inputs."""
    leaves = zip(jax.tree.leaves(net), net.groups())
    weights = [leaf for leaf, group in leaves if group.role == "weight"]
    return [leaf.reshape(-1, leaf.shape[-1] if leaf.ndim else 1) for leaf in weights]


def _ravel_others(net: AnyModel) -> tuple[Array, Callable[[Array], list[Array]]]:
    """The trained parameters that are not weights, as one vector; and the way back."""
    leaves = zip(jax.tree.leaves(net), net.groups())
    return ravel_pytree([leaf for leaf, group in leaves if group.role in ("bias", "other")])


def _to_bands(matrix: Array) -> Array:
    """From (inputs, outputs) to (bands, band size, outputs), padded with zeros."""
    inputs, outputs = matrix.shape
    bands = (inputs + MAX_BAND - 1) // MAX_BAND
    padding = -inputs % bands
    return jnp.pad(matrix, ((0, padding), (0, 0))).reshape(bands, -1, outputs)


def _from_bands(banded: Array, like: Array) -> Array:
    inputs, outputs = like.shape
    return banded.reshape(-1, outputs)[:inputs]


def _eigenvectors(covariance: Array) -> Array:
    """In rows."""
    ridge = RIDGE * jnp.eye(len(covariance), dtype=covariance.dtype)
    scaled = covariance / (jnp.trace(covariance) + TRACE_EPSILON) + ridge
    vectors, _ = jax.lax.linalg.eigh(scaled, symmetrize_input=False)
    return vectors.T


def _refresh_is_due(count: Array) -> Array:
    due = count % REFRESH_EVERY == 0
    for early in EARLY_REFRESHES:
        due |= count == early
    return due


def _refresh_bases(state: State) -> State:
    """M is rotated into the new bases. V cannot be, and catches up over the next steps."""
    bases = tuple(jax.lax.map(_eigenvectors, bands) for bands in state.covariances)
    *layer_means, other_mean = state.mean
    rotated = [dot(new, dot(old.mT, m)) for new, old, m in zip(bases, state.bases, layer_means)]
    return state._replace(mean=(*rotated, other_mean), bases=bases)


def _update_bases(state: State, gradients: list[Array], count: Array) -> State:
    pairs = zip(state.covariances, gradients)
    state = state._replace(covariances=tuple(BETA2 * old + dot(g, g.mT) for old, g in pairs))
    return jax.lax.cond(_refresh_is_due(count), _refresh_bases, lambda state: state, state)


def _update_moments(state: State, gradients: list[Array]) -> State:
    mean = tuple(BETA1 * m + (1 - BETA1) * g for m, g in zip(state.mean, gradients))
    square = tuple(BETA2 * v + (1 - BETA2) * g * g for v, g in zip(state.square, gradients))
    return state._replace(mean=mean, square=square)


@trees.register
@dataclass(frozen=True)
class Soap(Optimizer[State]):
    steps: Numeric  # the length of the schedule
    step_size: Numeric  # at its peak
    decay: Numeric  # of the weights
    other_decay: Numeric = 0.0  # of what is neither weight nor bias
    # How far V is shrunk towards its mean. At 0 the steps are Adam's. Larger values bring them
    # nearer to plain descent, which learns weak directions last and so fits less of the noise.
    damping: Numeric = 0.0
    name = "soap"

    def init(self, key: Array, net: AnyModel) -> State:
        layers = [_to_bands(matrix) for matrix in _weight_matrices(net)]
        others, _ = _ravel_others(net)
        moments = tuple(jnp.zeros_like(part) for part in (*layers, others))
        matrices = []
        for layer in layers:
            bands, band_size, _ = layer.shape
            matrices.append(jnp.zeros((bands, band_size, band_size), layer.dtype))
        return State(moments, moments, covariances=tuple(matrices), bases=tuple(matrices))

    def step(self, key: Array, net: Net, state: State, objective: Objective) -> tuple[Net, State]:
        gradient = objective.gradient(net)
        count = jnp.asarray(objective.step)
        layer_gradients = [_to_bands(matrix) for matrix in _weight_matrices(gradient)]
        state = _update_bases(state, layer_gradients, count)

        rotated = [dot(basis, g) for basis, g in zip(state.bases, layer_gradients)]
        other_gradient, _ = _ravel_others(gradient)
        state = _update_moments(state, [*rotated, other_gradient])

        steps_taken = (count + 1).astype(trees.float_type(net))
        step_size = self._scheduled_step_size(steps_taken)
        *layer_updates, other_update = self._adam_updates(state, step_size, steps_taken)

        weights = (
            (1 - step_size * self.decay) * matrix - _from_bands(dot(basis.mT, update), matrix)
            for matrix, basis, update in zip(_weight_matrices(net), state.bases, layer_updates)
        )
        others, unravel = _ravel_others(net)
        return self._rebuild(net, weights, unravel(others - other_update), step_size), state

    def _scheduled_step_size(self, steps_taken: Array) -> Array:
        """A linear rise and fall, read at the middle of the step so that no step has size 0."""
        progress = (steps_taken - 0.5) / self.steps
        rising = progress / WARM_UP
        falling = (1 - progress) / (1 - WARM_UP)
        return self.step_size * jnp.minimum(rising, falling)

    def _adam_updates(self, state: State, step_size: Array, steps_taken: Array) -> list[Array]:
        """η M / √V for each pair of moments, corrected for their having started at zero."""
        corrected = step_size * jnp.sqrt(1 - BETA2**steps_taken) / (1 - BETA1**steps_taken)
        updates = []
        for mean, square in zip(state.mean, state.square):
            damped = (square + self.damping * square.mean()) / (1 + self.damping)
            updates.append(corrected * mean * jax.lax.rsqrt(damped + ADAM_EPSILON))
        return updates

    def _rebuild(
        self, net: Net, weights: Iterable[Array], others: Iterable[Array], step_size: Array
    ) -> Net:
        """`net` with these new parameters, of which those in the role "other" are yet to decay."""
        weights, others = iter(weights), iter(others)
        leaves = []
        for old, group in zip(jax.tree.leaves(net), net.groups()):
            if group.role == "weight":
                leaves.append(next(weights).reshape(old.shape))
            elif group.role == "bias":
                leaves.append(next(others))
            elif group.role == "other":
                leaves.append(next(others) - step_size * self.other_decay * old)
            else:
                leaves.append(old)
        return jax.tree.unflatten(jax.tree.structure(net), leaves)
