"""Link functions: how a likelihood's outputs stand to its targets.

A likelihood names its link in `link_function`, and `link_of` gives it.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from jaxmlp._util import Array, Numeric, listing, numpy_for
from jaxmlp.core import Likelihood
from jaxmlp.likelihoods.auxiliary import plain_of
from jaxmlp.likelihoods.student_t import StudentT

PSEUDO_COUNT = 0.5  # added to each total, so that its logarithm is finite
NEARLY_ZERO = 1e-15  # the least probability that a logit is taken of
BULK, BULK_WIDTHS = (0.15, 0.85), 4  # values further from these quantiles are trimmed


@dataclass(frozen=True)
class Link:
    """This one assumes nothing, and so serves a likelihood that names no link."""

    likelihood: Any
    name: ClassVar[str] = ""  # what an output is, if not the mean

    def __call__(self, means: np.ndarray) -> np.ndarray:
        """To a scale on which every value is possible."""
        return means

    def inverse(self, values: np.ndarray) -> np.ndarray:
        return values

    def output_count(self, targets: int, classes: int) -> int:
        return targets * self.likelihood.outputs_per_target

    def first_outputs(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> Numeric:
        """The leading outputs of a model that ignores x, and predicts about the mean of y."""
        if not (self.likelihood.scale_target or self.likelihood.link_function):
            return 0.0
        return weighted_mean(trimmed(self.likelihood, y - offset), weights)

    def responses(self, y: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """A few columns of numbers that stand for y, and the column of the mean that fits each."""
        return y[:, :most], np.arange(min(most, y.shape[1]))

    def contrasts(self, f: np.ndarray) -> np.ndarray:
        """Those of the outputs, on the last axis, that coefficients describe."""
        return f[..., : self.likelihood.target_count(f.shape[-1])]

    def centred(self, f: Array, axis: int = -1) -> Array:
        """The outputs, less any common shift that changes no probability."""
        return f


class Identity(Link):
    """y is the output plus noise, in y's own units."""


