"""Several series in one table. Most of these stop at the trend, so that nothing is trained."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from support import stops_short

import jaxmlp as jm
from jaxmlp.tabular.calibrate import PanelTrend
from jaxmlp.tabular.read import prepare, read_table, to_inputs
from jaxmlp.tabular.recipes import panel
from jaxmlp.tabular.recipes.time_order import _with_trend

NOISE = 0.1


def shops(count, times=60, growth_sd=1.0):
    """The table, each row's true mean, and which rows are past."""
    rng = np.random.default_rng(0)
    time, shop = np.repeat(np.arange(times), count), np.tile(np.arange(count), times)
    level, growth = rng.normal(size=(2, count))
    mean = 2 * level[shop] + (1 + growth_sd * growth[shop]) * time / times
    table = pd.DataFrame({"time": time, "shop": [f"s{i}" for i in shop]})
    table["promotion"] = rng.choice(["on", "off"], len(time))
    return table, mean, time < 0.8 * times


def noisy(mean, sd=NOISE):
    return mean + sd * np.random.default_rng(1).normal(size=len(mean))


def forecast(table, y, past, likelihood=None):
    """The categories that tell series apart; and every row's trend and its sd, in y's units."""
    read = read_table("x", table[past])
    data = prepare(read, y[past], likelihood, "robust", None, None, None, None, timed=True)
    data, trend, _ = _with_trend(data, read, data.numbers(read), [0], rescales=True)
    schema = data.encoder
    x, scale = to_inputs(schema.encoding, schema.read(table)[1]), schema.target.scale[0]
    keys = panel.key_columns(schema.encoding, trend.keys) if isinstance(trend, PanelTrend) else []
    return keys, scale * trend.outputs(x)[:, 0], scale * np.sqrt(trend.variance(x)[:, 0])


def errors(found, mean, past):
    """Of the later rows. One constant is left to the networks."""
    return (found - mean - np.median((found - mean)[past]))[~past]


@pytest.mark.parametrize("count", [2, 8, 300])
def test_each_series_keeps_its_level_and_growth(count):
    table, mean, past = shops(count)
    keys, found, sd = forecast(table, noisy(mean), past)
    assert keys == ["shop"]
    assert errors(found, mean, past).std() < 0.5 * NOISE
    if count > 100:
        assert 0.85 < np.mean(abs(errors(found, mean, past)) < 1.645 * sd[~past]) < 0.95


@pytest.mark.parametrize("exact", [1, 8])
def test_series_may_have_no_noise(exact):
    table, mean, past = shops(8)
    sd = np.tile(np.where(np.arange(8) < exact, 0, NOISE), 60)
    _, found, _ = forecast(table, noisy(mean, sd), past)
    assert np.all(abs(errors(found, mean, past)) < sd[~past] + 0.02)


def test_series_that_wander_get_honest_intervals():
    table, mean, past = shops(100, growth_sd=0)
    mean = mean + NOISE * np.random.default_rng(2).normal(size=(60, 100)).cumsum(axis=0).ravel()
    _, found, sd = forecast(table, noisy(mean), past)
    assert 0.8 < np.mean(abs(errors(found, mean, past)) < 1.645 * sd[~past]) < 0.97


def test_large_series_do_not_drown_small_or_constant_ones():
    table, _, past = shops(8)
    sizes = np.tile([0, 1, 2, 5, 30, 200, 1000, 5000], 60)
    mean = sizes * (1 + np.tile([0, -0.5, 1, 0, 1, 0.3, -0.2, 1], 60) * table.time.to_numpy() / 60)
    _, found, _ = forecast(table, noisy(mean, 0.03 * sizes), past)
    assert np.all(abs(errors(found, mean, past)) < 0.06 * sizes[~past] + 0.01)


