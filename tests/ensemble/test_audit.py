"""A fit checks itself out of fold."""

import numpy as np
import pytest
from scipy import optimize, stats
from simulated import METHODS, NOISE, X_TEST, X, Y, clean, covered, fit, inputs, truth, width
from support import assert_close, may_learn_nothing, stops_short

import jaxmlp as jm
from jaxmlp.ensemble.noise import Validation, fit_temperature
from jaxmlp.tabular.calibrate.learned_noise import fit_noise

RNG = np.random.default_rng(0)
RATE = np.exp(2.5 + 0.6 * X[:, 0])
COUNTS, OVERDISPERSED = RNG.poisson(RATE), RNG.negative_binomial(2, 2 / (2 + RATE))


def only_warning(ensemble):
    (warning,) = ensemble.out_of_fold.warnings
    assert warning in repr(ensemble)
    return warning


@pytest.mark.parametrize("method", METHODS)
def test_a_clean_table_gives_no_warning_and_true_figures(method):
    scores = clean(method).out_of_fold
    assert scores.warnings == ()
    assert scores.coverage == pytest.approx(0.9, abs=0.04)
    assert scores.constant_error == pytest.approx(Y.std())
    constant = stats.norm.logpdf(Y, Y.mean(), Y.std()).mean()
    if (
        method == "default"
    ):  # whose constant has a learned shape too, which nothing can beat by much
        assert constant < scores.constant_score < 0.05 - stats.differential_entropy(Y)
    else:
        assert scores.constant_score == pytest.approx(constant, abs=0.01)


def test_counts_that_vary_too_much_for_poisson():
    assert fit(COUNTS, likelihood="poisson").out_of_fold.warnings == ()
    ensemble = fit(OVERDISPERSED, likelihood="poisson")
    lower, upper = stats.poisson.interval(0.9, ensemble.out_of_fold.predictions)
    coverage = np.mean((lower <= OVERDISPERSED) & (upper >= OVERDISPERSED))
    assert ensemble.out_of_fold.coverage == pytest.approx(coverage)
    assert f"cover only {coverage:.0%}" in only_warning(ensemble)
    assert "negative_binomial" in only_warning(ensemble)


def run_with(likelihood, y, weight):
    """Five folds of a linear model that is not trained, and so keeps this `weight`."""
    nets = jm.Network((np.tile([[weight], [0.0]], (5, 1, 1)),), (np.zeros((5, 1)),))
    return jm.train(nets, X, y, likelihood, jm.adam(1e-9), steps=1, splits=jm.folds(0, 300, 5))


@may_learn_nothing
@stops_short
def test_coverage_is_checked_for_a_given_noise_and_for_classes():
    y = X[:, 0] + 0.3 * NOISE
    with pytest.warns(UserWarning, match="cover only 4.%.*Leave out the likelihood's sd"):
        jm.as_ensemble(run_with("gaussian", y, 1.0), X, y, jm.Gaussian(sd=0.1))
    labels = 1.0 * (X[:, 0] + 2 * NOISE > 0)
    with pytest.warns(UserWarning, match="likeliest labels cover only"):
        ensemble = jm.as_ensemble(run_with("bernoulli", labels, 20.0), X, labels)
    assert ensemble.out_of_fold.coverage == pytest.approx(np.mean(labels == (X[:, 0] > 0)))


@pytest.mark.parametrize("method", METHODS)
def test_a_wild_target_is_named_by_its_row(method):
    warning = only_warning(fit(np.where(np.arange(300) == 123, 99999, Y), method=method))
    assert "row 123 " in warning
    assert "99999" in warning
    assert '"studentt"' in warning


def test_a_total_row_several_codes_for_a_gap_and_a_wild_count():
    total = fit(np.r_[Y[:-1], Y[:-1].sum()], np.r_[X[:-1], abs(X[:-1]).sum(axis=0)[None]])
    assert "row 299 " in only_warning(total)
    coded = np.where(np.isin(np.arange(300), [7, 80, 81]), -999, Y)
    weights = np.r_[0, 0, np.ones(300)]  # rows that are left out still count
    ensemble = fit(np.r_[0, 0, coded], np.r_[X[:2], X], sample_weight=weights)
    assert "rows 9, 82, 83 " in only_warning(ensemble)
    count = fit(np.where(np.arange(300) == 5, 99999, COUNTS), likelihood="poisson")
    assert "row 5 " in only_warning(count)


