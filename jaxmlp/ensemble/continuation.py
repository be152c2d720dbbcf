"""Predictions past the ends of an input, where members that fit fine detail would go wild.

The input is held at its end, and the outputs go on in a line, with the slope of the last rows.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxmlp._util import Array, as_record, numpy_for, trees
from jaxmlp.core import any_dot
from jaxmlp.ensemble.outputs import sum_over_inputs
from jaxmlp.ensemble.steps import Step

FARTHEST = 1e15  # an input whose square still fits in float32


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class Continuation(Step):
    ends: np.ndarray  # (2, inputs): the lower and the upper
    slopes: np.ndarray  # (2, inputs, outputs), beyond them

    def prepare(self, x: Array, offset: Array | None) -> tuple[Array, Array | None]:
        added = sum_over_inputs(x, self, self._lines, self.ends.shape[1])
        return held_at(x, self.ends), added if offset is None else added + offset

    def _lines(self, x: Array, inputs: np.ndarray | slice) -> Array:
        """(cases, outputs), along these inputs, which are the columns of `x`."""
        xp, (first, last) = numpy_for(x, self.ends), self.ends[:, None, inputs]
        x, (below, above) = xp.clip(x, -FARTHEST, FARTHEST), self.slopes[:, inputs]
        return any_dot(xp.minimum(x - first, 0), below) + any_dot(xp.maximum(x - last, 0), above)


def continuation_of(ends: np.ndarray, slopes: np.ndarray) -> Continuation:
    """An input whose slopes are NaN has no line to go on with, so it is left to the members."""
    nowhere = np.array([[-FARTHEST], [FARTHEST]])
    return Continuation(np.where(np.isnan(slopes[..., 0]), nowhere, ends), np.nan_to_num(slopes))


@functools.singledispatch
def held_at(x: Any, ends: Array) -> Any:
    """x with its first inputs clipped to their `ends`. Inputs that are no array register here."""
    xp, rest = numpy_for(x, ends), ((0, 0), (0, x.shape[1] - ends.shape[1]))
    low, high = xp.split(ends.astype(x.dtype), 2)
    return xp.clip(
        x, xp.pad(low, rest, constant_values=-np.inf), xp.pad(high, rest, constant_values=np.inf)
    )
