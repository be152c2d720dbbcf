import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Ridge
from support import assert_close

import jaxmlp as jm

X, Y = jm.noisy_sine(0)


def test_cross_validation_of_a_linear_model_is_ridge_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 12))
    y, splits, penalties = x[:, 0] + rng.normal(size=40), jm.folds(0, 40, 4), [0.01, 5.0, 1000.0]
    found = jm.search(x, y, hidden=(), penalty=penalties, splits=splits, standardize=False)
    for i, penalty in enumerate(penalties):
        residuals = np.zeros(40)
        for held in splits.validation > 0:
            residuals[held] = y[held] - Ridge(2 * penalty).fit(x[~held], y[~held]).predict(x[held])
        scores = stats.norm.logpdf(residuals, scale=np.sqrt(np.mean(residuals**2)))
        assert_close(
            [found.table[name][i] for name in ("score", "standard_error")],
            [scores.mean(), stats.sem(scores)],
            1e-3,
        )
    assert found.best == {"penalty": 5.0}
    assert found.table["spread"].max() < 1e-3
    assert_close(jm.predict(found, x), Ridge(10.0).fit(x, y).predict(x), 1e-3)
    assert jm.importance(found, x, y).out_of_fold
    band = jm.effect(found, x, 0)
    assert np.all(band.upper - band.lower > 0.1)  # the refitted members all agree


@pytest.mark.slow
def test_a_grid_per_layer_shows_local_maxima_as_spread():
    y = np.sin(14 * X[:, 0]) + (Y - np.sin(4 * X[:, 0]))
    found = jm.search(
        X, y, hidden=(2,), penalty=([0.001, 100.0], [0.01, 0.02, 0.03]), starts=4, scale=3.0
    )
    assert found.table["penalty_1"].tolist() == [0.001] * 3 + [100.0] * 3
    assert found.best["penalty_1"] == 0.001
    assert found.table["spread"][:3].min() > 5 * found.table["spread"][3:].max()


@pytest.mark.parametrize(
    ("method", "state"), [("single_split", "last"), ("early_stopping", "best")]
)
def test_one_split_returns_the_very_network_that_scored_best(method, state):
    splits = jm.holdout(0, 100, 0.25)
    found = jm.search(
        X,
        Y,
        hidden=(3,),
        step_size=([0.01, 0.2], [0.1, 1e4]),
        optimizer=jm.gradient_descent,
        method=method,
        splits=splits,
        scale=0.1,  # from which the small step gets nowhere
        steps=3000,
    )
    held = splits.validation[0] > 0
    nets = getattr(found.model.run, state)
    errors = jm.nll(
        nets, ((X - X.mean()) / X.std())[held], ((Y - Y.mean()) / Y.std())[held], "gaussian"
    )
    assert_close(found.model.networks[0], nets[int(np.nanargmin(errors))], 0)
    assert found.table["diverged"].tolist() == [0, 2, 0, 2]
    assert found.best == {"step_size_1": 0.2, "step_size_2": 0.1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "best"}, "method must be"),
        ({"penalty": (1, 2, 3)}, "pass a list"),
        ({"penalty": [-1]}, "zero or more"),
        ({"step_size": [0.1], "optimizer": jm.lbfgs()}, "uncalled"),
        ({"method": "single_split", "folds": 3}, "one split"),
        ({"stopping": jm.Stopping(patience=3)}, "early_stopping"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        jm.search(X, Y, **options)
