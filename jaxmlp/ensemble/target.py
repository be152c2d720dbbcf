"""Between the user's labels and units, and a model's targets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxmlp._util import Array, as_record, numpy_for
from jaxmlp.ensemble.distribution import Predictive

EXACT_DIGITS = 13  # of float64's 16, that scaling a target and back leaves as they were
FEWEST_DIGITS = 6  # of the target's sd, that rounding must leave


@as_record
@dataclass(frozen=True, eq=False)
class Target:
    """The labels or units of y."""

    classes: np.ndarray | None
    names: tuple[str, ...]  # of y's columns
    flat: bool  # whether y had one axis
    centre: np.ndarray  # (targets,)
    scale: np.ndarray

    def scaled(self, y: np.ndarray) -> np.ndarray:
        """(cases, targets) from the user's units. An auxiliary column stays as it is."""
        values, auxiliary = np.split(y, [len(self.names)], axis=1)
        values = (values - self.centre[None]) / self.scale[None]
        return numpy_for(values).concatenate([values, auxiliary], axis=1)

    def in_units(self, values: Array) -> Array:
        """(..., targets) on the network's scale, in the user's units and shape of y."""
        if self.classes is not None:
            return values  # probabilities
        rank = (1,) * (values.ndim - 1)
        return self.shaped(values * self.scale.reshape(*rank, -1) + self.centre.reshape(*rank, -1))

    def exact_in_units(self, values: np.ndarray) -> np.ndarray:
        """Without the rounding errors of scaling, so that 0 is 0 and whole numbers are whole."""
        values = values * self.scale + self.centre
        for t in np.flatnonzero((self.centre != 0) | (self.scale != 1)).tolist():
            decimals = EXACT_DIGITS - math.ceil(math.log10(abs(self.centre[t]) + self.scale[t]))
            # Beside a far larger centre, the sum above has rounded those errors away already.
            if decimals + math.log10(self.scale[t]) >= FEWEST_DIGITS:
                values[..., t] = np.round(values[..., t], decimals)
        return np.asarray(self.shaped(values + 0.0))  # which turns -0 into 0

    def shaped(self, values: Array) -> Array:
        return values[..., 0] if self.flat and values.shape[-1] == 1 else values

    def for_each(self, figures: np.ndarray) -> float | np.ndarray:
        """(targets,) figures. That of an only target is a plain number."""
        return figures if len(self.names) > 1 else float(figures[0])

    def likeliest(self, probabilities: Array) -> Array:
        """(cases, targets) class codes."""
        if len(self.names) > 1:
            return (probabilities > 0.5).astype(int)
        return probabilities.argmax(axis=1)[:, None]

    def log_prob(self, predictive: Predictive, y: Array) -> Array:
        """(cases,), with any density in the user's units; NaN without a target or a member."""
        xp = numpy_for(predictive.f)
        unknown = xp.isnan(y).all(axis=1) | ~predictive.weights.any(axis=0)
        return xp.where(unknown, np.nan, predictive.log_prob(y) - self.log_units(predictive, y))

    def log_units(self, predictive: Predictive, y: Array) -> Array:
        """(cases,): what the scaling of y added to its log probability."""
        xp, log_scale = numpy_for(predictive.f), numpy_for(self.scale).log(self.scale)
        has_units = predictive.has_density(y) & ~xp.isnan(y[:, : len(self.names)])
        return xp.where(has_units, log_scale[None], 0).sum(axis=1)


def unscaled_target(classes: np.ndarray | None, names: Sequence[str], flat: bool) -> Target:
    return Target(classes, tuple(names), flat, np.zeros(len(names)), np.ones(len(names)))
