import numpy as np
import pytest
from scipy.signal import lfilter
from support import assert_close

from jaxmlp.bayes.diagnostics import effective_size, r_hat, tail_effective_size

NOISE = np.random.default_rng(0).normal(size=(8, 2000, 20))


@pytest.mark.parametrize("correlation", [0, 0.8, -0.3])
def test_the_effective_size_of_an_autoregression(correlation):
    chains = lfilter([1], [1, -correlation], NOISE, axis=1)
    exact = 16_000 * (1 - correlation) / (1 + correlation)
    assert_close(effective_size(np.exp(chains)).mean() / exact, 1, 0.03)
    assert r_hat(chains).max() < 1.01


def test_r_hat_sees_a_shift_a_spread_and_a_drift_but_not_a_constant():
    first, second = np.arange(8)[:, None, None] < 4, np.arange(2000)[:, None] < 1000
    for draws in (NOISE + first, NOISE * (1 + 3 * first), NOISE + second):
        assert r_hat(draws).min() > 1.1
    assert_close(r_hat(0 * NOISE), np.ones(20))


def test_the_tails_can_be_worth_fewer_draws_than_the_bulk():
    assert_close(tail_effective_size(NOISE).mean() / 16_000, 1, 0.06)
    slow_spread = NOISE * np.exp(np.repeat(NOISE[::-1, :20], 100, axis=1))
    assert tail_effective_size(slow_spread).max() < effective_size(slow_spread).min() / 5
