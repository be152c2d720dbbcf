"""When a full-batch optimiser has converged, starts afresh with rescaled steps, or gives up."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, TypeVar

import jax.numpy as jnp
from jax import lax

from jaxmlp._util import Array, Numeric, checks, loops, trees
from jaxmlp.core import DENSE_LIMIT, AnyModel, Check, Objective, Optimizer, PerMember
from jaxmlp.optimizers.stationarity import review, rounding

State = TypeVar("State")
Tolerance: TypeAlias = Numeric | PerMember | None

# A gradient per case this small earns a review. It proves nothing, since it depends on the units.
# In float32 this is about four times the machine epsilon. In float64 a tighter bound would cost
# steps, and change no prediction that matters.
SMALL_GRADIENT = {4: 5e-7, 8: 1e-9}  # by the bytes of the float type
# Steps without progress before a search is stuck: enough for several line searches to fail.
MAX_IDLE_STEPS = 60
# A restart earns another if it lowered the objective by this share.
WORTHWHILE = 0.01
ROUTINE_REVIEW_EVERY = 1_000  # steps, since a badly scaled search can crawl and never get stuck


class Convergence(NamedTuple):
    lowest: Array  # the lowest objective so far
    idle: Array  # steps since the objective last fell by more than rounding, or since a restart
    done: Array  # whether it has converged
    stalled: Array
    stuck_at: Array  # the objective at which it was last stuck; infinite if it never was
    scale: Array  # from the `Review` at the last restart; before the first, 1
    size: Array  # likewise; before the first, 0
    nullity: Array  # from the `Review` of the start


def initial_convergence(flat: Array) -> Convergence:
    no, infinite = jnp.array(False), jnp.array(jnp.inf, flat.dtype)
    return Convergence(
        lowest=infinite,
        idle=jnp.zeros((), jnp.int32),
        done=no,
        stalled=no,
        stuck_at=infinite,
        scale=jnp.ones_like(flat),
        size=jnp.zeros_like(infinite),
        nullity=infinite,
    )


class Convergent(Optimizer[State]):
    """Ends at a stationary point, or when it is stuck even with rescaled steps.

    Its state has a field `convergence`.
    """

    tolerance: Any  # a `Tolerance`; in a step, one number or None
    converges = True
    patience = 200  # far less than gradient descent needs, since these leave plateaus quickly
    dense: ClassVar[bool] = False  # whether it builds a parameters × parameters matrix

    def __post_init__(self) -> None:
        given = self.tolerance
        values = given.values if isinstance(given, PerMember) else given
        checks.positive("tolerance", values, or_zero=True)

    def prepared(self, net: AnyModel, batch_size: int | None) -> Self:
        if isinstance(self.tolerance, list | tuple) or getattr(self.tolerance, "ndim", 0) > 0:
            raise ValueError("tolerance takes one number, or per_member(values) for each member.")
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
        improved = value + rounding(value, old.size) < old.lowest
        lowest, idle = jnp.where(improved, value, old.lowest), jnp.where(improved, 0, old.idle + 1)
        if self.tolerance is not None:
            old = old._replace(done=old.done | (jnp.max(jnp.abs(gradient)) <= self.tolerance))
        return old._replace(lowest=lowest, idle=idle)

    def reviewed(
        self,
        old: Convergence,
        objective: Objective,
        net: AnyModel,
        gradient: Array,
        fisher: Callable[[], Array],
        check: Check,
        may_review: Numeric = True,
    ) -> tuple[Convergence, Array]:
        """Review a member that is stuck or has a small gradient. Unless `may_review`, it waits.

        The second result says whether the method must start afresh, in the units of `scale`.
        """
        # Uneven parameters get their units at once: the first steps decide where they end up.
        value, first = check.value, jnp.isinf(old.nullity)
        routine = check.is_due & (first | (objective.step % ROUTINE_REVIEW_EVERY < check.every))
        paid = value + WORTHWHILE * jnp.abs(value) < old.stuck_at
        wanted = stuck = (old.idle >= MAX_IDLE_STEPS) | (routine & ~first & ~paid)
        if self.tolerance is None:
            is_small = jnp.max(jnp.abs(gradient)) <= SMALL_GRADIENT[value.dtype.itemsize]
            wanted |= is_small & jnp.isfinite(old.lowest)

        due = check.is_made & (routine | (wanted & may_review)) & ~(old.done | old.stalled)

        def after_review() -> tuple[Convergence, Array]:
            found = review(
                objective, net, value, gradient, fisher(), stuck=stuck, first_nullity=old.nullity
            )
            done = old.done | (due & wanted & found.is_stationary)
            still_stuck = stuck & due & check.is_due & ~done
            restart = (still_stuck & paid) | (due & routine & ~still_stuck & found.is_uneven)
            new = old._replace(
                done=done,
                stalled=old.stalled | (still_stuck & ~paid),
                stuck_at=jnp.where(still_stuck, value, old.stuck_at),
                nullity=jnp.where(due & routine & first, found.nullity, old.nullity),
            )
            afresh = new._replace(idle=jnp.zeros_like(old.idle), scale=found.scale, size=found.size)
            return trees.select(restart, afresh, new), restart

        return lax.cond(
            loops.for_any_member(due), loops.as_one_call(after_review), lambda: (old, due)
        )

    def converged(self, state: Any) -> Array:
        return state.convergence.done

    def stalled(self, state: Any) -> Array:
        return state.convergence.stalled
