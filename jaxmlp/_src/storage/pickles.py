"""A pickle holds records, as a file does, so it names none of the library's classes."""

import copyreg
import dataclasses
from collections.abc import Callable

from jaxmlp._src.base import archive
from jaxmlp._src.storage import migrations
from jaxmlp._src.storage.record_type import Fields
from jaxmlp._src.storage.records import NAME_OF_CLASS, to_record
from jaxmlp._src.storage.tree import Record


def restore(version: int, name: str, fields: Fields) -> object:
    """Every pickle names this function and its module, so neither may ever move."""
    if version > archive.VERSION:
        raise ValueError(
            f"This pickle has format version {version}, from a newer jaxmlp; "
            f"this one reads up to {archive.VERSION}. Upgrade jaxmlp."
        )
    return migrations.build(Record(name, fields), version, check=False)


def _reduce(value: object) -> tuple[Callable[..., object], tuple[int, str, Fields]]:
    name, fields = to_record(value)
    return restore, (archive.VERSION, name, fields)


def _shallow_copy(value: object) -> object:
    other = object.__new__(type(value))
    vars(other).update(vars(value))
    return other


def pickle_as_records() -> None:
    """`copyreg` matches exact classes, so a user's subclass is still pickled by pickle itself."""
    for cls in NAME_OF_CLASS:
        copyreg.pickle(cls, _reduce)
        if dataclasses.is_dataclass(cls):
            # `copy.copy` would otherwise go through the record too.
            cls.__copy__ = _shallow_copy  # type: ignore[attr-defined]
