"""Noise of one size for each target, as a plain average of networks has."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxmlp._src.base import trees
from jaxmlp._src.base.types import Array
from jaxmlp._src.core.average import Mixture
from jaxmlp._src.likelihoods.adjustment import Adjustment
from jaxmlp._src.likelihoods.rescaled import Rescaled

SMALLEST_NOISE = 1e-7  # of the target's sd: about float32's rounding


@trees.register
@dataclass(frozen=True, eq=False)
class ConstantNoise(Adjustment):
    """Members are also drawn toward their mean, since the residuals include their disagreement."""

    scale: np.ndarray  # (targets,)
    spread: np.ndarray  # (targets,): 1 leaves the members where they are

    def mixture(self, family: Any, f: Array, weights: Array, *guesses: Array | None) -> Mixture:
        unit = Mixture(family.with_parameter(None), f, weights)
        shift = (self.spread[None, None] - 1) * (unit.member_means() - unit.mean()[None])
        scale, base_scale = self.scale[None, None], family.unit_scale(f)
        return Mixture(Rescaled(unit.likelihood, shift, scale, base_scale, 0.0), f, weights)  # type: ignore[arg-type]

    def parameter(self) -> np.ndarray:
        return self.scale

    def widened(self, family: Any, factor: np.ndarray) -> Adjustment:
        return ConstantNoise(self.scale * factor, self.spread * factor)
