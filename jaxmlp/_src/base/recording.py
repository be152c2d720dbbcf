"""Which steps a history holds, and how the loop writes them down."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmlp._src.base import checks
from jaxmlp._src.base.namespace import numpy_for
from jaxmlp._src.base.types import Array, ArrayLike, Tree

HISTORY_LENGTH = 64  # steps, unless the user chooses them: enough for a smooth curve
NEVER = checks.MAX_COUNT + 1  # a step that no run reaches


def steps_to_record(
    record: ArrayLike | None, first: int, last: int, check_every: int
) -> np.ndarray:
    """The user's `record`, checked; or else checks from `first` to `last`, on a log scale."""
    if record is None:
        checks_made = np.geomspace(1, max(last / check_every, 1), HISTORY_LENGTH - 2).round()
        steps = np.unique([0, *np.minimum(checks_made * check_every, last), last])
        steps = steps[steps >= first]
        # Padded to one length, so that another number of steps compiles nothing.
        return np.pad(steps, (0, HISTORY_LENGTH - len(steps)), constant_values=NEVER).astype("i4")
    steps = checks.numbers("record", record).round()
    if steps.ndim != 1 or not len(steps) or not ((first <= steps) & (steps <= last)).all():
        raise ValueError(
            f"record must list steps from {first:,} to {last:,}, "
            f"such as np.geomspace({max(first, 1)}, {last}, 50)."
        )
    return np.unique(steps).astype("i4")


def blank_record(entry: Tree, length: int, fill: float) -> Tree:
    return jax.tree.map(lambda leaf: jnp.full((length, *leaf.shape), fill, leaf.dtype), entry)


def next_recorded_step(record_steps: Array, step: Array, stop: Array) -> Array:
    """The first after `step`, unless `stop` comes before it."""
    return jnp.minimum(jnp.min(jnp.where(record_steps > step, record_steps, stop)), stop)


def record(series: Tree, entry: Tree, record_steps: Array, after: Array, wanted: Array) -> Tree:
    """Write `entry`, if it is `wanted`, in the slot of the first recorded step `after` that one.

    Later entries overwrite it until that step is reached. A series of None stays None.
    """
    slot = jnp.sum(record_steps <= after)
    wanted &= slot < len(record_steps)

    def write(values: Array, new: Array) -> Array:
        old = lax.dynamic_index_in_dim(values, slot, keepdims=False)
        return lax.dynamic_update_index_in_dim(values, jnp.where(wanted, new, old), slot, 0)

    return None if series is None else jax.tree.map(write, series, entry)  # type: ignore[return-value]


def finished_record(
    record_steps: np.ndarray, last_step: Array, scores: Array, path: Tree, last: Tree
) -> tuple[Array, Array, Tree]:
    """The steps, scores and parameters of a history, for one member or a stack.

    Past a member's `last_step`, its scores are NaN and its parameters stay at `last`.
    """
    xp, axis = numpy_for(last_step), last_step.ndim
    steps = record_steps[record_steps < NEVER]
    reached = xp.broadcast_to(steps, (*last_step.shape, len(steps))) <= last_step[..., None]
    scores = xp.where(reached[..., None], scores[..., : len(steps), :], np.nan)

    def hold(values: Array, final: Array) -> Array:
        mask = reached.reshape(*reached.shape, *[1] * (final.ndim - axis))
        return xp.where(mask, values, xp.expand_dims(final, axis))

    return xp.asarray(steps), scores, path if path is None else jax.tree.map(hold, path, last)
