"""A scale for a target that is like its logarithm's, but takes zeros and negative values too."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from jaxmlp._util import Array, Numeric, as_record, numpy_for, trees

LARGEST_LOG = 80  # its exponential still fits in float32


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class Warp:
    """z = (asinh y - centre) / scale. It is linear in the scaled y up to about ±1."""

    centre: Numeric
    scale: Numeric
    # These say where the tails of the noise begin to thin: see `Warped`.
    reaches: tuple[Numeric, Numeric] = (LARGEST_LOG, LARGEST_LOG)  # below and above, in its sds
    largest: Numeric = LARGEST_LOG  # about the greatest size of asinh y among the rows

    def forward(self, y: Array) -> Array:
        return (numpy_for(y, self.centre).arcsinh(y) - self.centre) / self.scale

    def inverse(self, z: Array) -> Array:
        xp = numpy_for(z, self.centre)
        return xp.sinh(xp.clip(self.centre + self.scale * z, -LARGEST_LOG, LARGEST_LOG))

    def slope(self, y: Array) -> Array:
        """Of y, with respect to z."""
        return self.scale * numpy_for(y).hypot(1, y)


# One for each target, or None where it keeps its own scale. Without any, this may be empty.
Warps: TypeAlias = tuple[Warp | None, ...]


def warped(warps: Warps, y: np.ndarray) -> np.ndarray:
    """(..., targets), on the scale of the members' outputs."""
    return _each(Warp.forward, warps, y)


def unwarped(warps: Warps, z: np.ndarray) -> np.ndarray:
    return _each(Warp.inverse, warps, z)


def _each(method: Callable[[Warp, Array], Array], warps: Warps, values: np.ndarray) -> np.ndarray:
    if not any(warps):
        return values
    columns = zip(warps, np.moveaxis(values, -1, 0))
    return np.stack([own if warp is None else method(warp, own) for warp, own in columns], axis=-1)
