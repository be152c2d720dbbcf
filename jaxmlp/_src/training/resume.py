"""Going on from an earlier run."""

import zlib
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import numpy as np

from jaxmlp._src.base import trees
from jaxmlp._src.base.cases import SplitCases
from jaxmlp._src.base.members import first_value, is_per_member
from jaxmlp._src.base.minibatches import Cursor
from jaxmlp._src.base.recording import HISTORY_LENGTH
from jaxmlp._src.base.run import History, Run, Status
from jaxmlp._src.base.state import Progress, State, as_run
from jaxmlp._src.base.types import Array
from jaxmlp._src.core.descent import Optimizer
from jaxmlp._src.core.likelihood import Likelihood
from jaxmlp._src.core.network import AnyModel
from jaxmlp._src.core.problem import Problem
from jaxmlp._src.core.splits import Splits
from jaxmlp._src.optimizers.from_optax import Optax
from jaxmlp._src.runtime.digests import objective_digest, objective_fingerprint
from jaxmlp._src.runtime.probe import Fingerprint, differences
from jaxmlp._src.runtime.probe_optimizer import DIRECTIONS, of_optimizer

# In place of the digest, in the run of an ensemble that was saved without its rows.
SPLITS_NOT_SAVED = "splits not saved"


@trees.register
@dataclass(frozen=True, eq=False)
class ResumeState:
    """What it takes to go on from a run, besides its networks. It holds no data."""

    likelihood: Likelihood
    digest: str = field(metadata=trees.STATIC)  # of the objective; "" for a stream
    optimizer: str = field(metadata=trees.STATIC)  # its identity
    optimizer_state: Any  # the leaves, by their paths
    cursor: Cursor
    progress: Progress
    iterate: AnyModel | None  # what the steps move, if the optimiser reports another point
    inputs: np.ndarray | None  # no rows of x: it gives their shape and type
    code: Fingerprint  # of the user's likelihood, penalty and optax transformation

    def of_members(self, members: Array) -> Self:
        names = "optimizer_state", "cursor", "progress", "iterate"
        return replace(self, **{name: trees.take(getattr(self, name), members) for name in names})

    def has_objective(self, problem: Problem, nets: AnyModel) -> bool:
        """Whether the likelihood, the penalty, the data and the splits are those of `problem`."""
        if self.digest != objective_digest(problem):
            return False
        changed = differences(self.code, objective_fingerprint(problem, nets))
        return not set(changed) - {DIRECTIONS}

    def state_for(self, problem: Problem, nets: AnyModel, fresh: object) -> object | None:
        """The optimiser's saved state, in the form of a `fresh` one; None if it is another's."""
        if self.optimizer != optimizer_identity(problem.optimizer, fresh):
            return None
        if DIRECTIONS in differences(self.code, _optax_directions(problem, nets)):
            return None
        # `optax.inject_hyperparams` keeps settings in the state, where the new ones must win.
        settings = {n: a for n, a in trees.named(fresh).items() if "hyperparams" in n.split(".")}
        return trees.refill(fresh, self.optimizer_state | settings)


def optimizer_identity(optimizer: Optimizer, state: object) -> str:
    """With equal directions too, two optimisers differ at most in step size, and share a state."""
    if isinstance(optimizer, Optax):
        # The classes of its state tell momentum from RMSProp, where the shapes do not.
        nodes = jax.tree.map(lambda _: 0, state, is_leaf=lambda node: isinstance(node, AnyModel))
        return f"{optimizer.name} {zlib.crc32(repr(nodes).encode()):08x}"
    return f"{optimizer.name}{list(vars(optimizer).values()) if optimizer.converges else ''}"


def _optax_directions(problem: Problem, nets: AnyModel) -> Fingerprint:
    if not isinstance(problem.optimizer, Optax):
        return {}
    parts = of_optimizer(problem.optimizer, nets, int(problem.limits.steps))
    return {name: part for name, part in parts.items() if name == DIRECTIONS}


def resumable_run(problem: Problem, state: State, splits: Splits | None, digest: str) -> Run:
    resume = ResumeState(
        problem.likelihood,
        digest,
        optimizer_identity(problem.optimizer, state.iterate.optimizer),
        trees.named(state.iterate.optimizer),
        state.iterate.cursor,
        state.progress,
        None if state.reported is None else state.iterate.params,
        np.array(first_value(problem.cases.x)[:0]),
        objective_fingerprint(problem, state.best) | _optax_directions(problem, state.best),
    )
    return as_run(state, np.asarray(problem.record_steps), splits, resume)


def resumable(run: Run) -> Run:
    """`run`, with a member axis."""
    if run._resume is None:
        raise ValueError("Only a Run from train or train_stream can go on. Pass run.last instead.")
    return run if np.ndim(run.status) else run[None]


def carry_over(run: Run, problem: Problem, fresh: State, same_objective: bool) -> State:
    """`fresh`, with what still holds of `run`. Scores hold only under the same objective."""
    resume, optimizer, iterate = run._resume, problem.optimizer, fresh.iterate
    kept = resume.state_for(problem, fresh.best, iterate.optimizer)
    # The memory of a full-batch optimiser describes one objective, and misleads on another.
    if kept is not None and (same_objective or not optimizer.converges):
        iterate = iterate._replace(params=resume.iterate or run.last, optimizer=kept)

    if same_objective:
        goes_on = run.status == Status.OUT_OF_STEPS
        if kept is None:  # another optimiser may get further
            goes_on |= run.status == Status.CONVERGED
        iterate, progress = iterate._replace(cursor=resume.cursor), resume.progress
        best = run.best
    else:
        goes_on, progress, best = run.status != Status.DIVERGED, fresh.progress, fresh.best
    status = np.where(goes_on, np.int32(Status.UNFINISHED), run.status)
    state = fresh._replace(iterate=iterate, best=best, progress=progress._replace(status=status))
    return jax.tree.map(np.array, state)


def validates_on_trained_cases(run: Run, data: SplitCases) -> bool:
    """Whether new splits have a member validate on a case that it has estimated from."""
    if run.splits is None or not is_per_member(data.validation):
        return False
    own = Splits(*map(np.atleast_2d, (run.splits.estimation, run.splits.validation)))
    if own.estimation.shape[1] != data.unpadded:
        return False
    trained = (own.estimation > 0) & (own.validation == 0)
    validated = data.validation.values[:, : data.unpadded] > 0
    pairs = {(member % len(trained), new) for member, new in enumerate(data.validation.index)}
    return any((trained[old] & validated[new]).any() for old, new in pairs)


def join_histories(earlier: Run, later: Run) -> Run:
    """`later`, with the history of both. Networks stay if both runs recorded them."""
    old, new = earlier.history, later.history
    if old.networks is None and new.networks is not None:
        return later
    keep = np.flatnonzero(old.steps < new.steps[0])
    if old.networks is None and len(keep) > HISTORY_LENGTH:
        keep = keep[::2]  # so that the history stays short, however often a run goes on

    def join(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return np.concatenate([before[:, keep], after], axis=1)

    history = History(
        trees.concatenate([old.steps[keep], new.steps]),
        join(old.estimation, new.estimation),
        join(old.validation, new.validation),
        None if new.networks is None else jax.tree.map(join, old.networks, new.networks),
    )
    return replace(later, history=history)
