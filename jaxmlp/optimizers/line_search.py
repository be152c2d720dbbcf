"""A Wolfe line search in which every trial is one step of the shared loop.

Let φ(α) be the objective at a step length α along the search direction, and φ'(α) its slope.
The search ends at a length that meets the strong Wolfe conditions (Nocedal and Wright, Numerical
Optimization, chapter 3):

    φ(α) ≤ φ(0) + c₁ α φ'(0)      the Armijo condition: the objective falls enough
    |φ'(α)| ≤ c₂ |φ'(0)|          the curvature condition: the slope has flattened enough

An inner loop would, under `vmap`, make every member wait for the longest search in its block.
"""

from typing import Any, ClassVar, NamedTuple, TypeAlias

import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxmlp._util import Array, trees
from jaxmlp.core import AnyModel, Net, Objective
from jaxmlp.optimizers.convergence import Convergence, Convergent, initial_convergence, rounding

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


def _steepest_descent(gradient: Array) -> Search:
    """A search against the gradient, whose first trial moves by a distance of at most 1."""
    direction = -gradient
    length = 1 / jnp.maximum(jnp.linalg.norm(gradient), 1)
    return _new_search(direction, length, gradient)


def _armijo_condition(value: Array, start_value: Array, length: Array, start_slope: Array) -> Array:
    bound = start_value + WOLFE_C1 * length * start_slope
    return value <= bound + ARMIJO_SLACK * rounding(start_value)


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
        return State(zeros[0] + jnp.inf, zeros, search, memory, initial_convergence(zeros.dtype))

    def step(self, key: Array, net: Net, state: State, objective: Objective) -> tuple[Net, State]:
        flat, unravel = ravel_pytree(net)
        search = state.search
        step = search.length * search.direction
        value, gradient = objective.value_and_gradient(unravel(flat + step))
        gradient = ravel_pytree(gradient)[0]

        start_slope = inner(state.gradient, search.direction)
        slope = inner(gradient, search.direction)
        decreased = _armijo_condition(value, state.value, search.length, start_slope)
        decreased &= jnp.isfinite(slope)
        accepted = decreased & self.curvature_condition(slope, start_slope, search.trials)

        # Members differ in whether they accept, so each works out both outcomes.
        move = Move(step, gradient, gradient - state.gradient, search.direction)
        direction, length, memory = self.next_direction(state.memory, move)
        moved = (flat + step, value, gradient, _new_search(direction, length, gradient), memory)
        retry = _next_trial(search, decreased, slope)
        stayed = (flat, state.value, state.gradient, retry, state.memory)
        flat, value, gradient, search, memory = trees.select(accepted, moved, stayed)

        descends = inner(gradient, search.direction) < 0
        restart = ~descends | jnp.isinf(state.value) | (search.trials >= self.restart_after)
        restarted = (_steepest_descent(gradient), self.initial_memory(flat))
        search, memory = trees.select(restart, restarted, (search, memory))
        convergence = self.update_convergence(state.convergence, value, gradient)
        return unravel(flat), State(value, gradient, search, memory, convergence)
