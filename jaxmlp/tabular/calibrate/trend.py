"""What changes with time, in a model of rows in time order. Networks cannot continue that."""

from dataclasses import dataclass, field

import numpy as np

from jaxmlp._util import Array, as_record, numpy_for, trees
from jaxmlp.ensemble import Predictive, Step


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
