import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from jaxmlp.optimizers.solver import minimize

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 3))
Y = RNG.random((2, 200)) < expit([X[:, 0], 3 * X[:, 1]])


def logistic(y, x=X):
    def expand(coefficients):
        f = coefficients @ x.T
        p = expit(f)
        hessian = (x.T * (p * (1 - p))[..., None, :]) @ x
        return np.sum(np.logaddexp(0, f) - y * f), lambda: ((p - y) @ x, hessian)

    return expand


def test_blocks_reach_the_penalised_minimum_from_a_start_where_full_steps_overshoot():
    found = minimize(logistic(Y), np.full((2, 3), 10.0), 1e-10, np.ones((2, 3)))
    assert found.converged
    assert not found.is_flat
    for y, point in zip(Y, found.polished):
        reference = LogisticRegression(fit_intercept=False, tol=1e-10).fit(X, y)
        np.testing.assert_allclose(point, reference.coef_[0], atol=1e-6)


def test_a_prior_takes_away_degrees_of_freedom():
    found = minimize(logistic(Y[0]), np.zeros(3), 1e-10, np.array([0, 0, 1e9]))
    assert found.freedom == pytest.approx([1, 1, 0], abs=1e-6)


def test_equal_columns_make_it_flat():
    assert minimize(logistic(Y[0], X[:, [0, 0]]), np.zeros(2), 1e-10).is_flat


def test_it_stops_when_time_is_up():
    found = minimize(logistic(Y[1]), np.zeros(3), 1e-10, has_time=lambda: False)
    assert found.gain > 0
    assert not found.converged
