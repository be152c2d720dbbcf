"""The uncertainty of a linear model, which has one member and so no disagreement."""

from dataclasses import dataclass, field, replace

import numpy as np

from jaxmlp._util import Array, as_record, numpy_for, row_chunks, special_for, trees
from jaxmlp.core import any_dot
from jaxmlp.ensemble import FARTHEST, Predictive, Step, sum_over_inputs
from jaxmlp.likelihoods import Classes

NUDGE = 2**-7  # of an output, for a central difference that float32 can resolve too
LEAST_VARIANCE = 1e-12  # of a probability, as a share of p (1 - p)


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class Leverage(Step):
    """How much the errors of a linear model's coefficients move its outputs."""

    # (outputs, inputs + 1, directions), of the covariance. If it `widens`, of each target's own.
    roots: np.ndarray
    freedom: float  # the degrees of freedom with which that was estimated
    widens: bool = field(metadata=trees.STATIC)  # whether intervals allow for it

    def means(self, predictive: Predictive, x: Array) -> Predictive:
        if not isinstance(predictive.link, Classes):
            return predictive
        return _Classified(predictive.likelihood, predictive.f, predictive.weights, self, x)

    def variance(self, x: Array) -> Array | None:
        return self.of_outputs(x) if self.widens else None

    def of_outputs(self, x: Array) -> Array:
        """(cases, outputs): their variances."""
        return (self.deviations(x) ** 2).sum(axis=-1)

    def deviations(self, x: Array) -> Array:
        """(cases, outputs, directions)."""
        slopes, intercepts = self.roots[:, :-1], self.roots[None, :, -1]

        def errors(x: Array, inputs: np.ndarray | slice) -> Array:
            x = numpy_for(x).clip(x, -FARTHEST, FARTHEST)
            return any_dot(x[None], slopes[:, inputs]).swapaxes(0, 1)

        return sum_over_inputs(x, self, errors, slopes.shape[1]) + intercepts

    def slopes(self, predictive: Predictive) -> Array:
        """(cases, predictions, outputs): the derivatives for the delta method."""

        def at(shift: np.ndarray) -> Array:
            return replace(predictive, f=predictive.f + shift[None, None]).predictions()

        shifts = NUDGE * np.eye(len(self.roots), predictive.f.shape[-1], dtype=np.float32)
        changes = [at(shift) - at(-shift) for shift in shifts]
        return numpy_for(predictive.f).stack(changes, axis=-1) / (2 * NUDGE)


@dataclass(frozen=True, eq=False)
class _Classified(Predictive):
    """The probabilities stay those of the maximum, and their errors are the disagreement."""

    leverage: Leverage
    x: Array

    def uncertainty(self) -> tuple[Array, Array]:
        """Each probability is taken to have a beta distribution, of the delta method's variance."""
        xp, special = numpy_for(self.f), special_for(self.f)
        chunks = row_chunks(len(self.x), self.leverage.roots[:, 0].size)
        variances = xp.concatenate(
            list(map(self._variances, chunks if xp is np else [slice(None)]))
        )
        chances = self.link.chances(self.mean())  # type: ignore[attr-defined]
        # Where each target has two classes and one prediction, they share its variance.
        variances = variances.reshape(*chances.shape[:2], variances.shape[1] // chances.shape[1])
        most = chances * (1 - chances)
        size = 1 / xp.clip(
            variances / xp.where(most > 0, most, 1), LEAST_VARIANCE, 1 / LEAST_VARIANCE
        )
        expected = chances * (special.digamma(size + 1) - special.digamma(size * chances + 1))
        entropy = special.entr(chances).sum(axis=-1)
        noise = xp.clip(expected.sum(axis=-1), 0, entropy)
        return noise, entropy - noise

    def _variances(self, rows: slice) -> Array:
        slopes = self.leverage.slopes(replace(self, f=self.f[:, rows]))
        return (any_dot(slopes, self.leverage.deviations(self.x[rows])) ** 2).sum(axis=-1)
