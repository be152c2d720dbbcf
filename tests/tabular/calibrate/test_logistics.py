"""The learned shape's formulas describe one distribution, which SciPy's logistic also gives."""

import jax
import numpy as np
import pytest
from scipy import stats
from support import assert_close, flat

from jaxmlp.tabular.calibrate.logistics import three_logistics
from jaxmlp.tabular.calibrate.scoring import Regression
from jaxmlp.tabular.calibrate.support import Support, find_support

RNG = np.random.default_rng(0)
MEANS, SIZES = np.array([0.02, 0.7, 2.0, 3.9]), np.array([1.0, 0.1, 2.0, 0.6])
SHAPES = RNG.normal(0, 0.7, (6, 4))
SUPPORTS = {
    "free": Support(),
    "above": Support(low=0.0),
    "below": Support(high=4.0),
    "between": Support(0.0, 4.0),
    "halves": Support(step=0.5),
    "marks": Support(0.0, 4.0, 0.5),
}
every_support = pytest.mark.parametrize("support", SUPPORTS.values(), ids=SUPPORTS)


@every_support
def test_draws_have_the_mean_the_variance_and_the_quantiles(support):
    noise, count = three_logistics(MEANS, SIZES, SHAPES, support), 200_000
    draws, variance = noise.draw(RNG, count), noise.noise()
    assert (abs(draws.mean(axis=0) - MEANS[:, None]) < 4 * np.sqrt(variance / count)).all()
    assert_close(draws.var(axis=0) / variance, np.ones((4, 1)), 0.04)
    for level in (0.05, 0.5, 0.99):
        found = noise.quantile(level)
        assert (np.mean(draws < found, axis=0) < level + 0.004).all()
        assert_close(np.mean(draws <= found, axis=0), noise.cdf(found), 0.004)
        assert (noise.cdf(found) > level - 1e-9).all()


@every_support
def test_probabilities_and_densities_are_the_slopes_of_the_cdf(support):
    noise = three_logistics(MEANS, SIZES, SHAPES, support)
    for y in np.tile([[0.0], [0.5], [2.0], [4.0]], 4)[..., None]:
        rise = noise.cdf(y + 1e-6) - noise.cdf(y - 1e-6)
        expected = np.where(support.has_mass(y), rise, rise / 2e-6)
        assert_close(np.exp(noise.log_prob(y)), expected[:, 0], 1e-5)


@every_support
@pytest.mark.slow
def test_jax_gives_the_same_and_has_a_gradient(support):
    def answers(means):
        noise = three_logistics(means, SIZES + 0 * means, SHAPES + 0 * means[None], support)
        return noise.log_prob(np.c_[[0.0, 0.5, 4.0, 30.0]]), noise.noise()

    found, slopes = jax.jit(lambda m: jax.jvp(answers, (m,), (1 + 0 * m,)))(MEANS)
    assert_close(found, answers(MEANS), 1e-3)
    assert np.isfinite(flat(slopes)).all()


def test_it_is_a_mixture_of_scipys_logistics_and_starts_near_a_gaussian():
    noise, y = three_logistics(MEANS, SIZES, SHAPES, Support()), np.c_[[1.0, 0.5, -3, 4]]
    densities = stats.logistic.pdf(y, noise.f, noise.likelihood.scale)[..., 0]
    assert_close(noise.log_prob(y), np.log(np.sum(noise.weights * densities, axis=0)))
    levels, zero = np.c_[[0.05, 0.25, 0.5, 0.9]], np.zeros(4)
    plain = three_logistics(zero, zero + 1, 0 * SHAPES, Support())
    assert_close(plain.quantile(levels), stats.norm.ppf(levels), 0.02)


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (RNG.normal(size=500), (None, None, None)),
        (RNG.normal(50, 2, 500).round(1), (None, None, None)),
        (np.maximum(RNG.normal(size=500), 0), (0, None, None)),
        (np.minimum(RNG.normal(90, 9, 500), 100), (None, 100, None)),
        (RNG.poisson(3, 500) * 1.0, (0, None, 1)),
        (RNG.integers(0, 6, 500) * 2.0, (0, 10, 2)),
        (np.repeat(np.linspace(7.5, 8, 26), 20), (None, None, None)),
        (np.zeros(500), (None, None, None)),
        (np.arange(10.0), (None, None, None)),
    ],
)
def test_bounds_and_steps_are_found_only_on_evidence(y, expected):
    found = find_support(y, 0.0, 1.0, may_drift=False)
    assert (found.low, found.high, found.step) == expected


def test_a_positive_target_stays_so_unless_it_has_a_trend():
    y = RNG.lognormal(size=500)
    assert 0 < find_support(y, 0.0, 1.0, may_drift=False).low < y.min()
    assert find_support(y, 0.0, 1.0, may_drift=True).low is None


def test_scoring_finds_least_squares_and_drops_a_stage_that_earns_nothing():
    x, noise = RNG.normal(size=(2, 2000))
    terms, constant = np.array([np.ones(2000), x]), np.array([[True, False]])

    def fitted(y):
        regression = Regression(
            lambda f: -((y - f[0]) ** 2) / 2, terms, np.ones(2000), np.full((1, 2), 1e-6)
        )
        return regression.fit_in_stages([constant, np.ones((1, 2), bool)])[0]

    assert_close(fitted(1 + 2 * x + noise), np.polyfit(x, 1 + 2 * x + noise, 1)[::-1], 0.02)
    assert fitted(1 + noise)[1] == 0
