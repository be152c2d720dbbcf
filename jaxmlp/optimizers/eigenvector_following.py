"""Eigenvector following: one optimiser that descends to minima, and climbs to saddles.

Let λ be an eigenvalue of the Hessian, and g the gradient's component along its eigenvector.
Steepest descent on the local quadratic model moves along that eigenvector, in time t, by

    s(t) = -g (1 - exp(-λ t)) / λ.

Each step takes the longest time for which s stays within a trust region. So the steps keep to the
path of steepest descent, and to its basin, and near a minimum they become Newton's, -g / λ.
Climbing along one eigenvector while descending along the others leads to a saddle of index 1.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxmlp._util import Array, Numeric
from jaxmlp.core import AnyModel, Net, Objective, Optimizer, dot
from jaxmlp.optimizers import lapack
from jaxmlp.optimizers.curvature import hessian_matrix
from jaxmlp.optimizers.stationarity import rounding

# The times to try, longest first, in units of radius / |g|. Trying all at once needs no loop.
FLOW_TIMES = 0.5 ** np.arange(-9, 7)
MAX_FLOW_TIME = 1e12  # over the largest |λ|; longer times would magnify the rounding of small λ
NEGATIVE_EIGENVALUE = 1e-10  # relative to the largest |λ|; anything nearer zero may be rounding
MAX_EXPONENT = 50  # keeps exp(-λ t) finite where λ < 0
TINY = 1e-100  # in place of a zero that would be divided by

# The trust region. The model's error is measured against the size of the changes it predicts.
ACCEPTABLE_ERROR = 0.5  # with more, the step is rejected and the radius shrinks
SMALL_ERROR = 0.1  # with less, the radius grows
GROW_FACTOR = 2
SHRINK_FACTOR = 3
ROUNDINGS = 8  # a change of the loss within so many roundings says nothing
MIN_CHANGE = 1e-30  # the same, for a loss of zero
STALLED_STEPS = 4  # in a row, that predict no change beyond rounding, mean convergence


class State(NamedTuple):
    uphill: Array  # the eigenvector that was climbed last
    radius: Array  # of the trust region
    stalled_steps: Array


class EigenvectorFollowing(Optimizer[State]):
    """No step is longer than `max_step`. It first climbs along `uphill`; if that is 0, never."""

    max_step: Numeric = 1.0
    uphill: Numeric = 0.0

    name = "eigenvector_following"
    converges = jacobians = True
    descends = False

    def init(self, key: Array, net: AnyModel) -> State:
        flat, _ = ravel_pytree(net)
        uphill = jnp.broadcast_to(self.uphill, flat.shape)
        return State(uphill, jnp.asarray(self.max_step), jnp.zeros((), jnp.int32))

    def step(self, key: Array, net: Net, state: State, objective: Objective) -> tuple[Net, State]:
        flat, unravel = ravel_pytree(net)
        loss, gradient = objective.value_and_gradient(net)
        eigenvalues, eigenvectors = lapack.eigh(hessian_matrix(objective, net))

        # Up to the trial, vectors are in the basis of the eigenvectors.
        g, overlaps = dot(jnp.stack([ravel_pytree(gradient)[0], state.uphill]), eigenvectors)
        followed = _eigenvector_to_follow(eigenvalues, overlaps)
        climbs = (jnp.arange(len(flat)) == followed) & (state.uphill != 0).any()
        step = _flow_step(g, eigenvalues, climbs, state.radius)
        trial = flat + dot(eigenvectors, step)

        # Climbing and descending can cancel, so the error is judged against the terms' sizes.
        predicted = g * step + eigenvalues * step**2 / 2
        size = jnp.sum(abs(predicted))
        noise = ROUNDINGS * rounding(loss) + MIN_CHANGE
        error = abs(objective.value(unravel(trial)) - loss - jnp.sum(predicted)) - noise
        accept = error <= ACCEPTABLE_ERROR * size

        radius = jnp.where(error <= SMALL_ERROR * size, GROW_FACTOR * state.radius, state.radius)
        radius = jnp.where(accept, radius, jnp.linalg.norm(step) / SHRINK_FACTOR)
        state = State(
            uphill=jnp.where(climbs.any(), eigenvectors[:, followed], 0),
            radius=jnp.clip(radius, TINY, self.max_step),
            stalled_steps=jnp.where(size > noise, 0, state.stalled_steps + 1),
        )
        return unravel(jnp.where(accept, trial, flat)), state

    def converged(self, state: State) -> Array:
        return state.stalled_steps >= STALLED_STEPS


def _eigenvector_to_follow(eigenvalues: Array, overlaps: Array) -> Array:
    """Of those that curve down, or else of all, the one most like the last that was climbed."""
    negative = eigenvalues < -NEGATIVE_EIGENVALUE * abs(eigenvalues).max()
    eligible = negative | ~negative.any()
    return jnp.argmax(jnp.where(eligible, abs(overlaps), -1))


def _flow_step(g: Array, eigenvalues: Array, climbs: Array, radius: Array) -> Array:
    """s(t) at the longest time that stays within `radius`. To climb, λ is |λ| and s is -s."""
    times = radius / (jnp.linalg.norm(g) + TINY) * FLOW_TIMES
    times = jnp.minimum(times, MAX_FLOW_TIME / abs(eigenvalues).max())
    rates = jnp.where(climbs, abs(eigenvalues), eigenvalues)
    rates = jnp.where(abs(rates) < TINY, TINY, rates)[None]
    steps = jnp.expm1(jnp.minimum(-rates * times[:, None], MAX_EXPONENT)) * (g[None] / rates)
    too_long = jnp.sum(jnp.sum(steps**2, axis=1) > radius**2)
    step = jnp.where(climbs, -1, 1) * steps[jnp.minimum(too_long, len(FLOW_TIMES) - 1)]
    # Even the shortest time can go too far.
    return step * jnp.minimum(1, radius / jnp.linalg.norm(step))
