"""Going on from an earlier run of a stack. The rules are those of core/resume.py."""

import functools
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxmlp._util import ArrayLike, checks, trees
from jaxmlp.core import (
    CANNOT_GO_ON,
    HISTORY_LENGTH,
    OTHER_SPLITS,
    AnyModel,
    History,
    PerMember,
    Problem,
    Run,
    Same,
    Settings,
    SplitCases,
    Splits,
    alike,
    as_argument,
    as_rule,
    as_stack,
    check_same_rows,
    checked_steps,
    compared,
    default_steps,
    distinct,
    first_value,
    in_one_row,
    is_running,
    is_same_kind,
    joined,
    padded_steps,
    position,
    reopened,
    split_digest,
    state_kind,
    taken_up,
    thinned,
    validates_on_trained_cases,
    varying,
    with_kept,
)
from jaxmlp.runtime.cases import split_cases
from jaxmlp.runtime.probe import Fingerprint, differences
from jaxmlp.runtime.probe_optimizer import DIRECTIONS
from jaxmlp.runtime.results import finished, history_of
from jaxmlp.runtime.scheduler import schedule
from jaxmlp.runtime.stores import start_run
from jaxmlp.runtime.supervisor import Supervisor


def read_start(
    nets: AnyModel | Run, given: dict[str, Any], others: object, is_stream: bool = False
) -> tuple[AnyModel, Run | None, dict[str, Any]]:
    """The stack to train, any earlier run, and the `given` arguments with none left out.

    One network is copied for each split, or for each value of a `per_member`. So is one member's
    run, for each such value.
    """
    earlier = None
    if isinstance(nets, Run):
        if nets._resume is None:
            raise ValueError(CANNOT_GO_ON)
        earlier = in_one_row(nets if trees.is_traced(nets) else jax.device_get(nets))
        as_stack(earlier.last)  # which refuses tracers
    options = with_kept(given, earlier, as_argument, is_stream)
    settings = varying((others, list(options.values()), as_rule(options["stopping"])))
    copies = max((len(node.index) for node in settings), default=1)
    if not isinstance(nets, Run):
        splits = options.get("splits")
        return (
            as_stack(nets, max(copies, len(splits) if isinstance(splits, Splits) else 1)),
            None,
            options,
        )
    assert earlier is not None
    if not np.ndim(nets.status) and copies > 1:
        return read_start(earlier[np.zeros(copies, int)], given, others, is_stream)
    return as_stack(earlier.last), earlier, options


# A run from an older file holds something else than `Settings`, which registers its own answers.
@functools.singledispatch
def what_is_same(held: Any, new: Settings, problem: Problem, nets: AnyModel) -> Same:
    return compared(held, new, _has_same_values(held, new))


@functools.singledispatch
def kept_state(
    held: Any, new: Settings, saved: dict, problem: Problem, fresh: Run
) -> object | None:
    """The optimiser's `saved` state in the form of the `fresh` run's, unless it is another's."""
    kind = state_kind(problem.optimizer, fresh._optimizer_state)
    is_its_own = is_same_kind(held, replace(new, state_kind=kind))
    if not is_its_own or has_other_directions(held.fingerprint or {}, new):
        return None
    return taken_up(saved, fresh._optimizer_state)


def _has_same_values(old: Settings, new: Settings) -> bool | None:
    """True if the user's likelihood and penalty give what they gave, however they are written."""
    before, after = (
        {name: part for name, part in (one.fingerprint or {}).items() if name != DIRECTIONS}
        for one in (old, new)
    )
    same_class = type(old.likelihood).__name__ == type(new.likelihood).__name__
    agree = before and before.keys() == after.keys() and not differences(before, after)
    return True if same_class and agree else None


def has_other_directions(saved: Fingerprint, new: Settings) -> bool:
    offered = new.fingerprint or {}
    return DIRECTIONS in saved.keys() & offered.keys() and DIRECTIONS in differences(saved, offered)


def restart(earlier: Run, problem: Problem, settings: Settings) -> tuple[Run, Same]:
    """The run from which `problem` goes on."""
    fresh = start_run(problem, as_stack(earlier.last))
    same = what_is_same(earlier._resume, settings, problem, fresh.last)
    state = kept_state(earlier._resume, settings, earlier._optimizer_state, problem, fresh)
    run = reopened(earlier, fresh, problem.optimizer, state, same, settings.steps)
    return jax.tree.map(np.array, run), same  # a copy, since training changes it in place


