"""A `Run`: the state of the training loop, and what training returns."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from numbers import Integral
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmlp._util import (
    ABSENT,
    Array,
    ArrayLike,
    Summarized,
    Summary,
    as_record,
    as_result,
    checks,
    numpy_for,
    trees,
)
from jaxmlp.core.batches import Cursor
from jaxmlp.core.likelihood import Likelihood
from jaxmlp.core.model import AnyModel
from jaxmlp.core.splits import Splits

HISTORY_LENGTH = 64  # steps, unless the user chooses them: enough for a smooth curve
NEVER = checks.MAX_COUNT + 1  # a step that no run reaches


@as_record
class Status(IntEnum):
    """How a member's training ended. `run.status` holds one code per member.

    - `UNFINISHED`: the time limit or Ctrl-C came first. Pass the run to `train` to go on.
    - `CONVERGED`: a full-batch optimiser reached its tolerance.
    - `STOPPED`: by early stopping.
    - `OUT_OF_STEPS`: it took every step.
    - `DIVERGED`: its objective became infinite, or stayed far above its start. Lower the step size.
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
@trees.register
@dataclass(frozen=True, eq=False, repr=False)
class History:
    """Scores along a run. They are NaN once a member has finished.

    Attributes:
        steps: (recorded,), by default up to 64 on a log scale; or those given as `record`.
        estimation, validation: (members, recorded), the mean log probability per case.
        networks: with `record`, the parameters at those steps: `networks[i]` is a stack that
            follows member i, and stays at its last state once it has finished. Otherwise None.

    >>> x, y = jm.noisy_sine(0)
    >>> nets = jm.init(0, (1, 3, 1), members=8)
    >>> jm.train(nets, x, y, "gaussian", jm.adam(), steps=30).history.steps.tolist()
    [0, 10, 20, 30]
    """

    steps: Array
    estimation: Array
    validation: Array
    networks: AnyModel | None

    def __repr__(self) -> str:
        return f"History({np.shape(self.steps)[-1]} steps)"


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


@as_record
class Watch(NamedTuple):
    """What the test for divergence remembers."""

    first_value: Array  # of the objective per case; NaN until the start has been checked
    blown_up_steps: Array  # spent far above that, since the objective was last below it


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class Provenance:
    """What all members of a run were trained with, for `train` to know again. It holds no data."""

    likelihood: Likelihood
    digest: str = field(metadata=trees.STATIC)  # of the objective; "" for a stream
    optimizer: str = field(metadata=trees.STATIC)  # its identity
    inputs: np.ndarray | None  # no rows of x: it gives their shape and type
    code: dict[str, np.ndarray]  # the fingerprint of the user's likelihood, penalty and optimiser


@as_result
@trees.register
@dataclass(frozen=True, eq=False, repr=False)
class Run(Summarized):
    """The result of training. A pytree, whose arrays have one entry per member.

    `run[i]` is member i's run, with scalars, as `train_one` returns it. A slice or a list gives
    the run of those members.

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
    splits: Splits | None = None
    # What else the loop carries for each member. `train_one` leaves these out of its result.
    _iterate: AnyModel | None = None  # what the steps move, if the optimiser reports another point
    _optimizer_state: Any = None  # once `train` has returned, a dict of its leaves by their paths
    _cursor: Cursor = ABSENT  # the place in the minibatches
    _watch: Watch = ABSENT
    _resume: Provenance | None = None  # without it, `train` cannot go on from this run

    def __len__(self) -> int:
        if not np.ndim(self.status):
            raise TypeError("This is the run of one member. It has no length and no members.")
        return len(self.status)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> "Run":
        if isinstance(index, Integral) and not -len(self) <= int(index) < len(self):
            raise IndexError(f"There is no member {index} in a run of {len(self)}.")
        index = np.asarray(index) if isinstance(index, list) else index
        xp = numpy_for(index)
        members = xp.arange(self.status.size).reshape(self.status.shape)[index]

        def take(leaf: Array) -> Array:
            return numpy_for(leaf, index).asarray(leaf)[index]

        def take_split(weights: Array) -> Array:
            rows = numpy_for(weights, index).reshape(weights, (-1, weights.shape[-1]))
            return rows[members % len(rows)]

        steps = self.history.steps  # which all members share, unless `vmap` has repeated them
        own = replace(self, history=replace(self.history, steps=ABSENT), splits=None, _resume=None)
        run = jax.tree.map(take, own)
        return replace(
            run,
            history=replace(run.history, steps=take(steps) if steps.ndim > 1 else steps),
            splits=jax.tree.map(take_split, self.splits),
            _resume=self._resume,
        )

    def _summary(self) -> Summary:
        rows: dict[str, object] = {"networks": self.best}
        if isinstance(self.status, jax.core.Tracer) or not hasattr(self.status, "shape"):
            return Summary("Run", rows)
        codes, counts = np.unique(self.status, return_counts=True)
        rows["status"] = ", ".join(f"{n:,} {Status(code).name}" for code, n in zip(codes, counts))
        rows["steps taken"] = _median_and_range(self.steps_taken, ",.0f")
        if np.isfinite(self.best_score).any():
            rows["best step"] = _median_and_range(self.best_step, ",.0f")
            rows["validation log probability"] = _median_and_range(self.best_score, ".4f")
        if Status.DIVERGED in codes:
            rows["advice"] = "lower the step size of the members that diverged"
        return Summary("Run", rows)


def _median_and_range(values: Array, style: str) -> str:
    low, middle, high = (format(v, style) for v in np.nanpercentile(values, [0, 50, 100]))
    return middle if low == high else f"{middle} (median; {low} to {high})"
