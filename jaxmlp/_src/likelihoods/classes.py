"""The families in which y is a label."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from jaxmlp._src.base.namespace import numpy_for, special_for
from jaxmlp._src.base.summary import listing
from jaxmlp._src.base.types import Array, Numeric
from jaxmlp._src.core.average import Mixture
from jaxmlp._src.core.likelihood import Bernoulli, Categorical
from jaxmlp._src.likelihoods.adjustment import Adjustment, NoiseLearner, Validation
from jaxmlp._src.likelihoods.family import BuiltIn, family_of, weighted_mean
from jaxmlp._src.likelihoods.parameters import fit_temperature
from jaxmlp._src.likelihoods.support import Support

NEARLY_ZERO = 1e-15  # the least probability that a logit is taken of
PSEUDO_CASES = 0.5  # added to each class, so that its starting logit is finite


def log_odds(chances: np.ndarray) -> np.ndarray:
    return special.logit(np.clip(chances, NEARLY_ZERO, 1 - NEARLY_ZERO))


def first_log_odds(shares: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """The outputs that predict about the mean of each column of `shares`."""
    share, extra = weighted_mean(shares, weights), PSEUDO_CASES / len(shares)
    return np.log((share + extra) / (1 - share + extra)) - weighted_mean(offset, weights)


class Classes(BuiltIn):
    link_name = "log odds"
    takes_logits = True

    def chances(self, means: Array) -> Array:
        """(..., targets, classes), from the likelihood's means."""
        raise NotImplementedError

    def classes(self, labels: Callable[[], np.ndarray], targets: int) -> np.ndarray:
        found = labels()
        if len(found) < 2:
            only = listing(found.tolist())
            raise ValueError(f"y has only one class, {only}. At least two are needed.")
        return found

    def calibrate(
        self, held: Validation, learn_noise: NoiseLearner, supports: Sequence[Support] | None
    ) -> Adjustment:
        return fit_temperature(self.likelihood, held)

    def moderated(self, f: Array, variance: Array) -> Array:
        """The probit approximation to the mean of a logistic function of a Gaussian."""
        return self.centred(f) / (1 + np.pi / 8 * variance[None]) ** 0.5

    def uncertainty(self, mixture: Mixture) -> tuple[Array, Array]:
        """Entropies: the mean of the members', and what that of their average adds."""

        def entropy(means: Array) -> Array:
            return special_for(means).entr(self.chances(means)).sum(axis=-1)

        noise = mixture.average(entropy(mixture.member_means()))
        return noise, numpy_for(noise).maximum(entropy(mixture.mean()) - noise, 0)

    def link(self, predictions: np.ndarray) -> np.ndarray:
        return log_odds(predictions)

    def inverse_link(self, values: np.ndarray) -> np.ndarray:
        return special.expit(values)

    def logits(self, f: Array) -> list[Array]:
        return [f]

    @property
    def has_intervals(self) -> bool:
        return True

    @property
    def is_discrete(self) -> bool:
        return True

    def covered(self, mixture: Mixture, y: np.ndarray, coverage: float) -> np.ndarray:
        """Whether y is among the likeliest labels that together have this `coverage`."""
        chances = self.chances(mixture.mean())
        own = np.take_along_axis(chances, y.astype(int)[..., None], axis=-1)
        return np.sum(chances * (chances > own), axis=-1) < coverage

    def advice_to_widen(self) -> str:
        return "Stop early, or add a penalty."

    def may_be_outliers(self, log_prob: np.ndarray) -> np.ndarray:
        return np.zeros(len(log_prob), bool)


@family_of.register(Bernoulli)
class TwoClasses(Classes):
    def chances(self, means: Array) -> Array:
        return numpy_for(means).stack([1 - means, means], axis=-1)

    def classes(self, labels: Callable[[], np.ndarray], targets: int) -> np.ndarray:
        found = super().classes(labels, targets)
        if len(found) > 2:
            raise ValueError(
                f"y holds {listing(found.tolist())}, but Bernoulli takes two labels. "
                'For more, pass likelihood="categorical"; for counts or shares of successes, '
                'likelihood="binomial" and trials=.'
            )
        return found

    def class_codes(self, outputs: int) -> np.ndarray:
        return np.arange(2)

    def first_outputs(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> Numeric:
        return first_log_odds(y, weights, offset)

    def predictions(self, means: Array) -> Array:
        """With one target, the probability of each class; with several, of each one's second."""
        return self.chances(means)[..., 0, :] if means.shape[-1] == 1 else means


@family_of.register(Categorical)
class ManyClasses(Classes):
    def chances(self, means: Array) -> Array:
        return means[..., None, :]

    def classes(self, labels: Callable[[], np.ndarray], targets: int) -> np.ndarray:
        if targets > 1:
            raise ValueError(
                "y can have several columns of numbers, or of two labels, but not of classes."
            )
        return super().classes(labels, targets)

    def class_codes(self, outputs: int) -> np.ndarray:
        return np.arange(outputs)

    def output_count(self, targets: int, classes: np.ndarray | None) -> int:
        assert classes is not None
        return len(classes)

    def output_count_for(self, y: np.ndarray) -> int:
        return max(int(np.max(y[np.isfinite(y)], initial=0)) + 1, 2)

    def first_outputs(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> Numeric:
        shares = np.bincount(y[:, 0].astype(int), weights, minlength=2) / weights.sum()
        return self.centred(np.log(shares + PSEUDO_CASES / len(y)))

    def responses(self, y: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """An indicator of each of the commonest classes. Of two, one says it all."""
        commonest = np.argsort(-np.bincount(y[:, 0].astype(int)), kind="stable")
        commonest = commonest[: 1 if len(commonest) == 2 else most]
        return (y == commonest).astype(float), commonest

    def contrasts(self, f: np.ndarray) -> np.ndarray:
        return f[..., 1:] - f[..., :1]

    def centred(self, f: Array, axis: int = -1) -> Array:
        return f - f.mean(axis=axis, keepdims=True)
