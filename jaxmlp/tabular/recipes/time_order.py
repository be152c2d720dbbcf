"""A fit to rows in time order. Forward splits score it, but their members are too old to predict.

1. A trend over time is estimated, and becomes an offset. The networks no longer see the time, so
   what is left for them to learn holds in the future too. Series that differ each get their own.
2. The model that predicts is the usual recipe on all rows. Its folds hold out stretches from the
   whole period, and not single rows, whose neighbours would give them away.
3. The backtest runs the recipe on the forward splits, and scores each with the trend that its own
   rows forecast.
"""

from dataclasses import replace

import numpy as np

from jaxmlp._util import checks
from jaxmlp.core import Splits, checked_splits
from jaxmlp.ensemble import Ensemble, scored_by, with_summary_rows
from jaxmlp.likelihoods import trimmed
from jaxmlp.runtime import Supervisor
from jaxmlp.tabular.calibrate import PanelTrend, Trend, series_numbers
from jaxmlp.tabular.read import (
    Table,
    TableData,
    columns_of_inputs,
    for_scaled_target,
    learn_scale,
    to_inputs,
)
from jaxmlp.tabular.recipes.backtest import Backtest
from jaxmlp.tabular.recipes.default.fit import fit_default
from jaxmlp.tabular.recipes.default.scale import forecasts_are_closer
from jaxmlp.tabular.recipes.default.settings import FOLDS
from jaxmlp.tabular.recipes.options import Method
from jaxmlp.tabular.recipes.panel import key_columns, with_series
from jaxmlp.tabular.recipes.plain import fit_plain
from jaxmlp.tabular.recipes.trend import TrendModel, trend_model

STRETCHES_PER_FOLD = 5  # with more, a fold sees more of every season, but neighbours leak more
FEWEST_BLOCKS = 5  # folds, where the user's splits are very few
FEWEST_TIMES = 10  # a sorted column with fewer values is more like a stage than a clock
IN_STEP = 0.99  # the correlation from which two columns, or a date and the rows, tell the same time
FINAL_TIME_SHARE = 0.6  # of a time limit; the rest is for the backtest


def looks_forward(splits: Splits | None, cases: int) -> bool:
    """Whether each of the user's splits validates only on rows after all that it trains on."""
    if splits is None:
        return False
    return all(
        np.flatnonzero(split.estimation)[-1] < np.flatnonzero(split.validation)[0]
        for split in checked_splits(splits, cases)
    )


def is_forecast(data: TableData, table: Table, splits: Splits) -> bool:
    """Of splits that look forward. One is a holdout, and so are copies of one."""
    if not np.ptp([splits.estimation, splits.validation], axis=1).any():
        return False
    columns, numbers = data.encoder.encoding.columns, data.numbers(table)
    # Some dates, such as of birth, need not be in order. So one that is will do.
    dates = [i for i, column in enumerate(columns) if column.kind == "date"]
    if dates and not any(_is_sorted(numbers[:, i]) for i in dates):
        name = columns[max(dates, key=lambda i: abs(_with_rows(numbers[:, i])))].name
        checks.warn(
            f"splits takes the rows to be in time order, but the dates in column {name!r} are out "
            "of order. If those are the rows' times, sort the table by them, oldest first."
        )
    return True


def fit_in_time_order(
    data: TableData, method: Method, splits: Splits, supervisor: Supervisor, table: Table
) -> Ensemble:
    recipe, count = (fit_default, FOLDS) if method.is_default else (fit_plain, len(splits))
    numbers = data.numbers(table)
    # The user's own model may have its own use for the time.
    clocks = _clock_columns(data, numbers) if method.model is None else []
    backtest, trend, trained = None, None, data
    if clocks:
        own, *warped = (
            Backtest(*_with_trend(one, table, numbers, clocks, method.standardize), splits)
            for one in filter(None, (data.without_warps, data))
        )
        # Growth that levels off looks like a rate to a regression, but not to a forecast.
        keeps_own = not warped or forecasts_are_closer(own.errors(), warped[0].errors())
        backtest = own if keeps_own else warped[0]
        data, trend = backtest.data, backtest.trend
        offset = trend.outputs(data.x) + (0 if data.offset is None else data.offset)
        trained = replace(data, x=_for_training(data, trend), offset=offset)

    # The backtest must be on the scale of the final fit, so that is not left to the recipe.
    trained = replace(trained, without_warps=None)
    with supervisor.within(FINAL_TIME_SHARE, builds_on=False):
        final = recipe(trained, method, _blocked_folds(len(data.x), count), supervisor)
    scored = "trained on all rows; scored by forecasts of later rows from earlier ones"
    summary = {"time order": scored}
    if clocks:
        summary["trend"] = f"over {data.encoder.encoding.columns[clocks[0]].name}"
    if isinstance(trend, PanelTrend):
        names = " and ".join(key_columns(data.encoder.encoding, trend.keys))
        summary["trend"] += f", for each of {len(trend.numbers):,} series by {names}"
    final = with_summary_rows(final, summary)
    if not supervisor.seconds_left():
        return replace(_carrying(final, trend), out_of_fold=None)

    supervisor.part = "backtest: "
    folds = recipe(trained, method, splits, supervisor)
    if not supervisor.seconds_left():
        final = with_summary_rows(final, {"unfinished": "training was cut short"})
    if backtest:
        folds, trend = backtest.scored(folds, numbers)
    return scored_by(_carrying(final, trend), _carrying(folds, trend))


