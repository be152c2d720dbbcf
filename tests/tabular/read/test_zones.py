"""Times give the same features on every platform, and in every library."""

import datetime
import zoneinfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil.tz import gettz
from reading import column_of, numbers, read
from support import assert_close

HOUR = 3600


def seconds(*times):
    return np.array(times, "datetime64[s]").astype(float)


@pytest.fixture
def no_system_database():
    zoneinfo.reset_tzpath(to=[])
    zoneinfo.ZoneInfo.clear_cache()
    yield
    zoneinfo.reset_tzpath()
    zoneinfo.ZoneInfo.clear_cache()


@pytest.mark.usefixtures("no_system_database")
@pytest.mark.parametrize(
    "store",
    [
        lambda days: pd.Series(days.tz_localize("Europe/Oslo")),
        lambda days: pa.chunked_array([pa.array(days.tz_localize("Europe/Oslo"))]),
        lambda days: [day.replace(tzinfo=gettz("Europe/Oslo")) for day in days.to_pydatetime()],
    ],
    ids=["pandas", "pyarrow", "dateutil"],
)
def test_summer_time_without_a_system_database(store):
    data = read(store(pd.date_range("2024-01-01", periods=40, freq="7D")))
    assert column_of(data).zone == "Europe/Oslo"
    utc = ["2024-01-15T12:00", "2024-03-31T00:59:59", "2024-03-31T01:00", "2024-07-15T12:00"]
    later = [f"{time}Z" for time in utc]
    assert_close(numbers(data, later), seconds(*utc) + HOUR * np.array([1, 1, 2, 2]), 0)


@pytest.mark.parametrize("storage", [pd.Series, pl.Series, lambda v: pa.chunked_array([v]), list])
def test_times_before_1970(storage):
    def in_new_york(times):
        return storage(times.tz_convert("America/New_York").to_pydatetime().tolist())

    data = read(in_new_york(pd.date_range("1950-01-01", periods=40, freq="200D", tz="UTC")))
    utc = ["1955-01-15T12:00", "1965-07-15T12:00"]
    expected = seconds(*utc) - HOUR * np.array([5, 4])
    assert_close(numbers(data, [f"{time}Z" for time in utc]), expected, 0)
    assert_close(numbers(data, in_new_york(pd.to_datetime(utc, utc=True))), expected, 0)


def test_a_date_that_stands_for_never():
    data = read(pd.Series(pd.date_range("2024-01-01", periods=40, tz="Asia/Tokyo")))
    utc = ["2024-01-02T00:00", "2024-01-03T00:00", "9999-12-31T00:00"]
    assert_close(numbers(data, [f"{time}Z" for time in utc]), seconds(*utc) + 9 * HOUR, 0)


@pytest.mark.parametrize("storage", [pd.Series, pl.Series, list])
def test_times_of_day_keep_fractions_of_a_second(storage):
    times = storage([datetime.time(9, 30, 1, 25_000 * i) for i in range(40)])
    expected = 9.5 * HOUR + 1 + 0.025 * np.arange(40)
    assert_close(numbers(read(times), times), expected, 1e-12)
