"""The one call."""

import contextlib
from typing import Any

import jax
import numpy as np

from jaxmlp._util import FilePath, Key, TableLike, entry_point
from jaxmlp.core import Activation, Likelihood, PenaltyLike, PerLayer, Splits, Stopping
from jaxmlp.ensemble import MIN_COUNT, Ensemble, warn_of_scores
from jaxmlp.models import Maker
from jaxmlp.optimizers import OptimizerLike
from jaxmlp.runtime import Interrupted, Supervisor, warn_if_improving
from jaxmlp.tabular.read import MEASUREMENT, Table, read_for_model, read_table
from jaxmlp.tabular.recipes.default.fit import fit_default
from jaxmlp.tabular.recipes.default.scale import with_warps
from jaxmlp.tabular.recipes.default.settings import FOLDS
from jaxmlp.tabular.recipes.linear.fit import fit_linear
from jaxmlp.tabular.recipes.options import Method, TableOptions
from jaxmlp.tabular.recipes.plain import fit_plain
from jaxmlp.tabular.recipes.splitting import split_rows
from jaxmlp.tabular.recipes.time_order import fit_in_time_order, is_forecast, looks_forward

PLAIN_FOLDS = 5  # so a fifth of the cases validate, as the lecture suggests


@entry_point
def fit(
    x: TableLike,
    y: TableLike,
    *,
    likelihood: Likelihood | str | None = None,
    effort: float | None = None,
    hidden: tuple[int, ...] | None = None,
    model: Maker | None = None,
    starts: int | None = None,
    activation: Activation | None = None,
    scale: PerLayer = None,
    optimizer: OptimizerLike | None = None,
    steps: int | None = None,
    penalty: PenaltyLike = None,
    stopping: Stopping | None = Stopping(),
    batch_size: int | None = None,
    standardize: bool = True,
    folds: int | None = None,
    splits: Splits | None = None,
    groups: TableLike = None,
    validation: tuple[TableLike, TableLike] | None = None,
    sample_weight: TableLike = None,
    offset: TableLike = None,
    exposure: TableLike = None,
    trials: TableLike = None,
    censored: TableLike = None,
    categorical: TableLike = None,
    min_count: int = MIN_COUNT,
    key: Key = 0,
    time_limit: float | None = None,
    progress: bool | None = None,
    checkpoint: FilePath | None = None,
) -> Ensemble:
    """Fit a calibrated ensemble to a table.

    Without `hidden`, a portfolio of networks is tried on the folds, and the best are blended and
    calibrated on their out-of-fold predictions. With `hidden` it is the lecture's method: folds ×
    starts early-stopped networks of that shape, in a plain average.

    Args:
        x: a pandas, polars or pyarrow table, or an array of shape (cases, columns). It may hold
            text, booleans, dates and gaps.
        y: (cases,), (cases, targets), or the name of a column of x.
        likelihood: a `Likelihood` or its lower-case name. Left out, text, booleans, categoricals
            and any y with two values are classes; "ordinal" ones for an ordered categorical.
            Other numbers are a "measurement", whose noise
            has a learned shape; or with `hidden`, is Gaussian. A likelihood that you name keeps
            its shape. A noise level that you give is in y's units, and is kept.
        effort: without `hidden`, trades time for accuracy: 4 takes about four times the default 1.
        hidden: units per hidden layer. () is linear or logistic regression: the maximum likelihood
            fit on all rows, with standard errors. Folds only score it, and nothing stops it early.
        model: in place of `hidden`, a function (key, inputs, outputs) that returns a `Model`. It
            sees standardised columns, and takes the options below but `activation` and `scale`.
            An array x may then have more axes, as images do. All its values share one scale.
        starts, activation, scale, optimizer, steps, penalty, stopping, batch_size: only with
            `hidden`; see `init` and `train`. The defaults are 1, "tanh", "fan_in" (0.1 without
            `standardize`), `adam()`, 10,000, 0, `Stopping()`, and all cases (256 above 4,096
            cases, if the optimiser allows).
        standardize: only with `hidden`: whether inputs and real targets get mean 0 and sd 1.
        folds: how many; 8 by default, and 5 with `hidden`. Classes are stratified.
        splits: your own. Two or more that look forward, as `time_folds` do, only score the fit:
            the model that predicts trains on all rows, and continues their trend.
        groups: (cases,) labels, or a column's name. Each group stays within one fold, and
            standard errors are clustered by it. Without it, the copies that a join or
            oversampling made stay together.
        validation: (x, y), to stop and calibrate on in place of folds.
        sample_weight, offset: arrays as in `train`, or the names of columns. A column that is
            named for any purpose leaves the inputs. A table of counts is read as the rows counted.
        exposure: what the mean is proportional to, such as years insured, or its column's name.
            It is for counts and amounts, and is an offset of its logarithm.
        trials: for counts or shares of successes, how many trials each row had: a number, an array
            or a column's name. The likelihood is then "binomial".
        censored: booleans or a column's name, true where y is only known to be at least so large.
            Any likelihood with a cdf serves; left out, it is "weibull" unless a y is negative.
        categorical: the names of columns (or an array's column numbers) that hold codes.
        min_count: levels that fewer rows have count as unknown, so that a file cannot give those
            rows away. 1 learns from them all; below 5, `save` needs `rows=True`.
        time_limit: seconds, after which training ends, and what there is gets calibrated.
        key, progress, checkpoint: as in `train`.

    Raises:
        Interrupted: on Ctrl-C, with the ensemble so far.

    >>> x, y = jm.noisy_sine(0)
    >>> ensemble = jm.fit(x, y, hidden=(3,))
    >>> bool(abs(jm.predict(ensemble, [[0.5]])[0] - np.sin(2)) < 0.1)
    True
    """
    of_training = {
        "starts": starts,
        "activation": activation,
        "scale": scale,
        "optimizer": optimizer,
        "steps": steps,
        "penalty": penalty,
        "batch_size": batch_size,
    }
    given: dict[str, Any] = {k: value for k, value in of_training.items() if value is not None}
    given |= {"stopping": stopping} if stopping != Stopping() else {}
    if model is not None and (hidden, activation, scale) != (None, None, None):
        raise ValueError("Your own model fixes hidden, activation and scale. Leave those out.")
    keeps_shape = likelihood is not None and likelihood != MEASUREMENT
    method = Method(
        hidden, model=model, standardize=standardize, key=key, keeps_shape=keeps_shape,
        effort=1.0 if effort is None else effort, **given,
    )  # fmt: skip
    if method.is_default and (given or not standardize):
        raise ValueError(
            f"{next(iter(given), 'standardize')} needs hidden=, such as hidden=(20,). Without "
            "it, fit makes these choices itself, and effort= trades time for accuracy."
        )
    if not method.is_default and effort is not None:
        raise ValueError("effort is for the default ensemble. With hidden, raise starts or steps.")

    options = TableOptions(
        likelihood, sample_weight, offset, exposure, trials, censored, categorical, min_count,
        groups, folds, splits, validation,
    )  # fmt: skip
    precision = jax.enable_x64(True) if method.is_linear else contextlib.nullcontext()
    with Supervisor(time_limit, progress, checkpoint) as supervisor, precision:
        table = read_table("x", x) if model is None else read_for_model("x", x)
        ensemble = _fit_table(table, y, options, method, supervisor)
    warn_of_scores(ensemble)
    if supervisor.interrupted:
        raise Interrupted(ensemble.run, ensemble)
    if ensemble.run is not None and stopping is not None:
        warn_if_improving(ensemble.run)
    return ensemble


def _fit_table(
    table: Table, y: TableLike, options: TableOptions, method: Method, supervisor: Supervisor
) -> Ensemble:
    """Choose the recipe, and run it."""
    timed = looks_forward(options.splits, table.cases)
    data = options.read(table, y, method, timed=timed)
    recipe, folds = (fit_default, FOLDS) if method.is_default else (fit_plain, PLAIN_FOLDS)
    data, splits = split_rows(data, options, method.key, folds)
    forecasts = timed and is_forecast(data, table, splits)
    if method.is_linear:
        rows = np.ones(len(data.x)) if options.validation is None else np.ravel(splits.estimation)
        return fit_linear(data, method, splits, supervisor, rows)
    # An offset is in y's own units.
    if method.is_default and method.learns_shape(data) and data.offset is None:
        data = with_warps(data, table, forecasts)
    if forecasts:
        return fit_in_time_order(data, method, splits, supervisor, table)
    return recipe(data, method, splits, supervisor)
