"""From an object to the fields of its record, and back.

A record has the name of its class, and that class's fields without any leading underscore.
"""

import dataclasses
from importlib import import_module

import numpy as np

from jaxmlp._util import RECORDS
from jaxmlp.core import Code, Splits, Status
from jaxmlp.io.tree import Fields, Record
from jaxmlp.runtime import Interrupted

# Of the classes that are neither dataclasses nor named tuples.
ATTRIBUTES: dict[type, tuple[str, ...]] = {Status: ("value",), Interrupted: ("run", "ensemble")}


def class_of(name: str) -> type:
    if name not in RECORDS:
        import_module("jaxmlp.tabular")  # whose classes then register
    return RECORDS[name]


def attributes_of(cls: type) -> dict[str, str]:
    """The attribute that holds each field of its record."""
    if dataclasses.is_dataclass(cls):
        names = tuple(field.name for field in dataclasses.fields(cls))
    else:
        names = getattr(cls, "_fields", None) or ATTRIBUTES[cls]
    return {name.removeprefix("_"): name for name in names}


def to_record(value: object) -> Record:
    # Not `getattr`, to which an `OutOfFold` refuses the arrays that were not saved.
    read = object.__getattribute__
    fields = {field: read(value, name) for field, name in attributes_of(type(value)).items()}
    if isinstance(value, Code):
        fields["structure"] = None  # which holds the user's code
    return Record(type(value).__name__, _packed(fields) if isinstance(value, Splits) else fields)


def from_record(record: Record, *, check: bool) -> object:
    """Without `check`, a dataclass is filled in, and its constructor is not run.

    Pickles go unchecked, since a pytree may hold masks or shapes in place of its arrays.
    """
    cls, fields = class_of(record.name), record.fields
    values = {name: fields[field] for field, name in attributes_of(cls).items()}
    if cls is Splits and fields["type"]:
        values = {name: side.astype(fields["type"]) for name, side in values.items()}
    if check or not dataclasses.is_dataclass(cls):
        return cls(**values)
    value: object = object.__new__(cls)
    vars(value).update(values)
    return value


def _packed(sides: Fields) -> Fields:
    """Weights that are all 0 or 1 go as booleans, in a quarter of the space, beside their type."""
    types = {side.dtype.name if isinstance(side, np.ndarray) else None for side in sides.values()}
    are_floats = types in ({"float32"}, {"float64"})
    if are_floats and all(np.isin(side, (0, 1)).all() for side in sides.values()):
        return {name: side != 0 for name, side in sides.items()} | {"type": types.pop()}
    return sides | {"type": None}
