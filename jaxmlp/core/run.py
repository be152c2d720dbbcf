"""A `Run`: the state of the training loop, and what training returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from numbers import Integral
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmlp._util import ABSENT, Array, Summarized, Summary, as_record, as_result, numpy_for, trees
from jaxmlp.core.batches import Cursor
from jaxmlp.core.history import History
from jaxmlp.core.joining import is_like
from jaxmlp.core.model import AnyModel
from jaxmlp.core.settings import Settings, Shared, written_out
from jaxmlp.core.splits import Splits
from jaxmlp.core.table import columns
from jaxmlp.core.widths import PaddedNetwork


@as_record
class Status(IntEnum):
    """How a member's training ended. `run.status` holds one code per member.

    - `UNFINISHED`: the time limit or Ctrl-C came first. Pass the run to `train` to go on.
    - `CONVERGED`: a full-batch optimiser reached a stationary point, or your `tolerance`.
    - `STOPPED`: by early stopping.
    - `OUT_OF_STEPS`: it took every step.
    - `DIVERGED`: its objective became infinite, or ended far above its start. Lower the step size.
    - `STALLED`: a full-batch optimiser could get no further, at a point that is not stationary.

    >>> jm.Status(2).name
    'STOPPED'
    """

    UNFINISHED = 0
    CONVERGED = 1
    STOPPED = 2
    OUT_OF_STEPS = 3
    DIVERGED = 4
    STALLED = 5


@as_record
class Watch(NamedTuple):
    """What the checks remember."""

    first_value: Array  # of the objective per case; NaN until the start has been checked
    blown_up_steps: Array  # of a stream: spent far above that, since it was last below it
    ran_out: Array = ABSENT  # whether the member would have gone on, had it had more steps
    replaced: Array = ABSENT  # whether the user has since given it other weights


@as_record
class Best(NamedTuple):
    net: AnyModel
    step: Array
    score: Array


@as_result
@trees.register
@dataclass(frozen=True, eq=False, repr=False)
class Run(Summarized):
    """The result of training. A pytree, whose arrays have one entry per member.

    `run[i]` is member i's run, with scalars, as `train_one` returns it. A slice, a list or an
    array, which may be traced, gives the run of those members. Pass any of them to `train` or
    `train_one` to go on, and join them with `stack`.

    Attributes:
        best: the stack at each member's best validation score; without splits, `last`.
        last: the stack at each member's last check with a finite objective.
        status: codes of `Status`.
        steps_taken, best_step: counted at the checks.
        best_score, last_score: the mean log probability of the validation cases under `best` and
            under `last`. NaN without splits.
        history: a `History`.
        splits: the `Splits` that it was trained on, or None.

    >>> x, y = jm.noisy_sine(0)
    >>> run = jm.train(jm.init(0, (1, 3, 1), members=8), x, y, "gaussian", jm.adam(), steps=30)
    >>> run.best, run[0].best
    (Network(sizes=(1, 3, 1), tanh, members=8), Network(sizes=(1, 3, 1), tanh))
    """

    best: AnyModel
    last: AnyModel
    status: Array
    steps_taken: Array
    best_step: Array
    best_score: Array
    history: History
    last_score: Array = np.nan  # type: ignore[assignment]
    _splits: Splits | Shared | None = None
    # What else the loop carries for each member.
    _iterate: AnyModel | None = None  # what the steps move, if the optimiser reports another point
    _optimizer_state: Any = None  # once training has returned, a dict of its leaves by their paths
    _cursor: Cursor = ABSENT  # the place in the minibatches
    _watch: Watch = ABSENT
    _member: Array = ABSENT  # its number at the start, from which its random numbers come
    _best_checked: Best | None = None  # see `finish`
    _resume: Any = None  # its `Settings`, or what an older file held. Without, it cannot go on

    @property
    def splits(self) -> Splits | None:
        if not isinstance(self._splits, Shared):
            return self._splits
        index, rows = self._splits.index, self._splits.table.rows
        in_turn = np.arange(max(index.size, len(rows))) % len(rows)
        are_in_turn = not trees.is_traced(index) and np.array_equal(index, in_turn)
        return rows if are_in_turn else self._splits.written_out()

    @property
    def table(self) -> dict[str, np.ndarray]:
        """A dict of (members,) arrays, which `pandas.DataFrame` takes.

        It has each setting that differs between members, how they ended, and the last recorded
        value of the objective and of each metric that is one number.
        """
        run = in_one_row(jax.device_get(self))
        settings = run._resume if isinstance(run._resume, Settings) else None
        names = np.array([status.name for status in Status])
        results = {"status": names[run.status], "steps_taken": run.steps_taken}
        if np.isfinite(run.best_score).any():
            results |= {n: getattr(run, n) for n in ("best_step", "best_score", "last_score")}
        if not len(run):
            return results
        return columns(settings, run.last, run._splits, results, run.history)

    def replace(self, *, last: AnyModel) -> "Run":
        """The run with other weights to go on from. Pure.

        All else stays. A member whose weights change will go on even if it had ended.

        >>> x, y = jm.noisy_sine(0)
        >>> run = jm.train(jm.init(0, (1, 3, 1), members=8), x, y, "gaussian", jm.adam(), steps=30)
        >>> shrunk = run.replace(last=jax.tree.map(lambda w: w / 2, run.last))
        >>> jm.train(shrunk, x, y, steps=30).steps_taken.tolist()
        [60, 60, 60, 60, 60, 60, 60, 60]
        """
        if isinstance(self.last, PaddedNetwork):
            last = self.last.with_weights_of(last)
        own, given = jax.tree.leaves(self.last), jax.tree.leaves(last)
        is_model = isinstance(last, AnyModel)
        if not (
            is_model and is_like(last, self.last) and last.stack_shape == self.last.stack_shape
        ):
            raise ValueError(f"last must be like the run's own, {self.last!r}; not {last!r}.")
        shape, xp = np.shape(self.status), numpy_for(self.status, *given)
        given = [xp.asarray(new, old.dtype) for old, new in zip(own, given)]
        last = jax.tree.unflatten(jax.tree.structure(self.last), given)
        changes = [(old != new).reshape(*shape, -1).any(axis=-1) for old, new in zip(own, given)]
        changed = xp.stack(changes).any(axis=0)
        best = trees.where(changed & xp.isnan(self.best_score), last, self.best)
        best_so_far = Best(best, self.best_step, self.best_score)
        watch, checked = self._watch, self._best_checked
        return replace(
            self,
            last=last,
            best=best,
            last_score=trees.where(changed, np.nan, self.last_score),
            _best_checked=checked and trees.where(changed, best_so_far, checked),
            _watch=watch and watch._replace(replaced=changed | flag(watch.replaced)),
        )

    def __len__(self) -> int:
        if not np.ndim(self.status):
            raise TypeError("This is the run of one member. It has no length and no members.")
        return len(self.status)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> "Run":
        if isinstance(index, Integral) and not -len(self) <= int(index) < len(self):
            raise IndexError(f"There is no member {index} in a run of {len(self)}.")
        if isinstance(index, list | jax.Array) and not trees.is_traced(index):
            index = np.asarray(index, None if np.size(index) else int)
            np.empty(np.shape(self.status))[index]  # JAX would let an index past the end through
        if not np.ndim(self.status) and index is not None:
            len(self)  # which says that it has no members
        run = _each_array(lambda leaf: numpy_for(leaf, index).asarray(leaf)[index], self)
        return run if np.ndim(run.status) else written_out(run)

    def _summary(self) -> Summary:
        rows: dict[str, object] = {"networks": self.best}
        if isinstance(self.status, jax.core.Tracer) or not getattr(self.status, "size", 0):
            return Summary("Run", rows)
        codes, counts = np.unique(self.status, return_counts=True)
        rows["status"] = ", ".join(f"{n:,} {Status(code).name}" for code, n in zip(codes, counts))
        rows["steps taken"] = _median_and_range(self.steps_taken, ",.0f")
        if np.isfinite(self.best_score).any():
            rows["best step"] = _median_and_range(self.best_step, ",.0f")
            rows["validation log probability"] = _median_and_range(self.best_score, ".4f")
        if Status.DIVERGED in codes:
            rows["advice"] = "lower the step size of the members that diverged"
        elif stopped_untrained(self).mean() > 0.5:
            rows["advice"] = "most stopped before they had learned anything; try stopping=None"
        return Summary("Run", rows)


def flag(value: Array | None) -> Array:
    """A run from an older file lacks some flags."""
    return np.False_ if value is None else value  # type: ignore[return-value]


def stopped_untrained(run: Run) -> Array:
    """Which members were stopped early with their random start as their best network."""
    return np.asarray((run.status == Status.STOPPED.value) & (run.best_step == 0))


def with_member_axes(run: Run) -> Run:
    """With the recorded steps and the splits given for each member, where all shared them."""
    shape, steps, splits = np.shape(run.status), run.history._steps, run._splits
    if 0 < steps.ndim <= len(shape):
        xp, shared_by = numpy_for(steps), range(steps.ndim - 1, len(shape))
        steps = xp.broadcast_to(xp.expand_dims(steps, tuple(shared_by)), (*shape, steps.shape[-1]))
    if isinstance(splits, Splits) and splits.estimation.shape[:-1] != shape:
        rows = jax.tree.map(lambda side: side.reshape(-1, side.shape[-1]), splits)
        index = np.arange(math.prod(shape)).reshape(shape) % len(rows)
        splits = rows[index] if trees.is_traced(rows) else Shared.of(jax.device_get(rows), index)
    return replace(run, history=replace(run.history, _steps=steps), _splits=splits)


def _each_array(function: Callable[[Array], Array], run: Run) -> Run:
    older = None if isinstance(run._resume, Settings) else run._resume  # which has no members
    run = with_member_axes(run if older is None else replace(run, _resume=None))
    run = jax.tree.map(function, run)
    return run if older is None else replace(run, _resume=older)


def in_one_row(run: Run) -> Run:
    """With one member axis, whether it had none or several."""
    members, axes = np.size(run.status), np.ndim(run.status)
    return _each_array(lambda a: numpy_for(a).reshape(a, (members, *np.shape(a)[axes:])), run)


def _median_and_range(values: Array, style: str) -> str:
    low, middle, high = (format(v, style) for v in np.nanpercentile(values, [0, 50, 100]))
    return middle if low == high else f"{middle} (median; {low} to {high})"