def test_student_t_gives_a_wild_target_no_say():
    ensemble = fit(np.where(np.arange(300) == 123, 99999, Y), likelihood="studentt")
    assert ensemble.out_of_fold.warnings == ()
    ratio = np.median(width(ensemble, X_TEST) / width(clean("hidden"), X_TEST))
    assert ratio == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("method", METHODS)
def test_shuffled_targets_are_no_better_than_a_constant(method):
    shuffled = np.random.default_rng(1).permutation(Y)
    assert "no better than a constant" in only_warning(fit(shuffled, method=method))


def test_an_offset_is_no_credit_to_the_inputs():
    ensemble = fit(COUNTS, likelihood="poisson", exposure=RATE)
    assert "no better than a constant" in only_warning(ensemble)
    constant = stats.poisson.logpmf(COUNTS, RATE * COUNTS.sum() / RATE.sum()).mean()
    assert ensemble.out_of_fold.constant_score == pytest.approx(constant, abs=1e-4)


@pytest.mark.slow
def test_the_units_of_weights_leave_intervals_alone():
    y = truth(X) + 0.1 * np.exp(X[:, 0]) * NOISE
    weights = np.random.default_rng(0).uniform(0.5, 1.5, 300)
    usual, tiny = (
        width(fit(y, method="default", sample_weight=weights / unit), [[-1.2, -1.2], [1.2, 1.2]])
        for unit in (weights.mean(), weights.sum())
    )
    assert usual[1] > 3 * usual[0]
    assert_close(tiny / usual, [1, 1], 0.05)


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_the_units_of_weights_leave_calibration_alone(unit):
    f, alone, weights = X[None, :, :1], np.ones((1, 300)), np.exp(X[:, 1])
    y = X[:, :1] + (np.exp(X[:, 0]) * NOISE)[:, None]
    noises = [
        fit_noise(jm.Gaussian(), Validation(f, alone, y, weights * u), None, None)
        for u in (1, unit)
    ]
    assert_close(*noises, 1e-3)
    found = [
        fit_temperature(jm.Bernoulli(), Validation(f, alone, y > 0, weights * u)) for u in (1, unit)
    ]
    assert_close(*found, 1e-3)


def test_a_small_table_says_that_it_flatters_and_widens_its_intervals():
    shares = []
    for key in range(10):
        x, noise = inputs(key, 25)
        ensemble = fit(truth(x) + 0.5 * noise, x, key=key)
        shares.append(covered(ensemble, X, truth(X) + 0.5 * NOISE))
        spread = np.sqrt(np.mean(sum(jm.uncertainty(ensemble, x))))
        assert spread > 1.1 * ensemble.out_of_fold.error
    assert np.mean(shares) == pytest.approx(0.9, abs=0.04)
    assert "flatter" in repr(ensemble)
    assert "flatter" not in repr(clean("hidden"))


def test_no_better_than_a_constant_names_a_cause_only_on_evidence():
    shuffled = only_warning(fit(np.random.default_rng(1).permutation(Y)))
    assert shuffled.count(". ") == 0
    assert "inputs 1 row(s) further up" in only_warning(fit(np.roll(Y, 1)))
    assert "inputs 2 row(s) further down" in only_warning(fit(np.roll(Y, -2)))
    cut_short = only_warning(fit(method="default", time_limit=1e-9))
    assert "cut short" in cut_short
    assert "out of step" not in cut_short


@pytest.mark.slow
def test_the_constant_is_the_best_one_under_heavy_censoring():
    x, values = np.split(np.random.default_rng(0).normal(size=(300, 2)), 2, axis=1)
    y, censored = np.minimum(values[:, 0], -1.5), values[:, 0] > -1.5

    def loss(point):
        normal = stats.norm(point[0], np.exp(point[1]))
        return -np.where(censored, normal.logsf(y), normal.logpdf(y)).mean()

    with pytest.warns(UserWarning, match="no better than a constant"):
        model = jm.fit(x, y, censored=censored, likelihood="gaussian", hidden=())
    assert_close(model.out_of_fold.constant_score, -optimize.minimize(loss, [0, 0]).fun, 1e-3)
