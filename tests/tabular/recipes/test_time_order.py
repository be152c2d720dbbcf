import jax
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from support import stops_short

import jaxmlp as jm
from jaxmlp.tabular.read.data import prepare
from jaxmlp.tabular.read.table import read_table
from jaxmlp.tabular.recipes.time_order import _clock_columns, is_forecast, looks_forward
from jaxmlp.tabular.recipes.trend import trend_model

KNOWN, WEEKS = 400, np.arange(480)
RNG = np.random.default_rng(0)
PRICE, NOISE = RNG.normal(size=(2, len(WEEKS)))
DATES = pd.Timestamp("2010-01-04") + pd.to_timedelta(7 * WEEKS, "D")
STEADY = 2 * np.sin(2 * np.pi * 7 * WEEKS / 365.25) - PRICE
TABLE = pd.DataFrame({"date": DATES, "price": PRICE, "y": 0.05 * WEEKS + STEADY + 0.5 * NOISE})
PAST, FUTURE = TABLE[:KNOWN], TABLE[KNOWN:]
SMALL = {"hidden": (8,), "steps": 1000, "splits": jm.time_folds(KNOWN, 5)}


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


@pytest.fixture(scope="module")
def forecaster():
    return jm.fit(PAST, "y", **SMALL)


@pytest.mark.slow
def test_a_forecast_continues_the_trend_and_the_season(forecaster):
    default = jm.fit(PAST, "y", splits=jm.time_folds(KNOWN, 8), effort=0.3)
    for model in (forecaster, default):
        assert rmse(jm.predict(model, FUTURE), FUTURE.y) < 0.65  # the noise is 0.5
        assert 0.8 <= FUTURE.y.between(*jm.interval(model, FUTURE)).mean() <= 0.98
        assert jm.importance(model, PAST, "y").out_of_fold


def test_the_score_is_that_of_forecasts():
    walk = np.cumsum(np.random.default_rng(1).normal(size=len(WEEKS)))
    model = jm.fit(PAST.assign(y=walk[:KNOWN]), "y", **SMALL)
    edges = np.arange(1, 7) * KNOWN // 6
    last_value = np.repeat(walk[edges[:-1] - 1], np.diff(edges))
    best = rmse(last_value, walk[edges[0] : KNOWN])
    assert 0.8 * best < model.out_of_fold.error < 2 * best
    mean_so_far = np.repeat([walk[:end].mean() for end in edges[:-1]], np.diff(edges))
    constant = rmse(mean_so_far, walk[edges[0] : KNOWN])
    assert model.out_of_fold.constant_error == pytest.approx(constant, rel=1e-3)
    # A random walk's sd grows as the root of the horizon.
    lower, upper = jm.interval(model, FUTURE.assign(price=0.0))
    assert (upper - lower)[-1] > 2.5 * (upper - lower)[0]
    assert (upper - lower)[-1] == pytest.approx(2 * 1.645 * np.sqrt(80), rel=0.5)


def test_a_trend_costs_a_stationary_series_next_to_nothing():
    noise = lfilter([0.5], [1, -0.7], NOISE)
    y = STEADY + noise
    data = prepare(read_table("x", STEADY), y, None, "none", None, None, None, None)
    model = trend_model(data, WEEKS / WEEKS[-1])
    values, _ = model.estimate(np.ones(len(y), bool))
    worst = abs(values[abs(model.knots - 0.5) < 0.75]).max()
    assert np.hypot(worst, noise.std()) < 1.05 * noise.std()


def test_counts_continue_their_growth_by_a_column_of_numbers_and_splits_of_ones_own():
    mean = np.exp(1 + 0.005 * WEEKS + 0.3 * PRICE)
    x, y = np.c_[WEEKS, PRICE], np.random.default_rng(2).poisson(mean)
    ends, weeks = np.array([[200], [250], [300]]), WEEKS[:KNOWN]
    sliding = jm.Splits((ends - 150 <= weeks) & (weeks < ends), ends <= weeks)
    model = jm.fit(x[:KNOWN], y[:KNOWN], likelihood="poisson", **SMALL | {"splits": sliding})
    assert rmse(np.log(jm.predict(model, x[KNOWN:])), np.log(mean[KNOWN:])) < 0.12


def test_a_forecast_survives_saving_and_tracing(forecaster, tmp_path):
    jm.save(forecaster, tmp_path / "model.npz")
    loaded = jm.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(jm.interval(loaded, FUTURE), jm.interval(forecaster, FUTURE))
    traced = jax.jit(jm.as_function(forecaster))(forecaster.encode(FUTURE))
    np.testing.assert_allclose(traced, jm.predict(forecaster, FUTURE), atol=1e-3)


def test_both_parts_of_the_fit_resume_from_one_checkpoint(forecaster, tmp_path):
    for _ in range(2):
        model = jm.fit(PAST, "y", **SMALL, checkpoint=tmp_path / "fit")
        assert model.out_of_fold.score == forecaster.out_of_fold.score


@pytest.mark.filterwarnings("ignore:The 90% intervals")
@stops_short
def test_dates_out_of_order_are_named():
    with pytest.warns(UserWarning, match="'date' are out of order"):
        jm.fit(PAST[::-1], "y", **SMALL)


def read(x):
    table = read_table("x", x)
    return prepare(table, NOISE[: len(x)], None, "standard", None, None, None, None), table


def test_only_several_splits_that_all_look_forward_make_a_forecast():
    data, table = read(PAST[["date", "price"]])
    forward = jm.time_folds(KNOWN, 2)
    assert looks_forward(forward, KNOWN)
    assert is_forecast(data, table, forward)
    for holdout in (forward[np.array([1])], forward[np.array([1, 1])]):
        assert not is_forecast(data, table, holdout)
    blocks = WEEKS[:KNOWN] // 100 == np.arange(4)[:, None]  # only the last of these looks forward
    for ordinary in (jm.Splits(~blocks, blocks), jm.folds(0, KNOWN, 4), None):
        assert not looks_forward(ordinary, KNOWN)


@stops_short
def test_one_split_of_a_sorted_table_is_a_holdout():
    x, late = np.c_[np.sort(PRICE), NOISE][:KNOWN], WEEKS[:KNOWN] >= 360
    y = x[:, 0] * x[:, 1] + 0.1 * PRICE[:KNOWN]
    model = jm.fit(x, y, **SMALL | {"splits": jm.Splits(~late, late)})
    assert "time order" not in str(model)
    assert rmse(jm.predict(model, x[~late]), y[~late]) < 0.5 * y.std()


def test_a_clock_is_in_order_and_has_many_values():
    def clocks(x):
        data, table = read(x)
        return [x.columns[i] for i in _clock_columns(data, data.numbers(table))]

    others = pd.DataFrame({"stage": WEEKS // 100, "rising": WEEKS + 9 * NOISE, "price": PRICE})
    others["born"] = np.random.default_rng(0).permutation(DATES)
    assert clocks(others) == []
    others["total"] = np.exp(WEEKS / 50)  # in order, but it does more than repeat the date
    assert clocks(others.assign(year=DATES.year + WEEKS / 1e3, date=DATES)) == ["date", "year"]
