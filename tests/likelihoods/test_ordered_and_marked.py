"""Ordinal, binomial and censored targets, against statsmodels and SciPy."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import special, stats
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.miscmodels.ordinal_model import OrderedModel
from support import assert_close

import jaxmlp as jm
from jaxmlp.likelihoods.auxiliary import Censored
from jaxmlp.tabular.recipes import pilot

RNG = np.random.default_rng(0)
X = pd.DataFrame({"age": RNG.normal(50, 10, 600), "dose": RNG.uniform(0, 2, 600)})
DESIGN = sm.add_constant(X).to_numpy()
SIGNAL = (0.05 * (X.age - 50) - 0.8 * X.dose).to_numpy()
LEVELS = ["poor", "fair", "good", "best"]
CODES = np.digitize(SIGNAL + RNG.logistic(size=600), [-2, -0.5, 0.3])
GRADES = pd.Series(pd.Categorical.from_codes(CODES, LEVELS, ordered=True))
TRIALS = RNG.integers(1, 30, 600)
SUCCESSES = RNG.binomial(TRIALS, special.expit(SIGNAL))
TIMES = 900 * np.exp(SIGNAL / 2) * RNG.weibull(2.5, 600)
ENDS = RNG.uniform(100, 800, 600)
STUDY = X.assign(days=np.minimum(TIMES, ENDS), alive=TIMES > ENDS)


def assert_fits(model, coefficients, errors, first=0):
    found = [list(part.values())[first:] for part in (model.coefficients, model.standard_errors)]
    np.testing.assert_allclose(found, [coefficients, errors], 2e-3)


@pytest.mark.slow
def test_an_ordered_categorical_gives_proportional_odds(tmp_path):
    model = jm.fit(X, GRADES, hidden=())
    reference = OrderedModel(CODES, X, distr="logit").fit(method="newton", disp=False)
    assert model.classes.tolist() == LEVELS
    assert "poor < fair < good < best" in repr(model)
    assert_fits(model, reference.params[:2], reference.bse[:2], first=1)
    assert_close(jm.predict_proba(model, X), np.asarray(reference.predict(X)), 1e-4)
    assert jm.log_prob(model, X, GRADES).sum() == pytest.approx(reference.llf)
    jm.save(model, tmp_path / "model.npz")
    assert (jm.predict(jm.load(tmp_path / "model.npz"), X) == jm.predict(model, X)).all()

    enum = pl.Series(GRADES.tolist(), dtype=pl.Enum(LEVELS))
    for y in (enum, 10 * CODES):
        same = jm.fit(X, y, hidden=(), likelihood="ordinal")
        assert_close(jm.predict_proba(same, X), jm.predict_proba(model, X))


@pytest.mark.slow
def test_counts_and_shares_of_successes(tmp_path):
    table = X.assign(dead=SUCCESSES, insects=TRIALS)
    model = jm.fit(table, "dead", likelihood="binomial", trials="insects", hidden=())
    reference = sm.GLM(np.c_[SUCCESSES, TRIALS - SUCCESSES], DESIGN, sm.families.Binomial()).fit()
    assert_fits(model, reference.params, reference.bse)
    jm.save(model, tmp_path / "model.npz")
    loaded, exact = jm.load(tmp_path / "model.npz"), stats.binom(TRIALS, reference.predict())
    assert_close(jm.predict(loaded, table), exact.mean())
    assert_close(jm.predict(loaded, X, trials=1), reference.predict())
    assert_close(jm.log_prob(loaded, table, "dead"), exact.logpmf(SUCCESSES))
    assert_close(jm.interval(loaded, table, 0.8), exact.interval(0.8))
    assert_close(sum(jm.uncertainty(loaded, table)), exact.var())
    assert_close(jm.sample(loaded, table[:3], 20_000).mean(axis=0), exact.mean()[:3], 0.03)
    assert_close(model.out_of_fold.predictions, exact.mean(), 0.1)
    assert model.out_of_fold.total == pytest.approx(1, abs=0.01)

    shares = jm.fit(X, SUCCESSES / TRIALS, trials=TRIALS, hidden=())
    assert_fits(shares, reference.params, reference.bse)
    assert shares.out_of_fold.score == pytest.approx(model.out_of_fold.score)
    assert_close(jm.predict(shares, X), reference.predict())
    assert_close(jm.quantile(shares, X, 0.9, trials=TRIALS), exact.ppf(0.9) / TRIALS)


def censored_maximum(distribution, y, censored, start):
    """By brute force, from SciPy's densities. The last parameter is the log of the noise's."""

    class Reference(GenericLikelihoodModel):
        def loglikeobs(self, point):
            exact = distribution(DESIGN @ point[:3], np.exp(point[3]))
            return np.where(censored, exact.logsf(y), exact.logpdf(y))

    return Reference(y, DESIGN, extra_params_names=["noise"]).fit(
        start, method="newton", disp=False
    )


@pytest.mark.slow
def test_censored_times(tmp_path):
    def weibull(f, shape):
        return stats.weibull_min(shape, scale=np.exp(f))

    model = jm.fit(STUDY, "days", censored="alive", hidden=())
    reference = censored_maximum(weibull, STUDY.days, STUDY.alive, [5.5, 0.025, -0.4, 0.9])
    assert_fits(model, reference.params[:3], reference.bse[:3])
    exact = weibull(DESIGN @ reference.params[:3], np.exp(reference.params[3]))
    jm.save(model, tmp_path / "model.npz")
    loaded = jm.load(tmp_path / "model.npz")
    assert_close(jm.predict(loaded, X), exact.mean(), 1e-3)
    assert np.median(jm.quantile(loaded, X, 0.1) / exact.ppf(0.1)) == pytest.approx(1, abs=1e-3)
    assert jm.log_prob(loaded, STUDY, "days").sum() == pytest.approx(reference.llf, abs=0.1)
    arrays = X.to_numpy(), STUDY.days.to_numpy()
    pure = jax.jit(jm.log_prob)(model, *arrays, censored=STUDY.alive.to_numpy())
    assert_close(pure, jm.log_prob(model, STUDY, "days"), 1e-3)
    assert model.out_of_fold.coverage == pytest.approx(0.9, abs=0.03)
    assert "RMSE" not in repr(model)


def test_times_that_are_censored_at_zero_change_nothing():
    late = np.arange(600) < 100
    study = STUDY.assign(days=STUDY.days.mask(late, 0), alive=STUDY.alive | late)
    model, others = (jm.fit(t, "days", censored="alive", hidden=()) for t in (study, study[100:]))
    assert_fits(model, *(list(d.values()) for d in (others.coefficients, others.standard_errors)))
    assert not jm.log_prob(model, study, "days")[late].any()
    assert f"{(~study.alive).sum()}, and {study.alive.sum()} censored" in repr(model)


@pytest.mark.parametrize("plain", [jm.Weibull(0.5), jm.Gamma(2.0), jm.NegativeBinomial(0.5)])
def test_a_value_that_cannot_be_negative_is_surely_at_least_zero(plain):
    y = np.array([0.0, 1])
    Censored(plain).check(y[None], 1)
    loss, slope = jax.value_and_grad(lambda f: Censored(plain).loss(f, y).sum())(np.ones(1))
    assert loss == slope == 0


def test_censored_measurements():
    y = 100 + 10 * (SIGNAL + np.random.default_rng(1).normal(size=600))
    model = jm.fit(X, np.minimum(y, 88), likelihood="gaussian", censored=y > 88, hidden=())
    reference = censored_maximum(stats.norm, np.minimum(y, 88), y > 88, [75, 0.5, -8, 2.3])
    assert_fits(model, reference.params[:3], reference.bse[:3])


@pytest.mark.parametrize(
    ("plain", "exact"),
    [
        (jm.Gaussian(0.5), stats.norm(1, 0.5)),
        (jm.StudentT(3.0, 0.5), stats.t(3, 1, 0.5)),
        (jm.Gamma(0.5), stats.gamma(2, scale=np.e / 2)),
        (jm.Weibull(1.5), stats.weibull_min(1.5, scale=np.e)),
        (jm.Poisson(), stats.poisson(np.e, loc=1)),  # so that above y is at least y
        (jm.NegativeBinomial(0.5), stats.nbinom(2, 2 / (2 + np.e), loc=1)),
        (jm.Binomial(12), stats.binom(12, special.expit(1), loc=1)),
    ],
)
def test_a_censored_value_is_at_least_y(plain, exact):
    y, f = np.array([[1.0, 1], [4, 1], [12, 1]]), np.ones((3, 1))
    assert_close(-Censored(plain).loss(f, y)[:, 0], exact.logsf(y[:, 0]))
    slopes = jax.vmap(jax.grad(lambda f, y: Censored(plain).loss(f, y).sum()))(f, y)
    differences = Censored(plain).loss(f + 1e-5, y) - Censored(plain).loss(f - 1e-5, y)
    assert_close(slopes, differences / 2e-5, 1e-3)


@pytest.mark.slow
def test_the_default_fit_of_times_does_not_depend_on_their_unit():
    days = jm.fit(STUDY, "days", censored="alive", effort=0.3)
    years = jm.fit(STUDY.assign(days=STUDY.days / 365), "days", censored="alive", effort=0.3)
    assert_close(jm.predict(days, X), 365 * jm.predict(years, X), 1e-4)
    medians = 900 * np.exp(SIGNAL / 2) * np.log(2) ** 0.4
    assert np.mean(abs(np.log(jm.quantile(days, X, 0.5) / medians))) < 0.1


@pytest.mark.parametrize("likelihood", ["weibull", "gaussian"])
def test_the_pilots_noise_is_the_same_in_any_unit_beyond_float32(likelihood, monkeypatch):
    """Training magnifies a change in the last digit, so this may not be left to luck."""
    found, estimate = [], pilot._with_moved_outputs

    def noted(*arguments):
        found.append(estimate(*arguments))
        return found[-1]

    monkeypatch.setattr(pilot, "_with_moved_outputs", noted)
    for unit in (1, 7, 365):
        study = STUDY.assign(days=STUDY.days / unit)
        jm.fit(study, "days", censored="alive", likelihood=likelihood, hidden=(2,), folds=3)
    np.testing.assert_allclose(found, [found[0]] * 3, 1e-9)


@pytest.mark.slow
def test_a_network_on_grades_beats_one_that_ignores_their_order():
    ordered, unordered = (jm.fit(X, y, hidden=(3,)) for y in (GRADES, GRADES.astype(str)))
    assert ordered.out_of_fold.score > unordered.out_of_fold.score - 0.005
    assert set(jm.sample(ordered, X, 2).ravel()) == set(LEVELS)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (SUCCESSES / TRIALS, {"likelihood": "bernoulli"}, "binomial.*trials="),
        (SUCCESSES / TRIALS, {"likelihood": "binomial"}, "as trials="),
        (SUCCESSES, {"trials": 3}, "up to the number of trials"),
        (SUCCESSES, {"trials": TRIALS + 0.5}, "trials holds"),
        (SUCCESSES, {"trials": TRIALS, "likelihood": "poisson"}, "trials is for"),
        (TIMES, {"censored": 1 + STUDY.alive}, "censored holds 2"),
        (TIMES, {"censored": True}, "no event"),
        (TIMES.round(-3), {"censored": STUDY.alive}, "times above 0"),
        (CODES, {"censored": STUDY.alive, "likelihood": "categorical"}, "has a cdf"),
        (TIMES.round(-3), {"likelihood": "weibull"}, "times above 0"),
    ],
)
def test_bad_targets_are_refused(y, options, message):
    with pytest.raises(ValueError, match=message):
        jm.fit(X, y, **options)
