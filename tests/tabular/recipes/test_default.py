import warnings
from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats
from sklearn.linear_model import LassoCV
from support import assert_close, may_learn_nothing

import jaxmlp as jm
from jaxmlp._util import programs
from jaxmlp.ensemble import member_outputs
from jaxmlp.runtime import supervisor
from jaxmlp.tabular.calibrate import for_new_cases
from jaxmlp.tabular.recipes.default import bags
from jaxmlp.tabular.recipes.default import fit as recipe
from jaxmlp.tabular.recipes.default.bags import Trainer


def table(key, cases):
    """Arrays, the mean, a noise sd that varies, and standard normal draws."""
    rng = np.random.default_rng(key)
    x = rng.uniform(-1, 1, (cases, 3))
    return (
        x,
        np.sin(3 * x[:, 0]) + x[:, 0] * x[:, 1],
        0.2 * np.exp(1.5 * x[:, 1]),
        rng.normal(size=cases),
    )


X, MEAN, SD, NOISE = table(0, 600)
X_TEST, MEAN_TEST, SD_TEST, NOISE_TEST = table(1, 3000)
Y, Y_TEST = MEAN + SD * NOISE, MEAN_TEST + SD_TEST * NOISE_TEST


@pytest.fixture(scope="module")
def ensemble():
    return jm.fit(X, Y, effort=0.5)


def test_it_nearly_matches_the_true_model(ensemble):
    truth = stats.norm.logpdf(Y_TEST, MEAN_TEST, SD_TEST).mean()
    score = jm.log_prob(ensemble, X_TEST, Y_TEST).mean()
    constant_noise = stats.norm.logpdf(Y_TEST, MEAN_TEST, np.std(Y_TEST - MEAN_TEST)).mean()
    assert truth - score < (truth - constant_noise) / 3
    assert ensemble.out_of_fold.score == pytest.approx(score, abs=0.15)
    assert jm.importance(ensemble, X, Y).columns == ("0", "1", "2")
    assert ensemble.run is None


@pytest.mark.parametrize("noisy", [True, False])
def test_each_half_of_the_rows_is_covered(ensemble, noisy):
    (lower, upper), half = jm.interval(ensemble, X_TEST), (X_TEST[:, 1] > 0) == noisy
    assert np.mean(((lower < Y_TEST) & (upper > Y_TEST))[half]) == pytest.approx(0.9, abs=0.045)


@may_learn_nothing
def test_another_small_table_shares_the_programs(ensemble):
    before = programs._slot.cache_info().misses
    x = np.random.default_rng(0).normal(size=(1400, 11))
    jm.fit(x, x[:, 0], effort=0.05)
    assert programs._slot.cache_info().misses == before


@pytest.mark.filterwarnings("ignore:Most values are unlike")
def test_intervals_widen_past_the_range_of_an_input_that_matters(ensemble):
    x = X_TEST[:200] * [0, 0.5, 0.5] + [2, 0, 0]
    lower, upper = jm.interval(ensemble, x)
    truth = np.sin(3 * x[:, 0]) + x[:, 0] * x[:, 1]
    assert np.mean((lower < truth) & (truth < upper)) > 0.9
    idle_lower, idle_upper = jm.interval(ensemble, x[:, ::-1])
    assert np.mean(upper - lower) > 2 * np.mean(idle_upper - idle_lower)


@pytest.mark.parametrize("x", [X_TEST[:1], np.array([[1.5, 0, 0]])])
def test_density_quantiles_samples_and_variance_agree(ensemble, x):
    grid = np.linspace(-40, 40, 40_001)
    density = np.exp(jm.log_prob(ensemble, np.repeat(x, len(grid), axis=0), grid))
    cdf, mean = integrate.cumulative_trapezoid(density, grid, initial=0), jm.predict(ensemble, x)
    assert_close(
        np.interp(jm.quantile(ensemble, x, [0.05, 0.6])[:, 0], grid, cdf), [0.05, 0.6], 1e-3
    )
    variance = np.trapezoid((grid - mean) ** 2 * density, grid)
    assert sum(jm.uncertainty(ensemble, x))[0] == pytest.approx(variance, rel=0.02)
    assert (
        stats.kstest(jm.sample(ensemble, x, 3000)[:, 0], lambda v: np.interp(v, grid, cdf)).pvalue
        > 0.01
    )
    assert_close(ensemble.weights @ jm.predict_members(ensemble, x), mean)


