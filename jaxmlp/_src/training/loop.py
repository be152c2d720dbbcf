"""The one training loop, written for one member. Pure."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxmlp._src.base.keys import scramble
from jaxmlp._src.base.trees import float_type, select
from jaxmlp._src.base.types import Array, Tree
from jaxmlp._src.model.cases import case_constants, case_losses, with_offset
from jaxmlp._src.training.batches import Batch, Cursor, gather, next_rows, summed
from jaxmlp._src.training.problem import BatchSurface, Problem, whole_surface
from jaxmlp._src.training.stopping import Progress, Status, judge, no_progress

BEFORE_START = -1  # the position of a member whose start has not been checked yet


class Moving(NamedTuple):
    """What every step changes."""

    params: Tree
    optimizer: Any
    cursor: Cursor


class State(NamedTuple):
    moving: Moving
    best: Tree
    progress: Progress
    scores: Array  # (marks, 2): mean log probability of estimation and validation cases
    path: Tree | None  # the parameters at the marks


def start(problem: Problem, params: Tree) -> State:
    dtype, marks = float_type(params), len(problem.marks)
    zero = jnp.zeros((), jnp.int32)
    path = jax.tree.map(lambda leaf: jnp.zeros((marks, *leaf.shape), dtype), params)
    return State(
        Moving(params, problem.optimizer.init(params), Cursor(zero, zero)),
        params,
        no_progress(dtype),
        jnp.full((marks, 2), jnp.nan, dtype),
        path if problem.record_params else None,
    )


def advance(
    problem: Problem, state: State, member: Array, position: Array, stop: Array, axis: Any = None
) -> State:
    """Train from step `position`, which has been checked, up to the check at step `stop`.

    Under a `vmap` named `axis` all members share one step counter. So steps need no masks:
    a finished member steps on with the rest, and each check puts its state back.
    """
    surface = whole_surface(problem)
    step = _stepper(surface, scramble(problem.seed, member))
    evaluate = _evaluator(surface)
    limits = problem.limits

    def going(carry: tuple[Array, State]) -> Array:
        position, state = carry
        running = (state.progress.status == Status.UNFINISHED.value).astype(jnp.int32)
        return (position < stop) & ((running if axis is None else lax.pmax(running, axis)) > 0)

    def stretch(carry: tuple[Array, State]) -> tuple[Array, State]:
        position, old = carry
        slot = jnp.sum(problem.marks <= position)
        mark = jnp.min(jnp.where(problem.marks > position, problem.marks, stop))
        to_check = limits.check_every - position % limits.check_every
        end = position + jnp.minimum(to_check, jnp.minimum(mark, stop) - position)

        moving = lax.fori_loop(jnp.maximum(position, 0), end, step, old.moving)
        value, scores = evaluate(moving.params)
        converged = problem.optimizer.converged(moving.optimizer)
        progress = judge(old.progress, end, value, scores[1], converged, limits)

        running = old.progress.status == Status.UNFINISHED.value
        sound = running & jnp.isfinite(value)
        # A step that is only recorded must not change the result.
        checked = running & ((end % limits.check_every == 0) | (end == limits.steps) | ~sound)
        moving = select(sound, moving, old.moving)

        def note(series: Array, entry: Array) -> Array:
            kept = lax.dynamic_index_in_dim(series, slot, keepdims=False)
            entry = jnp.where(sound & (slot < len(problem.marks)), entry, kept)
            return lax.dynamic_update_index_in_dim(series, entry, slot, 0)

        return end, State(
            moving,
            select(checked & (progress.best_step == end), moving.params, old.best),
            select(checked, progress, old.progress),
            note(old.scores, scores),
            None if old.path is None else jax.tree.map(note, old.path, moving.params),
        )

    return lax.while_loop(going, stretch, (position, state))[1]


def _stepper(surface: BatchSurface, seed: Array) -> Callable[[Array, Moving], Moving]:
    """One update, on all estimation cases or on the next minibatch of them."""
    problem, weights = surface.problem, surface.batch.weights
    size = problem.batch_size

    def update(count: Array, moving: Moving, surface: BatchSurface, cursor: Cursor) -> Moving:
        params, state = problem.optimizer.step(moving.params, moving.optimizer, surface, count)
        return Moving(params, state, cursor)

    if size is None:
        return lambda count, moving: update(count, moving, surface, moving.cursor)

    if problem.in_order:

        def next_in_order(count: Array, moving: Moving) -> Moving:
            rows = count % problem.limits.check_every * size + jnp.arange(size, dtype=jnp.int32)
            batch = gather(problem.cases, problem.estimation, rows)
            streamed = replace(surface, batch=batch, penalty_share=1.0)
            return update(count, moving, streamed, moving.cursor)

        return next_in_order

    used = jnp.sum(weights != 0, dtype=jnp.int32)
    usable = jnp.nonzero(weights, size=len(weights))[0].astype(jnp.int32)
    weights = weights * used.astype(weights.dtype) / size

    def next_shuffled(count: Array, moving: Moving) -> Moving:
        places, cursor = next_rows(moving.cursor, size, used, seed)
        batch = gather(problem.cases, weights, usable.at[places].get(mode="promise_in_bounds"))
        drawn = replace(surface, batch=batch, seed=scramble(~seed, count))
        return update(count, moving, drawn, cursor)

    return next_shuffled


def _evaluator(surface: BatchSurface) -> Callable[[Tree], tuple[Array, Array]]:
    """The objective, and the mean log probabilities of estimation and validation cases."""
    problem = surface.problem
    validation = jnp.sum(problem.validation)
    weights = jnp.stack(
        [surface.batch.weights, problem.validation / jnp.where(validation, validation, 1)]
    )
    both = Batch(surface.batch.cases, weights)

    def means(terms: Array, batch: Batch) -> Array:
        return jnp.sum(jnp.where(batch.weights != 0, batch.weights * terms[None], 0), axis=1)

    constants = summed(lambda b: means(case_constants(problem.likelihood, b.cases), b), both)
    constants = jnp.where(jnp.stack([True, validation > 0]), constants, jnp.nan)

    def evaluate(params: Tree) -> tuple[Array, Array]:
        def losses(batch: Batch) -> Array:
            f = with_offset(problem.model.outputs(params, batch.cases.x, None), batch.cases)
            return means(case_losses(problem.likelihood, f, batch.cases), batch)

        loss = summed(losses, both)
        return loss[0] + surface.penalty(params), -loss - constants

    return evaluate
