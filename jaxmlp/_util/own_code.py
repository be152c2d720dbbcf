"""Finds the user's code among the static parts of a pytree, and says what it traces to."""

import dataclasses
import hashlib
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax

from jaxmlp._util import trees


def holds_own_code(tree: object) -> bool:
    """Whether `tree` holds a function of the user's, or their subclass of one of our classes."""
    return any(map(is_own, static_parts(jax.tree.structure(tree))))


def is_own(part: object) -> bool:
    is_code = any(map(_is_built_in, part.__mro__)) if isinstance(part, type) else callable(part)
    return is_code and not _is_built_in(part)


def _is_built_in(value: object) -> bool:
    return str(getattr(value, "__module__", "")).startswith("jaxmlp.")


def static_parts(value: object) -> Iterator[object]:
    inner: list[object]
    if isinstance(value, jax.tree_util.PyTreeDef):
        inner = [value.node_data(), *value.children()]
    elif isinstance(value, tuple | list):
        inner = list(value)
    elif dataclasses.is_dataclass(value) and _is_built_in(type(value)):
        inner = [getattr(value, field.name) for field in dataclasses.fields(value)]
    else:
        yield value
        return
    for part in inner:
        yield from static_parts(part)


class Trace(NamedTuple):
    digest: str  # equal for code that does the same operations with the same constants
    holds_tracers: bool  # whether the code closes over any; the digest has only their types


def trace(function: Callable[..., object], *arguments: object) -> Trace:
    """What `function` does now, for arguments of these shapes and types."""
    # JAX remembers what a function traced to, so a fresh wrapper makes it look again.
    traced = jax.make_jaxpr(lambda *arguments: function(*arguments))(*arguments)
    constants = [value for value in traced.consts if not trees.is_traced(value)]
    text = re.sub(r" at 0x\w+", "", str(traced)) + trees.fingerprint(constants)
    return Trace(hashlib.sha256(text.encode()).hexdigest(), trees.is_traced(traced.consts))
