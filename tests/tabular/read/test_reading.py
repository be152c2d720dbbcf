"""A column means the same however it is stored, spelled or saved; or a message says why not.

Most of these stop at the network's inputs, so that nothing is compiled.
"""

import datetime
import io
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from reading import column_of, inputs, read
from support import assert_close

import jaxmlp as jm

RNG = np.random.default_rng(0)
N = 90
Y, A, B = RNG.normal(size=(3, N))
THIRDS = np.arange(N) % 3
DAYS = pd.Series(pd.date_range("2024-01-01", periods=N, freq="3D"))
HOURS = pd.Series(pd.date_range("2024-02-20", periods=N, freq="11h", tz="America/Denver"))


def standard(values):
    values = np.asarray(values, float)
    return ((values - values.mean()) / values.std())[:, None]


def assert_three_levels(x):
    assert x.shape == (N, 3)
    assert_close(x @ x.T, 4 * (THIRDS[:, None] == THIRDS) - 4 / 3)


def forms(column):
    """In three libraries, as Python objects, and few enough to be read row by row."""
    frame = pd.DataFrame({"c": column})
    arrow = pa.Table.from_pandas(frame)
    return [frame, pl.from_arrow(arrow), arrow, frame.astype(object), frame[:2], arrow[:2]]


@pytest.mark.parametrize(
    "later",
    [
        HOURS.dt.tz_convert("UTC"),
        HOURS.dt.tz_convert("Asia/Kolkata").dt.as_unit("s"),
        HOURS.astype(str),
        HOURS.dt.tz_convert("UTC").dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
    ],
)
def test_an_instant_is_the_same_in_any_zone(later):
    data = read(HOURS)
    clock = (HOURS.dt.tz_localize(None) - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    for x in forms(later):
        assert_close(data.encoder.read(x)[1][:, 0], clock[: len(x)], 0)
    as_text = read(HOURS.astype(str))  # whose offset changes in March
    assert_close(inputs(as_text, {"c": later}), as_text.x)


def test_a_zone_on_one_side_only():
    naive = HOURS.dt.tz_localize(None)
    for first, later in ((HOURS, naive), (naive, HOURS), (naive, HOURS.astype(str))):
        data = read(first)
        with pytest.warns(UserWarning, match=r"Column 'c' had .*time zone"):
            assert_close(inputs(data, {"c": later}), data.x)


@pytest.mark.parametrize(
    "first, later",
    [
        (["01", "02", "10"], [1, 2, 10]),
        (["1.0", "2.0", "2.5"], [1, 2, 2.5]),
        ([1, 2, 10], ["01", "2.0", " 10"]),
        ([0.1, 0.2, 0.3], np.float32([0.1, 0.2, 0.3])),
        (["true", "false", "unsure"], [True, False, "unsure"]),
        (["Zürich", "New York", "None"], ["ZU\u0308RICH", "new\xa0york ", None]),
        ([2**62 + 1, 2**62 + 2, 2**62 + 3], [str(2**62 + i) for i in (1, 2, 3)]),
        ([str(10**19 - i) for i in (1, 2, 3)], np.uint64([10**19 - i for i in (1, 2, 3)])),
        ([2**62 + 1, 2**62 + 2, 2**62 + 3],) * 2,
        ([10**25 + i for i in range(3)], [Decimal(10**25 + i) for i in range(3)]),
        (DAYS[:3].dt.as_unit("ns"), DAYS[:3].dt.as_unit("us")),
        (DAYS[:3], DAYS[:3].dt.date),
        (DAYS[:3].astype(str), DAYS[:3]),
        (HOURS[:3], HOURS[:3].dt.tz_convert("UTC").dt.as_unit("ms")),
    ],
)
def test_levels_are_matched_in_another_type(first, later):
    first, later = (pd.DataFrame({"c": levels}).iloc[THIRDS] for levels in (first, later))
    data = read(first, categorical=["c"])
    assert_three_levels(data.x)
    assert_close(inputs(data, later), data.x)
    assert_close(inputs(data, later[:3]), data.x[:3])
    assert_close(inputs(data, later[1:2].assign(beside=0.5)), data.x[1:2])


@pytest.mark.parametrize(
    "spellings",
    [
        [["Oslo", "OSLO ", "oslo"], ["Bergen"], ["Tromsø", " TROMSØ"]],
        [["Rio de Janeiro", "Rio De  Janeiro"], ["McLean", "MCLEAN"], ["Zürich", "Zu\u0308rich"]],
        [["Yes", "yes"], ["No", "no", "NO"], ["None", "NONE"]],
        [["a", "a "], ["b", "\xa0b"], ["c"]],
    ],
    ids=lambda spellings: spellings[0][0],
)
@pytest.mark.parametrize("categorical", [None, "c"])
def test_spellings_of_one_level(spellings, categorical):
    column = [spellings[level][i // 3 % len(spellings[level])] for i, level in enumerate(THIRDS)]
    data = read(column, categorical=categorical)
    assert_three_levels(data.x)
    assert column_of(data).note == "read without regard to case and spaces"
    assert_close(inputs(data, {"c": column}), data.x)


@pytest.mark.parametrize(
    "levels",
    [["a", "A", "b"], ["aB", "Ab", "c"], ["mW", "MW", "kW"], ["AaBb", "AAbb", "aabb"]],
    ids=lambda levels: levels[0],
)
def test_levels_whose_case_may_matter(levels):
    column = [levels[level] + " " * (i % 2) for i, level in enumerate(THIRDS)]
    with pytest.warns(UserWarning, match="Column 'c' holds both .* case may matter"):
        data = read(column)
    assert_three_levels(data.x)
    assert_close(inputs(data, {"c": column}), data.x)
    assert_three_levels(read(column, categorical="c").x)


def test_spellings_of_one_class():
    data = read(A, np.resize(["yes", "no", "Yes ", "NO", "yes", "no"], N))
    assert data.encoder.target.classes.tolist() == ["no", "yes"]
    assert_close(data.y[:, 0], np.resize([1, 0], N), 0)


def test_levels_that_cannot_be_matched():
    data = read(np.array(["1", "01", "x"])[THIRDS].tolist(), categorical=["c"])
    for later in ([1] * N, ["y"] * N):
        with pytest.warns(UserWarning, match="Column 'c' matches no level in 90 of 90"):
            assert not inputs(data, {"c": later}).any()
    assert not inputs(data, {"c": ["x", "01", "new"]})[2].any()
    with pytest.warns(UserWarning, match=r"Column 'c' .* lost their last digits"):
        read({"c": 2.0**62 + 1024 * THIRDS}, categorical=["c"])


@pytest.mark.parametrize(
    "column",
    [
        DAYS.astype(str),
        " " + DAYS.astype(str),
        DAYS.dt.strftime("%Y/%m/%d"),
        DAYS.dt.strftime("%Y-%m-%d 00:00"),
        DAYS.dt.to_period("D"),
        DAYS.dt.date,
        pl.Series(DAYS.dt.date.tolist()),
        DAYS.astype(pd.ArrowDtype(pa.date32())),
    ],
)
def test_dates_in_any_form(column):
    data = read(column)
    assert_close(data.x[:, :1], standard(np.arange(N)))
    assert_close(data.x, read(DAYS).x)
    assert_close(inputs(data, {"c": DAYS}), data.x)


@pytest.mark.parametrize("blank", ["", " ", "NA", None])
def test_a_blank_among_dates_is_a_gap(blank):
    assert_close(read([blank, *DAYS[1:].astype(str)]).x, read(DAYS.where(DAYS.index > 0)).x)


@pytest.mark.parametrize(
    "pair",
    [
        [0.3, 0.1 + 0.2],
        [1e9 * 0.3, 1e9 * (0.1 + 0.2) + 1e-7],
        [0.0, 0.1 + 0.2 - 0.3],
        np.float32([0.3, np.nextafter(np.float32(0.3), np.float32(1))]),
    ],
)
def test_a_column_that_differs_by_rounding_is_constant(pair):
    data = read({"a": A, "c": np.resize(pair, N)})
    assert_close(inputs(data, {"a": A, "c": np.full(N, 0.31)}), standard(A))


@pytest.mark.parametrize("column", [1e9 + 0.01 * A, 1e-20 * A, 10**12 + THIRDS])
def test_a_column_that_varies_a_little_is_not(column):
    assert_close(read({"c": column}).x, standard(column - column[0]), 1e-3)


def test_an_array_of_another_width():
    with pytest.raises(ValueError, match=r"x has 3 column.*fitted on 2.*shape \(cases, 2\)"):
        inputs(read(np.c_[A, B]), np.c_[A, B, A])


def test_indexes_in_different_orders():
    x, other = pd.DataFrame({"a": A}), pd.Series(abs(B)).sample(frac=1, random_state=0)
    for argument, name in (
        ("y", "y"),
        ("weights", "sample_weight"),
        ("offset",) * 2,
        ("groups",) * 2,
    ):
        with pytest.warns(UserWarning, match=f"indexes of x and {name} differ.*by position"):
            found = read(x, **{argument: other})
        assert_close(found.y, read(x, **{argument: other.to_numpy()}).y, 0)
    with pytest.warns(UserWarning, match="indexes of y and sample_weight differ"):
        read(A, pd.Series(Y), weights=other)
    with pytest.warns(UserWarning, match=r"indexes of x\['a'\] and x\['b'\] differ"):
        read({"a": x.a, "b": other})
    read(x, other.set_axis(other.index + N))  # other labels, which pandas would not pair either


def test_one_long_comment_takes_no_memory():
    rows = 5000
    x = pd.DataFrame({"a": RNG.normal(size=rows), "note": [f"row {i}" for i in range(rows)]})
    x["kind"] = RNG.choice(["p", "q"], rows)
    x.loc[0, ["note", "kind"]] = "long " * 2000
    tracemalloc.start()
    try:
        for table in (x, x.to_numpy(), x.to_dict("list")):
            data = read(table, groups=x.note.tolist())
            assert_close(inputs(data, table), data.x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10e6  # at a fixed width, one column would take 200 MB


WORDS = np.array(["p", "q", None])[THIRDS].tolist()


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(WORDS, dtype="string"),
        pd.Series(WORDS, dtype="string[pyarrow]"),
        pd.Series(WORDS, dtype="category"),
        np.array(WORDS, np.dtypes.StringDType(na_object=None)),
        np.array([word or np.nan for word in WORDS], np.dtypes.StringDType(na_object=np.nan)),
        np.ma.array([word or "hidden" for word in WORDS], mask=THIRDS == 2),
        pa.chunked_array([pa.array(WORDS, pa.string_view())]),
        pa.chunked_array([pa.array(WORDS).dictionary_encode()]),
        pa.array(WORDS),
        pl.Series(WORDS).cast(pl.Binary),
        pl.Series(WORDS, dtype=pl.Enum(["q", "unused", "p"])),
    ],
    ids=lambda column: str(getattr(column, "dtype", None) or column.type),
)
def test_text_with_gaps_in_any_storage(column):
    expected = np.array([[1, -1, -2 / 3], [-1, 1, -2 / 3], [0, 0, 4 / 3]])[THIRDS]
    assert_close(read(column).x, expected)
    assert_close(inputs(read(WORDS), {"c": column}), expected)


@pytest.mark.parametrize(
    "column",
    [
        pl.Series(THIRDS).cast(pl.Int128),
        pl.Series(THIRDS).cast(pl.Decimal(10, 2)),
        pl.Series(THIRDS).cast(pl.Duration("ms")),
        pl.Series([datetime.time(hour) for hour in THIRDS]),
        pd.Series(THIRDS, dtype="float16"),
        pd.Series(THIRDS, dtype="UInt8"),
        pd.Series(THIRDS, dtype="Sparse[int]"),
        pd.Series(THIRDS, dtype="int8[pyarrow]"),
        pd.Series(pd.to_timedelta(THIRDS, "h")),
        pa.chunked_array([THIRDS.astype("float16")]),
    ],
    ids=lambda column: str(getattr(column, "dtype", None) or column.type),
)
def test_numbers_in_any_storage(column):
    data = read(column)
    assert_close(data.x, standard(THIRDS))
    frame = pa.table({"c": column}) if hasattr(column, "type") else column.rename("c").to_frame()
    assert_close(inputs(data, frame[:3]), data.x[:3])


@pytest.mark.parametrize(
    "text, clean",
    [
        (A.astype(str), A),
        ([f" {i}" for i in range(N)], np.arange(N)),
        (["NA", *map(str, range(1, N))], np.r_[np.nan, 1:N]),
    ],
    ids=["decimals", "padded", "with a gap"],
)
def test_text_that_plainly_is_numbers(text, clean):
    data = read({"c": text})
    assert column_of(data).note == "read as numbers"
    assert_close(data.x, read(clean).x, 0)
    assert_close(inputs(data, {"c": text}), data.x)


@pytest.mark.parametrize(
    "text",
    [
        [str(1000 + i) for i in range(N)],
        ["NA", *(f"{i:05}" for i in range(1, N))],
        ["kg", *map(str, THIRDS[1:])],
    ],
    ids=["whole", "postcodes", "a row of units"],
)
def test_text_that_could_be_numbers_or_codes(text):
    with pytest.raises(ValueError, match=r"Column 'c' looks numeric.*categorical="):
        read(text)


def test_a_few_numerals_among_labels_are_a_category():
    assert_three_levels(read(np.array(["2", "4", "5more"])[THIRDS].tolist()).x)


def test_what_cannot_be_read_is_named():
    with pytest.raises(TypeError, match="Column 'c' holds lists or dicts"):
        read(pl.Series([{"a": 1}] * N))
    with pytest.raises(ValueError, match="Column 'c' holds complex"):
        read(pd.Series(A + 1j))
    with pytest.raises(TypeError, match=r"lazy frame. Pass x.collect\(\)"):
        jm.fit(pl.LazyFrame({"a": A}), Y)
    with pytest.raises(TypeError, match=r"DuckDB's x.df\(\)"):
        jm.fit(pytest.importorskip("duckdb").sql("select 1 as a"), Y)


CLEAN = pd.DataFrame(
    {
        "day": DAYS.astype(str),
        "town": np.array(["Zürich", "New York", "Oslo"])[THIRDS],
        "open": np.where(B > 0, "true", "false"),
        "pay": (5000 + 1000 * A).round(2),
        "y": Y.round(3),
    }
)
TEXT = CLEAN.to_csv(index=False)
HEADER, BODY = TEXT.split("\n", 1)
READERS = {
    "pandas": lambda text: pd.read_csv(io.StringIO(text)),
    "polars": lambda text: pl.read_csv(io.StringIO(text)),
}


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_files_that_say_the_same(reader):
    data = read(CLEAN, "y")
    for text in (
        TEXT.replace("true", "TRUE").replace("false", "FALSE"),
        TEXT.upper(),
        TEXT.replace(",", ", "),
        TEXT.replace("\n", ",\r\n"),
        CLEAN.iloc[:, ::-1].to_csv(quoting=1, float_format="%.8e"),
        CLEAN.assign(day=DAYS.dt.strftime("%Y/%m/%d")).to_csv(index=False),
    ):
        assert_close(inputs(data, reader(text)), data.x)
    as_read = read(reader(TEXT), "y")  # with booleans for "true"
    assert_close(inputs(as_read, CLEAN), as_read.x)
    with pytest.raises(ValueError, match="no column 'pay'"):
        inputs(data, CLEAN.rename(columns={"pay": "Pay"}).assign(PAY=0))


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
@pytest.mark.parametrize(
    "text, cause",
    [
        (TEXT.replace(",", ";"), "separated by ';'"),
        (TEXT.replace(",", "\t"), r"separated by '\\t'"),
        (f"Report,,,,\n{TEXT}", "lines above the header"),
        (f"{HEADER}\n,,,EUR,kg\n{BODY}", "'(kg|EUR)'"),
        (f"{TEXT}Total,,,1.5,2.5\n", "Column 'day'.*'Total'"),
        (CLEAN.assign(pay=CLEAN.pay.map("{:,}".format)).to_csv(index=False), r"'pay'.*'\d,\d"),
        (CLEAN.assign(pay=CLEAN.pay.map("{} €".format)).to_csv(index=False), "'pay'.* €'"),
    ],
    ids=["semicolons", "tabs", "title", "units", "total", "thousands", "currency"],
)
def test_files_that_get_a_message(reader, text, cause):
    table = reader(text)
    with pytest.raises((ValueError, UserWarning), match=cause):
        read(table, table.columns[-1])
    with pytest.raises(ValueError, match=cause):
        inputs(read(CLEAN, "y"), table)
