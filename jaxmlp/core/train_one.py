"""`train_one`: the training loop as a pure function, which has a derivative."""

import functools
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmlp._util import (
    Array,
    ArrayLike,
    Key,
    Numeric,
    Tree,
    checks,
    entry_point,
    trees,
    with_derivative_of,
    without_closure,
)
from jaxmlp.core.cases import one_split, weighted_cases
from jaxmlp.core.digest import digest, other_digests
from jaxmlp.core.history import NEVER, History, default_steps, entries, joined, on_steps, thinned
from jaxmlp.core.implicit import as_optimum
from jaxmlp.core.likelihood import Likelihood, as_likelihood
from jaxmlp.core.members import varying
from jaxmlp.core.metrics import MetricsLike
from jaxmlp.core.model import AnyModel, is_stack
from jaxmlp.core.objective import PenaltyLike
from jaxmlp.core.problem import LoopBounds, Problem, Stopping, as_rule, build_problem
from jaxmlp.core.resume import (
    CANNOT_GO_ON,
    check_same_cases,
    compared,
    is_same_kind,
    reopened,
    settings_of,
    state_kind,
    taken_up,
    with_kept,
)
from jaxmlp.core.run import Run, Status
from jaxmlp.core.settings import Default, Settings, default, is_shared
from jaxmlp.core.splits import Splits
from jaxmlp.core.stopping import evaluator
from jaxmlp.core.train import advance, finish, is_running, position, start

ONE_MEMBER = "train_one takes one member. For several, vmap it or use train."
_OF_CASES = "splits", "sample_weight", "offset"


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
    own = {name: options.pop(name) for name in _OF_CASES}
    own = {name: v.written_out() if is_shared(v) else v for name, v in own.items()}
    cases, weights = weighted_cases(net, x, y, likelihood, own["sample_weight"], own["offset"])
    digests = {"x": _digest(x), "y": _digest(y)}
    if earlier is not None and earlier._splits is not None and isinstance(splits, Default):
        check_same_cases(earlier._resume.digests, digests)
    data = one_split(net, cases, weights, own["splits"])
    problem = build_problem(net, data, likelihood, steps=steps, record=record, **options)
    settings = replace(
        settings_of(problem, net, options),
        sample_weight=own["sample_weight"]
        if own["sample_weight"] is None
        else _both(cases, weights),
        offset=cases.offset,
        digests=digests,
    )
    if earlier is not None:
        problem = replace(problem, record_params=earlier.history.networks is not None)
    _check_history_fits(problem, net, earlier)
    call = functools.partial(_from_start_to_end, problem, net, earlier, settings, data.splits)

    if trees.is_traced(steps) and not problem.optimizer.searches_lines(net):
        run = call(None, record is None)  # which has no reverse derivative
    elif not _may_be_differentiated(call, record is None):
        run = call(None, record is None)
    elif not problem.optimizer.searches_lines(net):
        run = call(problem.loop_bounds(goes_on=earlier is not None), record is None)
    else:  # the steps of a line search change erratically with the problem, but their end does not
        train, closure = without_closure(lambda: call(None, record is None))
        run = _with_derivatives_of_optimum(problem, net, train(lax.stop_gradient(closure)))

    # The settings are those that were given, so they keep their derivatives and their code.
    found = run._resume
    settings = replace(settings, steps=found.steps, digests=found.digests)
    settings = replace(settings, state_kind=found.state_kind)
    run = replace(run, _splits=data.splits, _resume=jax.tree.map(jnp.asarray, settings))
    if earlier is not None:
        return _with_shared(run, earlier, [n for n in _OF_CASES if isinstance(given[n], Default)])
    if trees.is_traced(problem.record_steps):
        return run
    recorded = np.count_nonzero(problem.record_steps < NEVER)
    return replace(run, history=trees.take(run.history, slice(recorded)))


def _both(cases: Any, weights: Array) -> Array:
    return weights if cases.observed is None else cases.observed


def _digest(values: Any) -> Array:
    is_jax = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(values))
    return jax.jit(digest)(jnp.asarray(values)) if is_jax else digest(np.asarray(values))


def _with_shared(run: Run, earlier: Run, names: list[str]) -> Run:
    """With what was left out in the form that it had, so that the run keeps its structure."""
    same = {name: getattr(earlier._resume, name) for name in names if name != "splits"}
    run = replace(run, _resume=replace(run._resume, **same))
    return replace(run, _splits=earlier._splits) if "splits" in names else run


def _check_history_fits(problem: Problem, net: AnyModel, earlier: Run | None) -> None:
    if earlier is None and (problem.record_params or problem.metrics.named):
        entry = net if problem.record_params else problem.metrics.shapes(net)
        size = trees.nbytes(entry) * len(problem.record_steps)
        checks.fits_in_memory(size, "This history", "Use a shorter record, or smaller metrics.")


