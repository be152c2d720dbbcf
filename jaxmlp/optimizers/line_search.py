"""A Wolfe line search in which every trial is one step of the shared loop.

Let φ(α) be the objective at a step length α along the search direction, and φ'(α) its slope.
The search ends at a length that meets the strong Wolfe conditions (Nocedal and Wright, Numerical
Optimization, chapter 3):

    φ(α) ≤ φ(0) + c₁ α φ'(0)      the Armijo condition: the objective falls enough
    |φ'(α)| ≤ c₂ |φ'(0)|          the curvature condition: the slope has flattened enough

An inner loop would, under `vmap`, make every member wait for the longest search in its block.

Gradients, directions, moves and memory are in the units of `convergence.scale`, so that a method
sees a problem that is well scaled.
"""

from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeAlias

import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxmlp._util import Array, trees
from jaxmlp.core import AnyModel, Check, Net, Objective
from jaxmlp.optimizers.convergence import Convergence, Convergent, initial_convergence
from jaxmlp.optimizers.curvature import affordable_fisher
from jaxmlp.optimizers.stationarity import rounding

Memory: TypeAlias = Any  # what a method remembers of earlier steps, as a pytree of its own

WOLFE_C1 = 1e-4  # Nocedal and Wright's value
# The Armijo condition forgives this many rounding errors. Near an optimum, differences of the
# objective are all rounding, and the curvature condition alone must decide.
ARMIJO_SLACK = 8
# After this many trials the Armijo condition is enough, since at a kink the slope never flattens.
MAX_CURVATURE_TRIALS = 6

# Where in its bracket a trial may lie. Keeping off both ends makes every trial shrink the bracket.
MIN_FRACTION = 0.05
MAX_FRACTION = 0.9
# Where it lies if the slopes give no estimate, as after an overflow: well back from the far end.
BACKTRACK_FRACTION = 0.25
# With no bracket yet, how far a trial goes beyond the last, as a multiple of the last advance.
# The lower limit ensures progress. The upper one guards against slopes that are nearly equal.
MIN_EXTRAPOLATION = 0.1
MAX_EXTRAPOLATION = 8

# A review costs several steps, so after the early ones members wait for an interval and share it.
EARLY_STEPS, REVIEW_EVERY = 120, 40


def inner(a: Array, b: Array) -> Array:
    return jnp.sum(a * b, axis=-1)


class Search(NamedTuple):
    """A search along `direction` for a step length in the bracket from `low` to `high`."""

    direction: Array
    length: Array  # α of the next trial
    low: Array
    low_slope: Array  # φ'(low)
    high: Array  # infinite until a trial has gone too far
    high_slope: Array
    trials: Array


class Move(NamedTuple):
    """An accepted trial, from which a method chooses its next direction."""

    step: Array  # s, the change in the parameters
    gradient: Array  # at the new point
    gradient_change: Array  # y
    direction: Array


class State(NamedTuple):
    value: Array  # the objective at the current point; infinite before the first step
    gradient: Array
    search: Search
    memory: Memory
    convergence: Convergence


def _new_search(direction: Array, length: Array, gradient: Array) -> Search:
    slope = inner(gradient, direction)
    zero = jnp.zeros_like(slope)
    return Search(
        direction,
        length,
        low=zero,
        low_slope=slope,
        high=zero + jnp.inf,
        high_slope=zero,
        trials=jnp.zeros((), jnp.int32),
    )


def _steepest_descent(gradient: Array, rescaled: Array) -> Search:
    """A search against the gradient.

    Its first trial moves by a distance of at most 1, unless the curvature has been scaled to 1.
    """
    length = jnp.where(rescaled, 1, 1 / jnp.maximum(jnp.linalg.norm(gradient), 1))
    return _new_search(-gradient, length, gradient)


def _armijo_condition(value: Array, start: State, start_slope: Array) -> Array:
    bound = start.value + WOLFE_C1 * start.search.length * start_slope
    return value <= bound + ARMIJO_SLACK * rounding(start.value, start.convergence.size)


def _interpolate(low: Array, low_slope: Array, high: Array, high_slope: Array) -> Array:
    """The secant method inside a bracket: the length at which a linear slope would be zero."""
    fraction = jnp.where(high_slope > 0, low_slope / (low_slope - high_slope), BACKTRACK_FRACTION)
    return low + jnp.clip(fraction, MIN_FRACTION, MAX_FRACTION) * (high - low)


