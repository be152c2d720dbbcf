"""When a full-batch optimiser has converged."""

from dataclasses import field
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxmlp._util import Array, checks, trees
from jaxmlp.core import DENSE_LIMIT, AnyModel, Optimizer

State = TypeVar("State")

# The default bounds on the gradient per case. In float32 this is about four times the machine
# epsilon. In float64 a tighter bound would cost steps, and change no prediction that matters.
FLOAT32_TOLERANCE = 5e-7
FLOAT64_TOLERANCE = 1e-9
# Steps without progress before a member gives up: enough for several line searches to fail.
MAX_IDLE_STEPS = 60


class Convergence(NamedTuple):
    lowest: Array  # the lowest objective so far
    idle: Array  # steps since the objective last fell by more than rounding
    done: Array


def initial_convergence(dtype: DTypeLike) -> Convergence:
    return Convergence(
        lowest=jnp.array(jnp.inf, dtype), idle=jnp.zeros((), jnp.int32), done=jnp.array(False)
    )


def rounding(value: Array) -> Array:
    """How far rounding alone can move the difference of two objectives of about this `value`.

    Comparisons of objectives allow for it. Otherwise, in float32, they reject good steps.
    """
    return 2 * jnp.finfo(value.dtype).eps * jnp.abs(value)


class Convergent(Optimizer[State]):
    """Ends when the gradient is within the tolerance, or rounding hides all progress.

    Its state has a field `convergence`.
    """

    tolerance: float | None = field(metadata=trees.STATIC)
    converges = True
    patience = 200  # far less than gradient descent needs, since these leave plateaus quickly
    dense: ClassVar[bool] = False  # whether it builds a parameters × parameters matrix

    def __post_init__(self) -> None:
        checks.positive("tolerance", self.tolerance, or_zero=True)

    def prepared(self, net: AnyModel, batch_size: int | None) -> Self:
        if batch_size is not None:
            raise ValueError(
                f"{self.name} needs the same cases at every step. Leave out batch_size, "
                "or use gradient_descent or adam for minibatches and streams."
            )
        if net.is_random:
            raise ValueError(
                f"{self.name} needs the same objective at every step. Leave out stochastic=True, "
                "or use gradient_descent or adam."
            )
        if self.dense and net.parameter_count > DENSE_LIMIT:
            raise ValueError(
                f"{self.name} builds a parameters × parameters matrix, and this network has "
                f"{net.parameter_count:,} parameters (the limit is {DENSE_LIMIT:,}). "
                "Use L-BFGS: lbfgs()."
            )
        return self

    def update_convergence(self, old: Convergence, value: Array, gradient: Array) -> Convergence:
        """Account for one more step, which found this objective and this gradient."""
        tolerance = self.tolerance
        if tolerance is None:
            tolerance = FLOAT64_TOLERANCE if value.dtype == jnp.float64 else FLOAT32_TOLERANCE
        improved = value + rounding(value) < old.lowest
        idle = jnp.where(improved, 0, old.idle + 1)
        stationary = jnp.max(jnp.abs(gradient)) <= tolerance
        done = stationary | (idle >= MAX_IDLE_STEPS)
        lowest = jnp.where(improved, value, old.lowest)
        return Convergence(lowest, idle, old.done | done)

    def converged(self, state: Any) -> Array:
        return state.convergence.done
