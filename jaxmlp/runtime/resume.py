"""Going on from an earlier run."""

import functools
import zlib
from dataclasses import replace

import jax
import numpy as np

from jaxmlp._util import trees
from jaxmlp.core import (
    HISTORY_LENGTH,
    AnyModel,
    History,
    Optimizer,
    Problem,
    Provenance,
    Run,
    SplitCases,
    Splits,
    Status,
    as_stack,
    finish,
    first_value,
    is_per_member,
    varying,
)
from jaxmlp.optimizers import Optax
from jaxmlp.runtime.digests import objective_digest, objective_fingerprint
from jaxmlp.runtime.probe import Fingerprint, differences
from jaxmlp.runtime.probe_optimizer import DIRECTIONS, of_optimizer
from jaxmlp.runtime.stores import start_run

# In place of the digest, in the run of an ensemble that was saved without its rows.
SPLITS_NOT_SAVED = "splits not saved"


def stack_and_run(
    nets: AnyModel | Run, settings: object, least: int = 1
) -> tuple[AnyModel, Run | None]:
    """The networks to train, and the earlier run if there is one. Both have a member axis.

    One network is copied `least` times, or for each value of a `per_member` among the `settings`.
    """
    if not isinstance(nets, Run):
        return as_stack(nets, max([least, *(len(node.index) for node in varying(settings))])), None
    if nets._resume is None:
        raise ValueError("Only a Run from train or train_stream can go on. Pass run.last instead.")
    run = nets if np.ndim(nets.status) else nets[None]
    return as_stack(run.last), run


def with_provenance(problem: Problem, run: Run, splits: Splits | None) -> Run:
    """What `train` returns: the finished run, with all that it takes to save it and to go on."""
    provenance = Provenance(
        problem.likelihood,
        "" if problem.is_stream else objective_digest(problem),
        optimizer_identity(problem.optimizer, run._optimizer_state),
        np.array(first_value(problem.cases.x)[:0]),
        objective_fingerprint(problem, run.best) | _optax_directions(problem, run.best),
    )
    state = trees.named(run._optimizer_state)  # a file cannot hold the classes of optax's states
    run = finish(run, np.asarray(problem.record_steps))
    return replace(run, splits=splits, _optimizer_state=state, _resume=provenance)


# Runs from older files have a subclass of `Provenance`, which registers its own two answers.
@functools.singledispatch
def has_objective(provenance: Provenance, problem: Problem, nets: AnyModel) -> bool:
    """Whether the likelihood, the penalty, the data and the splits are those of `problem`."""
    if provenance.digest != objective_digest(problem):
        return False
    changed = differences(provenance.code, objective_fingerprint(problem, nets))
    return not set(changed) - {DIRECTIONS}


@functools.singledispatch
def kept_state(provenance: Provenance, saved: dict, problem: Problem, fresh: Run) -> object | None:
    """The optimiser's `saved` state, in the form of the `fresh` run's; None if it is another's."""
    state = fresh._optimizer_state
    if provenance.optimizer != optimizer_identity(problem.optimizer, state):
        return None
    if DIRECTIONS in differences(provenance.code, _optax_directions(problem, fresh.best)):
        return None
    # `optax.inject_hyperparams` keeps settings in the state, where the new ones must win.
    settings = {n: a for n, a in trees.named(state).items() if "hyperparams" in n.split(".")}
    return trees.refill(state, saved | settings)


def restart(earlier: Run, problem: Problem, same_objective: bool) -> Run:
    """The run from which `problem` goes on. Its scores hold only under the same objective."""
    assert earlier._resume is not None
    run = fresh = start_run(problem, as_stack(earlier.last))
    goes_on = earlier.status != Status.DIVERGED
    state = kept_state(earlier._resume, earlier._optimizer_state, problem, fresh)
    if same_objective:
        run = replace(earlier, last=fresh.last, history=fresh.history, splits=None, _resume=None)
        # Another optimiser may get further than one that converged.
        converged = (earlier.status == Status.CONVERGED) & (state is None)
        goes_on = (earlier.status == Status.OUT_OF_STEPS) | converged
    iterate = earlier._iterate or fresh._iterate
    # The memory of a full-batch optimiser describes one objective, and misleads on another.
    if state is None or (problem.optimizer.converges and not same_objective):
        iterate, state = fresh._iterate, fresh._optimizer_state
    status = np.where(goes_on, np.int32(Status.UNFINISHED), earlier.status)
    run = replace(run, status=status, _iterate=iterate, _optimizer_state=state)
    return jax.tree.map(np.array, run)  # a copy, since training changes it in place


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
