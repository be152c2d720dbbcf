"""`train_one`: the training loop as a pure function, which has a derivative."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import (
    ArrayLike,
    Key,
    Numeric,
    checks,
    entry_point,
    trees,
)
from jaxmlp.core.cases import one_split, weighted_cases
from jaxmlp.core.digests import digest_of, precision, split_digest
from jaxmlp.core.history import NEVER, on_steps
from jaxmlp.core.likelihood import Likelihood, as_likelihood
from jaxmlp.core.members import varying
from jaxmlp.core.metrics import MetricsLike
from jaxmlp.core.model import AnyModel, is_stack
from jaxmlp.core.objective import PenaltyLike
from jaxmlp.core.problem import Problem, Stopping, as_rule, build_problem
from jaxmlp.core.resume import (
    CANNOT_GO_ON,
    settings_of,
    with_kept,
)
from jaxmlp.core.run import Run
from jaxmlp.core.same_rows import (
    OF_ROWS,
    OTHER_SPLITS,
    check_row_count,
    check_same_rows,
    kept_for_rows,
    row_digests,
    validates_on_trained_cases,
)
from jaxmlp.core.settings import Settings, default, is_shared
from jaxmlp.core.splits import Splits
from jaxmlp.core.whole_run import whole_run

ONE_MEMBER = "train_one takes one member. For several, vmap it or use train."


@entry_point
def train_one(
    net: AnyModel | Run,
    x: ArrayLike,
    y: ArrayLike,
    likelihood: Likelihood | str | None = default(None),
    optimizer: object = default(None),
    *,
    steps: Numeric = 10_000,
    penalty: PenaltyLike = default(0.0),
    splits: Splits | None = default(None),
    stopping: Stopping | None = default(Stopping()),
    check_every: int | None = default(None),
    batch_size: int | None = default(None),
    sample_weight: ArrayLike | None = default(None),
    offset: ArrayLike | None = default(None),
    key: Key = default(0),
    record: ArrayLike | None = None,
    metrics: MetricsLike = default(None),
) -> Run:
    """`train` for one network and one split. Pure: `jit`, `vmap` and differentiate it as you like.

    The network, the data, the split and any number may be traced, so only their shapes are
    checked. With `gradient_descent`, `adam` or optax, a derivative follows every step. With a
    full-batch optimiser it is that of the optimum, and is NaN if the run did not converge to one.

    From one member's `Run` it goes on, as `train` does. The result has that run's shapes, so it
    can be the carry of `lax.scan`. Its history therefore thins out to make room, unless the first
    call's `record` has listed the later steps too.

    >>> x, y = jm.noisy_sine(0)
    >>> def loss(penalty):
    ...     start = jm.init(0, (1, 3, 1), scale=1.0)
    ...     net = jm.train_one(start, x, y, "gaussian", jm.bfgs(), penalty=penalty).last
    ...     return jm.nll(net, *jm.noisy_sine(1), "gaussian")
    >>> bool(jax.grad(loss)(0.1) > 0)  # so a smaller penalty would do better
    True
    """
    earlier, net = (net, net.last) if isinstance(net, Run) else (None, net)
    if earlier is not None and not isinstance(earlier._resume, Settings):
        raise ValueError(CANNOT_GO_ON)
    if is_stack(net):
        raise ValueError(ONE_MEMBER)
    given = {
        "likelihood": likelihood, "optimizer": optimizer, "penalty": penalty, "splits": splits,
        "stopping": stopping, "check_every": check_every, "batch_size": batch_size,
        "sample_weight": sample_weight, "offset": offset, "key": key, "metrics": metrics,
    }  # fmt: skip
    options = with_kept(given, earlier)
    if varying((x, y, steps, list(options.values()), as_rule(options["stopping"]))):
        raise ValueError(ONE_MEMBER)

    net, likelihood = jax.tree.map(jnp.asarray, net), as_likelihood(options.pop("likelihood"))
    kept = kept_for_rows(given, options)
    check_row_count(options, kept, x)
    as_held = {name: options.pop(name) for name in OF_ROWS}
    split, weights, offset = (v.written_out() if is_shared(v) else v for v in as_held.values())
    cases, case_weights = weighted_cases(net, x, y, likelihood, weights, offset)
    data = one_split(net, cases, case_weights, split)
    if weights is not None:
        weights = case_weights if cases.observed is None else cases.observed
    of_cases: dict[str, Any] = {"sample_weight": weights, "offset": cases.offset}
    digests = {n: digest_of(a, precision(net)) for n, a in ({"x": x, "y": y} | of_cases).items()}
    digests["splits"] = split_digest(split).reshape(())
    rows = row_digests(digests) if any(v is not None for v in as_held.values()) else ()
    if earlier is not None:
        check_same_rows(earlier._resume, digests, kept)
        _check_split(earlier, data.splits, rows)
        rows = earlier._resume.rows if kept or not rows else rows
    problem = build_problem(net, data, likelihood, steps=steps, record=record, **options)
    settings = replace(settings_of(problem, net, options), digests=digests, rows=rows, **of_cases)
    _check_history_fits(problem, net, earlier, record is not None)
    if earlier is not None:
        problem = replace(problem, record_params=earlier.history.networks is not None)
        # Its tables of splits and weights would tie the program to their values.
        earlier = replace(
            earlier, _splits=None, _resume=replace(earlier._resume.without_rows(), rows=())
        )
    run = whole_run(
        problem, net, earlier, replace(settings, rows=()), has_record=record is not None
    )

    # The run holds the settings as they were given, with their derivatives. What was left out
    # stays in the form that it had, so that the run keeps its structure.
    found = {name: getattr(run._resume, name) for name in ("steps", "state_kind")}
    held: dict[str, Any] = {"splits": data.splits}
    held |= {name: value for name, value in as_held.items() if is_shared(value)}
    run = replace(run, _splits=held.pop("splits"))
    run = replace(run, _resume=jax.tree.map(jnp.asarray, replace(settings, **found, **held)))
    if earlier is not None:
        return run
    if trees.is_traced(problem.record_steps):  # early ones repeat, and the first of each is filled
        return replace(run, history=on_steps(run.history, problem.record_steps))
    recorded = np.count_nonzero(problem.record_steps < NEVER)
    return replace(run, history=trees.take(run.history, slice(recorded)))


def _check_split(earlier: Run, split: Splits | None, rows: tuple[int, ...]) -> None:
    own = earlier._splits
    if not isinstance(own, Splits) or split is None or trees.is_traced(own, split):
        return
    are_same_rows = set(rows) & set(earlier._resume.rows)
    if are_same_rows and validates_on_trained_cases(*jax.device_get((own, split))):
        raise ValueError(OTHER_SPLITS)


def _check_history_fits(
    problem: Problem, net: AnyModel, earlier: Run | None, has_record: bool
) -> None:
    slots = len(problem.record_steps if earlier is None else earlier.history._steps)
    if has_record and len(problem.record_steps) > slots:
        raise ValueError(
            f"record lists {len(problem.record_steps)} steps, but the history keeps its length of "
            f"{slots} under train_one. List them in the first call, or go on with train."
        )
    entry = net if problem.record_params else problem.metrics.shapes(net)
    size = trees.nbytes(entry) * slots
    checks.fits_in_memory(size, "This history", "Use a shorter record, or smaller metrics.")
