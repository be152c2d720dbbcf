"""`train_one`: the training loop as a pure function, which has a derivative."""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmlp._util import (
    ABSENT,
    Array,
    ArrayLike,
    Key,
    Tree,
    entry_point,
    trees,
    with_derivative_of,
    without_closure,
)
from jaxmlp.core.cases import one_split, weighted_cases
from jaxmlp.core.implicit import as_optimum
from jaxmlp.core.likelihood import Likelihood, as_likelihood
from jaxmlp.core.members import varying
from jaxmlp.core.model import AnyModel, is_stack
from jaxmlp.core.objective import PenaltyLike
from jaxmlp.core.problem import LoopBounds, Problem, Stopping, build_problem
from jaxmlp.core.run import Run, Status
from jaxmlp.core.splits import Splits
from jaxmlp.core.stopping import evaluator
from jaxmlp.core.train import BEFORE_START, advance, finish, start


@entry_point
def train_one(
    net: AnyModel,
    x: ArrayLike,
    y: ArrayLike,
    likelihood: Likelihood | str,
    optimizer: object,
    *,
    steps: int = 10_000,
    penalty: PenaltyLike = 0.0,
    splits: Splits | None = None,
    stopping: Stopping | None = Stopping(),
    check_every: int | None = None,
    batch_size: int | None = None,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    key: Key = 0,
    record: ArrayLike | None = None,
) -> Run:
    """`train` for one network and one split. Pure: `jit`, `vmap` and differentiate it as you like.

    The network, data, split, step size, penalty and key may be traced, so only their shapes are
    checked. With `gradient_descent`, `adam` or optax, a derivative follows every step. With a
    full-batch optimiser it is that of the optimum, and is NaN if the run did not converge to one.

    >>> x, y = jm.noisy_sine(0)
    >>> def loss(penalty):
    ...     start = jm.init(0, (1, 3, 1), scale=1.0)
    ...     net = jm.train_one(start, x, y, "gaussian", jm.bfgs(), penalty=penalty).last
    ...     return jm.nll(net, *jm.noisy_sine(1), "gaussian")
    >>> bool(jax.grad(loss)(0.1) > 0)  # so a smaller penalty would do better
    True
    """
    if is_stack(net) or varying((x, y, sample_weight, offset, penalty, optimizer)):
        raise ValueError("train_one takes one member. For several, vmap it or use train.")
    net, likelihood = jax.tree.map(jnp.asarray, net), as_likelihood(likelihood)
    data = one_split(net, *weighted_cases(net, x, y, likelihood, sample_weight, offset), splits)
    problem = build_problem(
        net, data, likelihood, optimizer, steps=steps, penalty=penalty, stopping=stopping,
        batch_size=batch_size, check_every=check_every, record=record, key=key,
    )  # fmt: skip
    record_steps = np.asarray(problem.record_steps)
    if not _may_be_differentiated(problem, net):
        run = finish(_from_start_to_end(problem, net, None), record_steps)
    elif not problem.optimizer.searches_lines(net):
        run = finish(_from_start_to_end(problem, net, problem.loop_bounds()), record_steps)
    else:  # the steps of a line search change erratically with the problem, but their end does not
        train, closure = without_closure(lambda: _from_start_to_end(problem, net, None))
        run = finish(train(lax.stop_gradient(closure)), record_steps)
        run = _with_derivatives_of_optimum(problem, net, run)
    return replace(run, splits=data.splits)


@functools.partial(jax.jit, static_argnums=2)
def _from_start_to_end(problem: Problem, net: AnyModel, bounds: LoopBounds | None) -> Run:
    if bounds is not None:  # a pass over only the unpadded cases is itself a loop of unknown length
        problem = replace(problem, unpadded=None)
    run = start(problem, net, 0)
    run = advance(problem, run, 0, BEFORE_START, problem.limits.steps, bounds=bounds)
    return replace(run, _iterate=None, _optimizer_state=None, _cursor=ABSENT, _watch=ABSENT)


def _may_be_differentiated(problem: Problem, net: AnyModel) -> bool:
    """If not, one program serves any number of steps. The user's functions may hold tracers too."""
    if trees.is_traced(problem, net):
        return True
    return trees.is_traced(without_closure(lambda: _from_start_to_end(problem, net, None))[1])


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
    along_the_way = replace(run.history, steps=ABSENT)
    return replace(
        run,
        last=like(optimum, run.last, converged),
        last_score=like(score, run.last_score, converged),
        best=like(optimum, run.best, best_is_last),
        best_score=like(score, run.best_score, best_is_last),
        history=replace(like(along_the_way, along_the_way, False), steps=run.history.steps),
    )
