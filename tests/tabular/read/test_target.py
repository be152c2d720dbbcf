"""Which likelihood the values of y call for."""

import numpy as np
import pandas as pd
import pytest
from reading import read
from support import assert_close

import jaxmlp as jm

RNG = np.random.default_rng(0)
X = RNG.normal(size=600)
PRICES = np.round(200_000 + 50_000 * RNG.normal(size=600)).astype(int)
CODES = RNG.integers(1, 4, 600)


@pytest.mark.parametrize(
    "y",
    [PRICES, PRICES[:40], PRICES // 1000, pd.Series(PRICES, dtype="Int64"), PRICES.reshape(-1, 2)],
    ids=["prices", "few rows", "repeated", "nullable", "two columns"],
)
def test_many_whole_values_are_measurements(y):
    data = read(X[: len(y)], y)
    assert isinstance(data.likelihood, jm.Gaussian)
    assert_close(data.encoder.target.in_units(data.y), np.asarray(y, float))


def test_numerals_among_labels_are_classes():
    y = np.array(["1", "2", "U"])[CODES - 1]
    assert read(X, y).encoder.target.classes.tolist() == ["1", "2", "U"]
    with pytest.warns(UserWarning, match=r"y looks numeric.*'\?'"):
        read(X, np.where(y == "U", "?", y))


def test_few_integers_are_refused():
    with pytest.raises(ValueError, match="y holds integers, which could be classes"):
        read(X, CODES)


def test_counts_and_marks_are_measurements():
    for y in (RNG.poisson(3, 600), RNG.geometric(0.4, 600), RNG.integers(40, 101, 600)):
        assert isinstance(read(X, y).encoder.likelihood, jm.Gaussian)
    with pytest.warns(UserWarning, match="whole numbers 10, 20, 30"):
        read(X, 10 * CODES)
    assert read(X, CODES, "measurement").encoder.target.classes is None


def test_few_whole_floats_get_a_warning():
    y = np.r_[np.nan, CODES[1:]]
    with pytest.warns(UserWarning, match=r'whole numbers 1, 2, 3.*likelihood="categorical"'):
        assert isinstance(read(X, y).encoder.likelihood, jm.Gaussian)
    assert read(X, y, "gaussian").encoder.target.classes is None
    assert read(X, y, "categorical").encoder.target.classes.tolist() == [1, 2, 3]


@pytest.mark.parametrize("y", [CODES / 2, PRICES * 1.0, np.array([3.0, 1.0, 4.0, 5.0])])
def test_other_floats_get_none(y):
    assert isinstance(read(X[: len(y)], y).encoder.likelihood, jm.Gaussian)
