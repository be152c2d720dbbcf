"""From members' outputs to a predictive distribution, by steps that are fitted out of fold."""

from dataclasses import dataclass, field

import numpy as np

from jaxmlp._src.base import trees
from jaxmlp._src.likelihoods.adjustment import Adjustment
from jaxmlp._src.predictive.coefficients import Leverage
from jaxmlp._src.predictive.extrapolation import Extrapolation
from jaxmlp._src.predictive.trend import Trend

MOST_CALIBRATION_CASES = 10_000  # plenty to fit a handful of numbers


@trees.register
@dataclass(frozen=True, eq=False)
class Calibration:
    """The mixture is adjusted, and then widened away from the training rows.

    docs/uncertainty.md gives the steps in formulas.
    """

    adjustment: Adjustment = field(default_factory=Adjustment)
    extrapolation: Extrapolation | None = None
    leverage: Leverage | None = None  # of a linear model
    trend: Trend | None = None  # of rows in time order
    copula: np.ndarray | None = None  # for draws of several targets: see `fit_copula`
