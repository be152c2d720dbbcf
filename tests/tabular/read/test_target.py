"""Which likelihood the values of y call for."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from reading import read
from support import assert_close

import jaxmlp as jm
from jaxmlp.tabular.read import prepare, read_table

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


def ordered_forms(labels, order):
    categorical = pd.Categorical(labels, order, ordered=True)
    arrow = pa.array(categorical)
    forms = [categorical, pd.Series(categorical), arrow, pa.chunked_array([arrow])]
    forms.append(pd.Series(arrow, dtype=pd.ArrowDtype(arrow.type)))
    return forms + ([pl.Series(labels, dtype=pl.Enum(order))] if isinstance(order[0], str) else [])


@pytest.mark.parametrize(
    "order", [["low", "high"], ["none", "mild", "bad"], [2, 1], [True, False]], ids=str
)
@pytest.mark.parametrize("likelihood", [None, "ordinal", "categorical"])
def test_classes_keep_the_order_that_was_given(order, likelihood):
    codes = CODES % len(order)
    for y in ordered_forms([order[code] for code in codes], order):
        data = read(X, y, likelihood)
        assert data.encoder.target.classes.tolist() == order
        assert (data.y[:, 0] == codes).all()


def test_a_level_that_no_row_has_is_no_class():
    y = pd.Categorical(np.where(X > 0, "high", "low"), ["low", "mid", "high"], ordered=True)
    assert read(X, y).encoder.target.classes.tolist() == ["low", "high"]


@pytest.mark.parametrize("order", [["2", "9.5", "10"], ["(-inf, 5]", "(5, 10]", "(10, inf]"]])
def test_text_is_ordered_by_the_numbers_that_it_spells(order):
    assert read(X, np.array(order)[CODES - 1], "ordinal").encoder.target.classes.tolist() == order


@pytest.mark.parametrize(
    "labels", [["low", "mid", "high"], ["low", "high", "low"], ["1", "2", "U"]]
)
@pytest.mark.parametrize("dtype", [object, "category"])
def test_other_text_has_no_order(labels, dtype):
    with pytest.raises(ValueError, match=r"needs the order.*ordered=True"):
        read(X, pd.Series(np.array(labels)[CODES - 1], dtype=dtype), "ordinal")


def test_a_refusal_quotes_a_value_that_is_no_number():
    y = [f"({-value:.3f})" if value < 0.5 else f"{value:.3f}" for value in np.sort(X)[::-1]]
    with pytest.raises(ValueError, match=r"too many for classes, such as '\("):
        read(X, y)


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


def read_censored(x, censored):
    table, y = read_table("x", x), np.exp(X)
    return prepare(table, y, None, "standard", None, None, None, None, censored=censored)


@pytest.mark.parametrize("name", ["event", "status", "Died", "DEATH_EVENT", "hasChurned"])
def test_censoring_that_is_named_as_an_event_gets_a_warning(name):
    table = pd.DataFrame({"a": X[::-1], name: CODES % 2})
    for x, censored in [(table, name), (table, table[name]), (table[["a"]], table[name])]:
        with pytest.warns(UserWarning, match=f"censored is '{name}', which sounds as if"):
            read_censored(x, censored)
