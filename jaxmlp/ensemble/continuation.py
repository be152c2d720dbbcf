"""Predictions past the ends of an input, where members that fit fine detail would go wild.

The input is held at its end, and the outputs go on in a line, with the slope of the last rows.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxmlp._util import Array, as_record, numpy_for, trees
from jaxmlp.core import any_dot
from jaxmlp.ensemble.outputs import FEW_ROWS, sum_over_inputs
from jaxmlp.ensemble.probing import FARTHEST, STRIDE, Probed, at_each_end, has_middle_values
from jaxmlp.ensemble.steps import Step

LONG_STRIDE = 2.0  # in sds of an input, and so never more than its range
MOST_HELD = 32  # inputs; it bounds the time that measuring takes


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


def measure_continuation(
    function: Callable[[np.ndarray], Array], probed: Probed, steepness: np.ndarray
) -> Continuation:
    """Of a `function` to (cases, outputs), for the inputs with most `steepness`, (inputs, outputs).

    The others have no line to go on with, and so are left to the members.
    """
    order = np.argsort(-np.linalg.norm(steepness, axis=1) * probed.sds, kind="stable")
    held = order[has_middle_values(probed.inputs)[order]][:MOST_HELD]
    ends = np.tile([[-FARTHEST], [FARTHEST]], len(order))
    slopes = np.zeros((2, *steepness.shape))
    if len(held):
        ends[:, held] = probed.ends[:, held]
        # A short stride may meet a wiggle, and a long one a bend. So the gentler slope is taken,
        # or none if their signs differ.
        short, long = _slopes_at_ends(function, probed, held)
        slopes[:, held] = np.median([short, long, 0 * long], axis=0)
    return Continuation(ends, slopes)


def _slopes_at_ends(
    function: Callable[[np.ndarray], Array], probed: Probed, held: np.ndarray
) -> np.ndarray:
    """(strides, ends, held, outputs): mean slopes, as the rows at each end move inward."""
    starts = np.stack([at_each_end(probed.rows[:, i]) for i in held], axis=1)
    steps = np.multiply.outer(np.outer([STRIDE, LONG_STRIDE], [1, -1]), probed.sds[held])
    moves = np.broadcast_arrays(starts, held[:, None], steps[..., None])
    row, column, step = (one.ravel() for one in moves)
    f, slopes = function(probed.rows), []
    for first in range(0, len(row), FEW_ROWS):
        some = np.s_[first : first + FEW_ROWS]
        moved = probed.rows[row[some]]
        moved[np.arange(len(moved)), column[some]] += step[some]
        slopes.append((function(moved) - f[row[some]]) / step[some, None])
    return np.concatenate(slopes).reshape(*moves[0].shape, -1).mean(axis=-2)


@functools.singledispatch
def held_at(x: Any, ends: Array) -> Any:
    """x with its first inputs clipped to their `ends`. Inputs that are no array register here."""
    xp, rest = numpy_for(x, ends), ((0, 0), (0, x.shape[1] - ends.shape[1]))
    low, high = xp.split(ends.astype(x.dtype), 2)
    return xp.clip(
        x, xp.pad(low, rest, constant_values=-np.inf), xp.pad(high, rest, constant_values=np.inf)
    )
