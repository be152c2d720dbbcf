"""What a family estimates on held-out cases, to turn outputs into a predictive distribution."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxmlp._src.base import trees
from jaxmlp._src.base.types import Array
from jaxmlp._src.core.average import Mixture
from jaxmlp._src.core.likelihood import Likelihood
from jaxmlp._src.likelihoods.support import Support


class Validation(NamedTuple):
    """The outputs of members on cases that they held out, beside the truth."""

    f: np.ndarray  # (members, cases, outputs)
    weights: np.ndarray  # (members, cases): 0 where a member did not hold the case out
    y: np.ndarray  # (cases, targets), with NaN for the missing
    case_weights: np.ndarray


# Trains networks on the "size" or the "skew" of the residuals. It returns them and their outputs
# out of fold; or None for both.
NoiseLearner: TypeAlias = Callable[[str], tuple[Any, np.ndarray | None]]


@trees.register
@dataclass(frozen=True, eq=False)
class Adjustment:
    """What turns outputs into a calibrated mixture. This one changes nothing."""

    @property
    def networks(self) -> tuple[Any, ...]:
        """Stacks, or None for an absent one. `mixture` takes their mean outputs as `guesses`."""
        return ()

    def of_splits(self, splits: np.ndarray) -> "Adjustment":
        """With only the `networks` that trained on these."""
        return self

    def out_of_fold(self) -> "Adjustment":
        """For a mixture that has, for each case, only the members that held it out."""
        return self

    def outputs(self, f: Array) -> Array:
        """The outputs, changed in any way that moves the mean."""
        return f

    def for_means(self, family: Any) -> Likelihood:
        """A likelihood that has the means of `mixture`."""
        return family.likelihood

    def mixture(self, family: Any, f: Array, weights: Array, *guesses: Array | None) -> Mixture:
        return Mixture(family.likelihood, self.outputs(f), weights)

    def refitted(self, family: Any, held: Validation) -> "Adjustment":
        """One of the same kind, for another model."""
        return family.estimate(held)

    def supports_of(self, family: Any, targets: int) -> tuple[Support, ...]:
        """Which values have a probability of their own, and not just a density."""
        return (Support(step=1.0 if family.is_discrete else None),) * targets

    def parameter(self) -> np.ndarray | None:
        """(targets,): the likelihood's noise parameter, if that is what was estimated."""
        return None

    def widened(self, family: Any, factor: np.ndarray) -> "Adjustment":
        """With the sd of each target's noise, if that was estimated, times its `factor`."""
        return self

    def facts(self, family: Any, scale: np.ndarray) -> dict[str, str]:
        """For the summary, given the `scale` of each target."""
        return {}
