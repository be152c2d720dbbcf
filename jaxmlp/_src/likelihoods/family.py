"""What a whole fit needs to know of a likelihood, beyond its formulas.

Code outside this folder calls these methods, and never asks which likelihood it has.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np
from scipy.optimize import minimize

from jaxmlp._src.base import trees
from jaxmlp._src.base.namespace import numpy_for
from jaxmlp._src.base.types import Array, Numeric
from jaxmlp._src.core.average import Mixture
from jaxmlp._src.core.likelihood import Likelihood
from jaxmlp._src.likelihoods.adjustment import Adjustment, NoiseLearner, Validation
from jaxmlp._src.likelihoods.support import Support

JUST_BELOW = 1e-10  # a relative step that rounding in float64 does not undo
TINY = 1e-300  # keeps a logarithm or a quotient finite
IMPROBABLE = 10.0  # nats below the median case, from which a large error is taken for an outlier
FIRST_SIMPLEX = 0.1  # of the size of the outputs
SHORT_SEARCH = {"maxfev": 60, "fatol": 0.1, "xatol": np.inf}  # to a tenth of a nat, over all cases


@dataclass(frozen=True)
class Family:
    """This base assumes nothing, and so serves the user's own likelihoods."""

    likelihood: Any

    parameter: ClassVar[str | None] = None  # the likelihood's field for the size of its noise
    parameter_power: ClassVar[int] = 1  # that is like the noise's sd to this power
    link_name: ClassVar[str] = ""  # what an output is, if not the mean
    takes_logits: ClassVar[bool] = False
    outlier_advice: ClassVar[str] = ""
    widens_by_members: ClassVar[bool] = False  # whether `widen` moves them apart
    parameter_moves_outputs: ClassVar[bool] = False  # whether the best of each depend on the other
    has_log_scale: ClassVar[bool] = False  # whether y's unit only adds its log to the outputs
    marks: ClassVar[str] = ""  # the argument of `fit` that gave them: see marked.py
    is_share: ClassVar[bool] = False  # whether y is divided by its number of trials
    is_ordered: ClassVar[bool] = False  # for classes
    has_one_slope: ClassVar[bool] = False  # whether a linear model varies its first output alone

    @property
    def plain(self) -> "Family":
        """That of the targets without their marks: see marked.py."""
        return self

    @property
    def name(self) -> str:
        return type(self.likelihood).__name__

    # Reading the target

    def classes(self, labels: Callable[[], np.ndarray], targets: int) -> np.ndarray | None:
        """The distinct `labels` of y, checked, if they are classes."""
        return None

    def class_codes(self, outputs: int) -> np.ndarray | None:
        """The classes of a model that was trained on arrays."""
        return None

    def output_count(self, targets: int, classes: np.ndarray | None) -> int:
        return targets * self.likelihood.outputs_per_target

    def output_count_for(self, y: np.ndarray) -> int:
        """The same, for an array of numbers or class codes: (cases,) or (cases, targets)."""
        return self.output_count(math.prod(y.shape[1:]), None)

    def trimmed(self, y: np.ndarray) -> np.ndarray:
        """The targets as they count toward their centre and scale."""
        return y

    def for_scaled_target(self, scale: np.ndarray) -> Likelihood:
        """The likelihood for y divided by `scale`, which has shape (targets,)."""
        return self.likelihood

    def log_exposure(self, exposure: Array) -> Array:
        raise ValueError(
            f"exposure is for counts and amounts, not for {type(self.likelihood).__name__}. Pass "
            'likelihood="poisson", "negative_binomial" or "gamma"; or use offset=.'
        )

    def check_offset(self, offset: np.ndarray, y: np.ndarray) -> None:
        """Warn if the offset of one target seems to be on the wrong scale."""

    # Training

    def first_outputs(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> Numeric:
        """The leading outputs of a model that ignores x, and predicts about the mean of y."""
        if not self.likelihood.scale_target:
            return 0.0
        return weighted_mean(self.trimmed(y - offset), weights)

    def responses(self, y: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """A few columns of numbers that stand for y, and the column of the mean that fits each."""
        return y[:, :most], np.arange(min(most, y.shape[1]))

    def for_means(self) -> Likelihood:
        """What to train with if the size of the noise is learned afterwards."""
        return self.likelihood

    @property
    def given(self) -> Numeric | None:
        """The noise parameter, if the likelihood has one and it is set."""
        return getattr(self.likelihood, self.parameter) if self.parameter else None

    @property
    def is_open(self) -> bool:
        """Whether the likelihood leaves its noise parameter to be estimated."""
        return self.parameter is not None and self.given is None

    @property
    def needs_pilot(self) -> bool:
        """Whether the best outputs depend on that estimate, so that a first fit must make it."""
        return self.is_open and self.parameter_moves_outputs

    def parameter_for(self, noise: np.ndarray) -> np.ndarray:
        """A noise parameter to begin with, given a guess at the size of the noise."""
        return noise

    def parameter_after_pilot(self, held: Validation) -> np.ndarray:
        """(targets,), from members that were trained with a guess at it."""
        return cast(np.ndarray, self.estimate(held).parameter())

    def with_parameter(self, value: Numeric | None) -> Likelihood:
        """The likelihood with that noise parameter, which may be traced."""
        if self.parameter is None:
            return self.likelihood
        return trees.with_field(self.likelihood, self.parameter, value)

    def largest_parameter(self, y: np.ndarray) -> np.ndarray:
        """(targets,): about the noise parameter of a model that explains nothing."""
        return np.ones(y.shape[1])

    def blend_terms(self, f: np.ndarray, y: np.ndarray) -> np.ndarray:
        """For each candidate and case, a quantity that is linear in the weights of a blend."""
        candidates = (Mixture(self.likelihood, one[None], np.ones((1, 1))) for one in f)
        log_probs = np.concatenate([one.member_log_probs(y) for one in candidates])
        # A factor for each case changes no comparison, and this one prevents underflow.
        return np.exp(log_probs - log_probs.max(axis=0))

    def blend_losses(self, blends: np.ndarray, case_weights: np.ndarray) -> np.ndarray:
        """The loss of each blend, from its weighted mean of `blend_terms`."""
        return -np.sum(np.log(blends + TINY) * case_weights, axis=1)

    # Calibrating

    def estimate(self, held: Validation, disagreement: np.ndarray | float = 0.0) -> Adjustment:
        """For a plain average: only what the likelihood leaves open is estimated.

        `disagreement` is the variance between the means of all members.
        """
        return Adjustment()

    def calibrate(
        self, held: Validation, learn_noise: NoiseLearner, supports: Sequence[Support] | None
    ) -> Adjustment:
        """For the default fit. With `supports`, it learns the shape of the noise too."""
        return self.estimate(held)

    def with_disagreement(
        self, held_out: Mixture, adjustment: Adjustment, disagreement: np.ndarray
    ) -> Mixture:
        """The mixture of one fold's members, widened by what `estimate` left to the others."""
        return held_out

    def widening_scale(self) -> Callable[[Array], Array] | None:
        """From outputs to the scale on which `widen` adds variance; None if it cannot."""
        return None

    def widen(self, mixture: Mixture, variance: Array) -> Mixture:
        """With more disagreement, (cases, targets), around the same mean."""
        raise NotImplementedError

    def moderated(self, f: Array, variance: Array) -> Array:
        """Outputs that allow for their own `variance`, (cases, outputs), where `widen` cannot."""
        return f

    # Reporting

    def predictions(self, means: Array) -> Array:
        """The likelihood's means, in the columns that users get."""
        return means

    def with_marks(self, mixture: Mixture, marks: Array) -> Mixture:
        """For cases with these (cases, 1) marks, if those change what is predicted."""
        return mixture

    def linear_facts(self, biases: np.ndarray) -> dict[str, str]:
        """For the summary of a linear model: what its coefficients leave out."""
        return {}

    def uncertainty(self, mixture: Mixture) -> tuple[Array, Array]:
        """The noise within members, and the disagreement between them."""
        return mixture.noise(), mixture.disagreement()

    def link(self, predictions: np.ndarray) -> np.ndarray:
        """To a scale on which every value is possible."""
        return predictions

    def inverse_link(self, values: np.ndarray) -> np.ndarray:
        return values

    def contrasts(self, f: np.ndarray) -> np.ndarray:
        """Those of the outputs, on the last axis, that coefficients describe."""
        return f[..., : self.likelihood.target_count(f.shape[-1])]

    def centred(self, f: Array, axis: int = -1) -> Array:
        """The outputs, less any common shift that changes no probability."""
        return f

    def ignores_shift(self) -> bool:
        """Whether there is such a shift, along which every optimum is then flat."""
        return not self.centred(np.ones(2)).any()

    def logits(self, f: Array) -> list[Array]:
        """Those outputs that, if they grow without end, hardly change the loss any more."""
        return []

    # Checking a fit

    def best_constant(
        self,
        loss: Callable[[np.ndarray], float],
        first: np.ndarray,
        typical: Callable[[], np.ndarray],
    ) -> np.ndarray:
        """The outputs of the best model that ignores x, given `first_outputs` and typical ones."""
        # With no formula to go by, a short search has to do.
        start = typical()
        simplex = start + np.eye(len(start) + 1, len(start)) * FIRST_SIMPLEX * (1 + abs(start))
        options = {"initial_simplex": simplex} | SHORT_SEARCH
        return minimize(loss, start, method="Nelder-Mead", options=options).x

    @property
    def has_intervals(self) -> bool:
        return type(self.likelihood).cdf is not Likelihood.cdf

    @property
    def is_discrete(self) -> bool:
        return self.likelihood.resolution > 0

    def errors(self, mixture: Mixture, y: np.ndarray) -> np.ndarray:
        """(cases, targets), for numbers: the prediction less the truth."""
        return np.asarray(mixture.mean() - y)

    def levels(self, mixture: Mixture, y: np.ndarray) -> np.ndarray:
        """(2, cases, targets): the cdf's range over the values that y may stand for."""
        return levels_of(mixture, y)

    def covered(self, mixture: Mixture, y: np.ndarray, coverage: float) -> np.ndarray:
        """(cases, targets): whether y is in its central interval."""
        # Counts put probability on the ends of an interval, which belong to it.
        (below, up_to), tail = self.levels(mixture, y), (1 - coverage) / 2
        return (up_to >= tail) & (below < 1 - tail)

    def has_density(self, mixture: Mixture, y: Array) -> Array:
        """(cases, targets): where `log_prob` is a density, and so changes with y's units."""
        return numpy_for(y).full(y.shape, not self.is_discrete)

    def advice_to_reshape(self) -> str:
        return "Try another likelihood."

    def advice_to_widen(self) -> str:
        if self.given is not None:
            return f"Leave out the likelihood's {self.parameter}, to have it estimated."
        return "Try another likelihood."

    def may_be_outliers(self, log_prob: np.ndarray) -> np.ndarray:
        """The cases whose error, if it is large, does harm and is not to be expected."""
        return log_prob < np.nanmedian(log_prob) - IMPROBABLE


class BuiltIn(Family):
    def best_constant(
        self,
        loss: Callable[[np.ndarray], float],
        first: np.ndarray,
        typical: Callable[[], np.ndarray],
    ) -> np.ndarray:
        return first


@functools.singledispatch
def family_of(likelihood: Likelihood) -> Family:
    """A subclass of a likelihood is in its parent's family."""
    return Family(likelihood)


def levels_of(mixture: Mixture, y: np.ndarray) -> np.ndarray:
    """(2, cases, targets): the probability of a value below y, and of one up to y."""
    return np.array([mixture.cdf(y - JUST_BELOW * (abs(y) + 1)), mixture.cdf(y)])


def shares_below(levels: np.ndarray, probability: float) -> np.ndarray:
    """Whether each y is below that quantile. A y with mass of its own may be so in part."""
    below, up_to = levels
    return np.clip((probability - below) / np.maximum(up_to - below, JUST_BELOW), 0, 1)


def weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of each column, over the values that are not NaN."""
    return weights @ np.nan_to_num(values) / (weights @ ~np.isnan(values))
