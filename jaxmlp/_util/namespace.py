"""One piece of code for NumPy on the host, in float64, and for JAX under a transformation."""

from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special

from jaxmlp._util.types import Array


def numpy_for(*arrays: object) -> ModuleType:
    for array in arrays:
        if type(array) is not np.ndarray and isinstance(array, jax.Array):  # the latter is slow
            return jnp
    return np


def special_for(*arrays: object) -> ModuleType:
    return scipy.special if numpy_for(*arrays) is np else jax.scipy.special


def varies_by_component(leaf: object) -> bool:
    """Whether an array is (members, cases, ...), where either of the two axes may be 1."""
    return getattr(leaf, "ndim", 0) == 3


def take_components(tree: Any, shape: tuple[int, ...], index: Any) -> Any:
    """`tree`, with each (members, cases, ...) leaf brought to that `shape`, and then indexed."""

    def take(leaf: Array) -> Array:
        if not varies_by_component(leaf):
            return leaf
        return np.broadcast_to(leaf, (*shape, leaf.shape[2]))[index]

    return jax.tree.map(take, tree)
