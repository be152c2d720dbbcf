"""Names for the types that every layer uses."""

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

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

# None, where a pytree leaves out a part whose type does not say that it may be missing.
ABSENT: Any = None

Tree = TypeVar("Tree")  # a pytree, where the result has the structure of the argument
Arrays = TypeVar("Arrays", np.ndarray, jax.Array)  # where the result is of the same library
