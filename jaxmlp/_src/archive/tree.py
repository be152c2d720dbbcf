"""Nested values as JSON and a dict of arrays, and back."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np


def encode(
    value: Any, types: Mapping[str, type], own: Callable[[Any], Any]
) -> tuple[Any, dict[str, np.ndarray]]:
    """`types` names the dataclasses that may occur. `own` describes anything else, or raises."""
    names = {kind: name for name, kind in types.items()}
    arrays: dict[str, np.ndarray] = {}

    def walk(value: Any) -> Any:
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
        if isinstance(value, tuple):
            return {"tuple": [walk(item) for item in value]}
        if isinstance(value, dict):
            return {"dict": {key: walk(item) for key, item in value.items()}}
        if type(value) in names:
            fields = {
                f.name.lstrip("_"): walk(getattr(value, f.name)) for f in dataclasses.fields(value)
            }
            return {"type": names[type(value)], "fields": fields}
        return {"own": walk(own(value))}

    return walk(value), arrays


def decode(
    content: Any,
    arrays: Mapping[str, np.ndarray],
    types: Mapping[str, type],
    own: Callable[[Any], Any],
) -> Any:
    """The inverse of `encode`. Builds nothing but containers and `types`."""

    def walk(node: Any) -> Any:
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
                kind = types[name]
                return kind(
                    **{f.name: walk(fields[f.name.lstrip("_")]) for f in dataclasses.fields(kind)}
                )
            case {"own": description}:
                return own(walk(description))
            case dict():
                raise ValueError(f"an entry with the keys {list(node)}")
        return node

    return walk(content)
