"""A target that spans powers of ten is learned on a log-like scale, and predicted on its own."""

import pickle
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from support import assert_close

import jaxmlp as jm
from jaxmlp.tabular.calibrate import far_sides
from jaxmlp.tabular.calibrate.logistics import three_logistics
from jaxmlp.tabular.calibrate.support import Support
from jaxmlp.tabular.calibrate.warped import Warped, warped_support
from jaxmlp.tabular.read import Warp, read_table
from jaxmlp.tabular.recipes.default.scale import _is_closer, with_warps
from jaxmlp.tabular.recipes.options import Method, TableOptions

rng = np.random.default_rng(5)
X, X_NEW = rng.normal(size=(600, 3)), rng.normal(size=(2000, 3))
NOISE, NOISE_NEW = rng.normal(size=600), rng.normal(size=2000)


def log_median(x):
    return 8 + 2.5 * x[:, 0] + 0.5 * x[:, 1]


Y, Y_NEW = np.exp(log_median(X) + 0.7 * NOISE), np.exp(log_median(X_NEW) + 0.7 * NOISE_NEW)


def is_warped(y, forecasts=False, x=X):
    table = read_table("x", x)
    data = TableOptions("measurement").read(table, y, Method(None))
    return [warp is not None for warp in with_warps(data, table, forecasts).warps]


@pytest.mark.parametrize(
    "y",
    [
        Y,
        1e-30 * Y,
        -Y,
        Y * (X[:, 2] > -0.5),
        Y * np.sign(X[:, 2]),
        np.round(Y / 1000),
        np.exp(0.3 * X[:, 0] + 0.8 * NOISE),
    ],
    ids=["amounts", "tiny", "losses", "zeros", "both signs", "counts", "skewed noise"],
)
def test_a_target_whose_errors_grow_with_its_size_is_warped(y):
    assert is_warped(y) == [True]


@pytest.mark.parametrize(
    "y",
    [
        100 + X[:, 0] + NOISE,
        X[:, 0] + NOISE,
        10 * np.maximum(X[:, 0], 0) + NOISE,
        np.where(X[:, 0] + NOISE > 0, 15, 2) * np.exp(0.2 * X[:, 1]),
        np.full(600, 3.0),
        np.r_[np.zeros(597), 1, 20, 300],
    ],
    ids=["positive", "centred", "a bend", "two peaks", "constant", "nearly all 0"],
)
def test_an_ordinary_target_keeps_its_own_scale(y):
    assert not any(is_warped(y))


def test_a_sum_of_skewed_columns_keeps_its_own_scale():
    parts = np.exp(1.5 * X)
    assert not any(is_warped(5 + parts.sum(axis=1) + NOISE, x=parts))


def test_each_target_has_its_own_scale_and_gaps_do_not_matter():
    gaps = np.where(np.arange(600) % 3, 1, np.nan)
    assert is_warped(np.c_[X[:, 0] + NOISE, gaps * Y]) == [False, True]


def test_growth_alone_is_enough_for_a_forecast():
    y = np.exp(np.tanh(X[:, 0]) + 0.1 * NOISE)
    assert is_warped(y, forecasts=True) == [True]
    assert not any(is_warped(y))


def distribution(support, cases):
    warp, shape = Warp(2.0, 0.8), np.tile([[0.3], [-0.5], [0.2], [-0.3], [0.1], [0.4]], cases)
    mean, size = np.full(cases, -0.5), np.full(cases, 0.6)
    return Warped(three_logistics(mean, size, shape, warped_support(support, warp)), warp, support)


def test_a_warped_density_has_its_cdf_mean_and_variance():
    y = np.sinh(np.linspace(-8, 12, 20_001))
    many, one = distribution(Support(), len(y)), distribution(Support(), 1)
    density = np.exp(many.log_prob(y[:, None]))
    assert_close(integrate.cumulative_trapezoid(density, y), many.cdf(y[:, None])[1:, 0], 1e-4)
    mean = np.trapezoid(y * density, y)
    assert one.mean().item() == pytest.approx(mean, rel=1e-3)
    assert one.noise().item() == pytest.approx(np.trapezoid((y - mean) ** 2 * density, y), rel=0.02)
    assert one.cdf(one.quantile(0.9)).item() == pytest.approx(0.9)


