"""Lets a class of any folder say that files and pickles hold it. `jaxmlp.io` does the holding."""

from enum import Enum
from importlib import import_module
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)
PICKLES = "jaxmlp.io.pickles"  # named and not imported, since that folder imports these classes
OLD_PICKLES = "jaxmlp.io.old_pickles"
RECORDS: dict[str, type] = {}
RESULTS: list[type] = []


def as_record(cls: Class) -> Class:
    """The class's name and its fields are then part of the format: see docs/file-format.md.

    A subclass, such as a user's, has no record, and is pickled as usual.
    """
    if (other := RECORDS.get(cls.__name__, cls)).__module__ != cls.__module__:
        raise TypeError(f"{other.__module__} has a record called {cls.__name__}. Rename the class.")
    RECORDS[cls.__name__] = cls

    def reduce(self: Any, protocol: int) -> Any:
        if has_record(self):
            return import_module(PICKLES).reduce(self)
        return super(cls, self).__reduce_ex__(protocol)  # type: ignore[arg-type]

    cls.__reduce_ex__ = reduce  # type: ignore[assignment]
    if not issubclass(cls, tuple | Enum | BaseException):
        cls.__copy__ = _shallow_copy  # type: ignore[attr-defined]
        cls.__setstate__ = _set_state  # type: ignore[attr-defined]
    return cls


def as_result(cls: Class) -> Class:
    """A record that `save` takes by itself."""
    RESULTS.append(cls)
    return as_record(cls)


def has_record(value: object) -> bool:
    return RECORDS.get(type(value).__name__) is type(value)


def _shallow_copy(self: object) -> object:
    """`copy.copy` would otherwise go through the record too."""
    other = object.__new__(type(self))
    vars(other).update(vars(self))
    return other


def _set_state(self: object, state: dict[str, Any]) -> None:
    import_module(OLD_PICKLES).set_state(self, state)
