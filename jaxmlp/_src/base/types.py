"""Names for what the annotations cannot spell out."""

from typing import Any, TypeAlias

import jax

Array: TypeAlias = Any  # a NumPy array, a JAX array or a tracer
Tree: TypeAlias = Any  # a pytree of arrays
Key: TypeAlias = int | jax.Array
