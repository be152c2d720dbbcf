"""How an object becomes the fields of a record, and back."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

Fields: TypeAlias = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class RecordType:
    """One kind of record, and the class that holds it today.

    Attributes:
        cls: the class.
        fields: the record's fields, with spaces between them.
        attributes: the attribute that holds a field, for those where the names differ.
        to_fields, from_fields: for a class that does not have one attribute for each field,
            the functions from an object to a dict of its fields, and back.
    """

    cls: type
    fields: str = ""
    attributes: Mapping[str, str] = dataclasses.field(default_factory=dict)
    to_fields: Callable[[Any], Fields] | None = None
    from_fields: Callable[[Fields], object] | None = None

    def attribute(self, field: str) -> str:
        return self.attributes.get(field, field)

    def take_apart(self, value: object) -> Fields:
        if self.to_fields is not None:
            return self.to_fields(value)
        # Not `getattr`, to which an `OutOfFold` refuses the arrays that were not saved.
        read = object.__getattribute__
        return {field: read(value, self.attribute(field)) for field in self.fields.split()}

    def build(self, fields: Fields, *, check: bool) -> object:
        """The object. Without `check`, a dataclass is filled in, and its constructor is not run.

        Pickles go unchecked, since a pytree may hold masks or shapes in place of its arrays.
        """
        if self.from_fields is not None:
            return self.from_fields(fields)
        values = {self.attribute(field): fields[field] for field in self.fields.split()}
        if check or not dataclasses.is_dataclass(self.cls):
            return self.cls(**values)
        value: object = object.__new__(self.cls)
        vars(value).update(values)
        return value
