"""The bands of the default fit's effects: how wide they are, and where they lie."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxmlp as jm


@pytest.mark.slow
def test_a_band_is_about_as_wide_as_the_curve_varies():
    def table(seed):
        x = np.random.default_rng(seed).normal(size=(300, 4))
        return x[:, :3], 2 * x[:, 0] + np.sin(x[:, 1]) + x[:, 3]

    rows, grid = table(99)[0][:100], np.linspace(-1, 1, 5)
    bands = [jm.effect(jm.fit(*table(seed), effort=0.5), rows, 0, grid=grid) for seed in range(8)]
    mean, lower, upper = np.stack([(band.mean, band.lower, band.upper) for band in bands], axis=1)
    spread = np.sqrt(mean.var(axis=0, ddof=1).mean())
    assert np.mean(upper - lower) / (2 * stats.norm.ppf(0.95)) < 1.5 * spread
    truth = 2 * grid + np.sin(rows[:, 1]).mean()
    assert np.mean((lower < truth) & (truth < upper)) >= 0.8


@pytest.mark.slow
def test_a_band_stays_within_the_bounds_of_the_target():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"hours": rng.normal(size=300)})
    marks = np.clip(50 + 60 * x.hours + 20 * rng.normal(size=300), 0, 100)
    band = jm.effect(jm.fit(x, marks, effort=0.25), x[:20], "hours", coverage=0.9999)
    assert 0 <= band.lower.min() < 1 and 99 < band.upper.max() <= 100
