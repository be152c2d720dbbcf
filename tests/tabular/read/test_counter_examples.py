"""For each rule that guesses what a table means, an ordinary table on which it must not fire.

A warning fails a test, so each of these is also read without one. More counter-examples are beside
the tests of their rules: dates, gap codes, leaks, copies, counts, rounding and targets.
"""

import numpy as np
import pandas as pd
import pytest
from reading import column_of, numbers, read

import jaxmlp as jm
from jaxmlp.tabular.read import prepare, read_table

RNG = np.random.default_rng(0)
N = 400
A = RNG.normal(size=N)
Y = A + RNG.normal(size=N)
TABLE = pd.DataFrame({"a": A})


def prepared(x, y, likelihood=None, **options):
    return prepare(read_table("x", x), y, likelihood, "standard", None, None, None, None, **options)


CATEGORIES = {
    "gaps: a country and an answer": ["NA", "ZA", "None"],
    "numbers: a few codes": ["1", "2", "3"],
    "numbers: a few decimal codes": ["1.1", "1.10", "2.1"],
    "numbers: an open end": ["1", "2", "3+"],
    "numbers: two open ends": ["<1", "1", "2", "3", ">3"],
    "numbers: sizes": ["10", "12", "14", "XL"],
    "amounts: a few with a unit": ["5 mg", "10 mg", "20 mg"],
    "amounts: bands": [f"{age}-{age + 2}" for age in range(18, 90, 3)],
    "dates: seasons": [f"{year}/{year + 1}" for year in range(2015, 2024)],
    "dates: quarters": [f"{year}Q{quarter}" for year in (2022, 2023) for quarter in (1, 2, 3, 4)],
    "times: ratios": ["16:9", "4:3", "21:9", "16:10"],
    "spellings: accents and hyphens": ["resume", "résumé", "re-sume"],
    "bins: the same ends": ["[0, 1]", "(0, 1]", "(0, 1)"],
}


@pytest.mark.parametrize("levels", CATEGORIES.values(), ids=CATEGORIES)
def test_a_category_keeps_its_levels(levels):
    data = read(TABLE.assign(c=np.resize(levels, N)), Y)
    assert sorted(column_of(data).levels) == sorted(levels)
    assert len(set(data.encoder.read({"a": A[: len(levels)], "c": levels})[1][:, 1])) == len(levels)


@pytest.mark.parametrize("levels", [["AABB", "AaBb", "aabb"], ["III", "iii", "V"]], ids=str)
def test_symbols_that_differ_in_case_stay_apart(levels):
    with pytest.warns(UserWarning, match="case may matter"):
        assert len(column_of(read(levels * 50)).levels) == 3


@pytest.mark.parametrize("linear", [False, True])
def test_common_levels_are_kept_beside_a_long_tail(linear):
    towns = ["Oslo"] * 40 + ["Bergen"] * 20 + [f"village {i}" for i in range(90)]
    data = prepared({"c": towns}, Y[:150], linear=linear)
    assert column_of(data).levels.tolist() == ["Bergen", "Oslo"]


def test_race_times_are_not_dropped_without_a_word():
    times = [f"{seconds // 60}:{seconds % 60:02}" for seconds in RNG.integers(1200, 3000, N)]
    with pytest.warns(UserWarning, match="is no time of day"):
        read(TABLE.assign(c=times), Y)


POPULATIONS = np.sort(RNG.lognormal(13, 1, N).round())
MEASUREMENTS = {
    "row numbers: years in a saved index": ("Unnamed: 0", 1980 + np.arange(N) // 10),
    "row numbers: a stock index": ("Index", 30_000 + RNG.permutation(5000)[:N]),
    "row numbers: rows of a field": ("row", np.arange(N) % 20),
    "serial numbers: towns sorted by size": ("population", POPULATIONS),
    "serial numbers: a time": ("daysOpen", np.arange(N)),
    "gap codes: powers of two": ("megabytes", np.resize(2 ** np.arange(4, 16), N)),
    "gap codes: models of aircraft": ("model", np.resize([320, 737, 747, 767, 777], N)),
    "gap codes: a purity": ("purity", np.minimum(RNG.normal(99, 1, N).round(1), 99.9)),
    "constant: tiny values": ("charge", RNG.normal(0, 1e-19, N)),
    "nearly constant: five rows differ": ("prize", 100.0 * (np.arange(N) < 5)),
    "dates: numbers that spell one": ("code", 20240101 + np.arange(N) % 28),
}


@pytest.mark.parametrize("name, values", MEASUREMENTS.values(), ids=MEASUREMENTS)
def test_a_measurement_that_predicts_stays_one(name, values):
    table = TABLE.assign(**{name: values})
    data = read(table, Y + values / values.std())
    assert column_of(data, name).kind == "number"
    np.testing.assert_array_equal(data.encoder.read(table)[1][:, 1], values)


def test_row_numbers_of_a_later_part_are_still_dropped():
    assert column_of(read(TABLE.assign(index=3600 + np.arange(N))), "index").kind == "dropped"


@pytest.mark.parametrize("names", [["height, cm"], ["a;b", "c"], ["Unnamed: 2", "b", "c"]], ids=str)
def test_odd_names_are_no_sign_of_a_misread_file(names):
    assert read({name: RNG.normal(size=N) for name in names}).x.shape == (N, len(names))


@pytest.mark.parametrize(
    "first, later",
    [
        (2010 + np.arange(N) % 10, np.full(50, 2020)),
        (np.exp(3 * A), np.exp(3 * A[:50] + 1)),
        (np.maximum(A, 0), np.zeros(50)),
        (np.where(A > -1, np.nan, A), np.full(50, np.nan)),
        (np.resize(["a", "b"], N), ["a", "b", "c"] * 20),
    ],
    ids=["next year", "a skewed amount", "all zero", "usual gaps", "a new level"],
)
def test_an_ordinary_later_table_is_no_shift(first, later):
    assert len(numbers(read(first), later)) == len(later)


def test_two_questions_are_not_one_hot_classes():
    assert isinstance(read(TABLE, np.c_[Y > 0, Y < 0.5]).likelihood, jm.Bernoulli)


def test_many_labels_that_recur_are_classes():
    assert len(read(TABLE, [f"k{row % 50}" for row in range(N)]).encoder.target.classes) == 50


@pytest.mark.parametrize("power", [0, 1])
def test_a_logarithm_as_offset_is_no_exposure(power):
    years = RNG.uniform(2, 50, N)
    read(TABLE, RNG.poisson(5 * years**power), "poisson", offset=np.log(years))


def test_successes_that_are_all_zero_or_one_are_not_shares():
    data = prepared(TABLE, 1 * (Y > 0), trials=10)
    assert type(data.likelihood.plain) is jm.Binomial


@pytest.mark.parametrize("name", ["alive", "censored", "no_event", "event_free", "statusCensored"])
def test_censoring_that_is_named_as_such_is_no_event(name):
    prepared(TABLE.assign(**{name: A > 1}), np.exp(Y), censored=name)


def test_the_opposite_of_an_event_is_no_event():
    table = TABLE.assign(event=A < 1)
    for x, censored in [(TABLE, ~table.event), (TABLE, table.event == 0), (table, 1 - table.event)]:
        prepared(x, np.exp(Y), censored=censored)


def test_a_measurement_that_is_censored_at_zero_says_something():
    data = prepared(TABLE, np.minimum(Y, 0), censored=Y > 0)
    assert isinstance(data.likelihood.plain, jm.Gaussian)
    assert data.likelihood.loss(np.zeros(1), np.array([0.0, 1])) == pytest.approx(np.log(2))
