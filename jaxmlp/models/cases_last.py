"""Runs the user's function with cases on the last axis, as a `Network` runs.

Users write `x @ w`, which puts a layer's few units on the last axis, the one that the processor
vectorises. So the function is traced, and its operations are replayed on transposed matrices.
Dense layers and tanh take their quick forms from `core/xla.py`. Any operation that is not known
here gets its operands as the user meant them, so the result differs only by rounding. A function
whose custom derivatives could not be replayed runs as written.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from jaxmlp._util import Array, trees
from jaxmlp.core import xla

CUSTOM_DERIVATIVES = "custom_jvp_call", "custom_vjp_call"
ELEMENTWISE = frozenset(
    {"add", "sub", "mul", "div", "neg", "abs", "sign", "max", "min", "convert_element_type"}
    | {"pow", "integer_pow", "square", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p"}
    | {"tanh", "logistic", "erf", "erfc", "sin", "cos"}
    | {"eq", "ne", "gt", "ge", "lt", "le", "select_n"}
)


class Value(NamedTuple):
    stored: Any
    transposed: bool = False  # whether the user's matrix is the transpose of `stored`
    depth: int = -1  # the dense layers between it and x; -1 if it does not depend on x
    # If `stored` is a dense layer's product: that layer, as a function of a bias yet to come.
    with_bias: Callable[[Array], Array] | None = None

    @property
    def as_meant(self) -> Any:
        return self.stored.T if self.transposed else self.stored

    @property
    def as_transposed(self) -> Any:
        return self.stored if self.transposed else jnp.transpose(self.stored)


def with_cases_last(function: Callable[[Array], Array], x: Array) -> jax.Array:
    """`function(x.T).T`, for `x` of shape (inputs, cases)."""
    traced = jax.make_jaxpr(function)(jax.ShapeDtypeStruct(x.shape[::-1], x.dtype))
    if not all(map(_can_be_replayed, _custom_derivatives(traced))):
        return jnp.transpose(function(x.T))
    (result,) = _replay(traced, [Value(x, transposed=True, depth=0)])
    return result.as_transposed


def _custom_derivatives(jaxpr: Jaxpr | ClosedJaxpr) -> Iterator[JaxprEqn]:
    for step in jaxpr.eqns:
        if step.primitive.name in CUSTOM_DERIVATIVES:
            yield step
        for part in jax.tree.leaves(list(step.params.values())):
            if isinstance(part, Jaxpr | ClosedJaxpr):
                yield from _custom_derivatives(part)


def _can_be_replayed(step: JaxprEqn) -> bool:
    """Whether its rule reads only its arguments.

    JAX runs a rule only when it differentiates, by which time our trace has ended. A value that
    the rule has closed over would then be gone.
    """
    types: list[Any] = [variable.aval for variable in step.invars]
    floats = [i for i, kind in enumerate(types) if jnp.issubdtype(kind.dtype, jnp.inexact)]

    def gradient(*operands: Array) -> object:
        def total(moved: dict[int, Array]) -> Array:
            results = _bind(step, [moved.get(i, operand) for i, operand in enumerate(operands)])
            return sum((jnp.sum(result.real) for result in results), jnp.zeros(()))

        return jax.grad(total)({i: operands[i] for i in floats if i >= step.params["num_consts"]})

    shapes = (jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in types)
    try:
        return not trees.is_traced(jax.make_jaxpr(gradient)(*shapes).consts)
    except Exception:  # as written, the function either works or gives JAX's own error
        return False


def _replay(traced: ClosedJaxpr, arguments: Sequence[Value]) -> list[Value]:
    jaxpr = traced.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(Value, traced.consts), *arguments]))

    def read(variable: Any) -> Value:
        return Value(variable.val) if isinstance(variable, Literal) else values[variable]

    for step in jaxpr.eqns:
        values.update(zip(step.outvars, _apply(step, list(map(read, step.invars)))))
    return list(map(read, jaxpr.outvars))


def _apply(step: JaxprEqn, operands: list[Value]) -> list[Value]:
    name, depth = step.primitive.name, max((value.depth for value in operands), default=-1)
    if depth >= 0:
        is_matrix = len(step.outvars) == 1 and getattr(step.outvars[0].aval, "ndim", 0) == 2
        if name == "jit":
            return _replay(step.params["jaxpr"], operands)
        if name == "dot_general" and _is_dense(step, operands):
            return [_dense(step, operands)]
        if name == "transpose" and is_matrix and step.params["permutation"] == (1, 0):
            return [operands[0]._replace(transposed=not operands[0].transposed)]
        if name in ELEMENTWISE and is_matrix and any(value.transposed for value in operands):
            return [Value(_elementwise(step, operands), True, depth)]
    results = _bind(step, [value.as_meant for value in operands])
    return [Value(result, False, depth) for result in results]


def _bind(step: JaxprEqn, arrays: list[Any]) -> list[Any]:
    with step.ctx.manager:
        result = step.primitive.bind(*arrays, **step.primitive.get_bind_params(step.params))
    return result if step.primitive.multiple_results else [result]


def _is_dense(step: JaxprEqn, operands: list[Value]) -> bool:
    """Whether it multiplies a matrix that depends on x by one that does not, in one float type."""
    (contracted, _), (batched, _) = step.params["dimension_numbers"]
    types = {variable.aval.dtype.name for variable in (*step.invars, *step.outvars)}  # type: ignore[attr-defined]
    are_matrices = all(jnp.ndim(value.stored) == 2 for value in operands)
    has_weights = any(value.depth < 0 for value in operands)
    is_plain = len(contracted) == 1 and not batched and types in ({"float32"}, {"float64"})
    is_precise = step.params["precision"] == (jax.lax.Precision.HIGHEST,) * 2  # as `xla.dot` is
    return are_matrices and has_weights and is_plain and is_precise


def _dense(step: JaxprEqn, operands: list[Value]) -> Value:
    axes, _ = step.params["dimension_numbers"]
    left, right = (v.as_transposed if axis else v.as_meant for v, (axis,) in zip(operands, axes))
    data_first = operands[0].depth >= 0
    weights, z = (right, left) if data_first else (left, right)
    depth = max(value.depth for value in operands)

    def with_bias(bias: Array) -> Array:
        return xla.affine(weights, bias, z, reads_inputs=depth == 0)

    # If a bias follows, nothing reads this product, and XLA drops it.
    return Value(xla.dot(weights.T, z), data_first, depth + 1, with_bias)


def _elementwise(step: JaxprEqn, operands: list[Value]) -> Array:
    arrays = [v.as_transposed if jnp.ndim(v.stored) else v.stored for v in operands]
    if step.primitive.name == "tanh":
        return xla.tanh(arrays[0])
    if step.primitive.name == "add":
        for layer, other in ((operands[0], arrays[1]), (operands[1], arrays[0])):
            if layer.with_bias and layer.transposed and jnp.shape(other) == (len(layer.stored), 1):
                return layer.with_bias(other[:, 0])
    return _bind(step, arrays)[0]
