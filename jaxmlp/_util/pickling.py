"""Lets the classes of any layer pickle as records, which only `jaxmlp.io` knows."""

from enum import Enum
from importlib import import_module
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)
PICKLES = "jaxmlp.io.pickles"  # named and not imported, since that folder imports these classes
OLD_PICKLES = "jaxmlp.io.old_pickles"


def pickled_as_record(cls: Class) -> Class:
    """Objects of this class and its subclasses pickle as their record, if their class has one.

    Any others, such as those of a user's subclass, are pickled as usual. This is a decorator
    because a named tuple can have no base class.
    """

    def reduce(self: Any, protocol: int) -> Any:
        record = import_module(PICKLES).reduce(self)
        return record or super(cls, self).__reduce_ex__(protocol)  # type: ignore[arg-type]

    cls.__reduce_ex__ = reduce  # type: ignore[assignment]
    if not issubclass(cls, tuple | Enum | BaseException):
        cls.__copy__ = _shallow_copy  # type: ignore[attr-defined]
        cls.__setstate__ = _set_state  # type: ignore[attr-defined]
    return cls


def _shallow_copy(self: object) -> object:
    """`copy.copy` would otherwise go through the record too."""
    other = object.__new__(type(self))
    vars(other).update(vars(self))
    return other


def _set_state(self: object, state: dict[str, Any]) -> None:
    import_module(OLD_PICKLES).set_state(self, state)
