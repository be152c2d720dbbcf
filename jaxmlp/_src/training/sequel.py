"""Going on from an earlier run."""

from dataclasses import replace

import jax
import numpy as np

from jaxmlp._src.base import trees
from jaxmlp._src.training.batches import Cursor
from jaxmlp._src.training.checkpoint import fingerprint
from jaxmlp._src.training.loop import Moving, State
from jaxmlp._src.training.members import is_per_member
from jaxmlp._src.training.problem import Problem
from jaxmlp._src.training.run import HISTORY_LENGTH, History, Run, Sequel, as_run
from jaxmlp._src.training.stopping import Progress, Status


def objective_fingerprint(problem: Problem) -> str:
    if problem.in_order:
        return "stream"
    likelihood = type(problem.likelihood).__name__, problem.likelihood
    return fingerprint(
        likelihood, problem.penalty, problem.cases, problem.estimation, problem.validation
    )


def _optimizer_name(problem: Problem) -> str:
    """Two optimisers of one name can share a state: they differ at most in step size."""
    optimizer = problem.optimizer
    return f"{optimizer.name}{list(vars(optimizer).values()) if optimizer.converges else ''}"


def finish(problem: Problem, state: State) -> Run:
    """The run of a stack, with its sequel."""
    held_out = None
    if is_per_member(problem.validation):
        held_out = (problem.validation.values > 0) & (problem.estimation.values == 0)
        held_out = held_out[:, : problem.count]
    sequel = Sequel(
        problem.likelihood,
        held_out,
        objective_fingerprint(problem),
        _optimizer_name(problem),
        jax.tree.leaves(state.moving.optimizer),
        list(state.moving.cursor),
        list(state.progress),
    )
    return as_run(state, problem.marks, sequel)


def sequel_of(run: Run) -> Sequel:
    if not isinstance(run, Run) or run._sequel is None:
        raise ValueError("This needs a Run from train or train_stream, not one from train_one.")
    return run._sequel


def same_objective(run: Run, problem: Problem) -> bool:
    return not problem.in_order and sequel_of(run).objective == objective_fingerprint(problem)


def carry_over(run: Run, problem: Problem, fresh: State) -> State:
    """`fresh`, with what still holds of `run`. Scores hold only under the same objective."""
    sequel, same = sequel_of(run), same_objective(run, problem)
    leaves, structure = jax.tree.flatten(fresh.moving.optimizer)
    same_optimizer = sequel.optimizer == _optimizer_name(problem) and [
        (leaf.shape, leaf.dtype) for leaf in leaves
    ] == [(leaf.shape, leaf.dtype) for leaf in sequel.optimizer_state]
    if same_optimizer and (same or not problem.optimizer.converges):
        leaves = sequel.optimizer_state
    moving = Moving(run.last, jax.tree.unflatten(structure, leaves), fresh.moving.cursor)

    if same:
        going = run.status == Status.OUT_OF_STEPS
        going |= (run.status == Status.CONVERGED) & (not same_optimizer)
        status = np.where(going, np.int32(Status.UNFINISHED), run.status)
        state = fresh._replace(
            moving=moving._replace(cursor=Cursor(*sequel.cursor)),
            best=run.best,
            progress=Progress(*sequel.progress)._replace(status=status),
        )
    else:
        status = np.where(run.status == Status.DIVERGED, run.status, np.int32(Status.UNFINISHED))
        state = fresh._replace(moving=moving, progress=fresh.progress._replace(status=status))
    return jax.tree.map(np.array, state)


def join_histories(earlier: Run, later: Run) -> Run:
    """`later`, with the history of both. Networks stay if both runs recorded them."""
    old, new = earlier.history, later.history
    keep = np.flatnonzero(old.steps < new.steps[0])
    if old.networks is None and len(keep) > HISTORY_LENGTH:
        keep = keep[::2]
    if old.networks is None and new.networks is not None:
        return later

    def join(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return np.concatenate([before[:, keep], after], axis=1)

    history = History(
        trees.concatenate([old.steps[keep], new.steps]),
        join(old.estimation, new.estimation),
        join(old.validation, new.validation),
        None if new.networks is None else jax.tree.map(join, old.networks, new.networks),
    )
    return replace(later, history=history)
