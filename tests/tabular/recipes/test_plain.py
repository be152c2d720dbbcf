"""The lecture's ensemble, and what is predicted from it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from support import (
    assert_close,
    compilations,
    may_learn_nothing,
    numpy_forward,
    stops_short,
    train_sine,
)

import jaxmlp as jm

X, Y = jm.noisy_sine(0)
TEST = jm.noisy_sine(1, 2000)


def fit(x=X, y=Y, **options):
    return jm.fit(x, y, **{"hidden": (3,), "steps": 1500, "folds": 4} | options)


@pytest.fixture(scope="module")
def ensemble():
    return fit()


def test_it_averages_networks_of_scaled_inputs(ensemble):
    for rows in (1, 32_769, 65_537):
        x = np.linspace(0, 1, rows)[:, None]
        members = [
            numpy_forward(net, (x - X.mean()) / X.std())[:, 0] * Y.std() + Y.mean()
            for net in ensemble.networks
        ]
        assert_close(jm.predict_members(ensemble, x), members)
        assert_close(jm.predict(ensemble, x), np.mean(members, axis=0))
    assert jm.predict(ensemble, X[:0]).shape == (0,)


@stops_short
def test_few_programs_for_many_row_counts_and_none_for_a_second_fit(ensemble):
    with compilations() as names:
        for rows in range(1, 6000, 30):
            jm.predict(ensemble, np.zeros(rows))
    assert len(names) <= 2
    with compilations() as names:
        fit(*jm.noisy_sine(5), key=3, optimizer=jm.adam(0.02), penalty=0.1, steps=40)
    assert names == []


@stops_short
def test_out_of_fold_rows_come_from_the_member_that_held_them_out():
    splits = jm.folds(3, 100, 4)
    ensemble = fit(folds=None, splits=splits)
    expected = np.sum(jm.predict_members(ensemble, X) * splits.validation, axis=0)
    assert_close(ensemble.out_of_fold.predictions, expected)
    assert ensemble.out_of_fold.error == pytest.approx(
        np.sqrt(np.mean((expected - Y) ** 2)), rel=1e-4
    )
    small_table = 1.1**2
    ratio = np.mean(sum(jm.uncertainty(ensemble, X))) / ensemble.out_of_fold.error**2
    assert 1 < ratio < small_table


@pytest.mark.parametrize(
    ("likelihood", "noise"),
    [(jm.Gaussian(sd=0.2), stats.norm(scale=0.2)), (jm.StudentT(3.0, 0.2), stats.t(3, scale=0.2))],
)
def test_a_given_noise_is_kept_and_the_mixture_is_scipys(likelihood, noise):
    ensemble = fit(likelihood=likelihood)
    members = jm.predict_members(ensemble, X)
    assert_close(jm.log_prob(ensemble, X, Y), np.log(noise.pdf(Y - members).mean(axis=0)))
    lower, upper = jm.interval(ensemble, X, 0.8)
    assert_close(
        [noise.cdf(end - members).mean(axis=0) for end in (lower, upper)],
        np.outer([0.1, 0.9], np.ones(100)),
    )
    assert_close(
        tuple(jm.uncertainty(ensemble, X)), (np.full(100, noise.var()), members.var(axis=0)), 1e-5
    )
    draws = jm.sample(ensemble, X, 500)
    assert np.mean((lower < draws) & (draws < upper)) == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize("factor", [1e6, 1e-6])
def test_results_follow_the_units(ensemble, factor):
    scaled = fit(X + 1e9, Y * factor)
    assert_close(jm.predict(scaled, X + 1e9) / factor, jm.predict(ensemble, X), 5e-3)
    assert_close(
        jm.log_prob(scaled, X + 1e9, Y * factor).mean() + np.log(factor),
        jm.log_prob(ensemble, X, Y).mean(),
        5e-3,
    )


def test_a_column_of_y_comes_back_as_a_column(ensemble):
    predictions = jm.predict(fit(y=Y[:, None]), X)
    assert predictions.shape == (100, 1)
    assert_close(predictions[:, 0], jm.predict(ensemble, X), 0)


@stops_short
def test_constants(ensemble):
    padded = fit(np.c_[X, np.full(100, 0.1)])
    assert_close(jm.predict(padded, np.c_[X, 1e6 * X]), jm.predict(ensemble, X), 0)
    flat = fit(y=np.full(100, 0.3))
    assert_close(np.array(jm.interval(flat, X)), np.full((2, 100), 0.3), 1e-6)
    assert np.isfinite(jm.log_prob(flat, X, np.full(100, 0.3))).all()


@stops_short
def test_words_come_back_and_probabilities_are_averaged():
    labels = np.array(["low", "high"] * 49 + ["low", "odd"])
    x = X + (labels == "high")[:, None]
    with pytest.warns(UserWarning, match="rarest class has 1"):
        ensemble = fit(x, labels, folds=5)
    assert ensemble.classes.tolist() == ["high", "low", "odd"]
    members = [
        special.softmax(numpy_forward(net, (x - x.mean()) / x.std()), axis=1)
        for net in ensemble.networks
    ]
    assert_close(jm.predict_proba(ensemble, x), np.mean(members, axis=0))
    assert_close(jm.as_function(ensemble)(jnp.asarray(x)), np.mean(members, axis=0))
    assert np.mean(jm.predict(ensemble, x) == labels) > 0.9
    assert np.mean(jm.sample(ensemble, x, 20) == labels) > 0.8
    assert_close(sum(jm.uncertainty(ensemble, x)), stats.entropy(np.mean(members, axis=0), axis=1))
    with pytest.raises(ValueError, match="'new'"):
        jm.log_prob(ensemble, x[:1], ["new"])
    with pytest.raises(ValueError, match="predict_proba"):
        jm.interval(ensemble, x)


@stops_short
def test_multilabel():
    y = np.c_[X > 0.3, X > 0.7]
    ensemble = fit(y=y)
    assert jm.predict(ensemble, X).dtype == bool
    assert np.mean(jm.predict(ensemble, X) == y) > 0.95
    assert jm.predict_proba(ensemble, X).shape == (100, 2)


def test_two_targets_of_different_scales_with_gaps():
    y = np.c_[Y, 1000 * (X[:, 0] + jm.noisy_sine(0)[1] - np.sin(4 * X[:, 0]))]
    y[::5, 1] = np.nan
    ensemble = fit(y=y, hidden=(6,))
    assert_close(np.sqrt(sum(jm.uncertainty(ensemble, X)).mean(axis=0)) / [0.1, 100], [1, 1], 0.15)
    assert np.abs(jm.predict(ensemble, X)[::5, 1] - 1000 * X[::5, 0]).mean() < 50
    assert np.isfinite(jm.log_prob(ensemble, X, y)).all()


def test_counts_with_exposure():
    rng = np.random.default_rng(0)
    exposure = rng.uniform(1, 30, 100)
    ensemble = fit(
        y=rng.poisson(exposure * np.exp(X[:, 0])), likelihood="poisson", offset=np.log(exposure)
    )
    offset = np.full(100, np.log(3))
    assert_close(jm.predict(ensemble, X, offset=offset), 3 * np.exp(X[:, 0]), 0.12)
    assert_close(jm.as_function(ensemble)(X, offset), jm.predict(ensemble, X, offset=offset))
    rates, counts = jm.predict_members(ensemble, X, offset=offset), np.arange(40)[:, None, None]
    cdf = stats.poisson.cdf(counts, rates).mean(axis=1)
    assert_close(
        jm.quantile(ensemble, X, [0.01, 0.9], offset=offset),
        [(cdf < p).sum(axis=0) for p in (0.01, 0.9)],
        0,
    )
    with pytest.raises(ValueError, match="pass offset"):
        jm.predict(ensemble, X)


@pytest.mark.filterwarnings("ignore:The errors are lopsided")
@may_learn_nothing
def test_student_t_shrugs_off_outliers():
    y = Y + 8 * (np.arange(100) % 10 == 0)
    errors = [
        np.abs(jm.predict(fit(y=y, likelihood=name), X) - np.sin(4 * X[:, 0])).mean()
        for name in ("studentt", "gaussian")
    ]
    assert errors[0] < 0.06 < 0.4 < errors[1]


def test_heteroscedastic_networks_widen_their_intervals():
    y = np.random.default_rng(0).normal(size=100) * (0.1 + X[:, 0])
    lower, upper = jm.interval(fit(y=y, likelihood="heteroscedastic"), [0.1, 0.9])
    assert upper[1] - lower[1] > 2 * (upper[0] - lower[0])


def test_an_own_likelihood():
    class Laplace(jm.Likelihood):
        def loss(self, f, y):
            return 10 * abs(y - f)

        def constant(self, y):
            return np.log(0.2)

    ensemble = fit(likelihood=Laplace())
    expected = stats.laplace.pdf(Y, jm.predict_members(ensemble, X), 0.1).mean(axis=0)
    assert_close(jm.log_prob(ensemble, X, Y), np.log(expected))


@may_learn_nothing
@stops_short
def test_groups_keep_near_duplicates_from_flattering():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(20), 10)
    x, y = (
        rng.normal(size=(20, 5))[groups] + 0.01 * rng.normal(size=(200, 5)),
        rng.normal(size=20)[groups],
    )
    assert fit(x, y, hidden=(10,)).out_of_fold.error < 0.2
    assert fit(x, y, hidden=(10,), groups=groups).out_of_fold.error > 0.6


@stops_short
def test_time_folds_and_a_validation_set():
    in_time = fit(folds=None, splits=jm.time_folds(100, 4))
    assert np.isnan(in_time.out_of_fold.predictions).tolist() == [True] * 20 + [False] * 80
    ensemble = fit(folds=None, validation=TEST, starts=2)
    assert ensemble.out_of_fold.score == pytest.approx(
        jm.log_prob(ensemble, *TEST).mean(), abs=1e-5
    )


def test_divergence():
    with pytest.warns(UserWarning, match="1 member.* diverged"):
        ensemble = fit(optimizer=jm.gradient_descent(jm.per_member([0.1, 0.1, 300, 0.1])))
    assert len(ensemble) == 3
    assert np.isfinite(jm.log_prob(ensemble, X, Y)).all()
    with pytest.raises(FloatingPointError, match="step size"):
        fit(optimizer=jm.gradient_descent(300))


def test_a_run_becomes_an_ensemble():
    run = train_sine(8, jm.adam(), splits=jm.folds(0, 100, 4), steps=5000)
    ensemble = jm.as_ensemble(run, X, Y)
    assert_close(jm.predict(ensemble, X), jm.apply(run.best, X)[..., 0].mean(axis=0))
    lower, upper = jm.interval(ensemble, TEST[0])
    assert np.mean((lower < TEST[1]) & (TEST[1] < upper)) == pytest.approx(0.9, abs=0.06)
    assert jm.as_ensemble(train_sine(), X, Y).out_of_fold is None
    with pytest.raises(ValueError, match="trained on 100 cases"):
        jm.as_ensemble(run, *TEST)


def test_as_function_works_under_jit_and_vmap(ensemble):
    function = jm.as_function(ensemble)
    assert_close(jax.jit(jax.vmap(lambda row: function(row[None])[0]))(X), jm.predict(ensemble, X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": np.arange(100) % 3}, 'likelihood="categorical", "ordinal", "measurement" or'),
        ({"y": np.arange(100) % 3, "likelihood": "bernoulli"}, "y holds 0, 1, 2"),
        ({"y": np.arange(100) - 1, "likelihood": "poisson"}, "y holds -1"),
        ({"y": ["a"] * 100}, "only one class"),
        ({"y": Y[1:]}, "one row per row of x"),
        ({"y": np.r_[np.inf, Y[1:]]}, "y holds inf"),
        ({"x": np.c_[X, np.r_[np.inf, Y[1:]]]}, "Column '1' of x holds inf"),
        ({"hidden": 20}, r"such as \(20,\)"),
        ({"hidden": None}, "steps needs hidden"),
        ({"effort": 2}, "effort is for the default"),
        ({"splits": jm.folds(0, 100, 4)}, "Pass either"),
        ({"folds": 101}, "fewer folds"),
        ({"hidden": (10**5, 10**5), "starts": 100}, "GB"),
    ],
)
def test_bad_arguments_are_refused_before_compiling(options, message):
    with compilations() as names, pytest.raises((ValueError, MemoryError), match=message):
        fit(**options)
    assert names == []