def _is_sorted(values: np.ndarray) -> bool:
    return bool(np.all(np.diff(values[~np.isnan(values)]) >= 0))


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    both = ~np.isnan(a + b)
    varies = both.any() and np.ptp(a[both]) > 0 and np.ptp(b[both]) > 0
    return float(np.corrcoef(a[both], b[both])[0, 1]) if varies else 0.0


def _with_rows(values: np.ndarray) -> float:
    return _correlation(values, np.arange(len(values), dtype=float))


def _clock_columns(data: TableData, numbers: np.ndarray) -> list[int]:
    """The column that tells the time, a date if possible; and then those that only repeat it."""
    ranks = {}
    for i, column in enumerate(data.encoder.encoding.columns):
        values, is_date = numbers[:, i], column.kind == "date"
        in_order = _is_sorted(values) or (is_date and _with_rows(values) > IN_STEP)
        if column.is_measurement and in_order:
            times = len(np.unique(values[~np.isnan(values)]))
            if times >= FEWEST_TIMES:
                ranks[i] = is_date, times
    ranked = sorted(ranks, key=lambda i: ranks[i], reverse=True)
    return [i for i in ranked if _correlation(numbers[:, i], numbers[:, ranked[0]]) > IN_STEP]


def _with_trend(
    data: TableData, table: Table, numbers: np.ndarray, clocks: list[int], rescales: bool
) -> tuple[TableData, Trend, TrendModel]:
    """The data comes back on the scale of what the trend leaves, as with any offset."""
    data = replace(data, x=np.asarray(data.x))  # the trend needs them written out
    encoding = data.encoder.encoding
    inputs = tuple(int(np.argmax(columns_of_inputs(encoding) == i)) for i in clocks)
    times = numbers[:, clocks[0]]
    first, span = np.nanmin(times), np.nanmax(times) - np.nanmin(times)
    time = np.nan_to_num((times - first) / span, nan=0.5)
    x = np.array(data.x)
    x[:, inputs] = 0
    undated = replace(data.for_training(), x=x)
    model = with_series(trend_model(undated, time), undated, time)

    at_knots = np.tile(numbers[:1], (len(model.knots), 1))
    at_knots[:, clocks[0]] = first + span * model.knots
    knots = np.asarray(to_inputs(encoding, at_knots))[:, inputs[0]]
    trend = model.trend(inputs, knots, np.ones(len(time), bool))
    if not (rescales and data.likelihood.scale_target):
        return data, trend, model

    schema, targets = data.encoder, data.targets.shape[1]
    shift = trend.outputs(data.x) + (0 if data.offset is None else data.offset)
    left = trimmed(data.likelihood, undated.targets - shift[:, :targets])
    factor = learn_scale(schema.target, left, data.weights).scale
    # Where a target has a warp, that takes the factor in its place.
    warps = tuple(
        warp and replace(warp, scale=warp.scale * by) for warp, by in zip(data.warps, factor)
    )
    own = np.where([warp is None for warp in warps] or True, factor, 1)
    data = data.with_target(replace(schema.target, scale=schema.target.scale * own), table)
    data = data.with_likelihood(for_scaled_target(data.likelihood, factor))
    scale = np.r_[factor, np.ones(schema.outputs - targets)]
    offset = None if data.offset is None else data.offset / scale
    return (
        replace(data, offset=offset, warps=warps),
        replace(trend, values=trend.values / scale, sds=trend.sds / scale),
        replace(model, responses=model.responses / scale, precisions=model.precisions * scale**2),
    )


def _for_training(data: TableData, trend: Trend) -> np.ndarray:
    """x without the time, and without the level numbers of series, or of groups of whole series.

    The recipe would encode those by means of the target. What the trend leaves of a series sums to
    0, so a mean of some of its rows would give away the others.
    """
    x = np.array(trend.without_clocks(data.x))
    if isinstance(trend, PanelTrend):
        series = series_numbers(trend.keys, trend.strides, x)
        known = series >= 0
        for levels in x.T[len(data.encoder.encoding.centre) :]:
            if len(np.unique((series + 1j * levels)[known])) == len(np.unique(series[known])):
                levels[:] = -1  # unknown
    return x


def _blocked_folds(rows: int, count: int) -> Splits:
    """Stretches of rows, dealt to the folds in turn."""
    count = min(count if count > 2 else FEWEST_BLOCKS, rows)
    stretch = np.arange(rows) * min(count * STRETCHES_PER_FOLD, rows) // rows
    # Each round begins at another fold, so that no fold keeps pace with a season.
    fold = (stretch + stretch // count) % count
    validation = (fold == np.arange(count)[:, None]).astype(np.float32)
    return Splits(1 - validation, validation)


def _carrying(ensemble: Ensemble, trend: Trend | None) -> Ensemble:
    if trend is None:
        return ensemble
    outputs = ensemble._encoder.outputs  # fewer, where a recipe learns the noise apart
    trend = replace(trend, values=trend.values[..., :outputs], sds=trend.sds[..., :outputs])
    return replace(ensemble, _steps=(trend, *ensemble._steps))