def go_on(
    earlier: Run,
    problem: Problem,
    settings: Settings,
    data: SplitCases,
    record: ArrayLike | None,
    kept: list[str],
    supervisor: Supervisor,
) -> Run:
    held, steps = earlier._resume, settings.steps.astype(np.int64)
    if isinstance(held, Settings):
        check_same_rows(held, settings.digests, kept)
    if "splits" not in kept and _validates_on_trained_cases(earlier, data):
        _object_to_splits(earlier, problem, settings, data)
    keeps_networks = earlier.history.networks is not None
    keeps_networks |= record is not None and not problem.metrics.named
    run, same = restart(earlier, problem, settings)

    alike([earlier.history, run.history])  # refuses a metric that has changed its shape
    if kept and not isinstance(held, Settings) and not same.objective.all():
        checks.warn(
            "This run is from an older file, and its data, penalty or members have changed. "
            "So its steps, best networks and history start afresh, under its old splits."
        )

    going = is_running(run) if is_running(run).any() else np.ones(len(run), bool)
    taken, ends = np.where(same.objective, run.steps_taken, -1), run.steps_taken + steps
    first, last = int(taken[going].min()) + 1, int(ends[going].max())
    checks.count("steps, with those that the run has taken,", last, 0)
    old = _steps_to_keep(earlier.history, taken, last)
    if record is None:
        new = np.r_[default_steps(last, int(problem.limits.check_every)), ends[going], old]
        new = padded_steps(new[new >= min(first, last)])
    else:  # the steps that it has already may be listed again
        new = np.setdiff1d(checked_steps(record, 0, last), old[old < first])
        new = np.union1d(checked_steps(new, first, last) if len(new) else last, old[old >= first])
    in_step = np.ptp(ends[going]) == np.ptp(position(run)[going]) == 0
    ends = np.minimum(ends, last).astype("i4")
    problem = replace(
        problem,
        limits=problem.limits._replace(steps=np.int32(last)),
        member_steps=None if in_step else PerMember(ends, np.arange(len(ends), dtype="i4")),
        record_steps=new.astype("i4"),
        record_params=keeps_networks,
    )
    if keeps_networks or len(new) != run.history.estimation.shape[1]:
        run = replace(run, history=start_run(problem, run.last).history)
    run = schedule(problem, run, supervisor)

    later = history_of(problem, run)
    history = joined(earlier.history, later, taken, np.union1d(old, later._steps).astype("i4"))
    before = held.steps if isinstance(held, Settings) else taken
    allowed = np.minimum(steps + np.where(same.objective, before, 0), checks.MAX_COUNT)
    settings = replace(settings, steps=allowed.astype("i4"))
    return finished(problem, run, settings, data, history if same.objective.any() else later)


def _steps_to_keep(history: History, taken: np.ndarray, last: int) -> np.ndarray:
    steps = np.unique(history._steps[taken >= 0])
    steps = steps[steps <= max(last, taken.max())]
    is_default = history.networks is None and not history.metrics
    if is_default and len(steps) > 2 * HISTORY_LENGTH:  # however often a run goes on
        return np.union1d(thinned(steps, HISTORY_LENGTH), np.intersect1d(steps, taken))
    return steps


def _validates_on_trained_cases(run: Run, data: SplitCases) -> bool:
    """Whether new splits have a member validate on a case that it has estimated from."""
    if run._splits is None or data.splits is None or data.given is None:
        return False
    own, split_of = distinct(run._splits)
    pairs = set(zip(split_of, data.given.split_of))
    return any(validates_on_trained_cases(own[old], data.splits[new]) for old, new in pairs)


def _object_to_splits(earlier: Run, problem: Problem, new: Settings, data: Any) -> None:
    """An error if all else is as it was; otherwise the cases may be new ones, so a warning."""
    (cases, weights, _), (rows, split_of) = data.given, distinct(earlier._splits)
    length = len(first_value(data.cases.y))
    own = split_cases(earlier.last, cases, problem.likelihood, weights, rows, length, split_of)
    problem = replace(
        problem, cases=own.cases, estimation=own.estimation, validation=own.validation
    )
    new = replace(new, digests=new.digests | {"splits": split_digest(rows)[split_of]})
    if what_is_same(earlier._resume, new, problem, earlier.last).objective.all():
        raise ValueError(OTHER_SPLITS)
    checks.warn(OTHER_SPLITS)
