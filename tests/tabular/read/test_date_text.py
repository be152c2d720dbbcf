"""Dates that arrive as text are read as the clean column is, unless that takes a guess."""

import datetime

import numpy as np
import pandas as pd
import pytest
from reading import column_of, inputs, numbers, read
from support import assert_close

DAYS = pd.Series(pd.date_range("2024-01-01", periods=90, freq="3D"))
TIMES = DAYS + pd.to_timedelta(np.arange(90) * 977, "s")
EARLY_DAYS = DAYS[DAYS.dt.day <= 12]


def seconds(*times):
    return np.array(times, "datetime64[ms]").astype(float) / 1000


@pytest.mark.parametrize(
    "spelling, clean",
    [
        ("%d %b %Y", DAYS),
        ("%d %b %Y", EARLY_DAYS),
        ("%A, %B %d, %Y", DAYS),
        ("%d-%b-%y", DAYS),
        ("%d%b%Y", DAYS),
        ("%d.%m.%Y", DAYS),
        ("%d.%m.%y", DAYS),
        ("%d/%m/%Y", DAYS),
        ("%m/%d/%Y", DAYS),
        ("%m-%d-%y", DAYS),
        ("%Y.%m.%d", EARLY_DAYS),
        ("%B %Y", DAYS.dt.to_period("M")),
        ("%m/%Y", DAYS.dt.to_period("M")),
        ("%Y-%m", DAYS.dt.to_period("M")),
        ("%d/%m/%Y %H:%M:%S", TIMES),
        ("%H:%M:%S %d/%m/%Y", TIMES),
        ("%m/%d/%Y %I:%M:%S %p", TIMES),
        ("%Y%m%dT%H%M%S", TIMES),
        ("%a %b %d %H:%M:%S %Y", TIMES),
        ("%d %b %Y %H:%M:%S CST", TIMES),
        ("%a, %d %b %Y %H:%M:%S %z", TIMES.dt.tz_localize("Asia/Tokyo")),
        ("%a %b %d %Y %H:%M:%S GMT%z", TIMES.dt.tz_localize("Asia/Tokyo")),
        ("%Y-%m-%d+09:00", DAYS.dt.tz_localize("Asia/Tokyo")),
        ("%Y-%m-%d %H:%M:%S UTC", TIMES.dt.tz_localize("UTC")),
        ("%H:%M:%S", TIMES.dt.time),
        ("%I:%M:%S %p", TIMES.dt.time),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_text_is_read_as_the_clean_column_is(spelling, clean):
    text = [value.strftime(spelling) for value in clean]
    expected, data = read(clean), read(text)
    assert_close(data.x, expected.x, 0)
    assert column_of(data).note.startswith("read as")
    assert_close(inputs(data, {"c": clean}), expected.x)
    assert_close(inputs(expected, {"c": text}), expected.x)


@pytest.mark.parametrize(
    "spelling, note, meant, contrary",
    [
        ("%d/%m/%Y", "day first", "2024-04-03", "04/13/2024"),
        ("%m/%d/%Y", "month first", "2024-03-04", "13/04/2024"),
    ],
)
def test_the_order_that_training_found_is_kept(spelling, note, meant, contrary):
    data = read(DAYS.dt.strftime(spelling))
    assert column_of(data).note == f"read as dates, {note}"
    assert_close(numbers(data, ["03/04/2024"]), seconds(meant), 0)
    for plain in ("2024-03-04", "2024/03/04", "4 Mar 2024"):
        assert_close(numbers(data, [plain]), seconds("2024-03-04"), 0)
    with pytest.raises(ValueError, match=f"'{contrary}' does not have the {note}"):
        numbers(data, ["03/04/2024", contrary])


def test_day_and_month_that_could_be_swapped():
    text = EARLY_DAYS.dt.strftime("%d/%m/%Y")
    with pytest.warns(UserWarning, match=r"'c'.*could be swapped in '04/01/2024'.*to_datetime"):
        assert column_of(read(pd.concat([text] * 5))).kind == "category"
    with pytest.raises(ValueError, match=r"'c' must hold dates.*could be swapped.*to_datetime"):
        numbers(read(DAYS), text)


@pytest.mark.parametrize(
    "text, problem",
    [
        (["13/04/2024", "14/04/2024", "04/15/2024"], "'04/15/2024' does not have the day first"),
        (["2024-02-28", "2024-02-29", "2024-02-30"], "'2024-02-30' is no date"),
        (["14 Apr 2024", "15 Apr 2024", "soon"], "'soon' is no date"),
        (["Apr-24", "May-24", "Jun-24"], "could be a day or a year"),
        (["14/04/55", "14/04/70", "14/04/99"], "in 2055 or in 1955"),
        (["24-04-13", "24-04-14", "24-05-02"], "day and year could be swapped"),
        (["10:30", "11:45", "61:10"], "'61:10' is no time of day"),
    ],
)
def test_other_text_that_would_need_a_guess(text, problem):
    with pytest.warns(UserWarning, match=f"Column 'c' looks like dates.*{problem}"):
        assert column_of(read(text * 10)).levels.tolist() == sorted(text)


@pytest.mark.parametrize(
    "levels",
    [
        ["May", "June", "April"],
        ["Sat", "Sun", "Mon"],
        ["1-2", "3-4", "5-10"],
        ["10-19", "10-50", "12-65"],
        ["10", "11", "12"],
        ["2022", "2023", "2024"],
        ["20240301", "20240302", "20240303"],
        ["2024-001", "2024-002", "2024-003"],
        ["1001-01", "1002-02", "1003-03"],
        ["1st", "2nd", "3rd"],
        ["1/2", "1/4", "3/4"],
        ["2:1", "3:1", "3:2"],
        ["08:00-12:00", "12:00-16:00", "16:00-20:00"],
        ["10 20 30", "11 21 31", "12 22 32"],
        ["T1", "T2", "T3"],
        ["5m", "10m", "2h"],
        ["v1.2.10", "v1.3.11", "v2.1.12"],
        ["10-10-10-1", "10-10-10-2", "10-10-11-3"],
        ["1-2-10", "1-3-11", "2-1-12"],
        ["12 May Street", "14 March Road", "2000 June Lane"],
    ],
    ids=lambda levels: levels[0],
)
def test_words_and_codes_stay_categories(levels):
    column = column_of(read(levels * 10))
    assert (column.kind, sorted(column.levels)) == ("category", sorted(levels))


def test_years_of_two_digits_do_not_depend_on_today():
    data = read(pd.Series(pd.date_range("1960-01-01", "2070-01-01", freq="YS")))
    assert_close(numbers(data, ["13/01/69", "13/01/68"]), seconds("1969-01-13", "2068-01-13"), 0)


def test_iso_text_never_reaches_the_slow_parser(monkeypatch):
    monkeypatch.delattr("dateutil.parser.parser.parse")
    start = datetime.datetime(2024, 1, 1)
    times = [start + datetime.timedelta(seconds=61.25 * i) for i in range(1000)]
    text = [time.isoformat(" T"[i % 2]) for i, time in enumerate(times)]
    assert_close(numbers(read(text), text), seconds(*times), 0)
