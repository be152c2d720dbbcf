"""What a run records along the way, at which steps, and how two records become one."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxmlp._util import ABSENT, Array, ArrayLike, Numeric, as_record, checks, numpy_for, trees
from jaxmlp.core.model import AnyModel

HISTORY_LENGTH = 64  # steps, unless the user chooses them: enough for a smooth curve
NEVER = checks.MAX_COUNT + 1  # a step that no run reaches


@as_record
@trees.register
@dataclass(frozen=True, eq=False, repr=False, init=False)
class History:
    """What was recorded along a run. It is NaN once a member has finished.

    Attributes:
        steps: (recorded,), by default up to 64 on a log scale; or those given as `record`.
            Under `vmap`, each member has its own.
        estimation, validation: (members, recorded), the mean log probability per case.
        objective: (members, recorded), what training minimises: `objective` per estimation case.
        metrics: for each name in `metrics`, its results as floats: (members, recorded, ...).
        networks: with `record` and no metrics, the parameters at those steps: `networks[i]` is a
            stack that follows member i, and stays at its last state once it has finished.
            Otherwise None.

    >>> x, y = jm.noisy_sine(0)
    >>> nets = jm.init(0, (1, 3, 1), members=8)
    >>> jm.train(nets, x, y, "gaussian", jm.adam(), steps=30).history.steps.tolist()
    [0, 10, 20, 30]
    """

    _steps: Array  # for each member, so that `vmap` can map over a run
    estimation: Array
    validation: Array
    networks: AnyModel | None
    objective: Array  # None in a run from an older file
    metrics: dict[str, Any]

    def __init__(
        self,
        steps: Array = ABSENT,
        estimation: Array = ABSENT,
        validation: Array = ABSENT,
        networks: AnyModel | None = None,
        objective: Array = ABSENT,
        metrics: dict[str, Any] | None = None,
        *,
        _steps: Array = ABSENT,  # the name by which `dataclasses.replace` passes them
    ) -> None:
        vars(self).update(_steps=_steps if steps is None else steps, estimation=estimation)
        vars(self).update(validation=validation, networks=networks, objective=objective)
        vars(self).update(metrics=metrics or {})

    @property
    def steps(self) -> Array:
        if not isinstance(self._steps, np.ndarray) or self._steps.ndim < 2:
            return self._steps
        rows = self._steps.reshape(-1, self._steps.shape[-1])
        return rows[0] if len(rows) and (rows == rows[0]).all() else self._steps

    def __repr__(self) -> str:
        return f"History({', '.join([f'{np.shape(self._steps)[-1]} steps', *self.metrics])})"


def entries(history: History) -> History:
    """All but the steps."""
    return replace(history, _steps=ABSENT)


def default_steps(last: Numeric, check_every: Numeric) -> Array:
    """`HISTORY_LENGTH` checks from 0 to `last`, on a log scale. Early ones repeat."""
    xp = numpy_for(last, check_every)
    made = xp.geomspace(1, xp.maximum(last / check_every, 1), HISTORY_LENGTH - 2).round()
    between = xp.where(made * check_every < last, made * check_every, 0).astype("i4")
    return xp.sort(xp.concatenate([between, xp.asarray([0, last], "i4")]))


def checked_steps(record: ArrayLike, first: int, last: int) -> np.ndarray:
    steps = checks.numbers("record", record).round()
    if steps.ndim != 1 or not len(steps) or not ((first <= steps) & (steps <= last)).all():
        raise ValueError(
            f"record must list steps from {first:,} to {last:,}, "
            f"such as np.geomspace({max(first, 1)}, {last}, 50)."
        )
    return np.unique(steps).astype("i4")


def padded_steps(steps: Array) -> np.ndarray:
    """The distinct ones, padded to a usual length, so that other steps compile nothing."""
    steps = np.unique(steps).astype("i4")
    spare = -len(steps) % HISTORY_LENGTH if len(steps) else HISTORY_LENGTH
    return np.pad(steps, (0, spare), constant_values=NEVER)


def thinned(steps: Array, length: int) -> Array:
    """So many of the distinct `steps`, spread on a log scale from the first to the last. Pure.

    `NEVER` counts as no step.
    """
    xp = numpy_for(steps)
    steps = xp.sort(steps)
    repeats = xp.concatenate([xp.zeros(1, bool), steps[1:] == steps[:-1]])
    steps, count = xp.sort(xp.where(repeats, NEVER, steps)), xp.sum(~repeats & (steps < NEVER))
    # Step 0 has no logarithm, so it is placed just before the next.
    places = xp.log(
        xp.maximum(steps.astype("f4"), xp.where(steps > 0, steps, NEVER).min().astype("f4") / 2)
    )
    wanted = xp.linspace(places[count - 1], places[0], length)[::-1]  # one alone is the last
    nearest, order = xp.argmin(abs(places[None] - wanted[:, None]), axis=1), xp.arange(length)
    # Where two would be the same, the later one moves on, as far as there is room.
    skipped = xp.minimum(xp.maximum.accumulate(nearest - order), count - length)
    return steps[xp.maximum(order + skipped, 0)]


def on_steps(history: History, steps: Array) -> History:
    """Each member's entries at these (recorded,) steps, and NaN where it has none."""
    xp, axes = numpy_for(steps, *jax.tree.leaves(history)), history.estimation.ndim - 1
    own = history.steps
    find = xp.vectorize(xp.searchsorted, signature="(n),(m)->(m)")
    slots = xp.minimum(find(own, steps), own.shape[-1] - 1)
    is_there = xp.take_along_axis(own, slots, axis=-1) == steps
    shape = (*history.estimation.shape[:-1], len(steps))
    slots, is_there = xp.broadcast_to(slots, shape), xp.broadcast_to(is_there, shape)
    members = tuple(index[..., None] for index in np.indices(shape[:axes], sparse=True))
    found = jax.tree.map(lambda series: xp.asarray(series)[(*members, slots)], entries(history))
    return replace(blanked(found, ~is_there), _steps=numpy_for(steps).broadcast_to(steps, shape))


