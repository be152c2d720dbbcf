"""Predictions past the ends of an input, where members that fit fine detail may go wild.

Where they do, the input is held at its end, and the outputs go on with the slope of the last rows.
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

# The places of the probes, in sds past an end. Two sds are never more than an input's range.
INSIDE, OUTSIDE = (-0.1, -STRIDE, -2.0), (0.05, 0.5, 1.5)
LEVEL = 0.5  # of the line's slope; a gentler one counts as level
# The variance inflation factor from which inputs are usually called collinear; and a ridge, for
# those that are exactly so.
COLLINEAR, RIDGE = 10, 1e-4
# These bound the time of measuring: the inputs, and the rows at one end of each and of all.
MOST_HELD, END_ROWS, ALL_END_ROWS = 32, 12, 128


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

    An end is held if a line keeps closer than the function does to the slope of each last row.
    """
    order = np.argsort(-np.linalg.norm(steepness, axis=1) * probed.sds, kind="stable")
    some = order[has_middle_values(probed.inputs)[order]][:MOST_HELD]
    # Holding one of several inputs that move together would make a row unlike any in the table.
    some = some[_inflation_factors(probed, some) < COLLINEAR]
    ends = np.tile([[-FARTHEST], [FARTHEST]], len(order))
    slopes = np.zeros((2, *steepness.shape))
    if not len(some):
        return Continuation(ends, slopes)
    last, short, long, *outside = _slopes_from_ends(function, probed, some)
    # A short stride may meet a wiggle, and a long one a bend. So the line has the gentler slope,
    # or none if their signs differ.
    means = short.mean(axis=2), long.mean(axis=2)
    line = np.median([*means, 0 * means[0]], axis=0)
    of_line = np.mean((line[:, :, None] - short) ** 2, axis=(2, 3))
    is_held = of_line <= np.mean((outside - short) ** 2, axis=(0, 3, 4))
    # Both strides may span a step. It is over if the function is level on both sides of the end.
    squared_slope = np.mean(np.square([last, *outside]), axis=(3, 4)).max(axis=0)
    is_held &= squared_slope >= np.mean((LEVEL * line) ** 2, axis=2)
    ends[:, some] = np.where(is_held, probed.ends[:, some], ends[:, some])
    slopes[:, some] = line * is_held[..., None]
    return Continuation(ends, slopes)


def _inflation_factors(probed: Probed, inputs: np.ndarray) -> np.ndarray:
    """For each, its variance over what is left of that after a regression on the others."""
    x = probed.inputs[:, inputs].astype(float)
    x = (x - x.mean(axis=0)) / probed.sds[inputs]
    return np.diag(np.linalg.inv(x.T @ x / len(x) + RIDGE * np.eye(len(inputs))))


def _slopes_from_ends(
    function: Callable[[np.ndarray], Array], probed: Probed, inputs: np.ndarray
) -> np.ndarray:
    """(places, ends, inputs, rows, outputs): of the last rows, from the end to each place."""
    rows = np.stack([at_each_end(probed.rows[:, i]) for i in inputs], axis=1)
    rows = rows[..., :: -(-rows.shape[-1] // min(END_ROWS, ALL_END_ROWS // len(inputs)))]
    steps = np.multiply.outer(np.outer([0, *INSIDE, *OUTSIDE], [-1, 1]), probed.sds[inputs])
    moves = np.broadcast_arrays(rows, inputs[:, None], (probed.ends[:, inputs] + steps)[..., None])
    (row, column, value), found = (one.ravel() for one in moves), []
    for first in range(0, len(row), FEW_ROWS):
        chunk = np.s_[first : first + FEW_ROWS]
        moved = probed.rows[row[chunk]]
        moved[np.arange(len(moved)), column[chunk]] = value[chunk]
        found.append(function(moved))
    f = np.concatenate(found).reshape(*moves[0].shape, -1)
    return (f[1:] - f[0]) / steps[1:, ..., None, None]


@functools.singledispatch
def held_at(x: Any, ends: Array) -> Any:
    """x with its first inputs clipped to their `ends`. Inputs that are no array register here."""
    rest = np.full((2, x.shape[1] - ends.shape[1]), [[-np.inf], [np.inf]])
    low, high = numpy_for(ends).concatenate([ends, rest], axis=1).astype(x.dtype)[:, None]
    return numpy_for(x, ends).clip(x, low, high)