@pytest.mark.parametrize("high", [None, 6.0])
def test_warped_whole_numbers_have_probabilities_that_sum_to_their_cdf(high):
    support, y = Support(0.0, high, 0.5), np.arange(-1, 3000, 0.5)[:, None]
    many, one = distribution(support, len(y)), distribution(support, 1)
    chances = np.exp(many.log_prob(y))
    assert_close(np.cumsum(chances), many.cdf(y)[:, 0], 1e-4)
    assert chances.sum() == pytest.approx(1, abs=1e-4)
    assert one.quantile(0.7).item() == y[np.searchsorted(np.cumsum(chances), 0.7)]
    draws = one.draw(np.random.default_rng(0), 20_000)
    assert_close(np.mean(draws.ravel() == y[:12], axis=1), chances[:12], 0.01)


def test_thinned_tails_still_make_one_distribution():
    def thinned(cases):
        wide = three_logistics(
            np.zeros(cases), np.full(cases, 3.0), np.zeros((6, cases)), Support()
        )
        return Warped(wide, Warp(3.0, 1.0, (2.0, 1.0), 6.0), Support())

    y = np.sinh(np.linspace(-9, 13, 40_001))
    density = np.exp(thinned(len(y)).log_prob(y[:, None]))
    assert np.trapezoid(density, y) == pytest.approx(1, abs=1e-3)
    mean, draws = thinned(1).mean().item(), thinned(1).draw(np.random.default_rng(0), 100_000)
    assert mean == pytest.approx(np.trapezoid(y * density, y), rel=0.02)
    assert mean == pytest.approx(draws.mean(), rel=0.04)


@pytest.mark.parametrize("shape", [0.3, 1])
def test_the_mean_is_right_where_the_log_has_a_long_lower_tail(shape):
    y = np.exp(1.5 * X[:, 0]) * np.random.default_rng(0).gamma(shape, 1 / shape, 600)
    model = jm.fit(X, y, effort=0.1)
    assert np.median(jm.predict(model, X_NEW) / np.exp(1.5 * X_NEW[:, 0])) == pytest.approx(
        1, abs=0.25
    )


PERCENTILE, IN_GROUP = np.arange(2000) % 100, X_NEW[:, 2] > 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("factors", "mean"),
    [
        (np.where(PERCENTILE < 2, 100, 1), 2.98),
        (np.where(PERCENTILE < 2, -100, -1), -2.98),
        (np.select([PERCENTILE < 1, PERCENTILE < 4], [200, 10], 1), 3.26),
        (np.where(PERCENTILE < 4, np.where(IN_GROUP, 100, 10), 1), np.where(IN_GROUP, 4.96, 1.36)),
        (np.where(PERCENTILE < 2, -15, 1), 0.68),
    ],
    ids=["claims", "losses", "two sizes", "by group", "refunds"],
)
def test_the_mean_includes_rare_values_that_are_many_times_the_others(factors, mean):
    x, usual = np.c_[X_NEW[:, :2], IN_GROUP], 100 * np.exp(0.7 * X_NEW[:, 0])
    factors = factors * np.exp(0.3 * NOISE_NEW)
    model = jm.fit(x, usual * factors, effort=0.1)
    assert "log-like" in repr(model)
    truth = usual * np.exp(0.3**2 / 2) * mean
    assert np.median(abs(jm.predict(model, x) / truth - 1)) < 0.15


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "weights"), [(150, None), (600, np.exp(1.5 * NOISE_NEW[:600]))], ids=["few", "weights"]
)
def test_widening_for_a_small_table_does_not_move_the_far_rows_out(rows, weights):
    usual = 100 * np.exp(0.7 * X[:rows, 0])
    y = usual * np.exp(0.3 * NOISE[:rows]) * np.where(np.arange(rows) % 15, 1, 100)
    model = jm.fit(X[:rows], y, sample_weight=weights, effort=0.1)
    assert "log-like" in repr(model)
    ours, theirs = (np.average(v / usual, 0, weights) for v in (jm.predict(model, X[:rows]), y))
    assert ours / theirs == pytest.approx(1, abs=0.25)


@pytest.mark.slow
def test_one_slip_does_not_move_every_mean():
    with pytest.warns(UserWarning, match="dominated by row 0"):
        model = jm.fit(X, np.where(np.arange(600), Y, 1e5 * Y), effort=0.1)
    truth = np.exp(log_median(X_NEW) + 0.7**2 / 2)
    assert np.median(jm.predict(model, X_NEW) / truth) == pytest.approx(1, abs=0.15)


