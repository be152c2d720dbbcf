"""What the training loop carries for one member, and the `Run` that it amounts to."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxmlp._src.base import recording, trees
from jaxmlp._src.base.minibatches import Cursor
from jaxmlp._src.base.run import History, Models, Run, Status
from jaxmlp._src.base.types import Array

BEFORE_START = -1  # the step of a member whose starting point has not been checked yet


class Iterate(NamedTuple):
    """What every step changes."""

    params: Models
    optimizer: Any  # its state
    cursor: Cursor


class Progress(NamedTuple):
    """What the checks have seen."""

    status: Array
    steps_taken: Array
    best_step: Array
    best_score: Array
    last_score: Array
    first_value: Array  # of the objective per case
    blown_up_steps: Array  # spent far above that, since the objective was last below it


class State(NamedTuple):
    iterate: Iterate
    best: Models
    progress: Progress
    scores: Array  # (recorded, 2): mean log probability of estimation and validation cases
    path: Models | None  # the parameters at the recorded steps
    reported: Models | None  # the last that was checked, if the optimiser reports another point

    @property
    def last(self) -> Models:
        return self.iterate.params if self.reported is None else self.reported


def first_state(
    net: Models, optimizer_state: Any, recorded: int, with_path: bool, reports: bool
) -> State:
    zero, nan = jnp.zeros((), jnp.int32), jnp.array(jnp.nan, trees.float_type(net))
    return State(
        Iterate(net, optimizer_state, Cursor(zero, zero)),
        net,
        Progress(zero, zero, zero, nan, nan, nan, zero),
        recording.blank_record(jnp.stack([nan, nan]), recorded, jnp.nan),
        recording.blank_record(net, recorded, 0) if with_path else None,
        net if reports else None,
    )


def first_that_applies(conditions: dict[Status, Array]) -> Array:
    """The first status whose condition holds, or else UNFINISHED."""
    status = jnp.int32(Status.UNFINISHED)
    for reason, applies in reversed(conditions.items()):
        status = jnp.where(applies, jnp.int32(reason), status)
    return status


def as_run(state: State, record_steps: np.ndarray, splits: Any, resume: Any = None) -> Run:
    """The run of one member, traced or not, or of a stack in NumPy arrays."""
    progress = state.progress
    last_finite = progress.steps_taken - (progress.status == Status.DIVERGED.value).astype("i4")
    steps, scores, path = recording.finished_record(
        record_steps, last_finite, state.scores, state.path, state.last
    )
    return Run(
        best=state.best,
        last=state.last,
        status=progress.status,
        steps_taken=progress.steps_taken,
        best_step=progress.best_step,
        best_score=progress.best_score,
        history=History(steps, scores[..., 0], scores[..., 1], path),
        last_score=progress.last_score,
        splits=splits,
        _resume=resume,
    )
