import re

import numpy as np
import pandas as pd
import pytest
from simulated import NOISE, X, clean, fit
from support import assert_close

import jaxmlp as jm

ROW = np.arange(300)
TABLE = pd.DataFrame(
    {
        "<b>size</b>": np.where(ROW % 10, 1000 + 50 * X[:, 0], np.nan),
        "kind": np.array(["a", "b", "$c$"])[ROW % 3],
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(ROW % 11, "D"),
        "same": 1,
        "base": np.cos(ROW),
        "w": 1.0 + ROW % 2,
    }
)
DESIGN = np.c_[
    np.ones(300),
    TABLE.iloc[:, 0].fillna(0),
    TABLE.iloc[:, 0].isna(),
    TABLE.kind == "a",
    TABLE.kind == "b",
    18_262 + ROW % 11,  # days since 1970
].astype(float)
TABLE["<i>price</i>"] = DESIGN @ [0, 0.2, 190, 5, -3, 1] + TABLE.base + NOISE


@pytest.fixture(scope="module")
def linear():
    return fit("<i>price</i>", TABLE, hidden=(), offset="base", sample_weight="w")


def test_coefficients_are_those_of_least_squares(linear):
    roots = np.sqrt(TABLE.w.to_numpy())
    y = (TABLE["<i>price</i>"] - TABLE.base).to_numpy()
    expected = np.linalg.lstsq(DESIGN * roots[:, None], y * roots)[0]
    terms = ["<b>size</b>", "<b>size</b> is missing", "kind = a", "kind = b", "day, per day"]
    assert list(linear.coefficients) == ["(intercept)", *terms]
    found = np.array(list(linear.coefficients.values()))
    assert_close(found[1:] / expected[1:], np.ones(5), 0.003)
    assert_close(DESIGN @ found + TABLE.base.to_numpy(), jm.predict(linear, TABLE), 1e-7)
    assert clean("hidden").coefficients is None


def test_the_summary_tells_what_was_fitted_and_how_well(linear):
    scores, text = linear.out_of_fold, re.sub(" +", " ", repr(linear))
    for line in (
        "rows 300",
        "weights from 1 to 2",
        "target <i>price</i>",
        "offset base",
        f"out-of-fold log probability {scores.score:.4g} (a constant: {scores.constant_score:.4g})",
        f"out-of-fold RMSE {scores.error:.4g} (a constant: {scores.constant_error:.4g})",
        f"out-of-fold coverage {scores.coverage:.1%}, by 90% intervals",
        f"kind = b {linear.coefficients['kind = b']:.4g} {linear.standard_errors['kind = b']:.4g}",
    ):
        assert f"\n {line}\n" in text
    assert "tanh" not in text
    assert "tanh" in repr(clean("hidden"))


def test_names_stay_text_in_html(linear):
    html = linear._repr_html_()
    assert "&lt;i&gt;price" in html
    assert "&lt;b&gt;size" in html
    assert "<i>" not in html


def test_coefficients_of_classes_are_log_odds_against_the_first():
    nets = jm.Network((np.array([[[1, 3, 0], [0, 1, 5]]], "f"),), (np.array([[1, 0, 2]], "f"),))
    model = jm.as_ensemble(nets, X, ROW % 3, "categorical")
    expected = {"(intercept)": [-1, 1], "0": [2, -1], "1": [1, 5]}
    assert_close(model.coefficients, expected)
    assert "log odds of 2" in repr(model)


def test_each_target_has_its_own_error_and_total(tmp_path):
    y = pd.DataFrame({"kg": 50 + X[:, 0] + NOISE, "g": 1e5 + 1000 * (X[:, 0] - NOISE)})
    y.loc[ROW % 7 == 0, "g"] = np.nan
    model = fit(y, X, hidden=())
    jm.save(model, tmp_path / "model.npz")
    loaded, predictions = jm.load(tmp_path / "model.npz"), model.out_of_fold.predictions
    scores, text = loaded.out_of_fold, re.sub(" +", " ", repr(loaded))
    np.testing.assert_allclose(scores.error, ((predictions - y) ** 2).mean() ** 0.5, 1e-5)
    np.testing.assert_allclose(scores.constant_error, y.std(ddof=0), 1e-5)
    np.testing.assert_allclose(scores.total, (predictions + 0 * y).sum() / y.sum(), 1e-6)
    for name, error, constant in zip(y, scores.error, scores.constant_error):
        assert f"out-of-fold RMSE of {name} {error:.4g} (a constant: {constant:.4g})" in text
