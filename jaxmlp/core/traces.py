"""What each kind of the user's code traces to, for one member. Programs are found by these.

Tracing the whole loop at every call would take too long, so each part is traced by itself, once in
a public call. Only shapes and types count: a `net` may be a stack, and a setting a `per_member`.
Built-in code is not traced, and gives `NO_CODE`.
"""

import contextlib
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmlp._util import ABSENT, NO_CODE, Array, Trace, Tree, holds_own_code, own_code, trees
from jaxmlp.core.cases import Batch, Cases
from jaxmlp.core.descent import Check, Optimizer
from jaxmlp.core.likelihood import Likelihood
from jaxmlp.core.members import first_value, is_per_member
from jaxmlp.core.model import AnyModel, Net
from jaxmlp.core.objective import Objective, Penalty
from jaxmlp.core.problem import Problem

CASES = 2  # for any batch, since a case's outputs do not depend on the others
KEY = jax.ShapeDtypeStruct((2,), np.uint32)


def problem_trace(problem: Problem, net: AnyModel, *_: object) -> Trace:
    """Of all the user's code that training runs. Further arguments of a program are ignored."""
    if not holds_own_code((problem, net)):
        return NO_CODE
    return own_code.joined(
        model_trace(net, first_value(problem.cases.x)),
        likelihood_trace(problem.likelihood, net, problem.cases),
        penalty_trace(problem.penalty, net),
        optimizer_trace(problem, net),
        problem.metrics.trace(net),
    )


def objective_trace(objective: Objective, net: AnyModel, *_: object) -> Trace:
    """Of the model, the likelihood and the penalty. Further arguments of a program are ignored."""
    cases = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct((a.shape[-1], *a.shape[:-1]), a.dtype), objective.batch.cases
    )
    return own_code.joined(
        model_trace(net, cases.x),
        likelihood_trace(objective.likelihood, net, cases),
        penalty_trace(objective.penalty, net),
    )


def model_trace(net: AnyModel, x: Any) -> Trace:
    """For inputs like `x`, which has cases first."""
    if not holds_own_code(net):
        return NO_CODE

    def for_cases(count: int) -> Trace:
        with trees.precision_of(net):
            outputs = own_code.trace_once(_outputs, *net.placeholders(x, count), KEY)
        return own_code.joined(outputs, settings=tuple(net.groups()))

    # Some models take only the true number of cases, and an error should quote that number too.
    with contextlib.suppress(Exception):
        return for_cases(CASES)
    return for_cases(x.shape[0])


def _outputs(net: AnyModel, x: Array, key: Array) -> list[Array]:
    # A `Model` would rearrange the user's operations, which takes time and shows nothing new.
    outputs = (
        net.outputs if own_code.is_own(type(net)) else getattr(net, "plain_outputs", net.outputs)
    )
    return [outputs(x, given) for given in ((None, key) if net.is_random else (None,))]


def likelihood_trace(likelihood: Likelihood, net: AnyModel, cases: Cases) -> Trace:
    """Of the methods that training calls, for `cases` that lie on the first axis."""
    if not holds_own_code(likelihood):
        return NO_CODE
    with trees.precision_of(net):
        outputs, targets = net.output_count(first_value(cases.x)), first_value(cases.y).shape[1]
        return loss_trace(likelihood, outputs, targets, trees.float_type(net))


def loss_trace(likelihood: Likelihood, outputs: int, targets: int, dtype: np.dtype) -> Trace:
    """The same, where there is no model."""
    f, y = (jax.ShapeDtypeStruct((count,), dtype) for count in (outputs, targets))
    given = _shapes(likelihood, dtype)
    traces = [own_code.trace_once(_losses, given, f, y)]
    if (name := likelihood.noise_field) and getattr(likelihood, name) is None:
        with contextlib.suppress(Exception):  # only a sampler fills it in, and would then say so
            traces.append(own_code.trace_once(_losses, trees.with_field(given, name, y), f, y))
    return own_code.joined(*traces)


