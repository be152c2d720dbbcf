"""Helpers for pytrees, whose leaves often share a leading member axis."""

import dataclasses
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._src.base.types import Array, Tree

Class = TypeVar("Class", bound=type)


def register(cls: Class) -> Class:
    """Make a pytree of a dataclass that others may stand in for, such as an optimiser.

    `register_dataclass` in jax 0.10 lets the structures of two classes with like fields compare
    equal, so a cache can hand out the program that was traced for the other class.
    """
    fields = dataclasses.fields(cls)
    static = [field.name for field in fields if field.metadata.get("static")]
    traced = [field.name for field in fields if field.name not in static]

    def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
        children = [(jax.tree_util.GetAttrKey(name), getattr(node, name)) for name in traced]
        return children, tuple(getattr(node, name) for name in static)

    def unflatten(fixed: tuple[Any, ...], children: Any) -> Any:
        return cls(**dict(zip(static + traced, (*fixed, *children), strict=True)))

    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
    return cls


def take(tree: Tree, index: Any) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def concatenate(trees: list[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def select(condition: Array, yes: Tree, no: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


def length(tree: Tree) -> int:
    return len(jax.tree.leaves(tree)[0])


def size(tree: Tree) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def nbytes(tree: Tree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def float_type(tree: Tree) -> np.dtype:
    return jax.tree.leaves(tree)[0].dtype


def default_float() -> np.dtype:
    return jax.dtypes.canonicalize_dtype(float)


def precision_of(tree: Tree) -> AbstractContextManager[Any]:
    """A context in which JAX keeps the float64 of `tree`. Global settings stay as they are."""
    return jax.enable_x64(np.float64 in (float_type(tree), default_float()))
