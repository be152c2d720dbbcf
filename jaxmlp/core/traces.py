"""What each kind of the user's code traces to, for one member. Programs are found by these.

Tracing the whole loop at every call would take too long, so each part is traced by itself, once in
a public call. Only shapes and types count: a `net` may be a stack, and a setting a `per_member`.
Built-in code is not traced, and gives `NO_CODE`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmlp._util import Array, Tree, trees
from jaxmlp._util.own_code import NO_CODE, Trace, holds_own_code, is_own, joined, trace_once
from jaxmlp.core.cases import Batch, Cases
from jaxmlp.core.descent import Optimizer
from jaxmlp.core.likelihood import Likelihood
from jaxmlp.core.members import is_per_member
from jaxmlp.core.model import AnyModel, Net
from jaxmlp.core.objective import Objective, Penalty
from jaxmlp.core.problem import Problem

CASES = 2  # a case's outputs do not depend on the others, so their number changes no code
KEY = jax.ShapeDtypeStruct((2,), np.uint32)
Metric = Callable[[Any], object]


def problem_trace(problem: Problem, net: AnyModel) -> Trace:
    """Of all the user's code that training runs."""
    if not holds_own_code((problem, net)):
        return NO_CODE
    cases = _shapes(problem.cases)
    return joined(
        model_trace(net, cases.x),
        likelihood_trace(problem.likelihood, net, cases),
        penalty_trace(problem.penalty, net),
        optimizer_trace(problem, net),
        problem.metrics.trace(net),
    )


def model_trace(net: AnyModel, x: Any) -> Trace:
    """For inputs like `x`, which has cases first."""
    if not holds_own_code(net):
        return NO_CODE
    with trees.precision_of(net):
        outputs = trace_once(_outputs, *net.placeholders(x, CASES), KEY)
    return joined(outputs, settings=tuple(net.groups()))


def _outputs(net: AnyModel, x: Array, key: Array) -> list[Array]:
    # A `Model` would rearrange the user's operations, which takes time and shows nothing new.
    outputs = net.outputs if is_own(type(net)) else getattr(net, "plain_outputs", net.outputs)
    return [outputs(x, given) for given in ((None, key) if net.is_random else (None,))]


def likelihood_trace(likelihood: Likelihood, net: AnyModel, cases: Cases) -> Trace:
    """Of the methods that training calls, for `cases` that lie on the first axis."""
    if not holds_own_code(likelihood):
        return NO_CODE
    cases, dtype = _shapes(cases), trees.float_type(net)
    with trees.precision_of(net):
        f = jax.ShapeDtypeStruct((net.output_count(cases.x),), dtype)
        y = jax.ShapeDtypeStruct(cases.y.shape[1:], dtype)
        return trace_once(_losses, _shapes(likelihood, dtype), f, y)


def _losses(likelihood: Likelihood, f: Array, y: Array) -> list[Array]:
    terms = [likelihood.loss(f, y), likelihood.constant(y)]
    follows_from_loss = type(likelihood).fisher is Likelihood.fisher
    return terms if follows_from_loss else [*terms, likelihood.fisher(f, y)]


def penalty_trace(penalty: Penalty, net: AnyModel) -> Trace:
    return _of_model(penalty.function, net) if holds_own_code(penalty) else NO_CODE


def metrics_trace(
    metrics: Mapping[str, Metric] | Iterable[tuple[str, Metric]], net: AnyModel
) -> Trace:
    """Of functions of one model, and their names. An error of theirs passes through."""
    named = dict(metrics)
    if not named:
        return NO_CODE
    return joined(*(_of_model(metric, net) for metric in named.values()), settings=tuple(named))


def _of_model(function: Metric | None, net: AnyModel) -> Trace:
    with trees.precision_of(net):  # a `Penalty` makes a pytree of any function
        return trace_once(_value, Penalty(function=function), net.member_shapes())


def _value(holder: Any, net: AnyModel) -> object:
    return holder.function(net)


def optimizer_trace(problem: Problem, net: AnyModel) -> Trace:
    """Of its start and one step. That of a user's subclass includes the objective that it calls."""
    optimizer = problem.optimizer
    if not holds_own_code(optimizer):
        return NO_CODE
    dtype = trees.float_type(net)
    rule, likelihood, penalty = _shapes((optimizer, problem.likelihood, problem.penalty), dtype)
    number, cases = jax.ShapeDtypeStruct((), dtype), _shapes(problem.cases)
    size = problem.batch_size or CASES
    batch = jax.tree.map(lambda a: jax.ShapeDtypeStruct((*a.shape[1:], size), a.dtype), cases)
    objective = (Objective if is_own(type(optimizer)) else _StandIn)(
        likelihood, penalty, Batch(batch, jax.ShapeDtypeStruct((size,), dtype)), number
    )
    objective = replace(objective, step=jax.ShapeDtypeStruct((), np.int32))
    with trees.precision_of(net):
        steps = trace_once(_one_step, rule, KEY, net.member_shapes(), objective)
    return joined(steps, settings=(optimizer.descends, optimizer.converges))


def _one_step(optimizer: Optimizer, key: Array, net: AnyModel, objective: Objective) -> object:
    first = optimizer.init(key, net)
    objective = replace(objective, key=key if net.is_random else None)
    net, state = optimizer.step(key, net, first, objective)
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


def _shapes(tree: Tree, dtype: np.dtype | None = None) -> Tree:
    """Those of one member's part."""

    def shape(node: Any) -> jax.ShapeDtypeStruct:
        values = node.values if is_per_member(node) else node
        axes = np.shape(values)[1:] if is_per_member(node) else np.shape(values)
        return jax.ShapeDtypeStruct(axes, dtype or values.dtype)

    return jax.tree.map(shape, tree, is_leaf=is_per_member)
