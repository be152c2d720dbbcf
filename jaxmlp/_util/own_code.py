"""Finds the user's code among the static parts of a pytree, and says what it traces to."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import jax

from jaxmlp._util import trees
from jaxmlp._util.jaxprs import Digest

Result = TypeVar("Result")
KEPT_STRUCTURES = 64
# What has been traced in the public call that is under way; None outside one.
_remembered: ContextVar[dict[Hashable, Any] | None] = ContextVar("remembered", default=None)


def holds_own_code(tree: object) -> bool:
    """Whether `tree` holds a function of the user's, or their subclass of one of our classes."""
    return has_own_code(jax.tree.structure(tree))


@functools.lru_cache(KEPT_STRUCTURES)  # every call of a program asks
def has_own_code(structure: jax.tree_util.PyTreeDef) -> bool:
    return any(map(is_own, static_parts(structure)))


def is_own(part: object) -> bool:
    is_code = any(map(_is_built_in, part.__mro__)) if isinstance(part, type) else callable(part)
    return is_code and not _is_built_in(part)


def _is_built_in(value: object) -> bool:
    return str(getattr(value, "__module__", "")).startswith("jaxmlp.")


def is_built_in_record(value: object) -> bool:
    return dataclasses.is_dataclass(value) and _is_built_in(type(value))


def static_parts(value: Any) -> Iterator[object]:
    inner: list[object]
    if isinstance(value, jax.tree_util.PyTreeDef):
        inner = [value.node_data(), *value.children()]
    elif isinstance(value, tuple | list):
        inner = list(value)
    elif is_built_in_record(value):
        inner = [getattr(value, field.name) for field in dataclasses.fields(value)]
    else:
        yield value
        return
    for part in inner:
        yield from static_parts(part)


class Trace(NamedTuple):
    digest: str  # equal for code that does the same operations with the same constants
    holds_tracers: bool  # whether the code closes over any; the digest has only their types
    # What only this process can tell apart: the classes in the result, and code with callbacks.
    identities: tuple[Hashable, ...] = ()


NO_CODE = Trace("", False)


def trace(function: Callable[..., object], *arguments: object) -> Trace:
    """What `function` does now, for arguments of these shapes and types."""
    # JAX remembers what a function traced to, so a fresh wrapper makes it look again.
    fresh = jax.make_jaxpr(lambda *arguments: function(*arguments), return_shape=True)
    traced, result = fresh(*arguments)
    layout = list(static_parts(jax.tree.structure(result)))
    classes = [part for part in layout if isinstance(part, type) and not is_own(part)]
    digest = Digest()
    text = digest.of(traced, [part for part in layout if isinstance(part, str | int)])
    unseen = (function, jax.tree.structure(arguments)) if digest.is_partial else ()
    return Trace(text, digest.holds_tracers, (*classes, *unseen))


def trace_once(function: Callable[..., object], *arguments: object) -> Trace:
    """`trace`, but only once in a public call. `function` must not be made anew for each use."""
    return _once(trace, function, *arguments)


def eval_shape(function: Callable[..., Result], *arguments: object) -> Result:
    """`jax.eval_shape`, with the user's code as it is now."""
    if not holds_own_code(arguments):
        return jax.eval_shape(function, *arguments)
    return _once(_fresh_shapes, function, *arguments)


def _fresh_shapes(function: Callable[..., Result], *arguments: object) -> Result:
    return jax.eval_shape(lambda *arguments: function(*arguments), *arguments)


def _once(tracer: Callable[..., Result], function: Hashable, *arguments: object) -> Result:
    leaves, structure = jax.tree.flatten(arguments)
    types = tuple((leaf.shape, leaf.dtype) for leaf in leaves), trees.default_float()
    key, known = (tracer, function, structure, types), remembered()
    if key not in known:
        with jax.default_matmul_precision(None):  # so that it is the same wherever it is asked for
            known[key] = tracer(function, *arguments)
    return known[key]


def joined(*traces: Trace, settings: object = ()) -> Trace:
    """One for all of them, and for `settings`: plain values that no operation shows."""
    return Trace(
        Digest().of([part.digest for part in traces], settings),
        any(part.holds_tracers for part in traces),
        tuple(identity for part in traces for identity in part.identities),
    )


def remembered() -> dict[Hashable, Any]:
    """What is kept until the public call ends. Outside one, nothing is."""
    known = _remembered.get()
    return {} if known is None else known


@contextlib.contextmanager
def one_call(*, afresh: bool = False) -> Iterator[None]:
    """Within this, the user's code is taken not to change. Unless `afresh`, an outer one holds."""
    token = _remembered.set({} if afresh else remembered())
    try:
        yield
    finally:
        _remembered.reset(token)
