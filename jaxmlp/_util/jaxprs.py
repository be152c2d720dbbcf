"""A digest of traced code: equal for the same operations on the same constants, in any process.

A jaxpr's own text will not do. It leaves out the constants of inner jaxprs and the rules of custom
derivatives, and it holds names and addresses that change nothing.
"""

import dataclasses
import functools
import hashlib
import re
import weakref
from types import CodeType, FunctionType, MethodType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from jaxmlp._util import checks, trees

CUSTOM_DERIVATIVES = "custom_jvp_call", "custom_vjp_call"
HIGHEST_DERIVATIVE = 3  # as in the gradient of a metric or a penalty that reads a Hessian
KEPT_TYPES = 256
ADDRESS = re.compile(r" at 0x\w+")

# The digests of living JAX arrays, by their ids. These cannot change, and may be large.
_immutable: dict[int, str] = {}


class Digest:
    """Reads jaxprs and plain values, and notes what it meets on the way."""

    def __init__(self) -> None:
        self.holds_tracers = False
        self.is_partial = False  # whether there was code that it could not see into
        self._open: list[object] = []  # the functions being read, since one may hold itself
        self._differentiated: list[str] = []  # likewise: a rule often calls its own function

    def of(self, *values: object) -> str:
        return hashlib.sha256(self._text(values).encode()).hexdigest()

    def _text(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, str):
            return repr(value)
        if isinstance(value, tuple | list):
            return f"({','.join(map(self._text, value))})"
        if isinstance(value, dict):
            return repr(sorted(f"{key}={self._text(item)}" for key, item in value.items()))
        if isinstance(value, set | frozenset):
            return repr(sorted(map(self._text, value)))
        if isinstance(value, Jaxpr | ClosedJaxpr):
            return self._jaxpr(value)
        if hasattr(type(value), "__array__") and hasattr(value, "dtype"):
            return self._array(value)
        if callable(value) and not isinstance(value, type):
            return self._function(value)
        if isinstance(value, CodeType):
            return self._text((value.co_code.hex(), value.co_names, value.co_consts))
        text, addresses = ADDRESS.subn("", repr(value))
        self.is_partial |= addresses > 0
        return text

    def _array(self, value: Any) -> str:
        if isinstance(value, jax.core.Tracer):
            self.holds_tracers = True
            return str(jax.typeof(value))
        if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            with jax.ensure_compile_time_eval():
                return f"{value.dtype}{_values(jax.random.key_data(value))}"
        if not isinstance(value, jax.Array):
            return _values(value)
        if id(value) not in _immutable:
            _immutable[id(value)] = _values(value)
            weakref.finalize(value, _immutable.pop, id(value), None)
        return _immutable[id(value)]

    def _jaxpr(self, traced: Any) -> str:
        jaxpr = traced if isinstance(traced, Jaxpr) else traced.jaxpr
        # The types of all other variables follow from those of the inputs.
        names = {v: f"{i}{_type(v.aval)}" for i, v in enumerate([*jaxpr.constvars, *jaxpr.invars])}

        def read(variable: Any) -> str:
            if isinstance(variable, Literal):
                return self._text(variable.val) + _type(variable.aval)
            return names[variable]

        lines = [self._text(getattr(traced, "consts", ()))]
        for number, step in enumerate(jaxpr.eqns):
            lines.append(f"{self._operation(step)} {' '.join(map(read, step.invars))}")
            names |= {v: f"{number}.{i}" for i, v in enumerate(step.outvars)}
        return self.of("\n".join([*lines, *map(read, jaxpr.outvars)]))

    def _operation(self, step: JaxprEqn) -> str:
        kind = step.primitive.name
        if kind not in CUSTOM_DERIVATIVES:
            unnamed = {k: v for k, v in step.params.items() if (kind, k) != ("jit", "name")}
            return kind + self._text(unnamed)
        function = self._jaxpr(step.params["call_jaxpr"])
        # Of two functions with the same operations, each may have its own rule.
        source = function + step.params["call_jaxpr"].jaxpr.debug_info.func_src_info
        if checks.PACKAGE in source:  # our own rules never change, and are slow to trace
            return f"our {kind}{function}"
        if source in self._differentiated or len(self._differentiated) == HIGHEST_DERIVATIVE:
            return kind + function
        self._differentiated.append(source)
        try:
            return kind + function + self._jaxpr(_derivative(step))
        except Exception:  # a rule may raise anything, which matters only where it is used
            self.is_partial = True
            return kind + function
        finally:
            self._differentiated.pop()

    def _function(self, function: Any) -> str:
        """Python that runs later, as a callback does. It reads its globals only then."""
        # JAX's own are the parts of a random generator, or wrap the user's.
        self.is_partial |= not str(getattr(function, "__module__", "")).startswith("jax.")
        if any(function is other for other in self._open):
            return "itself"
        parts: object = getattr(function, "__qualname__", type(function).__qualname__)
        if isinstance(function, FunctionType):
            cells = [_content(cell) for cell in function.__closure__ or ()]
            parts = function.__code__, function.__defaults__, function.__kwdefaults__, cells
        elif isinstance(function, MethodType):
            parts = function.__func__
        elif isinstance(function, functools.partial):
            parts = function.func, function.args, function.keywords
        elif isinstance(function, np.ufunc):
            parts = function.__name__
        elif dataclasses.is_dataclass(function):
            parts = [getattr(function, field.name) for field in dataclasses.fields(function)]
        self._open.append(function)
        try:
            return self._text(parts)
        finally:
            self._open.pop()


def _values(array: Any) -> str:
    values = np.asarray(jax.device_get(array))
    if values.ndim == 0 or values.dtype.hasobject:
        return f"{values.dtype.str}:{values.tolist()!r}"
    return trees.fingerprint(values)


@functools.lru_cache(KEPT_TYPES)  # JAX takes long to write one
def _type(kind: object) -> str:
    return f":{kind}"


def _content(cell: Any) -> object:
    """Not that of a list or a dict: a callback reads those as it runs, and often fills them."""
    try:
        content = cell.cell_contents
    except ValueError:  # the variable has no value yet
        return None
    return None if isinstance(content, list | dict | set) else content


def _derivative(step: JaxprEqn) -> Any:
    """The jaxpr of a function's own rule, which JAX traces only when it is differentiated."""
    types: list[Any] = [variable.aval for variable in step.invars]
    floats = [i for i, kind in enumerate(types) if jnp.issubdtype(kind.dtype, jnp.inexact)]
    moving = [i for i in floats if i >= step.params["num_consts"]]

    def derivative(*operands: Any) -> object:
        def call(moved: dict[int, Any]) -> list[Any]:
            given = (moved.get(i, operand) for i, operand in enumerate(operands))
            results = step.primitive.bind(*given, **step.primitive.get_bind_params(step.params))
            return [result for result in results if jnp.issubdtype(result.dtype, jnp.inexact)]

        point = {i: operands[i] for i in moving}
        if step.primitive.name == "custom_jvp_call":
            return jax.jvp(call, (point,), (point,))
        results, backward = jax.vjp(call, point)
        return results, backward(results)

    shapes = (jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in types)
    return jax.make_jaxpr(derivative)(*shapes)
