"""Values that differ between members, and how each member finds its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeGuard, TypeVar, cast

import jax
import numpy as np

from jaxmlp._src.base import trees
from jaxmlp._src.base.types import Array, Tree

Given = TypeVar("Given")


@trees.register
@dataclass(frozen=True, eq=False)
class PerMember:
    """Member i has `values[index[i]]`."""

    values: np.ndarray
    index: np.ndarray


def is_per_member(node: object) -> TypeGuard[PerMember]:
    return isinstance(node, PerMember)


def varying(tree: object) -> list[PerMember]:
    return [node for node in jax.tree.leaves(tree, is_per_member) if is_per_member(node)]


def check_members(tree: object, members: int) -> None:
    for node in varying(tree):
        if len(node.index) != members:
            raise ValueError(
                f"A per_member gives values to {len(node.index):,} members, but there are "
                f"{members:,}. Give one value per member, or an index into the values."
            )


def _map_varying(function: Callable[[PerMember], Any], tree: Tree) -> Tree:
    return jax.tree.map(
        lambda node: function(node) if is_per_member(node) else node, tree, is_leaf=is_per_member
    )


def separate(tree: Tree, members: int) -> tuple[Tree, np.ndarray]:
    """What all members share, and a row of indices for each member.

    A row holds the member's own number, and then its index into each `PerMember` of the tree.
    """
    indices = np.stack([np.arange(members), *(node.index for node in varying(tree))], axis=1)
    shared = _map_varying(lambda node: replace(node, index=cast(np.ndarray, None)), tree)
    return shared, indices.astype(np.int32)


def one_member(shared: Tree, indices: Array) -> Tree:
    """One member's tree, from what `separate` returned."""
    remaining = iter(indices[1:])
    return _map_varying(lambda node: node.values[next(remaining)], shared)


def each_value(function: Callable[[np.ndarray], np.ndarray], data: Given) -> Given:
    """Apply a function to an array, or to each value of a `PerMember`. None stays None."""
    if is_per_member(data):
        return cast(Given, replace(data, values=np.stack([function(v) for v in data.values])))
    return data if data is None else cast(Given, function(cast(np.ndarray, data)))


def first_value(data: object) -> np.ndarray:
    return cast(np.ndarray, data.values[0] if is_per_member(data) else data)


def member_values(node: PerMember) -> np.ndarray:
    return node.values[node.index]
