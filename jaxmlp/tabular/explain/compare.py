"""Whether one fit predicts better than another."""

from dataclasses import dataclass

import numpy as np

from jaxmlp._util import Summarized, Summary, as_result
from jaxmlp.ensemble import (
    WITHOUT_ROWS,
    Fitted,
    capped,
    ensemble_of,
    fold_ensemble,
    mean_and_error,
    step_of,
)
from jaxmlp.likelihoods import is_discrete
from jaxmlp.tabular.calibrate import LearnedNoise

# A density, times the step between values, sums to 1 over those values if it stays below this.
MOST_IN_A_STEP = 0.8


@as_result
@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Summarized):
    """What `compare` returns.

    Attributes:
        difference: the first fit's out-of-fold log probability per row, less the second's.
        standard_error: of that difference, over rows; or over groups, where there are groups. If
            the fits had different folds, it includes the variation between those.
        rows, groups: how many were compared. Without groups, each row is one.

    >>> x, y = jm.noisy_sine(0)
    >>> jm.compare(jm.fit(x, y, hidden=(3,)), jm.fit(x, y, hidden=(3,), key=1)).rows
    100
    """

    difference: float
    standard_error: float
    rows: int
    groups: int

    def _summary(self) -> Summary:
        title = "No clear difference: it is within two standard errors"
        if abs(self.difference) > 2 * self.standard_error:
            title = f"The {'first' if self.difference > 0 else 'second'} fit predicts better"
        groups = f", in {self.groups:,} groups" if self.groups < self.rows else ""
        rows = {
            "first less second": f"{self.difference:.3g} in out-of-fold log probability per row",
            "standard error": f"{self.standard_error:.3g}",
            "rows": f"{self.rows:,}{groups}",
        }
        return Summary(title, rows)


def compare(a: Fitted, b: Fitted) -> Comparison:
    """The paired difference between the out-of-fold scores of two fits of the same rows.

    They may differ in columns, model, likelihood and folds, but not in y or its weights. Rows
    that both held out are compared. A density and a probability, such as a Gaussian's and a
    Poisson's, are comparable only where y is whole and its noise spans several values. Otherwise
    such a pair is refused.

    >>> x, y = jm.noisy_sine(0)
    >>> found = jm.compare(jm.fit(x, y, hidden=(3,)), jm.fit(x, y, hidden=()))
    >>> found.difference > 2 * found.standard_error
    True
    """
    first, second = fits = _Scored("a", a), _Scored("b", b)
    if first.sample.digest != second.sample.digest:
        raise ValueError(
            f"These are fits of different rows or targets: of {len(first.log_prob):,} and "
            f"{len(second.log_prob):,} rows, whose y differs. Fit both to the same y, in the same "
            "units and order."
        )
    both = ~(np.isnan(first.log_prob) | np.isnan(second.log_prob))
    # The coarser grouping, since rows that either fit took as dependent are.
    groups = min((fit.sample.codes()[both] for fit in fits), key=lambda codes: len(set(codes)))
    sizes = len(groups), len(set(groups))
    if sizes[1] < 2:
        raise ValueError("These fits held out no two rows, or groups, in common. Give both folds.")
    weights = [fit.sample.shares()[both].astype(float) for fit in fits]
    if not np.allclose(*(each / each.mean() for each in weights)):
        raise ValueError("These fits weigh their rows differently. Give both one sample_weight.")
    differences = (first.log_prob - second.log_prob)[both] - _head_start(first, second, both)

    counts = [each for each, fit in zip(weights, fits) if fit.encoder.counted]
    if counts and all(fit.sample.groups is None for fit in fits):
        mean = float(np.average(differences, weights=counts[0]))
        variance = np.average((differences - mean) ** 2, weights=counts[0]) / (counts[0].sum() - 1)
        return Comparison(mean, float(np.sqrt(variance)), *sizes)

    shares = counts[0] if counts else capped(weights[0])
    mean, error = mean_and_error(differences, shares, groups)
    variance = error**2
    # For each row, the first split that held it out.
    folds = [o.held_out.argmax(axis=0)[both[o.rows]] for o in (first.origin, second.origin) if o]
    if len(folds) == 2 and not np.array_equal(*folds):
        # The rows of a fold share its error, which cancels only if both fits have that fold.
        by_fold = [mean_and_error(differences, shares, fold)[1] ** 2 for fold in folds]
        variance += sum(max(each - variance, 0) for each in by_fold)
    return Comparison(mean, float(np.sqrt(variance)), *sizes)


class _Scored:
    """What `compare` reads of one fit."""

    def __init__(self, argument: str, model: Fitted) -> None:
        ensemble = ensemble_of(model)
        if (scores := ensemble.out_of_fold) is None:
            raise ValueError(
                f"{argument} held out no rows, so it has no out-of-fold scores. Compare log_prob "
                "on new rows instead."
            )
        if not hasattr(scores, "log_prob"):
            raise ValueError(f"compare needs the score of each row, but {argument} {WITHOUT_ROWS}")
        if scores._sample is None:
            raise ValueError(f"{argument} was saved without a record of its rows. Fit it again.")
        self.log_prob, self.sample = np.asarray(scores.log_prob), scores._sample
        self.encoder, self.noise = ensemble._encoder, step_of(ensemble, LearnedNoise)
        self.origin, mass = fold_ensemble(ensemble)._origin, self.sample.with_mass
        self.with_mass = float(is_discrete(self.encoder.likelihood)) if mass is None else mass


def _head_start(a: _Scored, b: _Scored, rows: np.ndarray) -> float:
    """What a's log probability has over b's, just by being a probability and not a density."""
    if a.with_mass == b.with_mass:
        return 0.0
    if {a.with_mass, b.with_mass} == {0, 1}:
        discrete, other = (a, b) if a.with_mass else (b, a)
        scales = discrete.encoder.target.scale
        steps = [1] if discrete.noise is None else [one.step for one in discrete.noise.supports]
        log_step = np.sum(np.log(np.array(steps) * scales))
        if np.quantile(other.log_prob[rows] + log_step, 0.9) < len(scales) * np.log(MOST_IN_A_STEP):
            return float(log_step if discrete is a else -log_step)
    raise ValueError(
        f"These scores cannot be compared: {a.with_mass:.0%} of the first fit's and "
        f"{b.with_mass:.0%} of the second's are probabilities, and the rest are densities. Name "
        "the same likelihood in both, or compare their out_of_fold.error."
    )
