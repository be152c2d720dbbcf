"""The uncertainty of a linear model, which has one member and so no disagreement."""

from dataclasses import dataclass

import numpy as np

from jaxmlp._util import Array, as_record, numpy_for, trees
from jaxmlp.core import any_dot
from jaxmlp.ensemble import FARTHEST, Step, sum_over_inputs


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class Leverage(Step):
    """How much the errors of a linear model's coefficients move its outputs."""

    roots: np.ndarray  # (targets, inputs + 1, directions), of each target's covariance

    def variance(self, x: Array) -> Array:
        """(cases, targets)."""
        slopes, intercepts = self.roots[:, :-1], self.roots[None, :, -1]

        def errors(x: Array, inputs: np.ndarray | slice) -> Array:
            """(cases, targets, directions)."""
            x = numpy_for(x).clip(x, -FARTHEST, FARTHEST)
            return any_dot(x[None], slopes[:, inputs]).swapaxes(0, 1)

        return ((sum_over_inputs(x, self, errors, slopes.shape[1]) + intercepts) ** 2).sum(axis=-1)
