"""Predictions where the members disagree by more than the target itself varies.

That happens far from the rows, to members that fit fine detail. Their mean is then mostly noise.
"""

from dataclasses import dataclass, replace

import numpy as np

from jaxmlp._util import as_record, numpy_for, trees
from jaxmlp.ensemble.distribution import Predictive
from jaxmlp.ensemble.steps import Step

TARGET_VARIANCE = 1  # since the outputs are standardised


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class Shrinkage(Step):
    centre: np.ndarray  # (targets,): the outputs of a model that sees no input

    def members(self, members: Predictive) -> Predictive:
        """As in the James-Stein estimator, the mean moves less if it is far from the centre."""
        xp, distance = numpy_for(members.f), members.mean() - self.centre[None]
        disagreement = xp.maximum(members.disagreement(), TARGET_VARIANCE)
        share = (disagreement - TARGET_VARIANCE) / xp.maximum(distance**2, disagreement)
        return replace(members, f=members.f - (share * distance)[None])