def test_series_may_begin_late_and_a_new_one_may_be_like_any():
    table, mean, past = shops(40)
    number = table.shop.str[1:].astype(int)
    begun = (table.time >= np.where(number == 39, 50, number // 2)).to_numpy()
    table, mean, past, new = table[begun], mean[begun], past[begun], (number == 39)[begun]
    _, found, sd = forecast(table, noisy(mean), past)
    assert errors(found, mean, past)[~new[~past]].std() < 0.6 * NOISE
    assert sd[new] == pytest.approx(mean[~past].std(), rel=0.2)


def test_two_categories_may_tell_the_series_apart():
    table, mean, past = shops(24)
    number = table.shop.str[1:].astype(int)
    table = table.assign(shop="s" + (number // 4).astype(str), item="i" + (number % 4).astype(str))
    keys, found, _ = forecast(table, noisy(mean), past)
    assert sorted(keys) == ["item", "shop"]
    assert errors(found, mean, past).std() < 0.5 * NOISE


@pytest.mark.parametrize(("min_count", "series"), [(5, 24), (30, 23)])
def test_a_series_with_fewer_rows_than_min_count_is_not_learned(min_count, series):
    table, mean, _ = shops(24)
    number = table.shop.str[1:].astype(int)
    table = table.assign(shop="s" + (number // 4).astype(str), item="i" + (number % 4).astype(str))
    kept = ((number > 0) | (table.time % 3 == 0)).to_numpy()
    read = read_table("x", table[kept])
    data = prepare(read, noisy(mean)[kept], None, "robust", *[None] * 4, min_count=min_count)
    _, trend, _ = _with_trend(data, read, data.numbers(read), [0], rescales=True)
    assert len(trend.numbers) == series


def test_counts_grow_at_their_own_rates_and_a_series_of_zeros_stays_low():
    table, mean, past = shops(50)
    rate = np.where(table.shop == "s0", 0, np.exp(3 + mean / 2))
    y = np.random.default_rng(3).poisson(rate)
    _, found, _ = forecast(table, y, past, "poisson")
    found, sells = found - np.median((found - 3 - mean / 2)[past]), rate > 0
    assert np.std((found - 3 - mean / 2)[~past & sells]) < 0.15
    assert np.exp(found[~sells]).max() < 0.3


def test_a_short_series_is_in_the_sample_of_a_large_table(monkeypatch):
    monkeypatch.setattr(panel, "MOST_ROWS", 500)
    table, mean, past = shops(10, times=500)
    kept = ((table.shop != "s0") | (table.time % 25 == 0)).to_numpy()
    _, found, _ = forecast(table[kept], noisy(mean)[kept], past[kept])
    assert abs(errors(found, mean[kept], past[kept])).max() < 2 * NOISE


def test_ordinary_categories_leave_one_shared_trend():
    rng, time = np.random.default_rng(4), np.arange(1200)
    columns = {
        "weekday": time % 7,
        "season": time // 100,  # a stretch of time
        "customer": rng.integers(0, 300, 1200),  # mostly rare
        "colour": rng.integers(0, 20, 1200),
    }
    table = pd.DataFrame({"time": time} | {k: "a" + v.astype(str) for k, v in columns.items()})
    effects = sum(0.3 * rng.normal(size=300)[levels] for levels in columns.values())
    y = time / 600 + effects + 0.3 * rng.standard_t(4, 1200)
    assert forecast(table, y, time < 1000)[0] == []
    assert forecast(table, y > np.median(y), time < 1000)[0] == []


def test_a_promotion_whose_effect_differs_by_shop_makes_no_more_series():
    table, mean, past = shops(8)
    mean = mean + (table.promotion == "on").to_numpy() * np.tile(np.arange(8) / 8, 60)
    assert forecast(table, noisy(mean), past)[0] == ["shop"]


@pytest.mark.slow
def test_the_networks_add_no_noise_to_the_levels_of_noisy_series():
    table, mean, past = shops(150, times=30, growth_sd=0)
    table["manager"] = "m" + (table.shop.str[1:].astype(int) // 2).astype(str)
    splits = jm.time_folds(past.sum(), 2)
    model = jm.fit(table[past], noisy(mean, 2)[past], splits=splits, effort=0.1)
    error = jm.predict(model, table[~past]) - mean[~past]
    assert error.std() < 1.15 * 2 / np.sqrt(24)  # that of a mean of each shop's past rows


@pytest.mark.slow
@stops_short
@pytest.mark.parametrize("method", [{"effort": 0.1}, {"hidden": (8,), "steps": 500}])
def test_a_panel_is_forecast_saved_and_traced(method, tmp_path):
    table, mean, past = shops(40)  # more than get indicators in the default fit
    table["y"] = noisy(mean)
    model = jm.fit(table[past], "y", splits=jm.time_folds(past.sum(), 3), **method)
    later = table[~past]
    assert "for each of 40 series by shop" in str(model)
    assert np.std(jm.predict(model, later) - mean[~past]) < 0.6 * NOISE
    assert 0.85 < later.y.between(*jm.interval(model, later)).mean() < 0.97
    assert model.out_of_fold.error < 2 * NOISE

    jm.save(model, tmp_path / "model")
    for loaded in (jm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(jm.interval(loaded, later), jm.interval(model, later))
    traced = jax.jit(jm.as_function(model))(model.encode(later))
    np.testing.assert_allclose(traced, jm.predict(model, later), atol=1e-3)
    np.testing.assert_allclose(jm.predict(model, later[:1]), traced[:1], atol=1e-3)
