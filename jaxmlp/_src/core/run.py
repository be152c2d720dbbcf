"""What training returns."""

from dataclasses import dataclass, replace
from enum import IntEnum
from numbers import Integral
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxmlp._src.base import trees
from jaxmlp._src.base.namespace import numpy_for
from jaxmlp._src.base.summary import Summarized, Summary
from jaxmlp._src.base.types import Array

Models: TypeAlias = Any  # a `Network` or a `Model`, or a stack


class Status(IntEnum):
    """How a member's training ended. `run.status` holds one code per member.

    - `UNFINISHED`: the time limit or Ctrl-C came first. Pass the run to `train` to go on.
    - `CONVERGED`: a full-batch optimiser reached its tolerance.
    - `STOPPED`: by early stopping.
    - `OUT_OF_STEPS`: it took every step.
    - `DIVERGED`: its objective became infinite, or stayed far above its start. Lower the step size.

    >>> jm.Status(2).name
    'STOPPED'
    """

    UNFINISHED = 0
    CONVERGED = 1
    STOPPED = 2
    OUT_OF_STEPS = 3
    DIVERGED = 4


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
    networks: Models | None

    def __repr__(self) -> str:
        return f"History({np.shape(self.steps)[-1]} steps)"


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

    best: Models
    last: Models
    status: Array
    steps_taken: Array
    best_step: Array
    best_score: Array
    history: History
    last_score: Array = np.nan  # type: ignore[assignment]
    splits: Any = None
    _resume: Any = None  # what `train` needs to go on. It always has a member axis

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
        shared = {"history": replace(self.history, steps=None), "splits": None, "_resume": None}  # type: ignore[arg-type]
        run = jax.tree.map(take, replace(self, **shared))  # type: ignore[arg-type]
        return replace(
            run,
            history=replace(run.history, steps=take(steps) if steps.ndim > 1 else steps),
            splits=jax.tree.map(take_split, self.splits),
            _resume=self._resume and self._resume.of_members(members.ravel()),
        )

    def _summary(self) -> Summary:
        facts: dict[str, object] = {"networks": self.best}
        if isinstance(self.status, jax.core.Tracer) or not hasattr(self.status, "shape"):
            return Summary("Run", facts)
        codes, counts = np.unique(self.status, return_counts=True)
        facts["status"] = ", ".join(f"{n:,} {Status(code).name}" for code, n in zip(codes, counts))
        facts["steps taken"] = _median_and_range(self.steps_taken, ",.0f")
        if np.isfinite(self.best_score).any():
            facts["best step"] = _median_and_range(self.best_step, ",.0f")
            facts["validation log probability"] = _median_and_range(self.best_score, ".4f")
        if Status.DIVERGED in codes:
            facts["advice"] = "lower the step size of the members that diverged"
        return Summary("Run", facts)


def _median_and_range(values: Array, style: str) -> str:
    low, middle, high = (format(v, style) for v in np.nanpercentile(values, [0, 50, 100]))
    return middle if low == high else f"{middle} (median; {low} to {high})"
