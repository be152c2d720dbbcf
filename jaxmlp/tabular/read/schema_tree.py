"""A schema as a pytree, so that fits of one shape share a program under the user's `jit`.

The numbers that scale inputs and targets are leaves. The rest compares by value, apart from what
only serves warnings.
"""

import dataclasses
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxmlp._util import as_record, trees
from jaxmlp.likelihoods import noise_of, with_noise
from jaxmlp.tabular.read.columns import Column

# A centre that is more than so many of its scales from 0 loses too much in float32. Such a schema
# has no leaves, so that it keeps its float64.
FARTHEST_CENTRE = 1000


def _by_value(value: object) -> Hashable:
    if isinstance(value, np.ndarray | jax.Array):
        return str(value.dtype), value.shape, repr(value.ravel().tolist())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = dataclasses.fields(value)
        return _by_value([type(value), *(getattr(value, field.name) for field in fields)])
    if isinstance(value, tuple | list):
        return tuple(map(_by_value, value))
    if isinstance(value, float):
        return repr(value)  # so that NaN equals NaN
    return value if isinstance(value, Hashable) else id(value)


def _for_reading(schema: Any) -> Any:
    """Without what its columns know of the training values, which changes no prediction."""
    blank = Column("", "")
    known = {"ends": blank.ends, "size": blank.size, "novelty": blank.novelty}
    columns = tuple(replace(column, **known) for column in schema.encoding.columns)
    return replace(schema, encoding=replace(schema.encoding, columns=columns))


def _scaling(schema: Any) -> dict[str, Any]:
    encoding, expansion = schema.encoding, schema.encoding.expansion
    return {
        "centre": encoding.centre,
        "gain": encoding.gain,
        "tails": encoding.tails,
        "lookups": [] if expansion is None else [lookup.values for lookup in expansion.lookups],
        "target_centre": schema.target.centre,
        "target_scale": schema.target.scale,
        "noise": noise_of(schema.likelihood),
    }


def _with_scaling(schema: Any, scaling: dict[str, Any]) -> Any:
    expansion = schema.encoding.expansion
    if expansion is not None:
        pairs = zip(expansion.lookups, scaling["lookups"])
        expansion = replace(expansion, lookups=tuple(replace(a, values=v) for a, v in pairs))
    inputs = {name: scaling[name] for name in ("centre", "gain", "tails")}
    return replace(
        schema,
        encoding=replace(schema.encoding, **inputs, expansion=expansion),
        target=replace(
            schema.target, centre=scaling["target_centre"], scale=scaling["target_scale"]
        ),
        likelihood=with_noise(schema.likelihood, scaling["noise"]),
    )


@as_record
@dataclass(frozen=True, eq=False)
class _Fixed:
    """What of a schema is no leaf."""

    schema: Any
    has_leaves: bool

    @cached_property
    def _key(self) -> Hashable:
        if not self.has_leaves:
            return _by_value(self.schema)
        blank = jax.tree.map(lambda _: 0, _scaling(self.schema))
        return _by_value(_for_reading(_with_scaling(self.schema, blank)))

    @cached_property
    def _hash(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, _Fixed) and self._key == other._key)

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return "..."


def _fixed_part(schema: Any) -> _Fixed:
    """It is kept on the schema, since comparing a wide table's takes longer than predicting."""
    if "_fixed" not in vars(schema):
        encoding, target = schema.encoding, schema.target
        distances = np.r_[encoding.centre * encoding.gain, target.centre / target.scale]
        vars(schema)["_fixed"] = _Fixed(replace(schema), abs(distances).max() <= FARTHEST_CENTRE)
    return vars(schema)["_fixed"]


def _flatten(schema: Any) -> tuple[list[object], _Fixed]:
    fixed = _fixed_part(schema)
    return [_scaling(schema)] if fixed.has_leaves else [], fixed


def _unflatten(fixed: _Fixed, children: Iterable[Any]) -> Any:
    if not fixed.has_leaves:
        return fixed.schema
    (scaling,) = children
    if not isinstance(scaling, dict):  # JAX's placeholder for all of them, as in a prefix tree
        scaling = jax.tree.map(lambda _: scaling, _scaling(fixed.schema))
    schema = _with_scaling(fixed.schema, scaling)
    if trees.is_traced(scaling):
        # A traced program serves other fits too, so what it returns holds no ranges of this one.
        fixed = _Fixed(_for_reading(fixed.schema), has_leaves=True)
    vars(schema)["_fixed"] = fixed
    return schema


def register_schema(cls: trees.Class) -> trees.Class:
    jax.tree_util.register_pytree_node(cls, _flatten, _unflatten)
    return cls
