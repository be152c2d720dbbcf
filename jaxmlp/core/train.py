"""The one training loop: take steps, score the validation cases, keep the best, and stop early.

Its state is a `Run`. `start` makes one, `step`, `record` and `check` each return the next, and
`advance` repeats them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import lax

from jaxmlp._util import ABSENT, Array, Numeric, loops, numpy_for, scramble, step_key, trees
from jaxmlp.core.batches import Cursor
from jaxmlp.core.descent import Check, Optimizer
from jaxmlp.core.history import HISTORY_LENGTH, History, closed
from jaxmlp.core.members import one_member
from jaxmlp.core.model import AnyModel
from jaxmlp.core.objective import Objective
from jaxmlp.core.problem import LoopBounds, Problem
from jaxmlp.core.run import Best, Run, Status, Watch
from jaxmlp.core.stopping import Evaluation, baseline_loss, decide, evaluator

BEFORE_START = -1  # the step of a member whose starting point has not been checked yet


class Loop(NamedTuple):
    """One member's problem, and what is worked out once so that no step or check repeats it."""

    problem: Problem
    seed: Array
    next_objective: Callable[[Array, Cursor], tuple[Objective, Cursor]]
    baseline: Numeric | None  # see `baseline_loss`
    choose: Callable[..., dict]  # between two networks: `trees.select`, or `trees.branch`


def start(problem: Problem, net: AnyModel, member: Numeric) -> Run:
    """The run before its first check. Its history has a slot for each step to be recorded."""
    optimizer, key = problem.optimizer, step_key(scramble(problem.seed, member), BEFORE_START)
    zero, nan = jnp.zeros((), jnp.int32), jnp.array(jnp.nan, trees.float_type(net))
    first = History(ABSENT, nan, nan, net if problem.record_params else None, nan)
    first = replace(first, metrics=problem.metrics.blank(net))
    slots = len(problem.record_steps)
    return Run(
        best=net,
        last=net,
        status=zero,
        steps_taken=zero,
        best_step=zero,
        best_score=nan,
        last_score=nan,
        history=jax.tree.map(lambda a: jnp.full((slots, *a.shape), jnp.nan, a.dtype), first),
        _iterate=None if type(optimizer).report is Optimizer.report else net,
        _optimizer_state=optimizer.init(key, net),
        _cursor=Cursor(zero, zero),
        _watch=Watch(nan, zero, jnp.array(False)),
        _member=jnp.asarray(member, jnp.int32),
    )


def advance(
    problem: Problem,
    run: Run,
    first: Numeric,
    last: Array,
    axis: str | None = None,
    bounds: LoopBounds | None = None,
) -> Run:
    """Train one member from step `first`, which has been checked, to the check at step `last`.

    Under a `vmap` named `axis` all members share one step counter. So steps need no masks: a
    member that has finished, or is already further on, steps with the rest, and those steps are
    then thrown away.
    """
    chex.assert_rank([run.status, first, last], 0)
    chex.assert_equal_shape([run.history.validation, problem.record_steps])
    # JAX has no reverse derivative for a branch that a user's `vmap` has mapped over.
    choose = trees.select if axis or bounds else trees.branch
    seed = scramble(problem.seed, run._member)
    loop = Loop(problem, seed, problem.batches(seed), baseline_loss(problem, run.best), choose)
    evaluate, whole = evaluator(problem), problem.objective()
    most_checks, most_steps = bounds or (None, None)

    def steps_then_check(carry: tuple[Array, Run]) -> tuple[Array, Run]:
        begin, run = carry
        end, check_is_due = next_pause(problem, run, begin, last, axis)
        moved = loops.fori_loop(
            jnp.maximum(begin, 0), end, partial(step, loop), moving_part(run), most_steps
        )
        net = reported(problem, moved)
        found = evaluate(net)
        takes_part = is_running(run) & (run.steps_taken <= jnp.maximum(begin, 0))
        is_sound = takes_part & found.is_finite
        is_made = is_sound & (check_is_due | (end == problem.last_step))
        told = Check(found.objective, problem.limits.check_every, is_made, check_is_due)
        state = problem.optimizer.at_check(
            net, moved._optimizer_state, replace(whole, step=end), told
        )
        run = keep_steps(loop, run, replace(moved, _optimizer_state=state), net, is_sound)
        run = record(problem, run, begin, end, found, is_sound)
        return end, check(loop, run, end, found, takes_part, check_is_due)

    def goes_on(carry: tuple[Array, Run]) -> Array:
        count, run = carry
        return (count < last) & loops.for_any_member(is_running(run))

    return loops.while_loop(goes_on, steps_then_check, (jnp.int32(first), run), most_checks)[1]


