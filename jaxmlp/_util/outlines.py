"""The structure of a pytree apart from the user's code, so that equal code can share a program."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import jax
from jax.tree_util import PyTreeDef

from jaxmlp._util import trees
from jaxmlp._util.own_code import is_built_in_record, is_own
from jaxmlp._util.types import Tree


class Outline:
    """Two are equal if their structures differ at most in which objects are the user's code."""

    def __init__(self, structure: PyTreeDef) -> None:
        self.structure = structure
        self.code: list[object] = []  # each function or class once, in the order of the tree
        self._rest = self._without_code(structure)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Outline) and self._rest == other._rest

    def __hash__(self) -> int:
        return self.structure.num_nodes  # JAX does not ask that static parts can be hashed

    def _without_code(self, value: Any) -> object:
        inner: list[object]
        if isinstance(value, PyTreeDef):
            inner = [value.node_data(), *value.children()]
        elif isinstance(value, tuple | list):
            inner = list(value)
        elif is_built_in_record(value):
            fields = dataclasses.fields(value)
            if not (value.__dataclass_params__.eq and all(field.compare for field in fields)):
                self.code.append(value)  # it has its own idea of what is equal, and may hide code
                return value
            inner = [getattr(value, field.name) for field in fields]
        elif is_own(value):
            if value not in self.code:
                self.code.append(value)
            return Outline, self.code.index(value), _class_settings(value)
        else:
            return value
        return type(value), *map(self._without_code, inner)


def _class_settings(code: object) -> object:
    """Our code reads a subclass's flags, and asks which methods it overrides."""
    if not isinstance(code, type):
        return None
    attributes = {name: getattr(code, name, None) for name in dir(code) if name[0] != "_"}
    settings = {
        name: value if isinstance(value, int | float | str) else is_own(value)
        for name, value in attributes.items()
    }
    return code.__name__, [base for base in code.__mro__ if not is_own(base)], settings


@trees.register
@dataclasses.dataclass(frozen=True, eq=False)
class FlatResult:
    """What a shared program returns. Its structure holds the code that it was traced with."""

    leaves: list[Any]
    structure: PyTreeDef = dataclasses.field(metadata=trees.STATIC)
    traced_with: Outline = dataclasses.field(metadata=trees.STATIC)

    def with_code_of(self, caller: Outline) -> Any:
        pairs = [pair for pair in zip(self.traced_with.code, caller.code) if pair[0] is not pair[1]]
        structure = _swapped(self.structure, pairs) if pairs else self.structure
        return jax.tree.unflatten(structure, self.leaves)


def call_flat(function: Callable[..., Tree], outline: Outline, *leaves: list[Any]) -> FlatResult:
    """`function`, from a list of leaves for each of its arguments."""
    result = function(*jax.tree.unflatten(outline.structure, jax.tree.leaves(leaves)))
    return FlatResult(*jax.tree.flatten(result), outline)


def _swapped(value: Any, pairs: list[tuple[object, object]]) -> Any:
    """`value`, with the second of each pair in place of the first."""
    for old, new in pairs:
        if old is value or (is_own(value) and old == value):
            return new
    if isinstance(value, PyTreeDef):
        parts = value.node_data(), value.children()
        if (swapped := _swapped(parts, pairs)) is parts:
            return value
        return value.from_node_data_and_children(jax.tree_util.default_registry, *swapped)
    if isinstance(value, tuple | list):
        items = [_swapped(item, pairs) for item in value]
        if all(map(operator.is_, items, value)):
            return value
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if is_built_in_record(value):
        for field in dataclasses.fields(value):
            if (new := _swapped(old := getattr(value, field.name), pairs)) is not old:
                value = trees.with_field(value, field.name, new)
    return value
