"""`train`: the core's loop for a whole stack, on all cores."""

from dataclasses import replace

import numpy as np

from jaxmlp._util import ArrayLike, FilePath, Key, checks, entry_point
from jaxmlp.core import (
    AnyModel,
    Likelihood,
    PenaltyLike,
    PerMember,
    Problem,
    Run,
    SplitCases,
    Splits,
    Status,
    Stopping,
    as_likelihood,
    as_stack,
    build_problem,
    steps_to_record,
)
from jaxmlp.optimizers import OptimizerLike
from jaxmlp.runtime.cases import checked_cases
from jaxmlp.runtime.model_checks import check_model
from jaxmlp.runtime.resume import (
    has_objective,
    join_histories,
    restart,
    stack_and_run,
    validates_on_trained_cases,
    with_provenance,
)
from jaxmlp.runtime.scheduler import schedule
from jaxmlp.runtime.stores import start_run
from jaxmlp.runtime.supervisor import Interrupted, Supervisor

LATE = 0.9  # of its steps: a member whose best comes after that was still improving


@entry_point
def train(
    nets: AnyModel | Run,
    x: ArrayLike | PerMember,
    y: ArrayLike | PerMember,
    likelihood: Likelihood | str,
    optimizer: OptimizerLike,
    *,
    steps: int = 10_000,
    penalty: PenaltyLike = 0.0,
    splits: Splits | None = None,
    stopping: Stopping | None = Stopping(),
    check_every: int | None = None,
    batch_size: int | None = None,
    sample_weight: ArrayLike | PerMember | None = None,
    offset: ArrayLike | None = None,
    key: Key = 0,
    record: ArrayLike | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
    checkpoint: FilePath | None = None,
) -> Run:
    """Train every member of a stack, on all cores. Nothing is rescaled.

    Each minimises `objective` / (the summed weight of its estimation cases), in its own float type.

    Args:
        nets: a stack of `Network`s or `Model`s; one, which is copied for each split or
            `per_member` value; or an earlier `Run`, to take `steps` more with its optimiser
            state. If the data, splits, likelihood and penalty are the same, its best state, step
            count and history go on too; `run.splits` has its splits.
        x, y: (cases, inputs) and (cases,) or (cases, targets); or a `per_member` of data sets.
        likelihood: a `Likelihood`, or the lower-case name of a built-in one.
        optimizer: such as `adam()` or `lbfgs()`, or any optax transformation.
        steps: the most steps that a member takes.
        penalty: λ, as a number, a `per_member`, or a tuple of these with one per layer; or a
            function of one model.
        splits: member i uses split i % S. Without splits, all cases are for estimation.
        stopping: needs splits. None takes every step, and still keeps the best.
        check_every: steps between checks, at which members are scored, stopped or interrupted.
            None means 10, or one pass over the cases if that takes more minibatches. Without
            splits, a small problem is then checked an eighth as often after the 16th check.
        batch_size: cases per step; 1 is on-line learning. None uses all.
        sample_weight: (cases,), for estimation and validation alike; or a `per_member` of such.
        offset: (cases,) or (cases, outputs), added to the outputs.
        key: for the order of minibatches, and for a model or an optimiser that is random.
        record: steps at which `history` keeps scores and parameters, such as a `np.geomspace`.
        time_limit: seconds, after which the run so far is returned.
        progress: whether to show a bar. None shows one after three seconds.
        checkpoint: a file, written every few seconds, from which the same call resumes.

    Raises:
        Interrupted: on Ctrl-C, with the run so far.

    >>> x, y = jm.noisy_sine(0)
    >>> nets, splits = jm.init(0, (1, 3, 1), members=8), jm.folds(0, 100, 4)
    >>> run = jm.train(nets, x, y, jm.Gaussian(), jm.adam(), steps=20_000, splits=splits)
    >>> run.best_score.shape
    (8,)
    """
    with Supervisor(time_limit, progress, checkpoint) as supervisor:
        settings = x, y, sample_weight, offset, penalty, optimizer
        stack, earlier = stack_and_run(
            nets, settings, len(splits) if isinstance(splits, Splits) else 1
        )
        likelihood = as_likelihood(likelihood)

        def problem_with(splits: Splits | None) -> tuple[SplitCases, Problem]:
            data = checked_cases(stack, x, y, likelihood, sample_weight, offset, splits, batch_size)
            return data, build_problem(
                stack,
                data,
                likelihood,
                optimizer,
                steps=steps,
                penalty=penalty,
                stopping=stopping,
                batch_size=batch_size,
                check_every=check_every,
                record=None if earlier else record,
                key=key,
            )

        data, problem = problem_with(splits)
        check_model(stack, data.cases.x, likelihood)
        if earlier is None:
            run = train_problem(problem, stack, supervisor, splits=data.splits)
        else:
            if validates_on_trained_cases(earlier, data):
                _object_to_splits(earlier, problem_with(earlier.splits)[1])
            run = _go_on(earlier, problem, data.splits, record, supervisor)
    if supervisor.interrupted:
        raise Interrupted(run)
    if splits is not None and stopping is not None:
        warn_if_improving(run)
    return run


def train_problem(
    problem: Problem,
    nets: AnyModel,
    supervisor: Supervisor,
    stage: str = "training",
    splits: Splits | None = None,
    status: np.ndarray | None = None,
) -> Run:
    """One stage of a call. For `status`, see `start_run`."""
    run = schedule(problem, start_run(problem, nets, status), supervisor, stage)
    return with_provenance(problem, run, splits)


def _go_on(
    earlier: Run,
    problem: Problem,
    splits: Splits | None,
    record: ArrayLike | None,
    supervisor: Supervisor,
) -> Run:
    assert earlier._resume is not None
    limits, same = problem.limits, has_objective(earlier._resume, problem, as_stack(earlier.last))
    taken = int(earlier.steps_taken.max()) if same else 0
    last = taken + checks.count("steps", int(limits.steps), 1, checks.MAX_COUNT - taken)
    first = taken + 1 if same else 0
    problem = replace(
        problem,
        limits=limits._replace(steps=limits.steps + taken),
        record_steps=steps_to_record(record, first, last, int(limits.check_every)),
        record_params=record is not None,
    )
    run = schedule(problem, restart(earlier, problem, same), supervisor)
    run = with_provenance(problem, run, splits)
    return join_histories(earlier, run) if same else run


def _object_to_splits(earlier: Run, with_own_splits: Problem) -> None:
    """An error if all else is as it was; otherwise the cases may be new ones, so a warning."""
    message = (
        "These splits differ from the run's own, so members would validate on cases that they "
        "have trained on. To go on as before, pass splits=run.splits. To start afresh from its "
        "networks, pass run.last in place of the run."
    )
    if earlier._resume and has_objective(earlier._resume, with_own_splits, earlier.last):
        raise ValueError(message)
    checks.warn(message)


def warn_if_improving(run: Run) -> None:
    cut_short = (run.status == Status.OUT_OF_STEPS) & (run.best_step >= LATE * run.steps_taken)
    if cut_short.mean() > 0.5:
        checks.warn(
            f"{cut_short.sum():,} of {len(cut_short):,} members were still improving at step "
            f"{run.steps_taken.max():,}. More steps, or a larger step size, may fit better."
        )
