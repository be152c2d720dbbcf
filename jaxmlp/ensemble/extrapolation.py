"""The extrapolation variance: how far a prediction may be off where no training row is near.

No fold can calibrate that, and members trained on the same rows tend to guess alike there. So the
function is taken to go on changing as fast as it does among the rows, in an unknown direction.
The rows themselves are not kept: a few dozen boxes, each around many of them, say where they lie.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jaxmlp._util import IN_CACHE, Array, as_record, numpy_for, row_chunks, trees
from jaxmlp.core import any_dot
from jaxmlp.ensemble.boxes import box_around, most_boxes, partition
from jaxmlp.ensemble.distribution import TINY, Predictive
from jaxmlp.ensemble.outputs import FEW_ROWS, sum_over_inputs
from jaxmlp.ensemble.probing import (
    FARTHEST,
    STRIDE,
    Probed,
    at_each_end,
    has_middle_values,
)
from jaxmlp.ensemble.steps import Step
from jaxmlp.likelihoods import Classes

MOST_PROBES = 128  # in a wider table, inputs move together and share a slope
MOST_STEEPENING = 4  # a larger ratio is more likely a step than a curve
ORDINARY = 0.9  # the share of ordinary new rows whose intervals stay as they are
EVERY, MOST_STAND_INS = 5, 1000  # one row in so many stands in for a new one, up to so many


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class Extrapolation(Step):
    boxes: np.ndarray  # (2, boxes, inputs): the lower and upper corners
    slopes: np.ndarray  # (inputs, targets), as root mean squares
    allowance: np.ndarray | float = 0.0  # (targets,): the variance that ordinary rows would get
    # Beyond the lower and upper `ends`, (2, inputs), each input has a further squared slope.
    ends: np.ndarray | None = None
    steepening: np.ndarray | None = None  # (2, inputs, targets)

    def means(self, predictive: Predictive, x: Array) -> Predictive:
        """Classes have no interval to widen, so their probabilities fade."""
        if not isinstance(predictive.link, Classes):
            return predictive
        return predictive.moderated(self.variance(x))

    def variance(self, x: Array) -> Array:
        """(cases, targets): the squared change to expect on the way from the nearest box."""
        nearest = sum_over_inputs(x, self, self._squared_changes, len(self.slopes)).min(axis=1)
        xp = numpy_for(nearest)
        return xp.maximum(nearest - xp.reshape(self.allowance, (1, -1)), 0)

    def _squared_changes(self, x: Array, inputs: np.ndarray | slice) -> Array:
        """(cases, boxes, targets), along these inputs, which are the columns of `x`."""
        low, high = self.boxes[..., inputs][:, None]
        xp, squared_slopes = numpy_for(x), self.slopes[inputs] ** 2

        def of_chunk(x: Array) -> Array:
            x = xp.clip(x[:, None], -FARTHEST, FARTHEST)
            found = any_dot((x - xp.minimum(xp.maximum(x, low), high)) ** 2, squared_slopes)
            if self.ends is not None and self.steepening is not None:
                first, last = self.ends[:, None, None, inputs]
                for beyond, added in zip((first - x, x - last), self.steepening[:, inputs]):
                    found = found + any_dot(xp.maximum(beyond, 0) ** 2, added)
            return found

        if xp is not np:
            return of_chunk(x)
        return np.concatenate(
            [of_chunk(x[rows]) for rows in row_chunks(len(x), low.size, IN_CACHE)]
        )


def measure_extrapolation(
    function: Callable[[np.ndarray], Array], probed: Probed, holes: bool = True
) -> Extrapolation:
    """Of a `function` from (cases, columns) to (cases, targets).

    Without `holes`, one box holds all rows. A prediction then takes next to no longer.
    """
    x, (slopes, at_ends) = probed.inputs, _slopes(function, probed)
    if not holes:
        return Extrapolation(_boxes([x]), slopes, 0 * slopes[0])
    parts = partition(x, np.linalg.norm(slopes, axis=1))

    stand_in = np.s_[EVERY - 1 :: EVERY]
    others = _boxes([np.delete(part, stand_in, axis=0) for part in parts])
    new = np.concatenate([part[stand_in] for part in parts])
    variances = Extrapolation(others, slopes).variance(new[:: len(new) // MOST_STAND_INS + 1])
    allowance = np.quantile(variances, ORDINARY, axis=0) if len(new) else np.zeros(slopes.shape[1])
    # Some boxes are repeated, so that tables of one shape share a jitted program.
    boxes = _boxes(parts)[:, np.arange(most_boxes(*x.shape)) % len(parts)]
    # A function that is so many times steeper at an end is taken to be that much steeper again.
    factors = np.clip(at_ends / (slopes + TINY), 1, MOST_STEEPENING)
    steepening = (factors**4 - 1) * slopes**2
    return Extrapolation(boxes, slopes, allowance, probed.ends, steepening)


def _boxes(parts: list[np.ndarray]) -> np.ndarray:
    return np.stack([box_around(part) for part in parts], axis=1)


def _slopes(function: Callable[[np.ndarray], Array], probed: Probed) -> tuple[Array, Array]:
    """Root mean squares: of all rows, (inputs, targets); and at the ends, (2, inputs, targets)."""
    rows, probes, strides = probed.rows, _probes(probed.inputs), STRIDE * probed.sds
    f = function(rows)
    slopes = np.zeros((3, len(strides), f.shape[1]))
    together = FEW_ROWS // len(rows)  # a call takes as long for fewer rows
    for first in range(0, len(probes), together):
        some = probes[first : first + together]
        moved = np.concatenate([_toward_centre(probed, columns) for columns in some])
        for columns, change in zip(some, function(moved).reshape(-1, *f.shape) - f):
            # Inputs that moved together have no ends in common.
            ends = at_each_end(rows[:, columns[0]]) if len(columns) == 1 else ()
            for found, part in zip(slopes, (change, *(change[end] for end in ends))):
                size = np.sqrt(np.mean(part**2, axis=0) / len(columns))
                found[columns] = size / strides[columns, None]
    return slopes[0], slopes[1:]


def _toward_centre(probed: Probed, columns: np.ndarray) -> np.ndarray:
    """The rows, moved so that they stay among the others."""
    moved, centre = probed.rows.copy(), probed.inputs[:, columns].mean(axis=0)
    moved[:, columns] -= np.copysign(STRIDE * probed.sds[columns], moved[:, columns] - centre)
    return moved


def _probes(x: np.ndarray) -> list[np.ndarray]:
    """The inputs that move together. Indicators, which may be many, crowd out no measurement."""
    is_measured = has_middle_values(x)
    kinds = np.flatnonzero(is_measured), np.flatnonzero(~is_measured & (np.ptp(x, axis=0) > 0))
    return [kind[i::MOST_PROBES] for kind in kinds for i in range(min(len(kind), MOST_PROBES))]
