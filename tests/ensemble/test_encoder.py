"""An ensemble of arrays reads other containers by position, and refuses what has no numbers."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from support import assert_close

import jaxmlp as jm

X = np.random.default_rng(0).normal(size=(60, 2))
NEW = np.array([[1, 1], [np.nan, 2], [2, 3]])
FRAME = pd.DataFrame(NEW, columns=["a", "b"])


@pytest.fixture(scope="module")
def model():
    nets = jm.init(0, (2, 3, 1), members=2, scale=1.0)
    return jm.as_ensemble(nets, X, X[:, 0], jm.Gaussian(1.0))


@pytest.mark.parametrize(
    "x",
    [
        FRAME,
        FRAME.astype("Float64"),
        FRAME.astype("Int64"),
        FRAME.to_records(index=False),
        FRAME.to_dict("list"),
        [{"a": 1, "b": 1}, {"b": 2}, {"b": 3, "a": 2}],
        pl.DataFrame({"a": [1, None, 2], "b": [1, 2, 3]}),
        np.ma.masked_equal(np.nan_to_num(NEW), 0),
    ],
)
def test_every_container_gives_what_the_array_gives(model, x):
    y = [1.0, 2.0, 0.5]
    assert_close(jm.predict(model, x), jm.predict(model, NEW))
    assert_close(jm.log_prob(model, x, {"y": y}), jm.log_prob(model, NEW, y))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([{"a": 1, "b": 2}, {"a": 1, "c": 2}], "3"),
        (np.array([["2020-01-01"] * 2], "M8[D]"), "x holds dates"),
        (scipy.sparse.csr_array(X), r"x\.toarray\(\)"),
        (pl.DataFrame(X).lazy(), r"x\.collect\(\)"),
    ],
)
def test_what_cannot_be_read_is_refused(model, x, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jm.predict(model, x)
