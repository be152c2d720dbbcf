"""Whether one fit predicts better than another."""

from dataclasses import dataclass

import numpy as np

from jaxmlp._src.base.summary import Summarized, Summary
from jaxmlp._src.predictive.out_of_fold import OutOfFold
from jaxmlp._src.predictive.query import Fitted, ensemble_of
from jaxmlp._src.tables.sample import Sample


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Summarized):
    """What `compare` returns.

    Attributes:
        difference: the first fit's out-of-fold log probability per row, less the second's.
        standard_error: of that difference, over rows; or over groups, where there are groups. If
            the fits had different folds, it includes the luck of those.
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
        facts = {
            "first less second": f"{self.difference:.3g} in out-of-fold log probability per row",
            "standard error": f"{self.standard_error:.3g}",
            "rows": f"{self.rows:,}{groups}",
        }
        return Summary(title, facts)


def compare(a: Fitted, b: Fitted) -> Comparison:
    """The paired difference between the out-of-fold scores of two fits of the same rows.

    They may differ in columns, model, likelihood and folds, but not in y or its weights. Rows
    that both held out are compared. A density and a probability, such as a Gaussian's and a
    Poisson's, are comparable only where y takes whole numbers over a wide range.

    >>> x, y = jm.noisy_sine(0)
    >>> found = jm.compare(jm.fit(x, y, hidden=(3,)), jm.fit(x, y, hidden=()))
    >>> found.difference > 2 * found.standard_error
    True
    """
    (first, one), (second, other) = _scored("a", a), _scored("b", b)
    if one.digest != other.digest:
        raise ValueError(
            f"These are fits of different rows or targets: of {len(first.log_prob):,} and "
            f"{len(second.log_prob):,} rows, whose y differs. Fit both to the same y, in the same "
            "units and order."
        )
    if not np.allclose(one.shares(), other.shares()):
        raise ValueError("These fits weigh their rows differently. Give both one sample_weight.")
    both = ~(np.isnan(first.log_prob) | np.isnan(second.log_prob))
    # The coarser grouping, since rows that either fit took as dependent are.
    groups = min((one.codes()[both], other.codes()[both]), key=lambda codes: len(set(codes)))
    if len(set(groups)) < 2:
        raise ValueError("These fits held out no two rows, or groups, in common. Give both folds.")
    differences, shares = np.asarray(first.log_prob - second.log_prob)[both], one.shares()[both]
    mean = np.average(differences, weights=shares)
    parts = (differences - mean) * shares / shares.sum()
    variance = _variance(parts, groups)
    folds = [fold[both] for fold in map(_folds, (a, b)) if fold is not None]
    if len(folds) == 2 and not np.array_equal(*folds):
        # The rows of a fold share its luck, which cancels only if both fits have that fold.
        variance += sum(max(_variance(parts, fold) - variance, 0) for fold in folds)
    return Comparison(float(mean), float(np.sqrt(variance)), len(groups), len(set(groups)))


def _variance(parts: np.ndarray, clusters: np.ndarray) -> float:
    """Of a sum of centred `parts`, which are independent between clusters."""
    totals = np.bincount(np.unique(clusters, return_inverse=True)[1], parts)
    return float(np.sum(totals**2) * len(totals) / max(len(totals) - 1, 1))


def _folds(model: Fitted) -> np.ndarray | None:
    """For each row, the first split that held it out."""
    if (origin := ensemble_of(model)._origin) is None:
        return None
    folds = np.zeros(len(origin.rows), int)
    folds[origin.rows] = origin.held_out.argmax(axis=0)
    return folds


def _scored(argument: str, model: Fitted) -> tuple[OutOfFold, Sample]:
    scores = ensemble_of(model).out_of_fold
    if scores is None:
        raise ValueError(
            f"{argument} held out no rows, so it has no out-of-fold scores. Compare log_prob on "
            "new rows instead."
        )
    if scores._sample is None:
        raise ValueError(f"{argument} was saved without a record of its rows. Fit it again.")
    return scores, scores._sample
