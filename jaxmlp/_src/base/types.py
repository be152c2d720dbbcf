"""Names for the types that every layer uses."""

from collections.abc import Sequence
from typing import TypeAlias, TypeVar

import chex
import jax
import numpy as np

# `chex.Array` less NumPy's scalars, which cannot be indexed.
Array: TypeAlias = chex.ArrayDevice | chex.ArrayNumpy
Numeric: TypeAlias = chex.Numeric
ArrayLike: TypeAlias = chex.Numeric | Sequence["ArrayLike"]
Key: TypeAlias = int | jax.Array
# A frame of any library, a series, an array, rows in a list, or the name of a column.
TableLike: TypeAlias = object

Tree = TypeVar("Tree")  # a pytree, where the result has the structure of the argument
Arrays = TypeVar("Arrays", np.ndarray, jax.Array)  # where the result is of the same library