def step(loop: Loop, count: Array, run: Run) -> Run:
    """The step that follows `count` others: one update by the optimiser, on the next batch."""
    objective, cursor = loop.next_objective(count, run._cursor)
    key = step_key(loop.seed, count)
    objective = replace(objective, key=key if run.last.is_random else None, step=count)
    net, state = loop.problem.optimizer.step(key, run.last, run._optimizer_state, objective)
    return replace(run, last=net, _optimizer_state=state, _cursor=cursor)


def check(
    loop: Loop, run: Run, count: Array, found: Evaluation, takes_part: Array, is_due: Array
) -> Run:
    """Keep the network if its score is the best so far, and decide whether the member ends."""
    score, finite = found.validation, found.is_finite
    # Recording a step must not trigger an early-stopping check.
    checked = takes_part & (is_due | ~finite | (count == loop.problem.last_step))
    if loop.problem.validated:
        improved = checked & is_due & finite & _is_better(score, run)
        run = _where(improved, run, loop.choose, best=run.last)
        run = _where(improved, run, best_step=count, best_score=score)
        run = _where(checked & finite, run, last_score=score)
    else:
        run = _where(checked & is_due & finite, replace(run, best=run.last), best_step=count)
    status, watch = decide(loop.problem, run, count, found, loop.baseline, is_due)
    return _where(checked, run, status=status, steps_taken=count, _watch=watch)


def _is_better(score: Array, run: Run) -> Array:
    """As long as there is no best score, the latest network counts as the best."""
    return (score > run.best_score) | numpy_for(run.best_score).isnan(run.best_score)


def record(
    problem: Problem, run: Run, begin: Array, end: Array, found: Evaluation, wanted: Array
) -> Run:
    """Write to the history, in the slot of the first recorded step after `begin`.

    Later pauses overwrite the slot until its step is reached. Metrics are measured only then.
    """
    slot = jnp.sum(problem.record_steps <= begin)
    wanted &= slot < len(problem.record_steps)

    def write(series: Array, new: Array) -> Array:
        if series.ndim == 1 and len(series) <= HISTORY_LENGTH:  # a mask compiles much sooner
            return trees.select(wanted & (jnp.arange(len(series)) == slot), new, series)
        old = lax.dynamic_index_in_dim(series, slot, keepdims=False)
        return lax.dynamic_update_index_in_dim(series, jnp.where(wanted, new, old), slot, 0)

    def measured(series: dict) -> dict:
        return jax.tree.map(write, series, problem.metrics(run.last))

    if metrics := run.history.metrics:
        is_reached = loops.for_any_member(wanted & jnp.any(problem.record_steps == end))
        metrics = lax.cond(is_reached, measured, lambda series: series, metrics)
    net = run.last if problem.record_params else None
    entry = History(ABSENT, found.estimation, found.validation, net, found.objective)
    scores = jax.tree.map(write, replace(run.history, metrics={}), entry)
    return replace(run, history=replace(scores, metrics=metrics))


