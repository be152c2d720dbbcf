"""True on-line learning: from a stream of batches, with no finite training set."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, TypeAlias, cast

import jax
import numpy as np

from jaxmlp._util import ABSENT, ArrayLike, checks, entry_point, programs, trees
from jaxmlp.core import (
    NEVER,
    AnyModel,
    Cases,
    Likelihood,
    Metrics,
    MetricsLike,
    PenaltyLike,
    PerMember,
    Problem,
    Run,
    Settings,
    SplitCases,
    Splits,
    Status,
    Stopping,
    as_likelihood,
    build_problem,
    default,
    each_value,
    is_running,
)
from jaxmlp.optimizers import OptimizerLike
from jaxmlp.runtime.cases import checked_cases
from jaxmlp.runtime.model_checks import check_model
from jaxmlp.runtime.results import finished, settings_of_stack
from jaxmlp.runtime.resume import read_start, restart
from jaxmlp.runtime.scheduler import schedule
from jaxmlp.runtime.stores import start_run
from jaxmlp.runtime.supervisor import Interrupted, Supervisor

Given: TypeAlias = tuple[ArrayLike, ...]
Checked: TypeAlias = tuple[Cases, np.ndarray]  # and the weights


@entry_point
def train_stream(
    nets: AnyModel | Run,
    batches: Iterable[Given],
    likelihood: Likelihood | str | None = default(None),
    optimizer: OptimizerLike | None = default(None),
    *,
    steps: int | PerMember | None = None,
    penalty: PenaltyLike = default(0.0),
    validation: Given | None = None,
    stopping: Stopping | None = default(Stopping()),
    check_every: int = 100,
    record: ArrayLike | None = None,
    metrics: MetricsLike = default(None),
    time_limit: float | None = None,
    progress: bool | None = None,
) -> Run:
    """Take one step for each batch of a stream, with every member, in constant memory.

    Args:
        nets: a stack; or an earlier `Run`, whose networks, optimiser state and settings go on.
            Its count of steps and its history start afresh.
        batches: yields (x, y) or (x, y, sample_weight), of any lengths. The network fixes the
            number of classes, so a batch may lack some.
        steps: the most batches to take. None goes on until the stream ends.
        penalty: added to each batch's mean loss, so it is λ per case.
        validation: (x, y), for early stopping.
        check_every: how many batches are held at a time. The history scores those last held.
        record: as in `train`. The history ends with the last step that was taken.

    The other arguments are those of `train`. If the stream or a batch raises an error, its
    `run` attribute holds what was trained until then.

    >>> batches = (jm.noisy_sine(key, 10) for key in range(300))
    >>> run = jm.train_stream(jm.init(0, (1, 3, 1), members=2), batches, "gaussian", jm.adam())
    >>> run.steps_taken.tolist()
    [300, 300]
    """
    given = {
        "likelihood": likelihood, "optimizer": optimizer, "penalty": penalty,
        "stopping": stopping, "metrics": metrics,
    }  # fmt: skip
    stack, earlier, options = read_start(nets, given, steps, is_stream=True)
    likelihood = as_likelihood(options.pop("likelihood"))
    none = np.zeros(0)  # `_holding` puts in the cases
    # A stream has no `Splits`. Of the last field, `build_problem` asks only whether it is None.
    data = SplitCases(Cases(ABSENT, none), none, none, checks.MAX_COUNT, cast(Splits, validation))
    problem = build_problem(
        stack,
        data,
        likelihood,
        steps=checks.MAX_COUNT if steps is None else steps,
        batch_size=1,
        check_every=check_every,
        record=record,
        **options,
    )
    most = checks.count("steps", int(problem.limits.steps))
    # One more slot, for the step at which the stream ends.
    slots = problem.record_steps if record is None else np.r_[problem.record_steps, NEVER]
    problem = replace(problem, is_stream=True, unpadded=None, record_steps=slots.astype("i4"))
    held = None if validation is None else _checked(validation, stack, likelihood)
    source = (_checked(batch, stack, likelihood) for batch in islice(batches, most))

    run, taken, failure = None, 0, None
    with Supervisor(time_limit, progress, None) as supervisor:
        while run is None or (is_running(run).any() and supervisor.seconds_left()):
            buffer, failure = _next_buffer(source, int(check_every), supervisor)
            if not buffer:
                break
            taken, is_last = taken + len(buffer), len(buffer) < check_every
            problem = _holding(_until(problem, taken) if is_last else problem, buffer, held)
            if run is None:
                x = np.concatenate([cases.x for cases, _ in buffer])
                check_model(stack, x, likelihood)
                problem = replace(problem, penalty=problem.penalty.sparing_fixed(stack, x))
                settings = settings_of_stack(problem, stack, None, options)
                run = (
                    restart(earlier, problem, settings)[0] if earlier else start_run(problem, stack)
                )
            # What was taken from the stream is trained on, whatever the clock says.
            run = schedule(problem, run, supervisor, stop=taken, timed=False)
            if is_last:
                break
        if run is not None:
            cut_short = bool(failure or not supervisor.seconds_left())
            run = _ended(problem, run, settings, taken, cut_short and taken < most)
    if run is None and supervisor.interrupted:
        raise Interrupted(earlier)
    if run is None:
        raise failure or ValueError("batches is empty. If it is a used-up generator, make it anew.")

    if failure:
        failure.run = run  # type: ignore[attr-defined]
        failure.add_note("What was trained is kept in this exception's run attribute.")
        raise failure
    if supervisor.interrupted:
        raise Interrupted(run)
    return run


def _until(problem: Problem, last: int) -> Problem:
    ends = each_value(lambda steps: np.minimum(steps, np.int32(last)), problem.member_steps)
    return replace(problem, limits=problem.limits._replace(steps=np.int32(last)), member_steps=ends)


def _ended(problem: Problem, run: Run, settings: Settings, taken: int, cut_short: bool) -> Run:
    going = np.isin(run.status, [Status.UNFINISHED, Status.OUT_OF_STEPS]) & (
        run.steps_taken == taken
    )
    run.status[going] = Status.UNFINISHED if cut_short else Status.OUT_OF_STEPS
    # The slot after the last recorded step that was passed holds the final check.
    steps = np.array(problem.record_steps)
    final = np.searchsorted(steps, taken)
    if steps[final] != taken and problem.metrics.named:
        with trees.precision_of(run.last):
            measured = programs.call(_measured, problem.metrics, run.last)
        for series, values in zip(*map(jax.tree.leaves, (run.history.metrics, measured))):
            series[:, final] = values
    steps[final], steps[final + 1 :] = taken, NEVER
    return finished(replace(problem, record_steps=steps), run, settings)


def _measured(metrics: Metrics, nets: AnyModel) -> dict[str, Any]:
    return jax.lax.map(lambda net: metrics(net), nets)


def _checked(batch: Given, stack: AnyModel, likelihood: Likelihood) -> Checked:
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        raise ValueError("A batch, and validation, must be (x, y) or (x, y, sample_weight).")
    x, y, sample_weight = (*batch, None)[:3]
    data = checked_cases(stack, x, y, likelihood, sample_weight, padded=False)
    return data.cases, np.asarray(data.estimation / data.estimation.sum())


def _next_buffer(
    source: Iterator[Checked], size: int, supervisor: Supervisor
) -> tuple[list[Checked], Exception | None]:
    buffer: list[Checked] = []
    try:
        while len(buffer) < size and (batch := supervisor.wait_for(source)):
            buffer.append(batch)
            if not supervisor.seconds_left():
                break
    except Exception as error:
        return buffer, error
    return buffer, None


def _holding(problem: Problem, buffer: list[Checked], held: Checked | None) -> Problem:
    """The problem whose cases are these batches, padded to one size, and then the validation."""
    longest = max(len(weights) for _, weights in buffer)
    size = max(problem.batch_size or 1, 2 ** (longest - 1).bit_length())
    rows = size * int(problem.limits.check_every)

    def lay_out(padding: np.ndarray, *parts: np.ndarray) -> np.ndarray:
        laid = np.repeat(padding[:1].astype(parts[0].dtype), rows, axis=0)
        for i, part in enumerate(parts):
            laid[i * size : i * size + len(part)] = part
        return laid

    cases = jax.tree.map(lay_out, buffer[0][0], *(cases for cases, _ in buffer))
    estimation = lay_out(np.zeros(1), *(weights for _, weights in buffer))
    validation = np.zeros_like(estimation)
    if held is not None:
        cases = trees.concatenate([cases, held[0]])
        estimation = np.concatenate([estimation, 0 * held[1]])
        validation = np.concatenate([validation, held[1]])
    return replace(
        problem, cases=cases, estimation=estimation, validation=validation, batch_size=size
    )
