"""Derivatives through training, against finite differences in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import slow

import jaxmlp as jm
from jaxmlp.core import implicit

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(2, 30, 2))
Y = np.tanh(X[:, 0] - X[:, 1]) + 0.1 * RNG.normal(size=30)
CAUSES = (0.3, RNG.uniform(0.5, 1.5, 30), X, Y)  # the penalty, the case weights and the data
OTHERS = [jm.conjugate_gradient, jm.lbfgs, jm.newton, jm.levenberg_marquardt]


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def trained(optimizer, units=3, activation="tanh", **options):
    def run(penalty, weights, x, y):
        net = jm.init(0, (2, units, 1), scale=1.0, activation=activation)
        given = {"penalty": penalty, "sample_weight": weights} | options
        return jm.train_one(net, x, y, "gaussian", optimizer, **given)

    return run


def prediction(net):
    return jnp.sum(jnp.sin(jm.apply(net, NEW)))


def check(function, causes, modes=(jax.grad, jax.jacfwd), nudge=1e-4):
    """Along one direction for each cause, under jit and vmap."""
    directions = [np.random.default_rng(1).normal(size=np.shape(cause)) for cause in causes]

    def along(moves):
        return function(*(c + moves[i] * d for i, (c, d) in enumerate(zip(causes, directions))))

    nudges = nudge * np.eye(len(causes))
    ahead, behind = np.split(jax.jit(jax.vmap(along))(np.r_[nudges, -nudges]), 2)
    assert abs(ahead - behind).min() > 1e-4 * nudge
    for mode in modes:
        found = jax.jit(jax.vmap(mode(along)))(np.zeros((2, len(causes))))
        np.testing.assert_allclose(found[1], (ahead - behind) / (2 * nudge), 1e-3)


@pytest.mark.parametrize("optimizer", [jm.bfgs, *map(slow, OTHERS)])
def test_at_an_optimum(optimizer):
    run = trained(optimizer(tolerance=1e-11))
    check(lambda *causes: prediction(run(*causes).last), CAUSES, nudge=1e-3)


def test_through_adam():
    run = trained(jm.adam(), steps=205)
    check(lambda *causes: prediction(run(*causes).last), CAUSES)


@pytest.mark.parametrize("make", [jm.gradient_descent, slow(jm.adam), slow(optax.adam)])
def test_outside_a_vmap_over_starts(make):
    nets = jm.init(0, (2, 3, 1), members=2, scale=1.0)

    @jax.jit
    def mean_prediction(penalty):
        def of_start(net):
            options = {"penalty": penalty, "steps": 5}
            return prediction(jm.train_one(net, X, Y, "gaussian", make(0.1), **options).last)

        return jax.vmap(of_start)(nets).mean()

    expected = (mean_prediction(0.3001) - mean_prediction(0.2999)) / 0.0002
    np.testing.assert_allclose(jax.grad(mean_prediction)(0.3), expected, 1e-5)


@pytest.mark.slow
def test_through_minibatches_and_early_stopping():
    options = {"steps": 300, "batch_size": 8, "splits": jm.holdout(0, 30, 0.3)}
    run = trained(jm.gradient_descent(0.2), **options)
    check(lambda *causes: run(*causes).best_score, CAUSES, [jax.grad])


@pytest.mark.slow
def test_dead_units_and_a_softmax_leave_flat_directions():
    labels = np.digitize(Y, [-0.3, 0.3])

    def loss(penalty):
        net = jm.init(0, (2, 6, 3), scale=1.0)
        net = jm.train_one(net, X, labels, "categorical", jm.newton(), penalty=penalty).last
        return jm.nll(net, NEW, labels, "categorical")

    check(loss, [1.0], [jax.grad])


@pytest.mark.parametrize("optimizer", [jm.lbfgs(), optax.adam(0.01)], ids=["lbfgs", "optax"])
@pytest.mark.slow
def test_a_penalty_that_closes_over_its_strengths(optimizer, monkeypatch):
    monkeypatch.setattr(implicit, "DENSE_LIMIT", 0)

    def score(strengths):
        def penalty(net):
            return strengths @ jnp.sum(net.weights[0] ** 2, 1) + jnp.sum(net.weights[1] ** 2) / 9

        run = trained(
            optimizer, 1, penalty=penalty, steps=300, splits=jm.holdout(0, 30), stopping=None
        )
        return run(*CAUSES).last_score

    strengths, nudge = np.array([0.2, 0.5]), np.array([0, 1e-3])
    difference = (score(strengths + nudge) - score(strengths - nudge)) / 2e-3
    assert float(jax.grad(score)(strengths)[1]) == pytest.approx(float(difference), rel=1e-3)


@pytest.mark.slow
def test_second_derivatives_of_ridge_regression():
    def slope(penalty):
        net = jm.init(0, (2, 1))
        return jm.train_one(net, X, Y, "gaussian", jm.newton(), penalty=penalty).last.weights[0][
            0, 0
        ]

    def exact(penalty):
        x = X - X.mean(axis=0)
        return jnp.linalg.solve(x.T @ x + 2 * penalty * np.eye(2), x.T @ Y)[0]

    assert abs(jax.hessian(slope)(3.0) / jax.hessian(exact)(3.0) - 1) < 1e-6


@pytest.mark.parametrize(
    "run",
    [
        trained(jm.bfgs(), steps=5),
        trained(jm.bfgs(), 8, "relu"),
        trained(optax.lbfgs(), steps=20),
    ],
    ids=["short", "kink", "line search"],
)
@pytest.mark.slow
def test_no_optimum_gives_nan(run):
    value, slope = jax.value_and_grad(lambda p: prediction(run(p, *CAUSES[1:]).last))(0.01)
    assert np.isfinite(value) and np.isnan(slope)
