import jax
import numpy as np
import pytest
from support import stops_short

import jaxmlp as jm


def odd_sine(rng):
    x = rng.uniform(0.4, 2, 40) * rng.choice([-1, 1], 40)
    return x, np.sin(2 * x)


def even_wave(rng):
    x = rng.uniform(-3, 3, 40)
    return x, np.cos(2 * x)


@pytest.mark.parametrize("table", [odd_sine, even_wave])
def test_every_member_learns_a_clear_curve_from_forty_rows(table):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x, truth = table(rng)
        model = jm.fit(x, truth + rng.normal(0, 0.1, 40), hidden=(8,))
        errors = np.sqrt(np.mean((jm.predict_members(model, x) - truth) ** 2, axis=1))
        assert errors.max() < 0.3  # a flat line has 0.7


@pytest.mark.parametrize(("cases", "stops"), [(4, False), (400, True)])
def test_the_same_fall_stops_a_member_only_on_enough_validation_cases(cases, stops):
    # The output goes from 0 to 1, the mean of the estimation cases in a few steps.
    # Validation targets are 0, so their score falls by ½ nat: 0.3 more than the margin.
    y = np.r_[1 + np.random.default_rng(0).normal(size=400), np.zeros(400)]
    splits = jm.Splits(np.arange(800) < 400, np.arange(800) >= 800 - cases)
    net, optimizer = jm.init(0, (1, 1), scale=0.0), jm.gradient_descent(0.1)
    run = jm.train_one(net, np.zeros(800), y, "gaussian", optimizer, splits=splits, steps=200)
    assert run.status == (jm.Status.STOPPED if stops else jm.Status.OUT_OF_STEPS)


@pytest.mark.parametrize(
    ("cases", "patience", "last_step"), [(40, None, 1010), (8, None, 5010), (8, 1000, 1010)]
)
def test_the_default_patience_grows_where_validation_cases_are_few(cases, patience, last_step):
    late, frozen = np.arange(64) < cases, jm.adam((0.0,))
    options = {"splits": jm.Splits(~late, late), "stopping": jm.Stopping(patience=patience)}
    run = jm.train_one(jm.init(0, (1, 1)), np.zeros(64), np.ones(64), "gaussian", frozen, **options)
    assert jax.device_get(run.steps_taken) == pytest.approx(last_step, abs=10)


@stops_short
def test_few_members_stay_on_a_plateau():
    rng = np.random.default_rng(5)
    x = rng.uniform(-2, 2, 300)
    truth = np.exp(-2 * x**2) + 0.3 * x
    model = jm.fit(x, truth + 0.05 * rng.normal(size=300), hidden=(3,), starts=4)
    errors = np.sqrt(np.mean((jm.predict_members(model, x) - truth) ** 2, axis=1))
    assert np.mean(errors > 0.05) <= 0.1
