"""One piece of code for NumPy on the host, in float64, and for JAX under a transformation."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special

from jaxmlp._src.base.types import Array


def numpy_for(*arrays: object) -> ModuleType:
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def special_for(*arrays: object) -> ModuleType:
    return scipy.special if numpy_for(*arrays) is np else jax.scipy.special


def varies_by_component(leaf: object) -> bool:
    """Whether an array is (members, cases, ...), where either of the two axes may be 1."""
    return getattr(leaf, "ndim", 0) == 3


def for_each_component(method: Any) -> Callable[..., Array]:
    """Let a JAX method that is written for one case take (members, cases, ...) arrays too.

    Fields of its object that have that shape are mapped along. NumPy arrays give a NumPy result,
    computed in float64.
    """

    @functools.wraps(method)
    def mapped(self: object, *arrays: Array, **named: Array) -> Array:
        if not any(map(varies_by_component, arrays)):
            return method.__get__(self, type(self))(*arrays, **named)
        leaves, structure = jax.tree.flatten((self, arrays))
        varying = {i: leaf for i, leaf in enumerate(leaves) if varies_by_component(leaf)}
        shape = jnp.broadcast_shapes(*(leaf.shape[:2] for leaf in varying.values()))
        xp = numpy_for(*varying.values())
        varying = {i: xp.broadcast_to(a, (*shape, a.shape[2])) for i, a in varying.items()}

        def one(component: dict[int, Array]) -> Array:
            filled = [component.get(i, leaf) for i, leaf in enumerate(leaves)]
            owner, arguments = jax.tree.unflatten(structure, filled)
            return jnp.ravel(method.__get__(owner, type(owner))(*arguments))

        if xp is jnp:
            return jax.vmap(jax.vmap(one))(varying)
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            return np.asarray(jax.vmap(jax.vmap(one))(varying), float)

    return mapped


def take_components(tree: Any, shape: tuple[int, ...], index: Any) -> Any:
    """`tree`, with each (members, cases, ...) leaf brought to that `shape`, and then indexed."""

    def take(leaf: Array) -> Array:
        if not varies_by_component(leaf):
            return leaf
        return np.broadcast_to(leaf, (*shape, leaf.shape[2]))[index]

    return jax.tree.map(take, tree)