def _losses(likelihood: Likelihood, f: Array, y: Array) -> list[Array]:
    terms = [likelihood.loss(f, y), likelihood.constant(y)]
    follows_from_loss = type(likelihood).fisher is Likelihood.fisher
    return terms if follows_from_loss else [*terms, likelihood.fisher(f, y)]


def penalty_trace(penalty: Penalty, net: AnyModel) -> Trace:
    if not holds_own_code(penalty):
        return NO_CODE
    with trees.precision_of(net):
        return own_code.trace_once(_value, Penalty(function=penalty.function), net.member_shapes())


def _value(penalty: Any, net: AnyModel) -> object:
    return penalty.function(net)


def optimizer_trace(problem: Problem, net: AnyModel) -> Trace:
    """Of its start and one step. That of a user's subclass includes the objective that it calls."""
    if not own_code.is_own(type(problem.optimizer)):
        return update_trace(problem.optimizer, net)
    dtype, size = trees.float_type(net), problem.batch_size or len(first_value(problem.cases.y))
    parts = (first_value(part) for part in problem.cases)
    cases = (a if a is None else jax.ShapeDtypeStruct((*a.shape[1:], size), a.dtype) for a in parts)
    batch = Batch(Cases(*cases), jax.ShapeDtypeStruct((size,), dtype))
    likelihood, penalty = _shapes((problem.likelihood, problem.penalty), dtype)
    return _of_step(problem.optimizer, net, Objective(likelihood, penalty, batch))


def update_trace(optimizer: Optimizer, net: AnyModel) -> Trace:
    """Of the schedules or the optax transformation in one of our optimisers, for any objective."""
    if not holds_own_code(optimizer):
        return NO_CODE
    return _of_step(optimizer, net, _StandIn(ABSENT, Penalty(), ABSENT))


def _of_step(optimizer: Optimizer, net: AnyModel, objective: Objective) -> Trace:
    dtype = trees.float_type(net)
    share, step = jax.ShapeDtypeStruct((), dtype), jax.ShapeDtypeStruct((), np.int32)
    objective = replace(objective, penalty_share=share, step=step)
    with trees.precision_of(net):
        return own_code.trace_once(
            _one_step, _shapes(optimizer, dtype), KEY, net.member_shapes(), objective
        )


def _one_step(optimizer: Optimizer, key: Array, net: AnyModel, objective: Objective) -> object:
    first = optimizer.init(key, net)
    objective = replace(objective, key=key if net.is_random else None)
    net, state = optimizer.step(key, net, first, objective)
    if own_code.is_own(optimizer.at_check):
        yes = jnp.array(True)
        state = optimizer.at_check(net, state, objective, Check(objective.value(net), 1, yes, yes))
    endings = optimizer.converged(state), optimizer.stalled(state)
    return first, net, state, optimizer.report(net, state), endings


@trees.register
@dataclass(frozen=True, eq=False)
class _StandIn(Objective):
    """An objective that takes no time to trace, for optax or a schedule, which only pass it on."""

    def value(self, net: AnyModel) -> Array:
        return self.value_and_gradient(net)[0]

    def gradient(self, net: Net) -> Net:
        return self.value_and_gradient(net)[1]

    def value_and_gradient(self, net: Net) -> tuple[Array, Net]:
        return lax.optimization_barrier((jnp.asarray(self.penalty_share), net))


def _shapes(tree: Tree, dtype: np.dtype) -> Tree:
    """Those of one member's part."""

    def shape(node: Any) -> jax.ShapeDtypeStruct:
        values = node.values if is_per_member(node) else node
        axes = np.shape(values)[1:] if is_per_member(node) else np.shape(values)
        return jax.ShapeDtypeStruct(axes, dtype)

    return jax.tree.map(shape, tree, is_leaf=is_per_member)