@pytest.mark.slow
def test_a_code_for_a_gap_is_named_though_its_log_is_modest():
    y = 100 * np.exp(0.7 * X[:, 0] + 0.7 * NOISE)
    advice = 'If it is real, keep it: likelihood="studentt" would lose it from the mean'
    with pytest.warns(UserWarning, match=rf"dominated by row 17 .* drop it\. {advice}\.$"):
        model = jm.fit(X, np.where(np.arange(600) == 17, 99_999, y), effort=0.1)
    assert "log-like" in repr(model)


@pytest.mark.slow
def test_a_rare_amount_that_is_added_to_any_row_is_not_taken_for_a_factor():
    y = np.exp(0.8 * X_NEW[:, 0] + 0.2 * NOISE_NEW) + 15 * (np.arange(2000) % 12 == 0)
    model, x = jm.fit(X_NEW, y, effort=0.1), np.outer([-1, 1], [1, 0, 0])
    assert "log-like" in repr(model)
    small, large = jm.quantile(model, x, 0.96)
    assert large / small < 2  # it is 1.1, and would be 5 for a factor


@pytest.mark.parametrize(
    ("residuals", "count"),
    [
        (0.3 * NOISE + 5 * (np.arange(600) < 6), 6),
        (0.3 * NOISE - 5 * (np.arange(600) < 6), 0),
        (0.1 * NOISE + 1 * (np.arange(600) < 6), 0),
        (0.3 * NOISE + 9 * (np.arange(600) < 4), 0),
        (NOISE, 0),
        (np.r_[[5.0] * 6, [1.6] * 8, 0.3 * NOISE[14:]], 6),
    ],
    ids=["far larger", "far smaller", "little of the mean", "slips", "lognormal", "a noisy group"],
)
def test_only_rows_that_carry_the_mean_are_far(residuals, count):
    sides = far_sides(Warp(0.0, 1.0), np.sinh(12 + residuals), residuals, np.ones(600))
    assert np.count_nonzero(sides) == count


@pytest.mark.slow
def test_the_networks_overrule_a_warp_that_only_the_ridge_needed():
    y = (X[:, 0] + X[:, 1]) ** 2 * (1 + 0.02 * NOISE)
    assert is_warped(y) == [True]
    assert "log-like" not in repr(jm.fit(X, y))


@pytest.mark.slow
@pytest.mark.parametrize(
    "peaks",
    [
        lambda x: 10 * (x[:, 0] > 1.3),
        lambda x: 10 * (x[:, 0] > 1.75),
        lambda x: 10 * (x[:, 0] > 0.5) * (x[:, 1] > 0.5),
        lambda x: 1 + 10 * np.exp(-2 * x[:, 0] ** 2 - 2 * x[:, 1] ** 2),
    ],
    ids=["a step", "a late step", "a corner", "a bump on a baseline"],
)
def test_rare_peaks_with_even_noise_keep_their_own_scale(peaks):
    y = peaks(X) + 0.25 * NOISE
    assert is_warped(y) == [True]
    assert "log-like" not in repr(jm.fit(X, y))


@pytest.mark.parametrize("rare", [0, 10])
def test_blurred_large_rows_count_against_a_warp_where_rare_amounts_make_the_noise_even(rare):
    means, amounts = np.linspace(1, 10, 600), rare * (np.arange(600) % 20 == 0)
    own, warped = (np.where(means > 8, *sds) * NOISE for sds in [(0.6, 0.1), (1, 0.02)])
    assert _is_closer(means + amounts, own - amounts, warped - amounts) == bool(rare)


@pytest.mark.slow
def test_a_few_large_rows_are_not_given_up_for_the_detail_of_the_small_ones():
    def truth(x):
        return x[:, 2] + 100 * (1 + np.sin(3 * x[:, 1])) * (x[:, 0] > 1.3)

    y = truth(X) + 0.1 * NOISE
    assert is_warped(y) == [True]
    assert np.std(jm.predict(jm.fit(X, y), X_NEW) - truth(X_NEW)) < 0.5 * np.std(truth(X_NEW))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 5])
def test_noise_that_grows_from_a_floor_keeps_the_warp(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(600, 3))
    factor, floor = 0.3 * rng.normal(size=(2, 600))
    assert "log-like" in repr(jm.fit(x, np.exp(x @ [1.2, 0.5, 0] + factor) + floor))


@pytest.mark.slow
def test_growth_that_levels_off_is_not_forecast_as_a_rate():
    months = np.arange(192)
    table = pd.DataFrame({"date": pd.date_range("2000", periods=192, freq="MS")})
    table["y"] = 1000 / (1 + np.exp((90 - months) / 15)) * np.exp(0.05 * NOISE[:192])
    with warnings.catch_warnings(action="ignore"):  # no backtest could foresee the bend
        model = jm.fit(table, "y", splits=jm.time_folds(192, 5), effort=0.1)
    assert "log-like" not in repr(model)


