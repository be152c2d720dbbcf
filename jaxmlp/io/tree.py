"""Nested values as JSON and a dict of arrays, and back."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from jaxmlp._util import Json

Fields: TypeAlias = dict[str, Any]


class Record(NamedTuple):
    """A named set of values. The name "own" marks what the user must hand over again."""

    name: str
    fields: Fields


def encode(
    value: object, to_record: Callable[[object], Record]
) -> tuple[Json, dict[str, np.ndarray]]:
    """`to_record` describes whatever is no array, number, text or plain container; or raises."""
    arrays: dict[str, np.ndarray] = {}

    def walk(value: object) -> Json:
        if isinstance(value, np.ndarray | jax.Array):
            arrays[name := f"a{len(arrays)}"] = np.array(value, order="C")
            return {"array": name}
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not np.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [walk(item) for item in value]
        if type(value) is tuple:
            return {"tuple": [walk(item) for item in value]}
        if isinstance(value, dict):
            return {"dict": {key: walk(item) for key, item in value.items()}}
        kind, fields = to_record(value)
        if kind == "own":
            return {"own": walk(fields)}
        return {"type": kind, "fields": {key: walk(item) for key, item in fields.items()}}

    return walk(value), arrays


def decode(
    content: Json, arrays: Mapping[str, np.ndarray], from_record: Callable[[Record], object]
) -> object:
    """The inverse of `encode`. Inner records are built first."""

    def walk(node: Json) -> Any:
        match node:
            case list():
                return [walk(item) for item in node]
            case {"array": name}:
                return arrays[name]
            case {"float": text}:
                return float(text)
            case {"tuple": items}:
                return tuple(walk(items))
            case {"dict": items}:
                return {key: walk(item) for key, item in items.items()}
            case {"type": name, "fields": fields}:
                return from_record(Record(name, walk({"dict": fields})))
            case {"own": description}:
                return from_record(Record("own", walk(description)))
            case dict():
                raise ValueError(f"an entry with the keys {list(node)}")
        return node

    return walk(content)
