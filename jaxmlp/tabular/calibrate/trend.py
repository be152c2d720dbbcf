"""What changes with time, in a model of rows in time order. Networks cannot continue that."""

from dataclasses import dataclass, field

import numpy as np

from jaxmlp._util import Array, as_record, numpy_for, trees
from jaxmlp.ensemble import Predictive, Step
from jaxmlp.tabular.read import cell_numbers, index_in


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class Trend(Step):
    """A piecewise linear function of one input, which is added to every member's outputs."""

    # The inputs that tell the time, which the members do not see. The trend reads the first.
    clocks: tuple[int, ...] = field(metadata=trees.STATIC)
    knots: np.ndarray  # rising values of that input, which reach far beyond the training rows
    values: np.ndarray  # (knots, outputs)
    sds: np.ndarray  # (knots, outputs): how far off the values may be

    def prepare(self, x: Array, offset: Array | None) -> tuple[Array, Array | None]:
        return self.without_clocks(x), self.outputs(x) + (0 if offset is None else offset)

    def means(self, predictive: Predictive, x: Array) -> Predictive:
        return predictive.moderated(self.variance(x))

    def without_clocks(self, x: Array) -> Array:
        is_clock = np.isin(np.arange(x.shape[1]), self.clocks)
        return numpy_for(x).where(is_clock[None], 0, x)

    def outputs(self, x: Array) -> Array:
        """(cases, outputs)."""
        return self._interpolated(self.values, x)

    def variance(self, x: Array) -> Array:
        """(cases, outputs). It grows with the horizon."""
        return self._interpolated(self.sds, x) ** 2

    def _interpolated(self, values: Array, x: Array) -> Array:
        xp, time = numpy_for(x), x[:, self.clocks[0]]
        return xp.stack([xp.interp(time, self.knots, column) for column in values.T], axis=1)


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class PanelTrend(Trend):
    """One for each of several series: `values` and `sds` are (knots, series + 1, outputs).

    The last is for rows of any other series.
    """

    # For each category that tells the series apart: its indicators, or its one level number.
    keys: tuple[tuple[int, ...], ...] = field(metadata=trees.STATIC)
    strides: np.ndarray  # a series' number is the sum of its level numbers × these
    numbers: np.ndarray  # of the series, rising

    def _interpolated(self, values: Array, x: Array) -> Array:
        xp, last = numpy_for(x, values), len(self.knots) - 1
        series = index_in(self.numbers, series_numbers(self.keys, self.strides, x))
        place = xp.interp(x[:, self.clocks[0]], self.knots, np.arange(last + 1.0))
        before, values = xp.minimum(place.astype(np.int32), last - 1), xp.asarray(values)
        share = (place - before.astype(place.dtype))[:, None]
        return (1 - share) * values[before, series] + share * values[before + 1, series]


def series_numbers(keys: tuple[tuple[int, ...], ...], strides: np.ndarray, x: Array) -> Array:
    """(cases,), and -1 where a level is unknown."""
    xp = numpy_for(x)

    def level(inputs: Array) -> Array:
        if inputs.shape[1] == 1:
            return inputs[:, 0].astype(np.int32)
        # Indicators are centred, so only the one that is on is above 0.
        return xp.where(inputs.max(axis=1) > 0, inputs.argmax(axis=1), -1).astype(np.int32)

    levels = xp.stack([level(x[:, np.array(key)]) for key in keys], axis=1)
    return cell_numbers(np.arange(len(keys)), strides, levels)