def finish(run: Run, history: History, validated: bool) -> Run:
    """What the user gets of one member, or of a stack in NumPy arrays.

    The last step may lie between two checks, and still be the best. A longer run would not have
    looked there, so the best of the checks is kept too, for going on.
    """
    checked = Best(run.best, run.best_step, run.best_score)
    last = Best(run.last, run.steps_taken, run.last_score)
    best = trees.where(run._watch.ran_out & _is_better(run.last_score, run), last, checked)
    overflowed = (run.status == Status.DIVERGED.value) & ~run._watch.ran_out
    return replace(
        run,
        best=best.net,
        best_step=best.step,
        best_score=best.score,
        history=closed(history, run.steps_taken - overflowed.astype("i4"), run.last),
        _best_checked=checked if validated else None,
        # A file cannot hold the classes of optax's states.
        _optimizer_state=trees.named(run._optimizer_state),
        _watch=run._watch._replace(replaced=numpy_for(run.status).zeros_like(run.status, bool)),
    )


def next_pause(
    problem: Problem, run: Run, count: Array, last: Array, axis: str | None
) -> tuple[Array, Array]:
    """The next step that is checked, recorded or `last`; and whether a check is due there."""
    if problem.member_steps is not None:  # so pause also where any member joins in, or ends
        own = jnp.where(run.steps_taken > count, run.steps_taken, problem.member_steps)
        own = jnp.where(is_running(run), jnp.minimum(own, last), last)
        last = own if axis is None else lax.pmin(own, axis)
    interval, steps = problem.check_interval(count), problem.record_steps
    to_record = jnp.minimum(jnp.min(jnp.where(steps > count, steps, last)), last) - count
    end = count + jnp.minimum(interval - count % interval, to_record)
    return end, end % interval == 0


def position(run: Run) -> Array:
    """The step from which each member goes on."""
    xp = numpy_for(run.status)
    is_unchecked = xp.isnan(run._watch.first_value) & (run.steps_taken == 0)
    return xp.where(is_unchecked, BEFORE_START, run.steps_taken)


def moving_part(run: Run) -> Run:
    """Only what a step changes, so that the inner loop carries no more."""
    empty, net = jax.tree.map(lambda _: None, run), run._iterate or run.last
    return replace(empty, last=net, _optimizer_state=run._optimizer_state, _cursor=run._cursor)


def reported(problem: Problem, moved: Run) -> AnyModel:
    """The network to score and return, which for most optimisers is the one that they move."""
    net = problem.optimizer.report(moved.last, moved._optimizer_state)
    return trees.with_leaves_of(moved.last, problem.penalty.fixed, net)


def keep_steps(loop: Loop, run: Run, moved: Run, net: AnyModel, wanted: Array) -> Run:
    """Take over the steps that led to `moved`, for which the optimiser reports `net`."""
    iterate = None if run._iterate is None else moved.last
    carried = {"_optimizer_state": moved._optimizer_state, "_cursor": moved._cursor}
    return _where(wanted, run, loop.choose, last=net, _iterate=iterate, **carried)


def is_running(run: Run) -> Array:
    return run.status == Status.UNFINISHED.value


def _where(
    condition: Array, run: Run, choose: Callable[..., dict] = trees.select, **new: object
) -> Run:
    """`run`, with these fields set if the condition holds."""
    return replace(run, **choose(condition, new, {name: getattr(run, name) for name in new}))


def start_members(shared: Problem, nets: AnyModel, indices: Array) -> Run:
    """`start` for a stack. Each member finds its own settings and split by its row of `indices`."""
    return jax.vmap(lambda net, own: start(one_member(shared, own), net, own[0]))(nets, indices)


def advance_members(shared: Problem, runs: Run, indices: Array, span: Array) -> Run:
    """`advance` for a stack, from step `span[0]` to step `span[1]`. This is what `train` runs."""

    def member(run: Run, own: Array, axis: str | None = "members") -> Run:
        return advance(one_member(shared, own), run, span[0], span[1], axis)

    if len(indices) == 1 and shared.batch_size:  # vmap would double the time that tracing takes
        return trees.take(member(trees.take(runs, 0), indices[0], None), None)
    return jax.vmap(member, axis_name="members")(runs, indices)
