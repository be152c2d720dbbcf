"""Each rule that guesses a target's values, beside ordinary targets on which it must not fire."""

import numpy as np
import pandas as pd
import pytest

import jaxmlp as jm
from jaxmlp.tabular.calibrate.support import find_support


def support(y, means=None, may_drift=False):
    return find_support(np.asarray(y, float), 0.0, 1.0, may_drift, means)


def share_bounded(draw, rows):
    """Of many tables, those with a bound other than 0."""
    found = [support(draw(np.random.default_rng(seed), rows)) for seed in range(100)]
    return np.mean([one.high is not None or (one.low or 0) > 0.5 for one in found])


@pytest.mark.parametrize("rows", [20, 30, 100, 500])
@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.poisson(3, n),
        lambda rng, n: rng.poisson(8, n),
        lambda rng, n: rng.binomial(20, 0.5, n),
        lambda rng, n: rng.normal(20, 1.5, n).round(),
        lambda rng, n: rng.normal(20, 0.2, n).round(1),
    ],
)
def test_chance_ties_at_an_end_are_no_bound(draw, rows):
    assert share_bounded(draw, rows) <= 0.02


@pytest.mark.parametrize(
    ("draw", "rows"),
    [
        (lambda rng, n: np.minimum(rng.normal(90, 15, n).round(), 100), 50),
        (lambda rng, n: np.minimum(rng.normal(3, 1, n), 4), 100),
        (lambda rng, n: 1 + rng.choice(5, n, p=[0.05, 0.08, 0.17, 0.3, 0.4]), 150),
        (lambda rng, n: rng.geometric(0.3, n), 100),
    ],
)
def test_full_marks_and_other_piles_are_bounds(draw, rows):
    assert share_bounded(draw, rows) >= 0.95


def test_a_pile_that_the_inputs_explain_is_no_bound():
    rng = np.random.default_rng(0)
    price = np.repeat([12.0, 15, 19, 20, 23], [30, 40, 30, 40, 160])  # one for each product
    assert support(price).high == 23
    assert support(price, price + 0.1 * rng.normal(size=300)).high is None


def test_a_cap_is_found_where_the_inputs_explain_most_and_from_few_held_out_rows():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=400)
    y, means = np.minimum(signal + 0.1 * rng.normal(size=400), 1), np.minimum(signal, 1)
    assert support(y, means).high == support(y, means, may_drift=True).high == 1
    assert support(y, np.where(np.arange(400) < 80, means, np.nan)).high == 1


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("whole", [True, False])
def test_a_pause_in_a_running_total_is_no_bound(sign, whole):
    rng = np.random.default_rng(0)
    gains = rng.poisson(0.3, (300, 3)) * (1 if whole else rng.exponential(size=(300, 3)))
    gains[-40:] = 0
    totals = sign * (np.cumsum(gains, axis=0) + np.array([300, 500, 700]))
    for y in (totals[:, -1], totals.ravel()):  # one series, and three in one table
        found = support(y, y + 2 * rng.normal(size=len(y)), may_drift=True)
        assert (found.high if sign > 0 else found.low) is None


def test_zeros_are_a_bound_even_in_a_forecast_but_not_with_values_below():
    y = np.r_[np.zeros(6), np.random.default_rng(0).gamma(2, size=24)]
    assert support(y, may_drift=True).low == 0
    assert support(np.r_[y, -0.1]).low is None


def test_values_far_above_zero_or_few_of_them_get_no_bound_there():
    rng = np.random.default_rng(0)
    assert support(rng.normal(170, 10, 500)).low is None
    assert support(rng.exponential(size=15)).low is None


def test_a_step_needs_every_value():
    fives = 5.0 * np.random.default_rng(0).integers(10, 90, 200)
    assert support(fives).step == 5
    assert support(np.r_[fives, 101]).step == 1
    assert support(np.r_[fives, 100.5]).step is None
    assert support(fives[:10]).step is None


@pytest.mark.slow
def test_the_forecast_of_a_running_total_grows():
    total = 300 + np.cumsum(np.random.default_rng(1).poisson(0.2, 460))
    table = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=460), "total": total})
    model = jm.fit(table[:360], "total", splits=jm.time_folds(360, 4), effort=0.1)
    later = table[360:]
    assert jm.predict(model, later)[-1] > total[359] + 10
    assert later.total.between(*jm.interval(model, later, 0.99)).mean() > 0.9
