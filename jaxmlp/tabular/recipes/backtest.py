"""Scoring the members of forward splits, each with the trend that its own rows forecast."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxmlp.core import Splits
from jaxmlp.ensemble import (
    Chunked,
    Ensemble,
    Predictive,
    adjustment_of,
    audit,
    can_widen,
    choice_count,
    held_out_predictive,
)
from jaxmlp.tabular.calibrate import Trend, less_optimism
from jaxmlp.tabular.read import TableData, for_held_out_rows, schema_of, to_inputs
from jaxmlp.tabular.recipes.trend import TINY, TrendModel

# Factors on the trend's sd. None is below 1, since a few close forecasts prove little.
WIDENINGS = (1.0, 1.25, 1.5, 2.0, 3.0)


@dataclass(frozen=True, eq=False)
class Backtest:
    data: TableData
    trend: Trend  # of all rows
    model: TrendModel
    splits: Splits

    @cached_property
    def forecasts(self) -> np.ndarray:
        """The trend that earlier rows forecast for each held-out one, and its variance."""
        data, trend, model = self.data, self.trend, self.model
        known = trend.outputs(data.x)
        forecast, variance = found = np.zeros((2, *known.shape))
        for rows, share in _shares(self.splits):
            own = model.trend(trend.clocks, trend.knots, rows)
            outputs, weights = own.outputs(data.x), model.precisions * rows[model.sampled, None]
            # The members learned the level that the whole trend leaves in their rows.
            gaps = weights * (known - outputs)[model.sampled]
            forecast += share * (outputs + gaps.sum(axis=0) / (weights.sum(axis=0) + TINY))
            variance += share * own.variance(data.x)
        return found

    def errors(self) -> np.ndarray:
        """(held-out rows, targets), in the user's units: what the trend alone misses by.

        A miss that is within the noise counts as none.
        """
        data, rows = self.data, self.model.sampled
        misses = (self.forecasts[0] - self.trend.outputs(data.x))[rows]
        misses = np.where(misses**2 * self.model.precisions > 1, misses, 0)[:, : data.y.shape[1]]
        z, is_held_out = data.warped(data.y[rows]), self.splits.validation.any(axis=0)[rows]
        return (data.in_units(z + misses) - data.in_units(z))[is_held_out]

    def scored(self, folds: Ensemble, numbers: np.ndarray) -> tuple[Ensemble, Trend]:
        """The `folds` were scored with the trend of all rows, which saw what they held out.

        The trend comes back less sure, if its forecasts missed by more than it expected.
        """
        assert folds._origin is not None
        assert folds.out_of_fold is not None
        data, trend, schema = self.data, self.trend, schema_of(folds)
        forecast, variance = self.forecasts
        constants = np.zeros_like(forecast)
        for rows, share in _shares(self.splits):
            with np.errstate(invalid="ignore"):  # a target that is missing in all these rows gets 0
                best_constant = replace(data, weights=data.weights * rows).first_outputs()
            constants += share * np.nan_to_num(best_constant)

        given = None if data.offset is None else data.offset[:, : schema.outputs]
        offset = forecast[:, : schema.outputs] + (0 if given is None else given)
        x = np.asarray(trend.without_clocks(to_inputs(for_held_out_rows(schema.encoding), numbers)))
        # The origin describes the user's rows, of which a counted one may have several cases.
        held_out = folds._origin.held_out[:, np.cumsum(data.source.first_cases) - 1]
        predictive = held_out_predictive(folds, held_out, x, offset)
        with np.errstate(invalid="ignore", divide="ignore"):  # the first rows have no members
            factor, predictive = _best_widening(predictive, variance[:, : schema.outputs], data)
            choices = choice_count(held_out, blended=folds.run is None)
            undated = replace(data.for_scoring(), encoder=schema, offset=given)
            adjustment, constants = adjustment_of(folds), constants[:, : schema.outputs]
            chunked = Chunked(lambda _: predictive, predictive.weights.any(axis=0), [slice(None)])
            split_of_row = held_out.argmax(axis=0)
            scores = audit(undated, chunked, adjustment, choices, split_of_row, constants=constants)
        scores = less_optimism(scores, folds.out_of_fold.optimism)
        scores = replace(scores, flatters=folds.out_of_fold.flatters)
        return replace(folds, out_of_fold=scores), replace(trend, sds=factor * trend.sds)


def _shares(splits: Splits) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each split, its estimation rows, and its share of each row's forecast, (rows, 1)."""
    shares = (splits.validation > 0) / np.maximum(np.sum(splits.validation > 0, axis=0), 1)
    return zip(splits.estimation > 0, shares[..., None])


def _best_widening(
    predictive: Predictive, variance: np.ndarray, data: TableData
) -> tuple[float, Predictive]:
    """The factor on the trend's sd under which the forecasts score best, and their distribution."""
    held_out = predictive.weights.any(axis=0)

    def by(factor: float) -> Predictive:
        if not can_widen(data.likelihood):
            return predictive.moderated(factor**2 * variance)
        return predictive.widened(factor**2 * variance[:, : data.y.shape[1]], smooth=True)

    def score(factor: float) -> float:
        return float(data.weights[held_out] @ by(factor).log_prob(data.y)[held_out])

    best = max(WIDENINGS, key=score)
    return best, by(best)
