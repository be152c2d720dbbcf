"""Opens the pickles of formats 1 and 2, which name each class by the module that it was in.

Pickle looks that name up, makes an object with `__new__`, and hands its attributes to
`__setstate__`; a named tuple's values go to `__new__`. So each old name is made to lead to a
class on which those methods read a record, and migrate it as if it came from a file.
"""

import dataclasses
import sys
from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from jaxmlp.io import migrations, old_names
from jaxmlp.io.record_type import Fields
from jaxmlp.io.records import RECORDS
from jaxmlp.io.tree import Record


@dataclasses.dataclass
class _Replaced:
    """An object that migrated to a value which it cannot turn into, such as a tuple or None."""

    value: object


class _Discarded:
    """A cached value, which is computed again when it is needed."""


def accept_old_pickles(public: Mapping[str, Any]) -> None:
    """Make every old name resolve. `public` holds today's public functions and classes."""
    for path, names in old_names.PUBLIC.items():
        for name in names.split():
            _provide(path, name, public[name])
    for path, name in old_names.CACHED_CLASSES.items():
        _provide(path, name, _Discarded)
    for path, names in old_names.RECORDS.items():
        for name in names.split():
            _accept_record(path, name, public)


def _provide(path: str, name: str, value: object) -> Any:
    """What that name leads to: `value`, unless a module of today has something there."""
    path = f"jaxmlp._src.{path}"
    try:
        module = import_module(path)
    except ModuleNotFoundError:
        module = sys.modules[path] = ModuleType(path, "Only old pickles look here.")
    return vars(module).setdefault(name, value)


def _accept_record(path: str, name: str, public: Mapping[str, Any]) -> None:
    was_tuple = name in old_names.TUPLES
    # Today's class serves where it can, since a pickle may also name a class for its own sake:
    # as the base of a user's class, or as a node of a tree's structure.
    if name in public:
        cls = public[name]
    elif name in RECORDS and dataclasses.is_dataclass(RECORDS[name].cls) and not was_tuple:
        cls = RECORDS[name].cls
    else:
        cls = type(name, (), {})
    cls = _provide(path, name, cls)
    if not isinstance(cls, type) or (issubclass(cls, tuple) and not was_tuple):
        raise TypeError(f"Old pickles cannot fill in {path}.{name}. Rename it, or move it.")
    if issubclass(cls, tuple):
        return  # its own `__new__` takes the values, so its fields must keep their order
    _read_attributes(cls, name)
    if was_tuple:
        _read_values(cls, name)


def _build(name: str, fields: Fields) -> object:
    # These pickles hold no version, and release 2 pickled what it had read from release 1
    # without the newer fields. The step from format 1 adds only what is missing.
    fields = {field: _unwrapped(value) for field, value in fields.items()}
    return migrations.build(Record(name, fields), 1, check=False)


def _unwrapped(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_unwrapped, value))
    return value.value if isinstance(value, _Replaced) else value


def _read_attributes(cls: Any, name: str) -> None:
    def set_state(self: object, state: dict[str, Any]) -> None:
        if type(self) is not cls:  # a user's subclass, which is no record
            vars(self).update(state)
            return
        fields = {
            old_names.FIELD_OF_ATTRIBUTE.get(attribute, attribute): value
            for attribute, value in state.items()
            if attribute not in old_names.CACHED_ATTRIBUTES.get(name, ())
        }
        built = _build(name, fields)
        if not dataclasses.is_dataclass(built):
            built = _Replaced(built)
        # The rest of the pickle already refers to `self`, so it has to turn into the result.
        object.__setattr__(self, "__class__", type(built))
        vars(self).update(vars(built))

    cls.__setstate__ = set_state


def _read_values(cls: Any, name: str) -> None:
    fields = old_names.TUPLES[name].split()

    def new(subclass: type, /, *values: object, **options: object) -> object:
        if len(values) == len(fields) and not options:
            return _build(name, dict(zip(fields, values)))
        return object.__new__(subclass)  # as ever, for a class that is also in use today

    cls.__new__ = staticmethod(new)


def estimator_state(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a pickled scikit-learn estimator, with those that its release lacked."""
    lacking: dict[str, object] = {"exposure": None}
    if "classes_" in state and "ensemble_" in state:
        # Such a classifier trained its ensemble on the indices of the classes.
        lacking["_class_indices"] = state["ensemble_"].classes
    return lacking | state