class Log(Link):
    """For counts and amounts."""

    name = "log mean"

    def __call__(self, means: np.ndarray) -> np.ndarray:
        return np.log(means)

    def inverse(self, values: np.ndarray) -> np.ndarray:
        return np.exp(values)

    def first_outputs(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> Numeric:
        if not self.likelihood.resolution:
            return np.log(weighted_mean(y * np.exp(-offset), weights))
        mean = weighted_mean(y, weights) + PSEUDO_COUNT / len(y)
        return np.log(mean / weighted_mean(np.exp(offset), weights))


class LogScale(Log):
    """For times, whose unit only adds its logarithm to the outputs."""

    name = "log scale"


class LogOdds(Link):
    """The outputs are logits. If those grow without end, they hardly change the loss any more."""

    name = "log odds"

    @property
    def largest_mean(self) -> Numeric:
        return 1

    def __call__(self, means: np.ndarray) -> np.ndarray:
        return special.logit(np.clip(means / self.largest_mean, NEARLY_ZERO, 1 - NEARLY_ZERO))

    def inverse(self, values: np.ndarray) -> np.ndarray:
        return self.largest_mean * special.expit(values)

    def first_outputs(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> Numeric:
        share, extra = weighted_mean(y / self.largest_mean, weights), PSEUDO_COUNT / len(y)
        return np.log((share + extra) / (1 - share + extra)) - weighted_mean(offset, weights)


class Successes(LogOdds):
    @property
    def largest_mean(self) -> Numeric:
        return self.likelihood.unit * self.likelihood.trials


class Classes(LogOdds):
    """y is a label. Here each target has two, and one output."""

    def class_count(self, outputs: int) -> int:
        return 2

    def chances(self, means: Array) -> Array:
        """(..., targets, classes), from the likelihood's means."""
        return numpy_for(means).stack([1 - means, means], axis=-1)

    def check_labels(self, labels: np.ndarray, targets: int) -> None:
        """Given the distinct `labels` of y."""
        shown, has_many = listing(labels.tolist()), isinstance(self, Softmax)
        if has_many and targets > 1:
            raise ValueError(
                "y can have several columns of numbers, or of two labels, but not of classes."
            )
        if len(labels) < 2:
            raise ValueError(f"y has only one class, {shown}. At least two are needed.")
        if len(labels) > 2 and not has_many:
            raise ValueError(
                f"y holds {shown}, but Bernoulli takes two labels. "
                'For more, pass likelihood="categorical"; for counts or shares of successes, '
                'likelihood="binomial" and trials=.'
            )


class Softmax(Classes):
    """One target, with an output for each class."""

    def class_count(self, outputs: int) -> int:
        return outputs

    def chances(self, means: Array) -> Array:
        return means[..., None, :]

    def output_count(self, targets: int, classes: int) -> int:
        return classes

    def first_outputs(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> Numeric:
        return self.centred(np.log(_class_shares(y, weights)))

    def responses(self, y: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """An indicator of each of the commonest classes. Of two, one says it all."""
        commonest = np.argsort(-np.bincount(y[:, 0].astype(int)), kind="stable")
        commonest = commonest[: 1 if len(commonest) == 2 else most]
        return (y == commonest).astype(float), commonest

    def contrasts(self, f: np.ndarray) -> np.ndarray:
        return f[..., 1:] - f[..., :1]

    def centred(self, f: Array, axis: int = -1) -> Array:
        return f - f.mean(axis=axis, keepdims=True)


class CumulativeLogit(Softmax):
    """For ordered classes. The first output is a logit, and the others space the cutpoints."""

    name = "log odds of a higher class"
    centred = Link.centred

    def class_count(self, outputs: int) -> int:
        return outputs + 1

    def output_count(self, targets: int, classes: int) -> int:
        return classes - 1

    def first_outputs(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> Numeric:
        shares = _class_shares(y, weights)
        cutpoints = special.logit(np.cumsum(shares)[:-1] / shares.sum())
        return np.r_[-cutpoints.mean(), np.log(np.expm1(np.diff(cutpoints)))]

    def responses(self, y: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Whether it reaches each of a few classes, spread over the range."""
        codes = np.unique(np.quantile(y, np.arange(1, most + 1) / (most + 1), method="higher"))
        codes = np.unique(np.maximum(codes, 1)).astype(int)
        return (y >= codes).astype(float), codes

    def contrasts(self, f: np.ndarray) -> np.ndarray:
        return f[..., :1]


LINKS: dict[str | None, type[Link]] = {
    None: Link,
    "identity": Identity,
    "log": Log,
    "log scale": LogScale,
    "binomial logit": Successes,
    "logit": Classes,
    "softmax": Softmax,
    "cumulative logit": CumulativeLogit,
}


def link_of(likelihood: Likelihood) -> Link:
    plain = plain_of(likelihood)
    if plain.link_function not in LINKS:
        raise ValueError(
            f"{type(plain).__name__}.link_function must be one of "
            f"{', '.join(map(repr, LINKS))}; not {plain.link_function!r}."
        )
    if plain.link_function not in (None, "identity") and type(plain).mean is Likelihood.mean:
        raise ValueError(
            f"{type(plain).__name__} has the link function {plain.link_function!r}, so its outputs "
            "are not its predictions. Define mean(self, f)."
        )
    return LINKS[plain.link_function](plain)


def ignores_shift(likelihood: Likelihood) -> bool:
    """Whether a shift of all outputs changes nothing, so that every optimum is flat along it."""
    return type(link_of(likelihood)) is Softmax


def is_discrete(likelihood: Likelihood) -> bool:
    return likelihood.resolution > 0 or isinstance(link_of(likelihood), LogOdds)


def trimmed(likelihood: Likelihood, y: np.ndarray) -> np.ndarray:
    """The targets as they count toward their centre and scale."""
    if not isinstance(plain_of(likelihood), StudentT):
        return y
    # One wild value would otherwise shrink all the others to nothing.
    low, high = np.nanquantile(y, BULK, axis=0)
    margin = np.where(high > low, BULK_WIDTHS * (high - low), np.inf)
    return np.clip(y, low - margin, high + margin)


def weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of each column, over the values that are not NaN."""
    return weights @ np.nan_to_num(values) / (weights @ ~np.isnan(values))


def _class_shares(y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    counts = np.bincount(y[:, 0].astype(int), weights, minlength=2)
    return counts / weights.sum() + PSEUDO_COUNT / len(y)
