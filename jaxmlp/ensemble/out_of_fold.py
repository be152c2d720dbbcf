"""The scores of a fit on the rows that its members held out."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxmlp._util import Array, as_record, listing, trees
from jaxmlp.ensemble.chunked import Chunked
from jaxmlp.ensemble.data import Data
from jaxmlp.ensemble.decisions import ranking_scores
from jaxmlp.ensemble.distribution import Predictive

WITHOUT_ROWS = "was saved without its rows. To keep them, use save(model, path, rows=True)."


@as_record
@dataclass(frozen=True, eq=False)
class Sample:
    """What `compare` must know of the rows that a model was scored on."""

    digest: str  # of the rows that were used, and their targets
    cases: int
    weights: np.ndarray | None  # (cases,), unless they are equal; with a mean of 1, unless counts
    groups: np.ndarray | None  # (cases,) codes
    # The share of the targets whose score is a probability, and not a density. If it is None, the
    # likelihood says whether that is all or none.
    with_mass: float | None = None

    def shares(self) -> np.ndarray:
        return np.ones(self.cases) if self.weights is None else self.weights

    def codes(self) -> np.ndarray:
        return np.arange(self.cases) if self.groups is None else self.groups


def sample_of(data: Data, with_mass: float) -> Sample:
    source, first = data.source, data.source.first_cases
    weights = source.weights if data.encoder.counted else source.weights / source.weights.mean()
    return Sample(
        trees.fingerprint(source.used, np.nan_to_num(data.unscaled[first]).astype(np.float32)),
        len(source.used),
        source.by_row(weights.astype(np.float32), 1) if np.ptp(weights) else None,
        None if data.groups is None else source.by_row(data.groups[first].astype(np.int32), 1),
        with_mass,
    )


@as_record
@dataclass(frozen=True, eq=False, repr=False)
class OutOfFold:
    """Each training row, as predicted by the members that did not train on it.

    These rows also stopped and chose the members, which flatters; but each is seen by one fold's
    members only, which does the opposite. Rows that no member held out are NaN. The rows of a
    `validation` set follow those of training. A counted row has the mean over its occurrences.

    Attributes:
        predictions: shaped like `predict`; for classes, like `predict_proba`.
        log_prob: (cases,). A file has these two only if it was saved with `rows=True`.
        score: the weighted mean of `log_prob`.
        optimism: the nats that were taken off each `log_prob` of a small table, so that the score
            is what to expect of new rows.
        error: the root mean squared error; for classes, the share misclassified. NaN if any target
            is censored. With several targets it is an array, which has one for each.
        auc, average_precision: for two classes, how well the probabilities of the second rank the
            rows: the areas under the ROC and the precision-recall curve. Otherwise None.
        constant_score, constant_error: the same two for a model that sees no input.
        coverage: the share of targets in their 90% interval; for classes, among the likeliest
            labels that together have 90%. None for a likelihood without intervals.
        below: the shares of targets below their 5%, 50% and 95% quantiles. None for classes.
        total: the sum of the predictions over that of y, if no y is negative; otherwise None. Like
            `error`, it has one for each of several targets.
        flatters: whether the rows are so few that new ones will have a clearly larger `error`.
        warnings: what the fit warned of, on the evidence of these predictions.

    >>> x, y = jm.noisy_sine(0)
    >>> jm.fit(x, y, hidden=(3,)).out_of_fold.predictions.shape
    (100,)
    """

    predictions: Array
    log_prob: Array
    score: float
    error: float | np.ndarray
    constant_score: float | None = None
    constant_error: float | np.ndarray | None = None
    coverage: float | None = None
    flatters: bool = False
    warnings: tuple[str, ...] = ()
    _sample: Sample | None = None
    optimism: float = 0.0
    below: tuple[float, ...] | None = None
    total: float | np.ndarray | None = None
    auc: float | None = None
    average_precision: float | None = None
    _quotes_rows: bool = False  # whether the warnings do

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if value is None and name in ("predictions", "log_prob"):
            raise AttributeError(f"This model has no out_of_fold.{name}, since it {WITHOUT_ROWS}")
        return value

    def __repr__(self) -> str:
        errors = listing([f"{error:.4g}" for error in np.ravel(self.error)])
        return f"OutOfFold(score={self.score:.4g}, error={errors})"


def score_out_of_fold(data: Data, predictive: Chunked, keep: bool = True) -> OutOfFold:
    """Without `keep` it has no predictions, which with many classes take much memory."""
    target, source = data.encoder.target, data.source

    def scores_of(part: Predictive, rows: slice) -> Array:
        y = data.y[rows]
        if target.classes is None:
            errors = (part.errors(y) * target.scale) ** 2
        else:
            errors = np.where(np.isnan(y), np.nan, target.likeliest(part.predictions()) != y)
        return np.c_[target.log_prob(part, y), errors]

    scores = predictive.map(scores_of)
    log_prob, errors = scores[:, 0].copy(), scores[:, 1:]
    held = ~np.isnan(log_prob)
    is_scored = held[:, None] & ~np.isnan(data.targets)
    weights = data.weights[:, None] * is_scored
    with np.errstate(invalid="ignore"):  # for a target that no held-out row has
        error = np.sum(weights * np.where(is_scored, errors, 0), axis=0) / weights.sum(axis=0)
    mean, auc, average_precision = np.zeros((len(held), 0)), None, None
    if keep:
        mean = predictive.map(lambda part, rows: part.with_trials(data.y[rows, 1:]).predictions())
        mean = np.asarray(target.in_units(mean))
    if target.classes is not None and (len(target.names), mean.shape[1]) == (1, 2):
        auc, average_precision = ranking_scores(mean[held, 1], data.y[held, 0], data.weights[held])

    def by_row(values: np.ndarray) -> np.ndarray:
        """A counted row gets the mean over its cases."""
        values = np.require(values, float, "W")
        values[~held] = np.nan
        if len(starts := np.flatnonzero(source.first_cases)) < len(values):
            sums = np.add.reduceat(np.nan_to_num(values), starts)
            cases = np.add.reduceat(held, starts, dtype=int)
            values = (sums.T / np.where(cases > 0, cases, np.nan)).T
        return source.by_row(values, np.nan)

    return OutOfFold(
        by_row(mean),
        by_row(log_prob),
        float(np.average(log_prob[held], weights=data.weights[held])),
        target.for_each(np.sqrt(error) if target.classes is None else error),
        auc=auc,
        average_precision=average_precision,
    )
