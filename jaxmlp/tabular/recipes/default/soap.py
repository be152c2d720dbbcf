"""The optimiser of the default ensemble: Adam in the eigenbasis of each layer's gradients.

This is the one-sided form of SOAP (Vyas et al. 2024), with decoupled weight decay. Rotating away
the correlations between a layer's inputs makes short schedules fit precisely. For a layer whose
gradient G has shape (inputs, outputs), a step is:

    L ← β₂ L + G Gᵀ                            the covariance, from a sample of the steps
    Q ← the eigenvectors of L, in rows         now and then
    M ← β₁ M + (1 - β₁) Q G                    Adam's moments, of the rotated gradient
    V ← β₂ V + (1 - β₂) (Q G)²
    W ← (1 - η decay) W - η Qᵀ (M / √V)        η is the step size; M and V are bias-corrected

The output layer, and all that is no weight, get the same steps without the rotation.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxmlp._util import Array, Numeric, trees
from jaxmlp.core import AnyModel, Likelihood, Net, Objective, Optimizer, dot, transposed
from jaxmlp.optimizers import eigh

BETA1 = 0.9  # Adam's usual value
BETA2 = 0.97  # a memory of about 30 steps, where Adam's usual 1,000 would outlast a short schedule
WARM_UP = 0.05  # the share of the steps over which the step size rises; then it falls to 0
# Neighbouring gradients are much alike, so the covariance takes only one in so many.
SAMPLE_EVERY = 4
# Steps between eigendecompositions, each of which costs as much as a step.
REFRESH_EVERY = 80
# The first basis rests on one gradient, so it is also refreshed at these early steps.
EARLY_REFRESHES = (12, 40)
# Inputs are rotated in bands of this many. The cost is then linear in their number.
BAND = 64
# Added to the diagonal of a covariance of trace 1, which may be singular. About float32's epsilon.
RIDGE = 1e-7
# These two only prevent 0 / 0, where a gradient has always been zero.
TRACE_EPSILON = 1e-30
ADAM_EPSILON = 1e-20
# Adam's own M² is at most so many times V. In a new basis, M can meet a V of nearly 0.
MOST_MEAN_SQUARED = (1 - BETA1) ** 2 / ((1 - BETA2) * (1 - BETA1**2 / BETA2))


class State(NamedTuple):
    mean: tuple[Array, Array]  # M of the bands, and of all other parameters
    square: tuple[Array, Array]  # V, likewise
    covariances: Array  # L: (bands, BAND, BAND)
    bases: Array  # Q, likewise


def _split(net: AnyModel) -> tuple[Array, Array]:
    """The hidden layers' weights as (bands, BAND, outputs), and all else that learns as a vector.

    It is two arrays, since each kernel takes time to compile. The layers must have one width.
    """
    padded, others = [], []
    for leaf, group in zip(jax.tree.leaves(net), net.groups()):
        if group.role == "weight" and group.layer < net.layer_count - 1:
            padded.append(jnp.pad(leaf, ((0, -len(leaf) % BAND), (0, 0))))
        elif group.role != "fixed":
            others.append(leaf.ravel())
    return jnp.concatenate(padded).reshape(-1, BAND, padded[0].shape[1]), jnp.concatenate(others)


def _eigenvectors(covariance: Array) -> Array:
    """In rows."""
    ridge = RIDGE * jnp.eye(len(covariance), dtype=covariance.dtype)
    scaled = covariance / (jnp.trace(covariance) + TRACE_EPSILON) + ridge
    return eigh(scaled)[1].T


def _refresh_is_due(count: Array) -> Array:
    due = count % REFRESH_EVERY == 0
    for early in EARLY_REFRESHES:
        due |= count == early
    return due


def _refresh_bases(covariances: Array, old: Array, mean: Array) -> tuple[Array, Array]:
    """M is rotated into the new bases. V cannot be, and catches up over the next steps."""
    bases = jax.lax.map(_eigenvectors, covariances)
    return bases, dot(bases, dot(old.mT, mean))


def _update_bases(state: State, gradient: Array, count: Array) -> State:
    covariances = jax.lax.cond(
        count % SAMPLE_EVERY == 0,
        lambda: BETA2**SAMPLE_EVERY * state.covariances + dot(gradient, gradient.mT),
        lambda: state.covariances,
    )
    bases, mean = jax.lax.cond(
        _refresh_is_due(count),
        lambda: _refresh_bases(covariances, state.bases, state.mean[0]),
        lambda: (state.bases, state.mean[0]),
    )
    return State((mean, state.mean[1]), state.square, covariances, bases)


def _update_moments(state: State, gradients: tuple[Array, Array]) -> State:
    mean = jax.tree.map(lambda m, g: BETA1 * m + (1 - BETA1) * g, state.mean, gradients)
    square = jax.tree.map(lambda v, g: BETA2 * v + (1 - BETA2) * g * g, state.square, gradients)
    return state._replace(mean=mean, square=square)


class Clipped(Likelihood):
    """For gradients: no case's is above a limit. For a Gaussian, they are those of Huber's loss."""

    likelihood: Likelihood
    steepest: Numeric  # the most that an output's derivative can be, for any one case

    def loss(self, f: Array, y: Array) -> Array:
        slopes = jax.grad(lambda f: jnp.sum(self.likelihood.loss(f, y)))(jax.lax.stop_gradient(f))
        factor = jnp.minimum(self.steepest / jnp.max(abs(slopes)), 1)
        return factor * self.likelihood.loss(f, y)

    def target_count(self, outputs: int) -> int:
        return self.likelihood.target_count(outputs)


class Soap(Optimizer[State]):
    steps: Numeric  # the length of the schedule
    step_size: Numeric  # at its peak
    decay: Numeric  # of the weights
    other_decay: Numeric = 0.0  # of what is neither weight nor bias
    # How far V is shrunk towards its mean. At 0 the steps are Adam's. Larger values bring them
    # nearer to plain descent, which learns weak directions last and so fits less of the noise.
    damping: Numeric = 0.0
    steepest: Numeric | None = None  # it descends the loss as `Clipped` at this
    name = "soap"

    def init(self, key: Array, net: AnyModel) -> State:
        bands, others = map(jnp.zeros_like, jax.eval_shape(_split, net))
        matrices = jnp.zeros((len(bands), BAND, BAND), bands.dtype)
        return State((bands, others), (bands, others), matrices, matrices)

    def step(self, key: Array, net: Net, state: State, objective: Objective) -> tuple[Net, State]:
        if self.steepest is not None:
            objective = replace(objective, likelihood=Clipped(objective.likelihood, self.steepest))
        count = jnp.asarray(objective.step)
        bands, others = _split(objective.gradient(net))
        state = _update_bases(state, bands, count)
        state = _update_moments(state, (dot(state.bases, bands), others))

        steps_taken = (count + 1).astype(trees.float_type(net))
        step_size = self._scheduled_step_size(steps_taken)
        band_update, other_update = self._adam_updates(state, step_size, steps_taken)
        # `_split` only moves numbers, so its transpose moves them back.
        joined = jax.linear_transpose(_split, net)
        updates = jax.tree.leaves(joined((dot(transposed(state.bases), band_update), other_update)))

        decays = {"weight": self.decay, "bias": 0, "other": self.other_decay}
        leaves, structure = jax.tree.flatten(net)
        for i, group in enumerate(net.groups()):
            if group.role != "fixed":
                leaves[i] = (1 - step_size * decays[group.role]) * leaves[i] - updates[i]
        return jax.tree.unflatten(structure, leaves), state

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
            square = jnp.maximum(square, mean**2 / MOST_MEAN_SQUARED)
            typical = square.mean(axis=(1, 2) if square.ndim > 1 else 0, keepdims=True)  # by band
            damped = (square + self.damping * typical) / (1 + self.damping)
            updates.append(corrected * mean * jax.lax.rsqrt(damped + ADAM_EPSILON))
        return updates
