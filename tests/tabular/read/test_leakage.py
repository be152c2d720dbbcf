"""Columns that tell the target of the training rows only are dropped or named, and no others."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from reading import column_of, inputs, read
from support import assert_close

RNG = np.random.default_rng(0)
N = 300
TABLE = pd.DataFrame(RNG.normal(size=(N, 2)), columns=["a", "b"])
NOISE = RNG.normal(size=N)
PRICE = pd.Series(100 + 10 * TABLE.a + 10 * NOISE, name="price")
SICK = PRICE > 105
GRADE = pd.Series(np.array(["low", "mid", "high"])[np.digitize(PRICE, [90, 105])])


def assert_dropped(x, y, name, note):
    data = read(x, y)
    assert (column_of(data, name).kind, column_of(data, name).note) == ("dropped", note)
    clean = x.drop(columns=name)
    assert_close(data.x, read(clean, y).x, 0)
    assert_close(inputs(data, clean)[data.source.used], data.x)


@pytest.mark.parametrize(
    "column, y",
    [
        (PRICE, PRICE),
        (PRICE, PRICE.to_numpy(np.float32)),
        (PRICE.astype(np.float32).astype(float), PRICE),
        (PRICE.astype(str), PRICE),
        ((1000 * PRICE).round(), (1000 * PRICE).round().astype(int)),
        (SICK.astype(int), SICK),
        (SICK.astype(str), SICK),
        (GRADE.astype("category"), GRADE.tolist()),
        (PRICE, np.c_[NOISE, PRICE]),
    ],
)
def test_a_copy_of_the_target_leaves_the_inputs(column, y):
    assert_dropped(TABLE.assign(c=column), y, "c", "the same as the target")


def test_a_copy_in_an_array_or_among_unlabelled_rows():
    x = np.c_[TABLE, PRICE]
    assert_close(read(x, x[:, 2]).x, read(TABLE, PRICE).x, 0)
    assert_dropped(TABLE.assign(c=PRICE), PRICE.mask(NOISE > 2), "c", "the same as the target")


@pytest.mark.parametrize(
    "column, y",
    [
        (np.log(PRICE), PRICE),
        (-1.25 * PRICE, PRICE),
        (np.log(PRICE).round(2), PRICE),
        (PRICE.round(-1), PRICE),
        ((2 * PRICE).mask(TABLE.b > 1), PRICE),
        (pd.Timestamp("2024-01-01") + pd.to_timedelta(PRICE, "D"), PRICE),
        (~SICK, SICK),
        (SICK.map({True: "ward", False: "home"}), SICK),
        (GRADE.map({"low": 7, "mid": 2, "high": 4}), GRADE),
        (GRADE + np.where(TABLE.b > 0, " A", " B"), GRADE),
        (PRICE, SICK),
        (PRICE, GRADE),
        (SICK * np.exp(TABLE.b), SICK),
        (TABLE.b.where(SICK), SICK),
    ],
)
def test_a_column_that_gives_the_target_away_is_named(column, y):
    with pytest.warns(UserWarning, match="Column 'c' alone gives y away"):
        assert column_of(read(TABLE.assign(c=column), y)).kind != "dropped"


@pytest.mark.parametrize(
    "column, y",
    [
        (PRICE + 0.1 * TABLE.b, PRICE),
        (PRICE + TABLE.b, SICK),
        (NOISE + 20 * SICK, SICK),  # as two species differ
        (SICK ^ (np.arange(N) < 3), SICK),
        (SICK, PRICE),
        (SICK & (TABLE.b > 1), SICK),
        (GRADE == "low", GRADE),
        (PRICE, PRICE.rank() > N - 3),
    ],
)
def test_a_strong_predictor_is_not(column, y):
    assert column_of(read(TABLE.assign(c=column), y)).kind == "number"


def test_toy_data_are_left_alone():
    a = TABLE.a.to_numpy()
    for x, y in [
        (a, a),
        (a, 2 * a),
        (np.arange(N), 2.0 * np.arange(N)),
        (np.c_[a, a**3], 2 * a),
        (TABLE.to_numpy(), a > 0),
        (TABLE, TABLE),
        (pd.concat([TABLE[:100]] * 3), np.tile(NOISE[:100], 3)),
    ]:
        assert all(column.kind == "number" for column in read(x, y).encoder.encoding.columns)


@pytest.mark.parametrize(
    "rows",
    [np.arange(N), RNG.permutation(N), np.flatnonzero(TABLE.b > 0.5)],
    ids=["whole", "shuffled", "filtered"],
)
def test_saved_row_numbers_are_dropped(rows):
    table, y = TABLE.iloc[rows], NOISE[rows]
    text = table.to_csv()
    for x, name in [
        (pd.read_csv(io.StringIO(text)), "Unnamed: 0"),
        (table.reset_index(), "index"),
        (table.reset_index(names="row_nr").astype(float), "row_nr"),
        (pl.read_csv(io.StringIO(text)).to_pandas(), ""),
    ]:
        assert_dropped(x, y, name, "saved row numbers")


def test_a_table_with_nothing_else():
    with pytest.warns(UserWarning, match="No input is left.*'index' is saved row numbers"):
        assert not read(PRICE.reset_index(), PRICE).x.any()


def test_row_numbers_of_stacked_tables_are_dropped():
    x = TABLE.assign(**{"Unnamed: 0": np.arange(N) % 100})
    assert_dropped(x, NOISE, "Unnamed: 0", "saved row numbers")


@pytest.mark.parametrize("column", [PRICE, PRICE.round()])
def test_a_measurement_named_index_stays(column):
    assert column_of(read(TABLE.assign(index=column)), "index").kind == "number"


@pytest.mark.parametrize("y", [PRICE, SICK, GRADE], ids=["numbers", "two classes", "classes"])
@pytest.mark.parametrize("kind", ["consecutive", "with jumps", "shuffled since"])
def test_an_id_in_a_sorted_table_is_named(y, kind):
    ids = 1001 + (np.cumsum(1 + 37 * np.arange(N) % 50) if kind == "with jumps" else np.arange(N))
    table = TABLE.assign(y=y).sort_values("y").assign(patient=ids)
    if kind == "shuffled since":
        table = table.sample(frac=0.8, random_state=0)
    with pytest.warns(UserWarning, match="Column 'patient' holds serial numbers, yet predicts y"):
        read(table, "y")


def test_serial_columns_that_do_no_harm():
    serial = 1700 + np.arange(N)
    for name, y in [("patient", PRICE), ("patient", GRADE), ("Year", PRICE + serial)]:
        assert column_of(read(TABLE.assign(**{name: serial}), y), name).kind == "number"
