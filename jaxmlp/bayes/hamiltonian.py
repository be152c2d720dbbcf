"""Hamiltonian Monte Carlo for the parameters, with the hyperparameters updated in between.

The parameters are a position q, whose potential energy U(q) is minus the log posterior density.
Each has a standard normal momentum p, and the total energy is H = U(q) + |p|² / 2. One iteration
(Neal 1996) is:

1. `leapfrog`: simulate a trajectory, along which H would be constant if the steps were exact.
2. `metropolis_test`: accept its end, the proposal, with probability min(1, exp(-the error in H)).
3. `gibbs_scales`, `metropolis_noise`: draw new scales for the prior, and a new noise level.
4. `adaptation_gain`: during the warm-up, tune the step sizes.
5. `refresh_momentum`: replace part of the momentum with noise (Horowitz 1991).

A step of the training loop is a segment of a trajectory, not a whole one, so that a chain on a
large table can still be stopped promptly. All chains end their trajectories at the same steps, and
none waits for another.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxmlp._util import Array, Numeric, normals, trees, uniforms
from jaxmlp.bayes.draw import Draw, likelihood_of, potential_change
from jaxmlp.bayes.hyperparameters import gibbs_scales, metropolis_noise
from jaxmlp.bayes.prior import Hierarchy
from jaxmlp.bayes.step_sizes import INITIAL_LOG_FACTOR, adaptation_gain, jittered_step_sizes
from jaxmlp.core import Objective

# Leapfrog steps in a segment. More would spread the loop's overhead further, but delay a stop.
SEGMENT_STEPS = 16
# The share of the momentum that outlasts a trajectory. The weights then keep their direction
# while the scales follow them, where fresh momentum would make the two do a random walk.
MOMENTUM_PERSISTENCE = 0.8
# The error in the energy, in nats, above which a trajectory has diverged. BlackJAX uses the same.
DIVERGENCE_THRESHOLD = 1000.0
# For this first share of the warm-up, the hyperparameters are held and no momentum persists, so
# that the weights shed energy and fit the data. Scales and noise that were free to move could
# explain all the data as noise, and a chain is very slow to leave that state.
SETTLING_SHARE = 0.1
# The reference draw follows the chain for this share of the warm-up. The rest is left for tuning
# the step sizes to the final reference.
REFERENCE_SHARE = 0.6


class Trajectory(NamedTuple):
    """A trajectory under way. Arrays are (parameters,)."""

    position: Array  # half a step ahead of the momentum
    momentum: Array
    step_sizes: Array
    initial_momentum: Array


class ChainState(NamedTuple):
    trajectory: Trajectory
    log_factor: Array  # the log of the tuned factor in all the step sizes
    reference: Draw  # where the curvature is estimated
    divergences: Array  # after the warm-up


def leapfrog(objective: Objective, draw: Draw, trajectory: Trajectory) -> Trajectory:
    """One segment, under `draw`'s hyperparameters. With step sizes ε, each of its steps is

    p ← p - ε ∇U(q),  q ← q + ε p.
    """
    objective = replace(objective, likelihood=likelihood_of(draw, objective))
    step_sizes = trajectory.step_sizes

    def leapfrog_step(_: Array, point: tuple[Array, Array]) -> tuple[Array, Array]:
        position, momentum = point
        gradient_per_case = objective.gradient(replace(draw, flat=position)).flat
        momentum -= step_sizes / objective.penalty_share * gradient_per_case
        return position + step_sizes * momentum, momentum

    start = (trajectory.position, trajectory.momentum)
    position, momentum = lax.fori_loop(0, SEGMENT_STEPS, leapfrog_step, start)
    return trajectory._replace(position=position, momentum=momentum)


def metropolis_test(
    key: Array, objective: Objective, draw: Draw, trajectory: Trajectory
) -> tuple[Draw, Array, Array]:
    """The next draw, its momentum, and the error in H, which is infinite if anything overflowed.

    A rejection reverses the momentum. Since part of it persists, the chain would otherwise not
    leave the posterior invariant.
    """
    ahead, momentum, step_sizes, initial_momentum = trajectory
    proposal = replace(draw, flat=ahead - step_sizes * momentum / 2)
    kinetic_change = jnp.sum(momentum**2 - initial_momentum**2) / 2
    error = potential_change(objective, draw, proposal) + kinetic_change
    error = jnp.where(jnp.isfinite(error), error, jnp.inf)
    accepted = jnp.log(uniforms(key, "test", error)) < -error
    draw = replace(draw, flat=jnp.where(accepted, proposal.flat, draw.flat))
    return draw, jnp.where(accepted, momentum, -initial_momentum), error


def refresh_momentum(key: Array, momentum: Array, persistence: Array) -> Array:
    """p ← α p + √(1 - α²) z, for a persistence α and a standard normal z. So p stays normal."""
    kept = persistence * momentum
    return kept + jnp.sqrt(1 - persistence**2) * normals(key, "momentum", momentum)


@trees.register
@dataclass(frozen=True, eq=False)
class Hamiltonian:
    """What happens between trajectories. `progress` is of the warm-up, and above 1 after it."""

    prior: Hierarchy
    segments: Numeric  # in one trajectory
    warm_up: Numeric  # trajectories
    target_acceptance: Numeric

    def init(self, key: Array, draw: Draw) -> ChainState:
        # The first step begins by ending this trajectory, which has gone nowhere.
        step_sizes = jnp.zeros_like(draw.flat)
        momentum = normals(key, "momentum", draw.flat)
        return ChainState(
            Trajectory(draw.flat, momentum, step_sizes, initial_momentum=momentum),
            log_factor=jnp.full((), INITIAL_LOG_FACTOR, step_sizes.dtype),
            reference=draw,
            divergences=jnp.zeros((), jnp.int32),
        )

    def end(
        self, progress: Array, objective: Objective, key: Array, draw: Draw, chain: ChainState
    ) -> tuple[Draw, Array, ChainState]:
        """Steps 2 to 4 of an iteration. They give the next draw, and its momentum."""
        draw, momentum, error = metropolis_test(key, objective, draw, chain.trajectory)
        updated = metropolis_noise(key, gibbs_scales(key, draw, self.prior), self.prior, objective)
        draw = trees.select(progress < SETTLING_SHARE, draw, updated)

        acceptance = jnp.exp(-jnp.maximum(error, 0))
        change = adaptation_gain(progress, self.warm_up) * (acceptance - self.target_acceptance)
        diverged = (progress > 1) & (error > DIVERGENCE_THRESHOLD)
        divergences = chain.divergences + diverged.astype(jnp.int32)
        chain = chain._replace(log_factor=chain.log_factor + change, divergences=divergences)
        return draw, momentum, chain

    def begin(
        self,
        progress: Array,
        objective: Objective,
        key: Array,
        draw: Draw,
        momentum: Array,
        chain: ChainState,
    ) -> ChainState:
        """Step 5, and the start of the next trajectory."""
        reference = trees.select(progress < REFERENCE_SHARE, draw, chain.reference)
        step_sizes = jittered_step_sizes(key, chain.log_factor, reference, draw, objective)
        persistence = jnp.where(progress < SETTLING_SHARE, 0, MOMENTUM_PERSISTENCE)
        momentum = refresh_momentum(key, momentum, persistence)
        ahead = draw.flat + step_sizes * momentum / 2  # the leapfrog method begins with half a step
        trajectory = Trajectory(ahead, momentum, step_sizes, initial_momentum=momentum)
        return chain._replace(trajectory=trajectory, reference=reference)
