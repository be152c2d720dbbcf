"""A pickle holds records, as a file does, so it names none of the library's classes."""

import copy
import dataclasses
import operator
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

import jax

from jaxmlp._util import archive
from jaxmlp.io import migrations
from jaxmlp.io.records import to_record
from jaxmlp.io.tree import Fields, Record


def restore(version: int, name: str, fields: Fields) -> object:
    """Every pickle names this function and its module, so neither may ever move."""
    if version > archive.VERSION:
        raise ValueError(
            f"This pickle has format version {version}, from a newer jaxmlp; "
            f"this one reads up to {archive.VERSION}. Upgrade jaxmlp."
        )
    return migrations.build(Record(name, fields), version, check=False)


def reduce(value: object) -> tuple[Callable[..., object], tuple[int, str, Fields]]:
    """What `__reduce_ex__` returns for a `value` that has a record."""
    name, fields = to_record(value)
    fields = {field: _picklable(part) for field, part in fields.items()}
    return restore, (archive.VERSION, name, fields)


def _picklable(part: Any) -> object:
    if type(part) is tuple:
        return tuple(map(_picklable, part))
    if isinstance(part, jax.tree_util.PyTreeDef) and copy.deepcopy(part) != part:
        return BySkeleton(jax.tree.unflatten(part, [0] * part.num_leaves))
    return by_name(part) if callable(part) else part


@dataclasses.dataclass(frozen=True)
class BySkeleton:
    """Stands for a tree structure that no copy equals, as Equinox's, and loads as the structure."""

    tree: object

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return operator.call, (ByName("jax.tree:structure"), self.tree)


@dataclasses.dataclass(frozen=True)
class ByName:
    """Stands for a function in a pickle, and loads as the function itself.

    Pickle refuses those that JAX has wrapped, such as `jax.nn.relu`, although they have a name.
    """

    path: str

    def __reduce__(self) -> tuple[Callable[[str], object], tuple[str]]:
        return pkgutil.resolve_name, (self.path,)


def by_name(value: object) -> object:
    """A `ByName` for a function that can be imported, and any other value as it is."""
    module, name = getattr(value, "__module__", "__main__"), getattr(value, "__name__", "")
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is value:
        return ByName(f"{module}:{name}")
    return value