@pytest.fixture(scope="module")
def model():
    return jm.fit(X, Y, effort=0.3)


def test_small_and_large_rows_are_predicted_and_covered_alike(model):
    assert "log-like" in repr(model)
    assert not model.out_of_fold.warnings  # though a few rows hold most of the squared error
    (lower, upper), means = jm.interval(model, X_NEW), jm.predict(model, X_NEW)
    covered, truth = (lower < Y_NEW) & (upper > Y_NEW), np.exp(log_median(X_NEW) + 0.7**2 / 2)
    for third in np.array_split(np.argsort(truth), 3):
        assert covered[third].mean() == pytest.approx(0.9, abs=0.05)
        assert np.median((means / truth)[third]) == pytest.approx(1, abs=0.12)  # a median has 0.78
    assert model.out_of_fold.coverage == pytest.approx(covered.mean(), abs=0.04)
    best = stats.lognorm(0.7, scale=np.exp(log_median(X_NEW))).logpdf(Y_NEW).mean()
    assert jm.log_prob(model, X_NEW, Y_NEW).mean() == pytest.approx(best, abs=0.06)


def test_every_question_is_answered_in_the_users_units(model):
    x = X_NEW[:5] / 2
    means, draws = jm.predict(model, x), jm.sample(model, x, 20_000)
    assert_close(draws.mean(axis=0) / means, np.ones(5), 0.04)
    assert_close(model.weights @ jm.predict_members(model, x) / means, np.ones(5))
    assert_close(jax.jit(jm.predict)(model, x) / means, np.ones(5), 1e-3)
    assert_close(jax.jit(jm.as_function(model))(x) / means, np.ones(5), 1e-3)
    assert jm.predict(model, x[:1])[0] == pytest.approx(means[0], rel=1e-4)
    errors = model.out_of_fold.predictions - Y
    assert model.out_of_fold.error == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert jm.importance(model, X, Y).out_of_fold
    effect = jm.effect(model, X[:100], 0)
    assert (effect.lower > 0).all()
    assert (np.diff(effect.mean) > 0).all()


def test_a_row_has_one_mean_however_many_come_with_it():
    sds = 0.2 + abs(X[:, 1] * X[:, 2]).clip(0, 1)
    model = jm.fit(X, np.exp(log_median(X) + sds * NOISE), effort=0.3)
    assert len(model._stacks.parts) > 1  # so the noise's networks run with the members
    apart = jax.jit(jm.predict)(model, X_NEW[:4])  # where they do not
    for rows in 1, 3, 300, 4500:
        means = jm.predict(model, np.resize(X_NEW, (rows, 3)))
        assert_close(means[:4] / apart[:rows], np.ones(min(rows, 4)), 1e-4)
    assert_close(means[4000:] / means[:500], np.ones(500))


def test_the_mean_has_the_slope_of_its_finite_differences(model):
    x, step = X_NEW[:6] / 2, np.array([0.01, 0, 0])
    slopes = jax.jit(jax.grad(lambda x: jnp.log(jm.as_function(model)(x)).sum()))(x)[:, 0]
    above, below = (np.log(jm.predict(model, x + sign * step)) for sign in (1, -1))
    assert_close(slopes, (above - below) / 0.02, 0.02)


def test_an_offset_is_refused(model):
    with pytest.raises(ValueError, match="Add it to the results"):
        jm.predict(model, X, offset=1.0)


def test_it_is_saved_and_pickled(model, tmp_path):
    jm.save(model, tmp_path / "model.npz")
    for again in (jm.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert (jm.predict(again, X_NEW[:50]) == jm.predict(model, X_NEW[:50])).all()


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0.02, -0.04])
def test_a_forecast_goes_on_growing_or_shrinking_by_its_rate(rate):
    level = 500 * np.exp(rate * np.arange(240))
    table = pd.DataFrame({"date": pd.date_range("2000", periods=240, freq="MS")})
    table["y"] = level * np.exp(0.1 * NOISE[:240])
    model = jm.fit(table[:180], "y", splits=jm.time_folds(180, 4), effort=0.2)
    assert_close(jm.predict(model, table[180:]) / level[180:], np.ones(60), 0.25)
    assert (jm.quantile(model, table[180:], 0.001) > 0).all()
