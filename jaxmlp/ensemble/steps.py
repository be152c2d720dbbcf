"""Calibration steps, which turn the members' outputs into the predictive distribution.

An ensemble holds them in order. docs/uncertainty.md gives them in formulas.
"""

from collections.abc import Callable
from typing import Self, TypeAlias

import numpy as np

from jaxmlp._util import Array
from jaxmlp.core import AnyModel
from jaxmlp.ensemble.distribution import Predictive

# The mean outputs, (cases, outputs), of a further stack that a step holds.
MeanOutputs: TypeAlias = Callable[[AnyModel], Array]


class Step:
    """A pytree. Each method here changes nothing, and a step overrides those that it needs.

    Its `x` is what the steps before it have left of the inputs.
    """

    @property
    def noise_moves_means(self) -> bool:
        """Whether even a point prediction needs `noise`, as on a scale that is not linear."""
        return False

    def prepare(self, x: Array, offset: Array | None) -> tuple[Array, Array | None]:
        """The inputs that the members see, and what is added to their outputs."""
        return x, offset

    def members(self, members: Predictive) -> Predictive:
        """Whatever moves their own outputs, before the offset is added."""
        return members

    def means(self, predictive: Predictive, x: Array) -> Predictive:
        """Whatever moves the members' means. A point prediction usually ends here."""
        return predictive

    def noise(self, predictive: Predictive, mean_outputs: MeanOutputs) -> Predictive:
        """The size and shape of the noise."""
        return predictive

    def variance(self, x: Array) -> Array | None:
        """(cases, outputs): how far off the outputs may be, beyond the members' disagreement."""
        return None

    def of_splits(self, splits: np.ndarray) -> Self:
        """For an ensemble of only the members that trained on these."""
        return self
