"""What `fit` makes of counts, amounts and the user's own likelihoods."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats
from simulated import NOISE, X_TEST, X, Y, clean, covered, fit, truth
from support import assert_close

import jaxmlp as jm
from jaxmlp.ensemble.ensemble import adjustment_of
from jaxmlp.sklearn import EnsembleRegressor

pytestmark = pytest.mark.usefixtures("unoptimised")
# SciPy's distribution with a given mean and dispersion.
FAMILIES = {
    "negative_binomial": lambda mean, d: stats.nbinom(1 / d, 1 / (1 + d * mean)),
    "gamma": lambda mean, d: stats.gamma(1 / d, scale=d * mean),
}


def log_prob(distribution, y):
    return (distribution.logpmf if hasattr(distribution.dist, "pmf") else distribution.logpdf)(y)


def table(name, key, rows):
    rng = np.random.default_rng(key)
    x, exposure = rng.normal(size=(rows, 2)) * [1, 10] + [0, 50], rng.uniform(0.5, 3, rows)
    true = FAMILIES[name](exposure * np.exp(3 + x @ [0.5, -0.03]), 0.5)
    return x, true.rvs(random_state=rng), exposure, true


@pytest.mark.parametrize("name", FAMILIES)
def test_a_linear_model_finds_the_maximum_likelihood_and_covers(name):
    x, y, exposure, _ = table(name, 0, 1000)
    model = fit(y, x, hidden=(), likelihood=name, exposure=exposure)

    def loss(p):
        return -log_prob(FAMILIES[name](exposure * np.exp(p[0] + x @ p[1:3]), p[3]), y).sum()

    best = optimize.minimize(loss, [3, 0.5, -0.03, 0.5], method="Nelder-Mead").x
    dispersion = adjustment_of(model).values.item()
    assert_close(list(model.coefficients.values()) / best[:3], np.ones(3), 0.005)
    assert dispersion == pytest.approx(best[3], rel=0.02)  # ours is from held-out rows
    assert f"{dispersion:.4g}" in repr(model)
    assert model.out_of_fold.warnings == ()
    adapter = EnsembleRegressor(hidden=(), steps=3000, likelihood=name).fit(x, y, exposure=exposure)
    assert_close(adapter.predict(x, exposure=1), jm.predict(model, x, exposure=1))

    x, y, exposure, true = table(name, 1, 2000)
    assert 0.87 <= covered(model, x, y, exposure=exposure) <= 0.95
    assert jm.log_prob(model, x, y, exposure=exposure).mean() > log_prob(true, y).mean() - 0.01
    draws = jm.sample(model, x, 50, exposure=exposure)
    fitted = FAMILIES[name](exposure * np.exp(best[0] + x @ best[1:3]), best[3])
    assert np.mean(((draws - fitted.mean()) / fitted.std()) ** 2) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_stack_gets_a_dispersion_unless_it_is_given(name):
    x, y, exposure, true = table(name, 0, 1000)
    nets = jm.Network((np.array([[[0.5], [-0.03]]], "f"),), (np.array([[3]], "f"),))
    offset, kind = np.log(exposure), jm.Gamma if name == "gamma" else jm.NegativeBinomial
    learned, given = (jm.as_ensemble(nets, x, y, k, offset=offset) for k in (name, kind(0.5)))
    assert_close(jm.log_prob(given, x, y, offset=offset), log_prob(true, y), 1e-4)
    assert_close(jm.uncertainty(learned, x, offset=offset).noise / true.var(), np.ones(1000), 0.05)


@pytest.mark.slow
def test_a_search_scores_each_setting_with_its_own_dispersion():
    x, y, exposure, true = table("gamma", 0, 1000)
    found = jm.search(x, y, hidden=(), penalty=[0.1, 1e5], likelihood="gamma", exposure=exposure)
    assert found.best == {"penalty": 0.1}
    assert found.table["score"][0] == pytest.approx(log_prob(true, y).mean(), abs=0.01)
    assert covered(found, x, y, exposure=exposure) == pytest.approx(0.9, abs=0.025)


def test_a_quantile_comes_back_in_the_units_of_y():
    class Pinball(jm.Likelihood):
        scale_target = True

        def loss(self, f, y):
            return jnp.maximum(0.9 * (y - f), 0.1 * (f - y))

    y = 3000 + 500 * (truth(X) + 0.5 * NOISE)
    model = fit(y, likelihood=Pinball())
    expected = 3000 + 500 * (truth(X_TEST) + 0.5 * stats.norm.ppf(0.9))
    assert np.abs(jm.predict(model, X_TEST) - expected).mean() < 70
    best = np.quantile(y, 0.9)
    constant = -np.mean(np.maximum(0.9 * (y - best), 0.1 * (best - y))) / y.std() - np.log(y.std())
    assert model.out_of_fold.constant_score == pytest.approx(constant, abs=2e-3)
    assert model.out_of_fold.coverage is None


def test_an_empty_subclass_is_its_parent():
    class Noise(jm.Gaussian):
        pass

    class Coin(jm.Bernoulli):
        pass

    scaled = fit(1000 * Y, likelihood=Noise())
    assert_close(
        np.divide(jm.interval(scaled, X), 1000), np.array(jm.interval(clean("hidden"), X)), 0.02
    )
    nets, labels = jm.init(0, (2, 4, 1), members=5, scale=1.0), np.arange(300) % 2
    nets = jm.Network(nets.weights, tuple(0 * b for b in nets.biases))  # odd, so both classes occur
    own, parent = (jm.as_ensemble(nets, X, labels, kind()) for kind in (Coin, jm.Bernoulli))
    assert_close(jm.predict(own, X), 1 * (jm.predict_proba(parent, X)[:, 1] > 0.5), 0)
    assert 0 < jm.predict(own, X).mean() < 1