def blanked(tree: Any, where: Array) -> Any:
    return trees.where(where, jax.tree.map(lambda a: np.asarray(np.nan, a.dtype), tree), tree)


def alike(histories: list[History]) -> list[History]:
    """With the same series in each, in the form of the last: NaN where one has not recorded it."""

    def filled(name: str, history: History, own: Any, series: list[Any]) -> Any:
        other = next((one for one in reversed(series) if one is not None), None)
        xp, shape = numpy_for(history.estimation), history.estimation.shape
        blank = jax.tree.map(
            lambda a: xp.broadcast_to(
                xp.asarray(np.nan, a.dtype), (*shape, *a.shape[len(shape) :])
            ),
            other,
        )
        # A file holds the results of a metric by their paths, whatever their classes were.
        found = blank if own is None else trees.refill(blank, trees.named(own))
        if found is None and own is not None:
            raise ValueError(f"{name} has had results of another shape. Give it another name.")
        return found

    def completed(history: History) -> History:
        metrics = {}
        for name in sorted({name for one in histories for name in one.metrics}):
            series = [one.metrics.get(name) for one in histories]
            metrics[name] = filled(f"metrics[{name!r}]", history, history.metrics.get(name), series)
        others = {
            name: filled(
                name, history, getattr(history, name), [getattr(h, name) for h in histories]
            )
            for name in ("networks", "objective")
            if getattr(history, name) is None
        }
        return replace(history, metrics=metrics, **others)

    return [completed(history) for history in histories]


def joined(earlier: History, later: History, taken: Array, steps: Array) -> History:
    """At these steps: the `earlier` entries up to the step that each member had `taken`."""
    earlier, later = alike([on_steps(earlier, steps), on_steps(later, steps)])
    return trees.where(later._steps <= taken[..., None], earlier, later)


def closed(history: History, last_step: Array, last: AnyModel) -> History:
    """Past each member's `last_step` the entries are NaN, and its networks stay at `last`."""
    xp = numpy_for(last_step, history._steps)
    steps = xp.broadcast_to(history._steps, history.estimation.shape)
    is_past = steps > last_step[..., None]
    final = history.networks and jax.tree.map(lambda a: xp.expand_dims(a, last_step.ndim), last)
    scores = blanked(replace(history, _steps=ABSENT, networks=None), is_past)
    return replace(scores, _steps=steps, networks=trees.where(is_past, final, history.networks))
