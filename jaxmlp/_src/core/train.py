"""The one training loop: take steps, score the validation cases, keep the best, and stop early."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxmlp._src.base import loops
from jaxmlp._src.base.cases import Batch, summed
from jaxmlp._src.base.divergence import watch_divergence
from jaxmlp._src.base.keys import scramble, step_key
from jaxmlp._src.base.members import one_member
from jaxmlp._src.base.recording import next_recorded_step, record
from jaxmlp._src.base.run import Status
from jaxmlp._src.base.state import (
    BEFORE_START,
    Iterate,
    Progress,
    State,
    first_state,
    first_that_applies,
)
from jaxmlp._src.base.trees import branch, select, take, with_leaves_of
from jaxmlp._src.base.types import Array, Numeric
from jaxmlp._src.core.descent import Optimizer
from jaxmlp._src.core.network import AnyModel
from jaxmlp._src.core.objective import case_constants, case_losses, outputs_with_offset
from jaxmlp._src.core.problem import Problem, Turns

# Nats, in all, that the validation cases must lose beyond the margin. By chance alone, the first
# steps often cost eight such cases five or six, which later steps win back.
DEFINITELY_WORSE = 10


def start(problem: Problem, net: AnyModel, member: Numeric) -> State:
    optimizer, key = problem.optimizer, step_key(scramble(problem.seed, member), BEFORE_START)
    reports = type(optimizer).report is not Optimizer.report
    recorded = len(problem.record_steps)
    return first_state(net, optimizer.init(key, net), recorded, problem.record_params, reports)


def advance(
    problem: Problem,
    state: State,
    member: Numeric,
    first: Numeric,
    last: Array,
    axis: str | None = None,
    most: Turns | None = None,
) -> State:
    """Train one member from step `first`, which has been checked, to the check at step `last`.

    Under a `vmap` named `axis` all members share one step counter. So steps need no masks: a
    finished member steps on with the rest, and each check puts its state back. Given the `most`
    turns of its two loops, it can be differentiated in reverse.
    """
    optimizer, seed = problem.optimizer, scramble(problem.seed, member)
    next_objective, evaluate = problem.batches(seed), evaluator(problem.checked())
    most_checks, most_steps = most or (None, None)
    baseline, either = problem.baseline_loss(state.best), select if axis else branch

    def take_step(step: Array, old: Iterate) -> Iterate:
        objective, cursor = next_objective(step, old.cursor)
        key = step_key(seed, step)
        objective = replace(objective, key=key if old.params.is_random else None, step=step)
        return Iterate(*optimizer.step(key, old.params, old.optimizer, objective), cursor)

    def steps_then_check(carry: tuple[Array, State]) -> tuple[Array, State]:
        begin, old = carry
        interval = problem.check_interval(begin)
        to_record = next_recorded_step(problem.record_steps, begin, last) - begin
        end = begin + jnp.minimum(interval - begin % interval, to_record)
        iterate = loops.fori_loop(jnp.maximum(begin, 0), end, take_step, old.iterate, most_steps)

        net = optimizer.report(iterate.params, iterate.optimizer)
        net = with_leaves_of(iterate.params, problem.penalty.fixed, net)
        found, converged = evaluate(net), optimizer.converged(iterate.optimizer)
        progress = check(problem, old.progress, end, found, converged, baseline)

        finite = jnp.isfinite(found.objective)
        running = old.progress.status == Status.UNFINISHED.value
        kept = running & finite
        # A pause that is only for the record must not change the result.
        checked = running & ((end % interval == 0) | (end == problem.limits.steps) | ~finite)
        return end, State(
            either(kept, iterate, old.iterate),
            either(checked & (progress.best_step == end), net, old.best),
            select(checked, progress, old.progress),
            record(old.scores, found.scores, problem.record_steps, begin, kept),
            record(old.path, net, problem.record_steps, begin, kept),
            None if old.reported is None else select(kept, net, old.reported),
        )

    def goes_on(carry: tuple[Array, State]) -> Array:
        step, state = carry
        running = (state.progress.status == Status.UNFINISHED.value).astype(jnp.int32)
        return (step < last) & ((running if axis is None else lax.pmax(running, axis)) > 0)

    return loops.while_loop(goes_on, steps_then_check, (jnp.int32(first), state), most_checks)[1]


class Evaluation(NamedTuple):
    objective: Array  # per case
    scores: Array  # the mean log probability of the estimation cases, and of the validation cases
    validation_cases: Array  # their effective number, given their weights


def evaluator(problem: Problem) -> Callable[[AnyModel], Evaluation]:
    """A function that scores a network in one pass over the cases. Without any, a score is NaN."""
    whole, likelihood, total = problem.objective(), problem.likelihood, jnp.sum(problem.validation)
    shares = problem.validation / jnp.where(total > 0, total, 1)
    both = Batch(whole.batch.cases, jnp.stack([whole.batch.weights, shares]))

    def means(terms: Array, part: Batch) -> Array:
        return jnp.sum(jnp.where(part.weights != 0, part.weights * terms[None], 0), axis=1)

    constants = summed(lambda part: means(case_constants(likelihood, part.cases), part), both)
    constants = jnp.where(jnp.stack([True, total > 0]), constants, jnp.nan)
    validation_cases = 1 / jnp.sum(shares**2)

    def evaluate(net: AnyModel) -> Evaluation:
        def mean_losses(part: Batch) -> Array:
            f = outputs_with_offset(net, part.cases)
            return means(case_losses(likelihood, f, part.cases), part)

        losses = summed(mean_losses, both, problem.unpadded if problem.batch_size else None)
        objective = losses[0] + whole.penalty_share * problem.penalty(net)
        return Evaluation(objective, -losses - constants, validation_cases)

    return evaluate


def check(
    problem: Problem,
    old: Progress,
    step: Array,
    found: Evaluation,
    converged: Array,
    baseline: Numeric | None,
) -> Progress:
    """Note the best score so far, and decide whether the member has finished."""
    limits, score, finite = problem.limits, found.scores[1], jnp.isfinite(found.objective)
    improved = finite & ((score > old.best_score) | jnp.isnan(old.best_score))
    best_step, best_score = select(improved, (step, score), (old.best_step, old.best_score))

    out_of_steps = step >= problem.last_step
    # With few validation cases, an early best step may be luck, so patience is stretched.
    stretch = jnp.maximum(limits.enough_cases / found.validation_cases, 1)
    waited = step - best_step - best_step  # since 2 × best_step may overflow
    out_of_patience = waited.astype(stretch.dtype) > stretch * limits.patience
    ending = out_of_steps | out_of_patience
    new, diverged = watch_divergence(
        old, step, found.objective, limits.check_every, ending, baseline
    )

    fall = best_score - score
    definitely_worse = fall > limits.margin + DEFINITELY_WORSE / found.validation_cases
    # A score that falls while the fit is worse than at the start is overshooting, not overfitting.
    overfits = definitely_worse & (found.objective <= new.first_value)
    status = first_that_applies(
        {
            Status.DIVERGED: diverged,
            Status.CONVERGED: converged,
            Status.STOPPED: overfits | out_of_patience,
            Status.OUT_OF_STEPS: out_of_steps,
        }
    )
    last_score = jnp.where(finite, score, old.last_score)
    return Progress(status, step, best_step, best_score, last_score, *new[-2:])


def start_members(shared: Problem, nets: AnyModel, indices: Array) -> State:
    """`start` for a stack. Each member finds its own settings and split by its row of `indices`."""
    return jax.vmap(lambda net, own: start(one_member(shared, own), net, own[0]))(nets, indices)


def advance_members(shared: Problem, states: State, indices: Array, span: Array) -> State:
    """`advance` for a stack, from step `span[0]` to step `span[1]`. This is what `train` runs."""

    def member(state: State, own: Array, axis: str | None = "members") -> State:
        return advance(one_member(shared, own), state, own[0], span[0], span[1], axis)

    if len(indices) == 1 and shared.batch_size:  # vmap would double the time that tracing takes
        return take(member(take(states, 0), indices[0], None), None)
    return jax.vmap(member, axis_name="members")(states, indices)
