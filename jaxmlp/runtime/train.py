"""`train`: the core's loop for a whole stack, on all cores."""

import numpy as np

from jaxmlp._util import ArrayLike, FilePath, Key, checks, entry_point
from jaxmlp.core import (
    OF_ROWS,
    AnyModel,
    Likelihood,
    MetricsLike,
    PenaltyLike,
    PerMember,
    Problem,
    Run,
    Splits,
    Status,
    Stopping,
    as_likelihood,
    build_problem,
    check_row_count,
    default,
    kept_for_rows,
    stopped_untrained,
)
from jaxmlp.optimizers import OptimizerLike
from jaxmlp.runtime.cases import checked_cases
from jaxmlp.runtime.model_checks import check_model
from jaxmlp.runtime.results import finished, settings_of_stack
from jaxmlp.runtime.resume import go_on, read_start
from jaxmlp.runtime.scheduler import schedule
from jaxmlp.runtime.stores import start_run
from jaxmlp.runtime.supervisor import Interrupted, Supervisor

LATE = 0.9  # of its steps: a member whose best comes after that was still improving


@entry_point
def train(
    nets: AnyModel | Run,
    x: ArrayLike | PerMember,
    y: ArrayLike | PerMember,
    likelihood: Likelihood | str | None = default(None),
    optimizer: OptimizerLike | None = default(None),
    *,
    steps: int | PerMember = 10_000,
    penalty: PenaltyLike = default(0.0),
    splits: Splits | None = default(None),
    stopping: Stopping | None = default(Stopping()),
    check_every: int | None = default(None),
    batch_size: int | None = default(None),
    sample_weight: ArrayLike | PerMember | None = default(None),
    offset: ArrayLike | None = default(None),
    key: Key = default(0),
    record: ArrayLike | None = None,
    metrics: MetricsLike = default(None),
    time_limit: float | None = None,
    progress: bool | None = None,
    checkpoint: FilePath | None = None,
) -> Run:
    """Train every member of a stack, on all cores. Nothing is rescaled.

    Each minimises `objective` / (the summed weight of its estimation cases), in its own float type.

    Args:
        nets: a stack of `Network`s or `Model`s; one, which is copied for each split or
            `per_member` value; or an earlier `Run`, to take `steps` more. Any argument from
            `likelihood` to `metrics` that you then leave out stays as it was, except `steps` and
            `record`. See docs/runs.md.
        x, y: (cases, inputs) and (cases,) or (cases, targets); or a `per_member` of data sets.
        likelihood: a `Likelihood`, or the lower-case name of a built-in one.
        optimizer: such as `adam()` or `lbfgs()`, or any optax transformation.
        steps: the most steps that a member takes; or a `per_member`.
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
        record: steps at which `history` keeps its entries, such as a `np.geomspace`. Without
            `metrics`, it then keeps the parameters too.
        metrics: names, and pure functions of one model whose results `history` keeps.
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
    given = {
        "likelihood": likelihood, "optimizer": optimizer, "penalty": penalty, "splits": splits,
        "stopping": stopping, "check_every": check_every, "batch_size": batch_size,
        "sample_weight": sample_weight, "offset": offset, "key": key, "metrics": metrics,
    }  # fmt: skip
    with Supervisor(time_limit, progress, checkpoint) as supervisor:
        stack, earlier, options = read_start(nets, given, (x, y, steps))
        likelihood = as_likelihood(options.pop("likelihood"))
        kept = kept_for_rows(given, options)
        check_row_count(options, kept, x)
        split, weights, offset = map(options.pop, OF_ROWS)
        data = checked_cases(stack, x, y, likelihood, weights, offset, split, options["batch_size"])
        first_record = record if earlier is None else None
        problem = build_problem(
            stack, data, likelihood, steps=steps, record=first_record, **options
        )
        check_model(stack, data.cases.x, likelihood)
        settings = settings_of_stack(problem, stack, data, options, weights is not None)
        if earlier is None:
            run = schedule(problem, start_run(problem, stack), supervisor)
            run = finished(problem, run, settings, data)
        else:
            run = go_on(earlier, problem, settings, data, record, kept, supervisor)
    if supervisor.interrupted:
        raise Interrupted(run)
    if data.splits is not None and np.isfinite(settings.stopping.patience).any():
        warn_if_improving(run)
    warn_if_untrained(run)
    return run


def train_problem(
    problem: Problem,
    nets: AnyModel,
    supervisor: Supervisor,
    stage: str = "training",
    status: np.ndarray | None = None,
) -> Run:
    """One stage of a call, whose run cannot go on. For `status`, see `start_run`."""
    return finished(problem, schedule(problem, start_run(problem, nets, status), supervisor, stage))


def warn_if_improving(run: Run) -> None:
    cut_short = (run.status == Status.OUT_OF_STEPS) & (run.best_step >= LATE * run.steps_taken)
    if cut_short.mean() > 0.5:
        checks.warn(
            f"{cut_short.sum():,} of {len(cut_short):,} members were still improving at step "
            f"{run.steps_taken.max():,}. More steps, or a larger step size, may fit better."
        )


def warn_if_untrained(run: Run) -> None:
    if (untrained := stopped_untrained(run)).mean() > 0.5:
        checks.warn(
            f"{untrained.sum():,} of {len(run):,} members stopped before their validation score "
            "had improved, so their best network is their start. If it may improve only late, "
            "pass stopping=None."
        )
