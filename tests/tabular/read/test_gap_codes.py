"""Codes for missing values are named, and true values that resemble them are not."""

import re

import numpy as np
import pytest
from reading import numbers, read
from support import assert_close

RNG = np.random.default_rng(0)
N = 400
TEMPERATURE = RNG.normal(15, 6, N)
AGE = RNG.integers(18, 80, N).astype(float)
INCOME = RNG.lognormal(10, 1, N).round()
ANSWER = RNG.integers(1, 6, N).astype(float)
CODED = [
    (TEMPERATURE, -9999, 20),
    (TEMPERATURE, -9999, 1),
    (TEMPERATURE, -9999, 300),
    (TEMPERATURE.astype(np.float32), 999.9, 2),
    (TEMPERATURE, -32768, 1),
    (TEMPERATURE, 1e20, 5),
    (TEMPERATURE, -5000, 5),
    (AGE, 999, 1),
    (AGE, -1, 20),
    (INCOME, -99, 5),
    (ANSWER, 99, 10),
]


def with_code(values, code, rows):
    return np.where(np.arange(N) < rows, code, values).astype(values.dtype)


def naming(code, rows):
    return re.escape(f"Column 'c' holds {code:g} in {rows} row")


@pytest.mark.parametrize("values, code, rows", [*CODED, (INCOME, 9999, 30)])
def test_a_code_in_training(values, code, rows):
    column = with_code(values, code, rows)
    with pytest.warns(UserWarning, match=naming(code, rows)):
        data = read({"c": column})
    assert_close(numbers(data, column), column, 0)  # unchanged, and not reported again


@pytest.mark.parametrize("values, code, rows", CODED)
def test_a_code_that_comes_only_later(values, code, rows):
    data = read({"c": values})
    with pytest.warns(UserWarning, match=naming(code, rows)):
        numbers(data, with_code(values, code, rows))


def test_a_code_in_a_single_row():
    with pytest.warns(UserWarning, match=naming(-9999, 1)):
        numbers(read({"c": TEMPERATURE}), [-9999.0])


@pytest.mark.parametrize("other", [998, -999])
def test_several_codes(other):
    with pytest.warns(UserWarning, match=naming(999, 15)):
        read({"c": with_code(with_code(AGE, 999, 20), other, 5)})


def test_one_warning_names_all_columns():
    x = {"a": with_code(AGE, 999, 2), "b": ANSWER, "c": with_code(TEMPERATURE, -999, 3)}
    with pytest.warns(UserWarning, match="'a' holds 999 in 2 .*'c' holds -999 in 3") as caught:
        read(x)
    assert len(caught) == 1


@pytest.mark.parametrize(
    "column",
    [
        with_code(AGE, 99, 3),
        with_code(INCOME, 999, 1),
        with_code(1000 + TEMPERATURE, 0, 50),
        with_code(TEMPERATURE, 5000, 1),
        RNG.choice([49, 99, 199, 299, 999], N),
        RNG.choice([0, 999], N),
        RNG.integers(-1, 30, N),
        RNG.integers(0, 1000, N),
        RNG.standard_cauchy(N),
    ],
)
def test_true_values_get_no_warning(column):
    assert_close(numbers(read({"c": column}), column), column, 0)
