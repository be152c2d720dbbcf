"""One member's run from its start to its end, as one program that has a derivative."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from jaxmlp._util import Array, Tree, loops, programs, trees, with_derivative_of, without_closure
from jaxmlp.core.history import NEVER, History, default_steps, entries, joined, thinned
from jaxmlp.core.implicit import as_optimum
from jaxmlp.core.model import AnyModel
from jaxmlp.core.problem import LoopBounds, Problem
from jaxmlp.core.resume import compared, is_same_kind, reopened, state_kind, taken_up
from jaxmlp.core.run import Run, Status
from jaxmlp.core.settings import Settings
from jaxmlp.core.stopping import evaluator
from jaxmlp.core.traces import problem_trace
from jaxmlp.core.train import BEFORE_START, advance, finish, is_running, position, start


def whole_run(
    problem: Problem,
    net: AnyModel,
    earlier: Run | None,
    settings: Settings,
    *,
    has_record: bool,
) -> Run:
    """Its settings are these, with the steps and the kind of state filled in."""
    arguments = problem, net, earlier, settings
    train = partial(_from_start_to_end, *arguments, has_record=has_record)
    if not (trees.is_traced(arguments) or problem_trace(problem, net).holds_tracers):
        return train(bounds=None)  # without a derivative, one program serves any number of steps
    if problem.optimizer.searches_lines(net):
        # The steps of a line search change erratically with the problem, but their end does not.
        opened, closure = without_closure(partial(train, bounds=None))
        # An earlier run that was cut short has a derivative of NaN, which its optimum has not.
        net = net if earlier is None else lax.stop_gradient(net)
        return _with_derivatives_of_optimum(problem, net, opened(lax.stop_gradient(closure)))
    if trees.is_traced(problem.limits.steps):
        return train(bounds=None)
    return train(bounds=problem.loop_bounds(goes_on=earlier is not None))


@programs.jit(problem_trace)
def _from_start_to_end(
    problem: Problem,
    net: AnyModel,
    earlier: Run | None,
    settings: Settings,
    *,
    has_record: bool,
    bounds: LoopBounds | None,
) -> Run:
    if bounds is not None:  # a pass over only the unpadded cases is itself a loop of unknown length
        problem = replace(problem, unpadded=None)
    record = problem.record_steps
    if earlier is not None:
        problem = replace(problem, record_steps=earlier.history._steps)
    run = start(problem, net, 0 if earlier is None else earlier._member)
    settings = replace(settings, state_kind=state_kind(problem.optimizer, run._optimizer_state))
    if earlier is None:
        run = loops.mapped_with((problem, net), run)
        run = advance(problem, run, BEFORE_START, problem.limits.steps, bounds=bounds)
        history = replace(run.history, _steps=record)
    else:
        wanted = record if has_record else None
        run, history, allowed = _gone_on(problem, run, earlier, settings, bounds, wanted)
        settings = replace(settings, steps=allowed)
    return replace(finish(run, history, problem.validated), _resume=settings)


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
    if wanted is None:
        more = default_steps(last, problem.limits.check_every)
        all_steps = jnp.concatenate([recorded, jnp.where(more > taken, more, NEVER)])
        recorded = jnp.where(recorded[-1] >= last, recorded, thinned(all_steps, len(recorded)))
    else:
        others = jnp.where(jnp.isin(recorded, wanted), NEVER, recorded)
        recorded = jnp.sort(jnp.concatenate([wanted, thinned(others, len(recorded) - len(wanted))]))
    problem = replace(problem, limits=problem.limits._replace(steps=last), record_steps=recorded)
    run = advance(problem, run, position(run), last, bounds=bounds)
    history = joined(earlier.history, replace(run.history, _steps=recorded), taken, recorded)
    return run, history, steps + jnp.where(same.objective, held.steps, 0)


@programs.jit(problem_trace)
def _with_derivatives_of_optimum(problem: Problem, net: AnyModel, run: Run) -> Run:
    """Whatever in the run is not at the optimum gets a derivative of NaN."""
    optimum = as_optimum(problem.objective(), run.last)
    optimum = trees.with_leaves_of(net, problem.penalty.fixed, optimum)
    score = evaluator(problem)(optimum).validation
    # Zero or NaN times this sum has that derivative by everything that the run depends on.
    every_cause = sum(map(jnp.sum, jax.tree.leaves((net, optimum, score))))

    def like(source: Tree, value: Tree, applies: Array | bool) -> Tree:
        def of_leaf(source: Array, value: Array) -> Array:
            nan_derivative = every_cause * jnp.where(applies, 0, jnp.nan).astype(value.dtype)
            return with_derivative_of(source + nan_derivative, value)

        return jax.tree.map(of_leaf, source, value)

    converged = run.status == Status.CONVERGED.value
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
