import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import assert_close

import jaxmlp as jm
from jaxmlp.core.average import Mixture
from jaxmlp.ensemble.noise import Validation, estimate_noise

pytestmark = pytest.mark.usefixtures("unoptimised")
LAWS = {
    jm.NegativeBinomial: lambda mean, d: stats.nbinom(1 / d, 1 / (1 + d * mean)),
    jm.Gamma: lambda mean, d: stats.gamma(1 / d, scale=d * mean),
}
F = np.random.default_rng(0).normal(1, 1, (2, 5, 1))
SHARES = np.array([[0.3], [0.7]])
Y = np.array([[1.0], [2], [3], [8], [30]])


def log_probs(law, y):
    return law.logpmf(y) if hasattr(law.dist, "pmf") else law.logpdf(y)


@pytest.mark.parametrize("kind", LAWS)
@pytest.mark.parametrize("dispersion", [1e-5, 0.03, 0.5, 20.0])
def test_loss_in_float32_is_scipys(kind, dispersion):
    likelihood, f = kind(dispersion), np.log(Y[:, 0]) + F[0, :, 0] * min(dispersion, 1) ** 0.5
    ours = likelihood.loss(jnp.float32(f), jnp.float32(Y[:, 0])) + likelihood.constant(Y[:, 0])
    assert_close(-ours, log_probs(LAWS[kind](np.exp(f), dispersion), Y[:, 0]), 2e-4)


@pytest.mark.parametrize("kind", LAWS)
def test_fisher_is_the_mean_curvature(kind):
    likelihood, f = kind(0.4), jnp.array([0.7, -0.2])
    # The curvature is linear in y, so its mean is its value at the mean.
    hessian = jax.hessian(lambda at: likelihood.loss(at, jnp.exp(f)).sum())(f)
    assert_close(likelihood.fisher(f, f), hessian)


@pytest.mark.parametrize("kind", LAWS)
def test_mixture_with_a_dispersion_for_each_member(kind):
    dispersions = np.array([0.2, 1.5])[:, None, None]
    mixture = Mixture(kind(dispersions), F, SHARES)
    law = LAWS[kind](np.exp(F), dispersions)

    def average(values):
        return (SHARES[..., None] * values).sum(axis=0)

    assert_close(mixture.log_prob(Y), np.log(average(np.exp(log_probs(law, Y))))[:, 0], 1e-9)
    assert_close(mixture.noise(), average(law.var()), 1e-9)
    upper = mixture.quantile(0.9)
    assert (average(law.cdf(upper)) >= 0.9 - 1e-6).all()
    assert (average(law.cdf(upper * 0.999)) < 0.9).all()
    draws = mixture.draw(np.random.default_rng(0), 4000)
    assert_close((draws <= Y).mean(axis=0), average(law.cdf(Y)), 0.02)


@pytest.mark.parametrize("kind", LAWS)
def test_the_dispersion_of_each_target_is_found(kind):
    f = np.random.default_rng(1).normal(1, 0.5, (1, 3000, 2))
    y = LAWS[kind](np.exp(f[0]), np.array([0.2, 1.0])).rvs(random_state=0)
    found = estimate_noise(kind(), Validation(f, np.ones((1, 3000)), 1.0 * y, np.ones(3000)))
    assert found.parameter() == pytest.approx([0.2, 1.0], rel=0.12)


def test_impossible_targets_and_dispersions_are_refused():
    net, x = jm.init(0, (1, 1)), np.zeros(2)
    with pytest.raises(ValueError, match="y holds 0, but Gamma"):
        jm.train(net, x, [1.0, 0.0], "gamma", jm.adam())
    with pytest.raises(ValueError, match=r"y holds 0\.5, but NegativeBinomial"):
        jm.train(net, x, [1.0, 0.5], "negative_binomial", jm.adam())
    with pytest.raises(ValueError, match="dispersion"):
        jm.Gamma(0.0)
