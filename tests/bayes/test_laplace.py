from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.optimize import minimize
from scipy.special import logsumexp
from support import assert_close, flat

import jaxmlp as jm
from jaxmlp.bayes.evidence import log_copies

pytestmark = pytest.mark.usefixtures("unoptimised")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(20, 2))
Y = X @ [1.0, -0.5] + 3 + RNG.normal(0, 0.4, 20)
DESIGN, NOISE = np.c_[X, np.ones(20)], jm.Gaussian(sd=0.4)


def ridge(precisions):
    covariance = np.linalg.inv(DESIGN.T @ DESIGN / 0.16 + np.diag(precisions))
    mean = covariance @ DESIGN.T @ Y / 0.16
    return jm.Network((mean[:2, None],), (mean[2:],)), covariance


def exact_evidence(variances):
    covariance = DESIGN * variances @ DESIGN.T + 0.16 * np.eye(20)
    return stats.multivariate_normal(np.zeros(20), covariance).logpdf(Y)


def test_a_linear_model_equals_the_closed_forms(tmp_path):
    net, covariance = ridge([3, 3, 0])
    lap = jm.laplace(net, X, Y, NOISE, 1.5)
    # A flat prior is the limit of a wide Gaussian, times the ratio of their heights.
    evidence = exact_evidence([1 / 3, 1 / 3, 1e6]) + np.log(np.sqrt(2e6 * np.pi) / 10)
    assert_close(lap.log_evidence, evidence, 1e-6)
    assert_close(lap.covariance, covariance, 1e-9)
    assert_close(lap.variance(X), np.diag(DESIGN @ covariance @ DESIGN.T)[:, None], 1e-9)

    draws = lap.draws(0, 20_000)
    offsets = np.c_[draws.weights[0][..., 0], draws.biases[0]] - flat(net)
    standard = np.linalg.solve(np.linalg.cholesky(covariance), offsets.T)
    assert_close((standard.mean(axis=1), np.cov(standard)), (np.zeros(3), np.eye(3)), 0.03)

    jm.save(lap, tmp_path / "lap.npz")
    loaded = jm.load(tmp_path / "lap.npz")
    assert repr(loaded) == repr(lap)
    assert_close(loaded.variance(X), lap.variance(X), 0)


def test_an_own_model_and_an_own_quadratic_penalty():
    net, covariance = ridge([2, 2, 2])
    model = jm.Model(lambda p, x: x @ p[:2] + p[2], flat(net))
    lap = jm.laplace(model, X, Y, NOISE, lambda m: jnp.sum(m.params**2) + 7, fisher=True)
    assert_close(lap.log_evidence, exact_evidence([0.5] * 3), 1e-9)
    assert_close(lap.covariance, covariance, 1e-9)


def test_the_evidence_of_a_hidden_unit_equals_the_integral_over_both_copies():
    x = np.linspace(-3, 3, 100)
    y = 2 * np.tanh(x - 0.5) + np.random.default_rng(1).normal(0, 0.2, 100)

    def joint(points):
        w, v, b, c = points.T[..., None]
        fit = stats.norm.logpdf(y, v * np.tanh(w * x + b) + c, 0.2).sum(axis=-1)
        return fit + stats.norm.logpdf(points[..., :2], 0, 5**0.5).sum(axis=-1) - 2 * np.log(10)

    best = minimize(lambda point: -joint(point), [1, 2, 0, 0]).x
    w, v, b, c = np.c_[best, [0, 0, 0, y.mean()]][..., None]  # the second is a saddle
    nets = jm.Network((w[..., None], v[..., None]), (b, c))
    lap = jm.laplace(
        SimpleNamespace(networks=nets, share=np.r_[0.4, 0.6]), x, y, jm.Gaussian(0.2), 0.1
    )

    near = stats.multivariate_t(best, lap.covariance[0], df=5, seed=0)
    points = near.rvs(20_000)
    integral = np.log(2) + logsumexp(joint(points) - near.logpdf(points)) - np.log(len(points))
    assert abs(lap.log_evidence[0] - integral) < 0.03
    assert lap.copies[0] == 2
    assert lap.mass.tolist() == [1, 0]
    assert "40.0%" in repr(lap)
    assert np.std(lap.draws(0, 100).weights[0]) < 0.1


@pytest.mark.parametrize(
    ("into", "out", "activation", "copies"),
    [
        ([1, 2, 3], [1, 1, 1], "tanh", 48),
        ([1, 2, 3], [1, 1, 1], "relu", 6),
        ([1, -1, 3], [2, -2, 1], "tanh", 24),
        ([1, 0, 0], [1, 0, 0], "tanh", 6),
    ],
)
def test_only_distinct_copies_count(into, out, activation, copies):
    biases = np.where(np.equal(into, 0), [0.3, 0.6, 0.9], 0)
    net = jm.Network((np.array([into], float), np.c_[out] * 1.0), (biases, np.zeros(1)), activation)
    assert_close(log_copies(net), np.log(copies))


def test_a_softmax_shift_is_no_uncertainty_and_bad_points_are_named():
    labels = np.arange(20) % 3
    net = jm.Network((np.zeros((2, 3)),), (np.log([7.0, 7, 6]),))
    lap = jm.laplace(net, X, labels, "categorical", 1e9)
    centred = np.eye(3) - 1 / 3
    assert_close(lap.variance(X[:1])[0], np.diag(centred / [7, 7, 6] @ centred))

    net = ridge([3, 3, 0])[0]
    with pytest.warns(UserWarning, match="not at an optimum"):
        jm.laplace(jax.tree.map(np.zeros_like, net), X, Y, NOISE, 1.5)
    with pytest.raises(ValueError, match="no minimum"):
        jm.laplace(jax.tree.map(np.zeros_like, net), X, Y + 9, jm.StudentT(), 1.5)
    with pytest.raises(ValueError, match="y holds nan"):
        jm.laplace(net, X, np.r_[np.nan, Y[1:]], NOISE)
