"""Finds the user's code among the static parts of a pytree, without running any of it."""

import dataclasses
import re
from collections.abc import Iterator

import jax

from jaxmlp.core import Formulas


def holds_own_code(tree: object) -> bool:
    """Whether `tree` holds a function or a likelihood that is not jaxmlp's."""
    return any(map(_is_own, _static_parts(jax.tree.structure(tree))))


def structure_without_code(tree: object) -> str:
    """The classes and static settings of `tree`, as text that is the same in every process."""
    parts = _static_parts(jax.tree.structure(tree))
    text = " ".join("code" if _is_own(part) else repr(part) for part in parts)
    return re.sub(r" at 0x\w+", "", text)


def _is_built_in(value: object) -> bool:
    return str(getattr(value, "__module__", "")).startswith("jaxmlp.")


def _is_own(part: object) -> bool:
    is_code = issubclass(part, Formulas) if isinstance(part, type) else callable(part)
    return is_code and not _is_built_in(part)


def _static_parts(value: object) -> Iterator[object]:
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
        yield from _static_parts(part)
