"""A value is read the same whatever holds it, and whatever lies beside it."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from reading import column_of, read

from jaxmlp.tabular.read.date_text import parse_date

AGES = np.arange(60.0) + 1
FORMS = {
    "pandas": lambda frame: frame,
    "objects": lambda frame: frame.astype(object),
    "records": lambda frame: frame.to_dict("records"),
    "csv": lambda frame: pd.read_csv(io.StringIO(frame.to_csv())),
    "pyarrow": pa.table,
    "polars": pl.from_pandas,
}


def binned(ages):
    return pd.DataFrame({"c": pd.cut(ages, [0, 18, 40, 65])})


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("first", [np.nan, 1])
@pytest.mark.parametrize("dtype", ["category", object])
def test_a_bin_is_the_same_with_and_without_a_gap(form, first, dtype):
    schema = read(binned(np.r_[first, AGES]).astype(dtype)).encoder
    for later in (AGES[::20], AGES, np.r_[np.nan, AGES[::20]], np.r_[np.nan, AGES]):
        expected = np.digitize(later, [18, 40], right=True) + 0 * later
        np.testing.assert_array_equal(schema.read(FORMS[form](binned(later)))[1][:, 0], expected)


def test_bins_keep_their_labels_beside_a_gap():
    table, labels = binned(np.r_[np.nan, AGES]), ["(0, 18]", "(18, 40]", "(40, 65]"]
    for column in (table.c, pa.table(table)["c"]):
        assert column_of(read({"c": column})).levels.tolist() == labels
        assert read(np.arange(61) % 7, column).encoder.target.classes.tolist() == labels


def test_large_codes_keep_their_digits_beside_a_gap():
    codes = pd.Categorical.from_codes(np.arange(60) % 3 - 1, [2**53, 2**53 + 1])
    table = pd.DataFrame({"c": codes})
    np.testing.assert_array_equal(read(table).encoder.read(table[:3])[1][:, 0], [np.nan, 0, 1])


@pytest.mark.parametrize("form", sorted(FORMS.keys() - {"csv"}))
@pytest.mark.parametrize("rows", [1, 3, 60])
def test_durations_keep_their_nanoseconds(form, rows):
    table = pd.DataFrame({"c": AGES.astype(int).astype("timedelta64[ns]")})
    found = read(table).encoder.read(FORMS[form](table[:rows]))[1][:, 0]
    np.testing.assert_allclose(found, 1e-9 * AGES[:rows])


@pytest.mark.parametrize(
    "text, hours",
    [
        ("2024-03-01 10:00 CET+1", 1),
        ("01-MAR-2024 10:00 EST-05:00", -5),
        ("10:00 MAR-01-2024 IST+0530", 5.5),
        ("1 Mar 2024 10:00 AM+02:00", 2),
    ],
)
def test_an_offset_after_the_name_of_a_zone_is_east_of_greenwich(text, hours):
    date = parse_date(text)
    assert (date.month, date.day, date.hour) == (3, 1, 10)
    assert date.utcoffset().total_seconds() == 3600 * hours