def test_as_function_is_predict_and_differentiable(ensemble):
    function, x = jm.as_function(ensemble), X_TEST[:20]
    assert_close(jax.jit(function)(x), jm.predict(ensemble, x), 1e-4)
    with jax.enable_x64(True):
        gradient = jax.grad(lambda x: function(x).sum())(jnp.asarray(x))
        differences = [(function(x + h) - function(x - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    assert_close(gradient, np.transpose(differences))


def test_constant_noise_stays_constant():
    noise, disagreement = jm.uncertainty(jm.fit(X, MEAN + 0.2 * NOISE, effort=0.3), X_TEST)
    least, most = np.sqrt(np.quantile(noise + disagreement, [0.05, 0.85]))  # the rest lie far out
    assert most < 1.05 * least
    assert np.sqrt(np.median(noise)) == pytest.approx(0.2, rel=0.15)


@pytest.mark.slow
def test_the_key_decides_the_result():
    first, again, other = (jm.predict(jm.fit(X, Y, effort=0.05, key=key), X) for key in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize("seconds", [1e-3, 0.5])
@may_learn_nothing
def test_a_time_limit_still_gives_calibrated_intervals(ensemble, seconds):
    limited = jm.fit(X, Y, time_limit=seconds, effort=10_000)
    assert "cut short" in repr(limited)
    lower, upper = jm.interval(limited, X_TEST)
    assert np.mean((lower < Y_TEST) & (upper > Y_TEST)) == pytest.approx(0.9, abs=0.07)


@pytest.fixture(scope="module")
def coverage_from_32_rows():
    covered = []
    for key, rows in enumerate(np.arange(128).reshape(4, 32)):
        small = jm.fit(X[rows], (MEAN + 0.5 * NOISE)[rows], effort=0.2, key=key)
        lower, upper = jm.interval(small, X_TEST[:200])
        y = (MEAN_TEST + 0.5 * NOISE_TEST)[:200]
        covered.append((lower < y) & (y < upper))
    return np.mean(covered)


@pytest.mark.slow
def test_intervals_from_a_few_rows_allow_for_choosing_on_them(coverage_from_32_rows):
    assert coverage_from_32_rows >= 0.83


def test_intervals_from_a_few_rows_are_not_too_wide(coverage_from_32_rows):
    assert coverage_from_32_rows <= 0.97


@pytest.mark.slow
def test_class_probabilities_are_near_the_truth():
    def chances(mean):
        return special.softmax(np.c_[2 * mean, -mean, 0 * mean], axis=1)

    uniform = np.random.default_rng(0).uniform(size=(600, 1))
    labels = np.array(["a", "b", "c"])[(uniform > chances(MEAN).cumsum(axis=1)).sum(axis=1)]
    ensemble = jm.fit(X, labels, effort=0.3)
    assert np.abs(jm.predict_proba(ensemble, X_TEST) - chances(MEAN_TEST)).mean() < 0.06
    assert_close(jm.as_function(ensemble)(X), jm.predict_proba(ensemble, X))


@may_learn_nothing
def test_bags_are_temperature_scaled_and_scored_as_they_predict(monkeypatch):
    blends, halving = [], recipe.successive_halving
    monkeypatch.setattr(
        recipe, "successive_halving", lambda *given: blends.append(halving(*given)) or blends[0]
    )
    labels, splits = np.digitize(NOISE[:120], [-0.4, 0.4]), jm.folds(0, 120, 8)
    jm.fit(X[:120], np.array(["a", "b", "c"])[labels], effort=0.3, splits=splits)
    (blend,) = blends
    held = splits.validation[0] > 0
    for bag, f in zip(blend.bags, blend.f):
        assert_close(jax.jit(jm.apply)(bag.members[0], blend.data.x)[held], f[held], 1e-3)
        scores = special.log_softmax(f, axis=1)[np.arange(120), labels]
        assert scores.mean() > np.log(1 / 3) - 0.7  # the labels are noise, which some have learned


def test_several_targets_with_gaps_weights_and_a_validation_set():
    y = np.c_[Y, np.where(np.arange(600) % 5, 1000 * MEAN + 100 * NOISE, np.nan)]
    ensemble = jm.fit(
        X[:400], y[:400], validation=(X[400:], y[400:]), sample_weight=np.full(400, 2.0), effort=0.3
    )
    errors = jm.predict(ensemble, X_TEST) - np.c_[MEAN_TEST, 1000 * MEAN_TEST]
    assert (errors.std(axis=0) < [0.2, 100]).all()


def test_tiny_and_constant_tables():
    ensemble = jm.fit(np.ones((4, 1)), np.full(4, 2.5), effort=0.05)
    assert_close(jm.interval(ensemble, [[7.0]]), (np.array([2.5]),) * 2)


def test_student_t_ignores_outliers():
    y = MEAN + 0.1 * NOISE + 5 * (np.arange(600) % 20 == 0)  # they move the mean by 0.25
    with pytest.warns(UserWarning, match="too low. Outliers on one side"):
        ensemble = jm.fit(X, y, likelihood=jm.StudentT(), effort=0.3)
    assert np.sqrt(np.mean((jm.predict(ensemble, X_TEST) - MEAN_TEST) ** 2)) < 0.1


@pytest.mark.slow
@may_learn_nothing
def test_rare_levels_count_and_random_ones_do_not(tmp_path):
    rng = np.random.default_rng(0)
    levels, effects = rng.integers(0, 150, 3000), rng.normal(size=150)
    x, y = np.c_[levels, X_TEST[:, 0]], effects[levels] + X_TEST[:, 0] + 0.5 * NOISE_TEST
    design = np.c_[np.eye(150)[levels], x[:, 1]]
    known = design[:1500]
    ridge = design @ np.linalg.solve(known.T @ known + 0.25 * np.eye(151), known.T @ y[:1500])

    ensemble = jm.fit(x[:1500], y[:1500], categorical=[0], effort=0.2)
    predictions = jm.predict(ensemble, x)
    assert np.std((predictions - y)[1500:]) < 1.1 * np.std((ridge - y)[1500:])
    assert_close(jax.jit(jm.predict)(ensemble, x), predictions, 1e-4)
    jm.save(ensemble, tmp_path / "levels.npz")
    assert (jm.predict(jm.load(tmp_path / "levels.npz"), x) == predictions).all()

    ids = np.c_[rng.integers(0, 750, 1500), x[:1500, 1]]
    noise = NOISE_TEST[:1500]
    assert jm.fit(ids, noise, categorical=[0], effort=0.2).out_of_fold.error > 0.99 * noise.std()


def test_a_few_inputs_are_found_among_many():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1040, 30))
    y = x[:, 0] - x[:, 1] + 0.3 * rng.normal(size=1040)
    ensemble = jm.fit(x[:40], y[:40], effort=0.1)
    lasso = LassoCV().fit(x[:40], y[:40]).predict(x)
    assert np.std((jm.predict(ensemble, x) - y)[40:]) < 1.25 * np.std((lasso - y)[40:])


@pytest.fixture
def stages(monkeypatch):
    """The names of those that train, in order."""
    names, train = [], Trainer.train

    def recorded(self, data, plan, stage, *starts):
        names.append(stage)
        return train(self, data, plan, stage, *starts)

    monkeypatch.setattr(Trainer, "train", recorded)
    return names


def test_a_noisy_table_trains_no_longer(stages):
    jm.fit(X, MEAN + NOISE, effort=0.3)
    assert not any("as long" in stage for stage in stages)


@pytest.mark.slow
def test_a_clean_table_trains_on_and_gains_by_it_with_no_more_members(stages, monkeypatch):
    def error(model):
        return np.std(jm.predict(model, X_TEST) - MEAN_TEST)

    longer = jm.fit(X, MEAN, effort=0.3)
    assert "training 8 times as long" in stages
    monkeypatch.setattr(recipe, "trained_longer", lambda blend, trainer: blend)
    shorter = jm.fit(X, MEAN, effort=0.3)
    assert error(longer) < 0.6 * error(shorter)
    assert len(longer) <= len(shorter)


@pytest.mark.slow
def test_longer_bags_that_win_take_the_places_of_others(stages, monkeypatch):
    y = MEAN + (X[:, 2] > 0) * X[:, 1]  # at a step, the short bags stay useful too
    longer = jm.fit(X, y, effort=0.3)
    assert "training 8 times as long" in stages
    monkeypatch.setattr(recipe, "trained_longer", lambda blend, trainer: blend)
    assert len(longer) <= len(jm.fit(X, y, effort=0.3))


def test_members_that_interpolate_do_not_narrow_the_noise_without_limit(monkeypatch):
    def as_if_interpolated(model, data, *others):
        means = np.average(member_outputs(model._members, data.x), 0, model.weights)
        found.extend([model, for_new_cases(model, replace(data, y=means), *others)])
        return model

    found = []
    monkeypatch.setattr(recipe, "for_new_cases", as_if_interpolated)
    jm.fit(X, Y, effort=0.1)
    before, after = (np.ptp(jm.interval(model, X), axis=0) for model in found)
    assert np.median(before / after) == pytest.approx(np.sqrt(1 + 1.5 * 0.4), abs=0.01)


def test_a_bag_whose_trial_is_cut_short_leaves_time_to_finish_it(stages, monkeypatch):
    """On a clock that only training moves, the trial alone would take all the time."""
    now, train = [0.0], Trainer.train

    def timed(self, data, plan, stage, *starts):
        run = train(self, data, plan, stage, *starts)
        now[0] += self.supervisor.seconds_left() if stage == "racing" else 0
        return run

    monkeypatch.setattr(Trainer, "train", timed)
    monkeypatch.setattr(supervisor, "time", SimpleNamespace(monotonic=lambda: now[0]))
    jm.fit(X, Y, effort=0.1, time_limit=1000)
    assert "finishing the best" in stages


def test_a_huge_effort_is_checked_as_often_as_a_time_limit_needs(monkeypatch):
    intervals, schedule = [], bags.schedule

    def recorded(problem, *others):
        intervals.append(problem.limits.check_every)
        return schedule(problem, *others)

    monkeypatch.setattr(bags, "schedule", recorded)
    with warnings.catch_warnings(action="ignore"):  # how much it learns depends on the clock
        jm.fit(X, Y, effort=1e6, time_limit=1)
    assert all(interval <= 200 for interval in intervals)


@pytest.mark.parametrize("factor", [4, 1])
def test_a_small_group_gets_its_own_noise_only_if_it_has_one(factor):
    def rows(x, mean):
        site = np.arange(len(x)) % 10
        return np.c_[x, site], site == 0, mean

    # Each site gets the same normal scores, so that its noise is what it is meant to be.
    scores = np.tile(special.ndtri(np.arange(0.5, 60) / 60)[:, None], 10)
    noise = np.random.default_rng(1).permuted(scores, axis=0).ravel()
    x, group, mean = rows(X, MEAN)
    model = jm.fit(x, mean + 0.3 * noise * factor**group, categorical=[3], effort=0.3)
    assert (model._steps[0].sparse_networks is None) == (factor == 1)
    x, group, mean = rows(X_TEST, MEAN_TEST)
    (lower, upper), y = jm.interval(model, x), mean + 0.3 * NOISE_TEST * factor**group
    covered = (lower < y) & (y < upper)
    assert 0.85 < covered[group].mean() < 0.95
    assert 0.85 < covered[~group].mean() < 0.95


@pytest.mark.slow
@pytest.mark.parametrize(
    "curve", [np.log, lambda x: x / (x + 30), lambda x: x / 50 + np.sin(x / 60)]
)
@pytest.mark.filterwarnings("ignore:Most values are unlike")
def test_a_rising_curve_goes_on_rising_past_the_rows(curve):
    x = np.arange(1.0, 401)
    model = jm.fit(x[:, None], curve(x) + 0.002 * NOISE[:400], effort=0.5)
    assert (np.diff(jm.predict(model, np.linspace(400, 1200, 30)[:, None])) > 0).all()


def test_class_probabilities_fade_past_the_range_of_an_input_that_matters():
    model = jm.fit(X, 4 * X[:, 0] + NOISE > 0, effort=0.1)
    edge, beyond, idle = jm.predict_proba(model, [[0.9, 0, 0], [30, 0, 0], [0.9, 0, 2]])[:, 1]
    assert 0.5 < beyond < 0.95 < min(edge, idle)