def _extrapolate(search: Search, slope: Array) -> Array:
    """The secant method beyond a trial that was too short, and had this `slope`."""
    flattening = slope > search.low_slope
    multiple = jnp.where(flattening, slope / (search.low_slope - slope), jnp.inf)
    multiple = jnp.clip(multiple, MIN_EXTRAPOLATION, MAX_EXTRAPOLATION)
    return search.length + multiple * (search.length - search.low)


def _next_trial(search: Search, decreased: Array, slope: Array) -> Search:
    """Make a rejected trial one end of the bracket, and choose the next length."""
    trial = (search.length, slope)
    too_short = decreased & (slope < 0)
    low, low_slope = trees.select(too_short, trial, (search.low, search.low_slope))
    high, high_slope = trees.select(too_short, (search.high, search.high_slope), trial)
    inside = _interpolate(low, low_slope, high, high_slope)
    beyond = _extrapolate(search, slope)
    length = jnp.where(jnp.isfinite(high), inside, beyond)
    return Search(search.direction, length, low, low_slope, high, high_slope, search.trials + 1)


class LineSearch(Convergent[State]):
    """Subclasses choose the directions."""

    wolfe_c2: ClassVar[float] = 0.9  # Nocedal and Wright's value for quasi-Newton methods
    # Trials before a direction is given up. It leaves several with the Armijo condition alone.
    restart_after: ClassVar[int] = 12

    def initial_memory(self, flat: Array) -> Memory:
        return ()

    def next_direction(self, memory: Memory, move: Move) -> tuple[Array, Array, Memory]:
        """The next direction, the step length to try first, and what to remember."""
        raise NotImplementedError

    def curvature_condition(self, slope: Array, start_slope: Array, trials: Array) -> Array:
        """Whether a trial that meets the Armijo condition ends the search."""
        flat_enough = jnp.abs(slope) <= -self.wolfe_c2 * start_slope
        return flat_enough | (trials >= MAX_CURVATURE_TRIALS)

    def init(self, key: Array, net: AnyModel) -> State:
        zeros = jnp.zeros_like(ravel_pytree(net)[0])
        # The first trial has length 0. It evaluates the start, and the infinite value here then
        # causes a restart along the gradient.
        search = _new_search(zeros, zeros[0], zeros)
        memory = self.initial_memory(zeros)
        return State(zeros[0] + jnp.inf, zeros, search, memory, initial_convergence(zeros))

    def step(self, key: Array, net: Net, state: State, objective: Objective) -> tuple[Net, State]:
        flat, unravel = ravel_pytree(net)
        search, scale = state.search, state.convergence.scale
        step = search.length * search.direction
        trial = flat + scale * step
        value, gradient = objective.value_and_gradient(unravel(trial))
        gradient = scale * ravel_pytree(gradient)[0]

        start_slope = inner(state.gradient, search.direction)
        slope = inner(gradient, search.direction)
        decreased = _armijo_condition(value, state, start_slope) & jnp.isfinite(slope)
        accepted = decreased & self.curvature_condition(slope, start_slope, search.trials)

        # Members differ in whether they accept, so each works out both outcomes.
        move = Move(step, gradient, gradient - state.gradient, search.direction)
        direction, length, memory = self.next_direction(state.memory, move)
        moved = (trial, value, gradient, _new_search(direction, length, gradient), memory)
        retry = _next_trial(search, decreased, slope)
        stayed = (flat, state.value, state.gradient, retry, state.memory)
        flat, value, gradient, search, memory = trees.select(accepted, moved, stayed)

        descends = inner(gradient, search.direction) < 0
        restart = ~descends | jnp.isinf(state.value) | (search.trials >= self.restart_after)
        fresh = _steepest_descent(gradient, state.convergence.size > 0)
        search, memory = trees.select(restart, (fresh, self.initial_memory(flat)), (search, memory))
        convergence = self.update_convergence(state.convergence, value, gradient / scale)
        return unravel(flat), State(value, gradient, search, memory, convergence)

    def at_check(self, net: AnyModel, state: State, objective: Objective, check: Check) -> State:
        step, old = objective.step, state.convergence
        if self.tolerance is None:  # only a verdict from between two checks can have lasted
            old = old._replace(done=old.done & ~check.is_made)
        may_review = (step <= EARLY_STEPS) | (step % REVIEW_EVERY < check.every) | ~check.is_due
        fisher = partial(affordable_fisher, objective, net)
        convergence, restart = self.reviewed(
            old, objective, net, state.gradient / old.scale, fisher, check, may_review
        )
        # To start afresh, the next trial stays in place, as the very first one does.
        value = jnp.where(restart, jnp.inf, state.value)
        search = state.search._replace(direction=jnp.where(restart, 0, state.search.direction))
        return state._replace(value=value, search=search, convergence=convergence)
