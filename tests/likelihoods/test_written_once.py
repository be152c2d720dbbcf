"""Training and prediction use the same formulas, and those are SciPy's at any size of target."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from support import assert_close

import jaxmlp as jm
from jaxmlp.core.average import Mixture
from jaxmlp.core.formulas import BUILT_IN

pytestmark = pytest.mark.usefixtures("unoptimised")
SIZES = 10.0 ** np.arange(-6, 10)
COUNTS = np.r_[0, 0, 2, 5, 7, 9, 10.0 ** np.arange(10)]
AWAY = np.resize([0.3, -1.2, 2.5, 0.0, -0.6], len(SIZES))  # in sds, from the target to the mean


def negative_binomial(dispersion):
    def law(f):
        return stats.nbinom(1 / dispersion, 1 / (1 + dispersion * np.exp(f[:, 0])))

    spread = np.sqrt(1 / np.maximum(COUNTS, 1) + dispersion)
    return jm.NegativeBinomial(dispersion), np.log(COUNTS + 0.5) + AWAY * spread, COUNTS, law


def gamma(dispersion):
    def law(f):
        return stats.gamma(1 / dispersion, scale=dispersion * np.exp(f[:, 0]))

    return jm.Gamma(dispersion), np.log(SIZES) + AWAY * dispersion**0.5, SIZES, law


class Labels:
    def __init__(self, f):
        self.logs = special.log_softmax(f, axis=1)

    def logpmf(self, y):
        return self.logs[np.arange(len(y)), y.astype(int)]


def three_grades(f):
    below = special.expit(np.logaddexp(0, f[:, 1:]) * [-0.5, 0.5] - f[:, :1])
    return Labels(np.log(np.diff(below, prepend=0, append=1)))


# A likelihood, outputs, targets, and SciPy's distribution at those outputs.
CASES = {
    "gaussian": (jm.Gaussian(3.0), SIZES * (1 + AWAY), SIZES, lambda f: stats.norm(f[:, 0], 3)),
    "studentt": (jm.StudentT(3.0, 2.0), SIZES * AWAY, SIZES, lambda f: stats.t(3, f[:, 0], 2)),
    "heteroscedastic": (
        jm.Heteroscedastic(),
        np.c_[SIZES * (1 + AWAY), np.log(SIZES)],
        SIZES,
        lambda f: stats.norm(f[:, 0], np.exp(f[:, 1])),
    ),
    "poisson": (
        jm.Poisson(),
        np.log(COUNTS + 0.5) + AWAY / np.sqrt(COUNTS + 1),
        COUNTS,
        lambda f: stats.poisson(np.exp(f[:, 0])),
    ),
    "negative_binomial": negative_binomial(0.1),
    "nearly poisson": negative_binomial(1e-6),
    "gamma": gamma(0.5),
    "narrow gamma": gamma(1e-3),
    "bernoulli": (
        jm.Bernoulli(),
        10 * AWAY,
        np.arange(16) % 2,
        lambda f: Labels(np.c_[0 * f, f]),
    ),
    "weibull": (
        jm.Weibull(1.5),
        np.log(SIZES) + AWAY,
        SIZES,
        lambda f: stats.weibull_min(1.5, scale=np.exp(f[:, 0])),
    ),
    "binomial": (
        jm.Binomial(100_000),
        special.logit(np.linspace(0.5, 99_999.5, 16) / 1e5) + AWAY / 100,
        np.linspace(0, 100_000, 16).round(),
        lambda f: stats.binom(100_000, special.expit(f[:, 0])),
    ),
    "ordinal": (jm.Ordinal(), np.outer(AWAY, [4, 1]), np.arange(16) % 3, three_grades),
    "categorical": (jm.Categorical(), np.outer(AWAY, [1, -20, 4]), np.arange(16) % 3, Labels),
}


def case(name):
    """With a network that passes its inputs on, so that they are the outputs."""
    likelihood, f, y, law = CASES[name]
    f, y = np.float32(f).reshape(len(y), -1).astype(float), np.float32(y).astype(float)
    net = jm.Network((np.eye(f.shape[1], dtype="f"),), (np.zeros(f.shape[1], "f"),))
    return likelihood, net, f, y, law(f)


def log_probs(law, y):
    return law.logpmf(y) if hasattr(law, "pmf") or isinstance(law, Labels) else law.logpdf(y)


def minus_nlls(likelihood, net, f, y):
    return -jax.jit(jax.vmap(lambda f, y: jm.nll(net, f[None], y[None], likelihood)))(f, y)


def test_every_built_in_likelihood_is_here():
    assert set(BUILT_IN) <= set(CASES)


@pytest.mark.parametrize("name", CASES)
def test_one_members_log_prob_is_minus_nll_and_scipys(name):
    likelihood, net, f, y, law = case(name)
    model, expected = jm.as_ensemble(net, f, y, likelihood), log_probs(law, y)
    assert_close(jm.log_prob(model, f, y), expected, 1e-5)
    # A mean of 1e9 is rounded by 64 in float32, which moves a Poisson's log probability by 1e-3.
    assert_close(minus_nlls(likelihood, net, f, y), expected, 5e-4)
    assert_close(jax.jit(jm.log_prob)(model, f, y), expected, 5e-4)


@pytest.mark.parametrize("name", ["poisson", "negative_binomial", "nearly poisson", "gamma"])
def test_the_gradient_in_float32_is_the_textbooks(name):
    likelihood, _, f, y, law = case(name)
    gradient = jax.grad(lambda f: likelihood.loss(f, jnp.float32(y)).sum())(jnp.float32(f[:, 0]))
    standardised = (law.mean() - y) / law.std()  # the score of any model with a log link
    assert_close(gradient * law.std() / law.mean(), standardised, 5e-3)


@pytest.mark.parametrize("name", ["poisson", "negative_binomial", "gamma"])
def test_the_quick_derivatives_are_those_of_the_precise_values(name):
    likelihood, _, f, y, _ = case(name)
    with jax.enable_x64(True):

        def total(t):
            moved = jax.tree.map(lambda dispersion: dispersion * (1 + t), likelihood)
            targets = (y[4:9] + 1) * (1 - t)
            return jnp.sum(
                moved.loss(jnp.asarray(f[4:9, 0]) + t, targets) + moved.constant(targets)
            )

        assert_close(jax.grad(total)(0.0), (total(1e-6) - total(-1e-6)) / 2e-6, 1e-6)


def shifted(name):
    def method(self, *arrays):
        assert arrays[0].ndim == 1  # the user's methods see one case
        return getattr(super(type(self), self), name)(*arrays) * 0.75 + 0.125

    return method


@pytest.mark.parametrize("method", ["loss", "constant", "mean", "cdf", "variance"])
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_subclass_predicts_with_what_it_trains_with(name, method):
    parent, net, f, y, _ = case(name)
    f, y = f[4:8], y[4:8]
    likelihood = type("Own", (type(parent),), {method: shifted(method)})(**vars(parent))
    model = jm.as_ensemble(net, f, y, likelihood)
    nll = jm.nll(net, f, y, likelihood)
    assert_close(jm.log_prob(model, f, y).sum(), -nll, 1e-4)
    means = jm.predict(model, f) if model.classes is None else jm.predict_proba(model, f)[:, -1]
    assert_close(means, jax.vmap(likelihood.mean)(f)[:, -1], 1e-5)


def test_a_fit_follows_a_subclass_with_its_own_mean():
    class Shifted(jm.Gaussian):
        def loss(self, f, y):
            return super().loss(2 * f + 1, y)

        def mean(self, f):
            return 2 * f + 1

    (x, y), (new, truth) = jm.noisy_sine(0), jm.noisy_sine(1, 256)
    model = jm.fit(x, y, hidden=(3,), likelihood=Shifted())
    lower, upper = jm.interval(model, new)
    assert np.std(jm.predict(model, new) - truth) < 0.12
    assert 0.85 < np.mean((lower < truth) & (truth < upper)) < 0.97
    assert jm.log_prob(model, new, truth).mean() > 0.7  # 0.88 for the true curve


@pytest.mark.parametrize(
    "name", [name for name in CASES if name not in ("bernoulli", "categorical", "ordinal")]
)
def test_quantiles_variances_and_draws_are_scipys(name):
    likelihood, _, f, y, law = case(name)
    mixture = Mixture(likelihood, f[None], np.ones((1, 1)))
    for level in (1e-4, 0.05, 0.5, 0.99):
        np.testing.assert_allclose(mixture.quantile(level)[:, 0], law.ppf(level), 1e-6, 1e-9)
    np.testing.assert_allclose(mixture.noise()[:, 0], law.var(), 1e-6)
    draws = mixture.draw(np.random.default_rng(0), 4000)[..., 0]
    assert abs(np.mean(draws <= y, axis=0) - law.cdf(y)).max() < 0.03


def test_the_solver_crosses_the_gap_between_distant_members():
    f = np.array([-1e4, 0.0, 3e5])[:, None, None] * np.linspace(0, 1, 50)[:, None]
    mixture = Mixture(jm.Gaussian(0.01), f, np.array([[0.2], [0.5], [0.3]]))
    for level in (0.05, 0.21, 0.69, 0.95):
        cdfs = stats.norm.cdf(mixture.quantile(level), f, 0.01)
        assert_close(mixture.average(cdfs), np.full((50, 1), level), 1e-7)


def test_a_cdf_alone_gives_exact_quantiles_and_draws_of_counts():
    class Geometric(jm.Poisson):
        resolution = 0

        def cdf(self, f, y):
            return jnp.where(y < 0, 0, 1 - jax.nn.sigmoid(f) ** (jnp.floor(y) + 1))

    f = np.array([[[-3.0], [0.3], [4.0]]])
    mixture, law = Mixture(Geometric(), f, np.ones((1, 1))), stats.geom(special.expit(-f[0]), -1)
    assert_close(mixture.quantile(0.9), law.ppf(0.9), 0)
    draws = mixture.draw(np.random.default_rng(0), 2000)
    assert_close(np.mean(draws <= 1, axis=0), law.cdf(1), 0.03)


@pytest.mark.parametrize(
    ("name", "mean"), [("negative_binomial", 1e7), ("poisson", 1e8), ("gamma", 1e20)]
)
@pytest.mark.slow
def test_a_fit_to_huge_targets_finds_their_slope_and_size(name, mean):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (500, 1))
    y = mean * np.exp(x[:, 0]) * (1 if name == "poisson" else rng.gamma(10, 0.1, 500))
    model = jm.fit(x, y if name == "gamma" else rng.poisson(y), hidden=(), likelihood=name)
    assert model.coefficients["0"] == pytest.approx(1, abs=0.05)
    assert jm.predict(model, [[0.0]])[0] == pytest.approx(mean, rel=0.05)
