"""Pytrees whose leaves share a leading member axis."""

from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._src.base.types import Array, Tree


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
