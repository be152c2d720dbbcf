"""Counted rows, packed inputs, time order and saving, where they meet."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from support import assert_close

import jaxmlp as jm
from jaxmlp.tabular.read import packed

RNG = np.random.default_rng(0)
SHOPS = pd.DataFrame(
    {
        "day": pd.date_range("2020-01-01", periods=600),
        "shop": RNG.integers(40, size=600).astype(str).astype(object) + "th",
        "price": RNG.normal(size=600),
    }
)
SHOPS["sold"] = np.arange(600) / 100 - SHOPS.price + 0.3 * RNG.normal(size=600)


def test_a_tally_of_many_rows_has_the_errors_of_those_rows():
    dose = np.repeat(np.arange(12.0), 2)
    cured = np.tile([False, True], 12)
    count = np.random.default_rng(1).poisson(5000 * np.where(cured, 0.2 + dose / 20, 0.5))
    model = jm.fit(dose, cured, hidden=(), sample_weight=count)
    theirs = sm.GLM(1.0 * cured, sm.add_constant(dose), sm.families.Binomial(), freq_weights=count)
    theirs = theirs.fit()
    assert "read as counts" in repr(model)
    assert_close(list(model.coefficients.values()) / theirs.params, np.ones(2), 1e-3)
    assert_close(list(model.standard_errors.values()) / theirs.bse, np.ones(2), 1e-3)


def test_packed_inputs_give_the_same_linear_model(monkeypatch):
    table = SHOPS.drop(columns="day")
    expected = jm.fit(table, "sold", hidden=())
    monkeypatch.setattr(packed, "MOST_DENSE_BYTES", 0)
    monkeypatch.setattr(packed, "FEWEST_ROWS_PER_CODE", 1)
    found = jm.fit(table, "sold", hidden=())
    assert_close(found.coefficients, expected.coefficients, 1e-4)
    assert_close(found.standard_errors, expected.standard_errors, 1e-4)


@pytest.mark.slow
def test_a_forecast_with_many_levels_is_saved_without_its_rows(tmp_path):
    past, future = SHOPS[:500], SHOPS[500:]
    model = jm.fit(past, "sold", splits=jm.time_folds(500, 2), effort=0.1)
    assert np.std(jm.predict(model, future) - future.sold) < 0.5
    assert jm.importance(model, past, "sold", repeats=1).out_of_fold

    jm.save(model, tmp_path / "model")
    assert_close(jm.interval(jm.load(tmp_path / "model"), future), jm.interval(model, future), 0)
    with np.load(tmp_path / "model") as arrays:
        assert not [name for name in arrays.files if 500 in np.shape(arrays[name])]