@functools.partial(jax.jit, static_argnums=(5, 6))
def _from_start_to_end(
    problem: Problem,
    net: AnyModel,
    earlier: Run | None,
    settings: Settings,
    splits: Splits | None,
    bounds: LoopBounds | None,
    chooses_steps: bool,
) -> Run:
    if bounds is not None:  # a pass over only the unpadded cases is itself a loop of unknown length
        problem = replace(problem, unpadded=None)
    member, wanted = 0, None if chooses_steps else problem.record_steps
    if earlier is not None:
        problem, member = replace(problem, record_steps=earlier.history._steps), earlier._member
    run = start(problem, net, member)
    settings = replace(
        settings,
        digests=settings.digests | other_digests(settings.sample_weight, settings.offset, splits),
        state_kind=state_kind(problem.optimizer, run._optimizer_state),
    )
    if earlier is None:
        run = advance(problem, run, position(run), problem.limits.steps, bounds=bounds)
        history = replace(run.history, _steps=problem.record_steps)
        if chooses_steps:  # where the steps are traced, early ones repeat
            history = on_steps(history, problem.record_steps)
    else:
        run, history, allowed = _gone_on(problem, run, earlier, settings, bounds, wanted)
        settings = replace(settings, steps=allowed)
    return replace(finish(run, history, splits is not None), _resume=settings)


def _gone_on(
    problem: Problem,
    fresh: Run,
    earlier: Run,
    settings: Settings,
    bounds: LoopBounds | None,
    wanted: Array | None,
) -> tuple[Run, History, Array]:
    """The run, its whole history, and the steps that it has been allowed in all."""
    held, steps, state = earlier._resume, problem.limits.steps, None
    if is_same_kind(held, settings):
        state = taken_up(earlier._optimizer_state, fresh._optimizer_state)
    same = compared(held, settings)
    run = reopened(earlier, fresh, problem.optimizer, state, same, steps)
    taken = jnp.where(same.objective, run.steps_taken, -1)
    last = run.steps_taken + jnp.where(is_running(run), steps, 0)

    recorded = earlier.history._steps
    if len(recorded) > 1:
        more = default_steps(last, problem.limits.check_every) if wanted is None else wanted
        more = jnp.where(more > taken, more, recorded[0])
        has_room = (recorded[-1] >= last) & (wanted is None)
        all_steps = jnp.concatenate([recorded, more])
        recorded = jnp.where(has_room, recorded, thinned(all_steps, len(recorded)))
    else:
        recorded = jnp.maximum(recorded, last if wanted is None else wanted[-1])
    problem = replace(problem, limits=problem.limits._replace(steps=last), record_steps=recorded)
    run = advance(problem, run, position(run), last, bounds=bounds)
    history = joined(earlier.history, replace(run.history, _steps=recorded), taken, recorded)
    return run, history, steps + jnp.where(same.objective, held.steps, 0)


def _may_be_differentiated(call: functools.partial, chooses_steps: bool) -> bool:
    """If not, one program serves any number of steps. The user's functions may hold tracers too."""
    if trees.is_traced(call.args):
        return True
    return trees.is_traced(without_closure(lambda: call(None, chooses_steps))[1])


@jax.jit
def _with_derivatives_of_optimum(problem: Problem, net: AnyModel, run: Run) -> Run:
    """Whatever in the run is not at the optimum gets a derivative of NaN."""
    tolerance = getattr(problem.optimizer, "tolerance", None) or 0.0
    optimum, is_stationary = as_optimum(problem.objective(), run.last, tolerance)
    optimum = trees.with_leaves_of(net, problem.penalty.fixed, optimum)
    score = evaluator(problem)(optimum).validation
    # Zero or NaN times this sum has that derivative by everything that the run depends on.
    every_cause = sum(map(jnp.sum, jax.tree.leaves((net, optimum, score))))

    def like(source: Tree, value: Tree, applies: Array | bool) -> Tree:
        def of_leaf(source: Array, value: Array) -> Array:
            nan_derivative = every_cause * jnp.where(applies, 0, jnp.nan).astype(value.dtype)
            return with_derivative_of(source + nan_derivative, value)

        return jax.tree.map(of_leaf, source, value)

    converged = is_stationary & (run.status == Status.CONVERGED.value)
    best_is_last = converged & (run.best_step == run.steps_taken)
    along_the_way = entries(run.history)
    return replace(
        run,
        last=like(optimum, run.last, converged),
        last_score=like(score, run.last_score, converged),
        best=like(optimum, run.best, best_is_last),
        best_score=like(score, run.best_score, best_is_last),
        history=replace(like(along_the_way, along_the_way, False), _steps=run.history._steps),
    )
