import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import assert_close, data_file, may_learn_nothing

import jaxmlp as jm

RNG = np.random.default_rng(0)
N = 200
TABLE = pd.DataFrame(
    {
        "size": RNG.normal(size=N),
        "colour": RNG.choice(["red", "green", "<b>$blue$</b>"], N),
        "flag": RNG.uniform(size=N) < 0.5,
        "count": pd.array([None if i % 9 == 0 else i % 7 for i in range(N)], "Int64"),
        "day": pd.Timestamp("2020-01-06") + pd.to_timedelta(RNG.integers(60, size=N), "D"),
        "grade": pd.Categorical(RNG.choice(["a", "b"], N)),
        "serial": np.arange(N),
        "<i>id</i>": [f"row {i}" for i in range(N)],
        "unit": "cm",
    }
)
TRUTH = (
    2 * TABLE["size"]
    + 3 * (TABLE.colour == "red")
    + TABLE.flag
    + TABLE["count"].isna()
    + np.sin(2 * np.pi * TABLE.day.dt.day_of_week / 7)
).to_numpy(float)
Y = TRUTH + 0.1 * RNG.normal(size=N)


def fit(x=TABLE, y=Y, **options):
    return jm.fit(
        x,
        y,
        **{"hidden": (), "optimizer": jm.lbfgs(), "stopping": None, "penalty": 0.01, "folds": 4}
        | options,
    )


@pytest.fixture(scope="module")
def ensemble():
    return fit()


def test_every_kind_of_column_is_learned(ensemble):
    assert np.abs(jm.predict(ensemble, TABLE) - TRUTH).max() < 0.15
    assert_close(jm.as_function(ensemble)(ensemble.encode(TABLE)), jm.predict(ensemble, TABLE))


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda t: t.to_numpy(object),
        lambda t: t.astype({"day": str}),
    ],
)
def test_all_kinds_of_table_agree(ensemble, convert):
    assert_close(
        jm.predict(fit(convert(TABLE), pl.Series(Y)), convert(TABLE)),
        jm.predict(ensemble, TABLE),
        1e-3,
    )
    assert_close(jm.predict(ensemble, convert(TABLE)), jm.predict(ensemble, TABLE))


def test_the_summary_names_what_was_dropped_as_text(ensemble):
    lines = repr(ensemble).splitlines()
    assert any("dropped" in line and "constant" in line and "unit" in line for line in lines)
    assert any("nearly all different" in line and "<i>id</i>" in line for line in lines)
    assert not any("dropped" in line and "serial" in line for line in lines)
    assert "&lt;i&gt;id" in ensemble._repr_html_()
    assert "<i>" not in ensemble._repr_html_()


def test_later_tables_are_matched_by_name(ensemble):
    expected = jm.predict(ensemble, TABLE)
    shuffled = TABLE[TABLE.columns[::-1]].assign(extra=[[1]] * N).drop(columns="unit")
    assert_close(jm.predict(ensemble, shuffled), expected, 0)
    with pytest.raises(ValueError, match="no column 'flag'"):
        jm.predict(ensemble, TABLE.drop(columns="flag"))
    with pytest.raises(ValueError, match=r"Column 'size'.*'big'"):
        jm.predict(ensemble, TABLE.assign(size="big"))
    # A linear model at the mean of an input gives the mean over that input.
    for unknown in ({"colour": "mauve"}, {"colour": None}, {"size": np.nan}, {"day": None}):
        with pytest.warns(UserWarning, match=f"unlike training's. Column '{next(iter(unknown))}'"):
            filled = jm.predict(ensemble, TABLE.assign(**unknown))
        assert filled.mean() == pytest.approx(expected.mean(), abs=1e-4)


def test_batches_and_records_are_matched_by_name(ensemble):
    expected, backwards = jm.predict(ensemble, TABLE), TABLE[TABLE.columns[::-1]]
    batch = pa.RecordBatch.from_pandas(backwards)
    whole = batch, backwards.to_records(), backwards.to_dict("records"), dict(backwards.items())
    for x in whole:
        assert_close(jm.predict(ensemble, x), expected)
    record = backwards.to_dict("records")[9]  # which has a gap
    rows = record, [record], backwards.iloc[9], backwards[9:10], batch[9:10], whole[1][9]
    for row in (*rows, pl.from_pandas(backwards)[9]):
        assert_close(jm.predict(ensemble, row), expected[9:10])
    with pytest.raises(ValueError, match="no column 'size'"):
        jm.predict(ensemble, backwards.iloc[9].drop("size"))


def test_masked_entries_are_gaps_or_refused(ensemble):
    hidden = np.arange(N) < 3
    masked = np.ma.array(np.where(hidden, 999, abs(Y)), mask=hidden)
    found = fit(y=masked)
    assert "3 row(s) with no target" in repr(found)
    assert_close(jm.predict(found, TABLE), jm.predict(fit(TABLE[3:], abs(Y[3:])), TABLE), 0)
    assert (np.isnan(jm.log_prob(ensemble, TABLE, masked)) == hidden).all()
    net, given = jm.init(0, (1, 1)), {"x": Y, "y": Y, "likelihood": "gaussian"}
    for argument in ("offset", "sample_weight"):
        with pytest.raises(ValueError, match=f"{argument} holds nan at .0"):
            fit(**{argument: masked})
    for argument in ("x", "y", "offset", "sample_weight"):
        with pytest.raises(ValueError, match=f"{argument} holds nan at .0"):
            jm.train(net, **given | {argument: masked}, optimizer=jm.adam(), steps=1)
        with pytest.raises(ValueError, match="masked"):
            jm.objective(net, **given | {argument: masked})


def test_train_warns_of_indexes_too():
    given = {"x": pd.Series(Y), "y": pd.Series(Y), "likelihood": "gaussian", "steps": 1}
    for argument in ("y", "offset", "sample_weight"):
        shuffled = {argument: pd.Series(abs(Y))[::-1]}
        with pytest.raises(UserWarning, match=f"indexes of x and {argument} differ"):
            jm.train(jm.init(0, (1, 1)), **given | shuffled, optimizer=jm.adam())


def test_only_the_ratios_of_weights_matter_to_intervals():
    weights = np.exp(TABLE["size"])
    ends = [
        jm.interval(fit(sample_weight=weights / total, penalty=0.0), TABLE)
        for total in (weights.mean(), weights.sum())
    ]
    assert_close(*ends, 1e-3)


@pytest.mark.parametrize("odd", ["?", "1,5"])
def test_numbers_that_arrived_as_text(odd):
    with pytest.raises(ValueError, match=f"Column 'size'.*'[{odd}]+'"):
        fit(TABLE.assign(size=[odd, *map(str, TABLE["size"][1:])]))


def test_a_saved_model_keeps_the_order_of_day_and_month(ensemble, tmp_path):
    text = TABLE.assign(day=TABLE.day.dt.strftime("%d.%m.%Y"))
    jm.save(fit(text), tmp_path / "model.npz")
    loaded = jm.load(tmp_path / "model.npz")
    assert "read as dates, day first" in repr(loaded)
    early = TABLE.day.dt.day <= 12
    assert_close(jm.predict(loaded, text[early]), jm.predict(ensemble, TABLE[early]))


@may_learn_nothing
def test_coded_columns():
    codes = RNG.choice([10, 20, 30], N)
    y = 1.0 * (codes == 20) + 0.01 * RNG.normal(size=N)
    assert (
        fit(codes, y, categorical=[0]).out_of_fold.error
        < 0.02
        < 0.4
        < fit(codes, y).out_of_fold.error
    )
    with pytest.raises(ValueError, match="no column 'nope', which categorical needs"):
        fit(categorical=["nope"])


def test_named_columns_leave_the_inputs():
    extra = {
        "w": RNG.uniform(size=N),
        "shift": 5 * RNG.normal(size=N),
        "who": RNG.choice(list("abcdef"), N),
    }
    table = TABLE.assign(**extra, y=Y + extra["shift"])
    named = fit(table, "y", sample_weight="w", offset="shift", groups="who")
    given = fit(
        TABLE, table.y, sample_weight=extra["w"], offset=extra["shift"], groups=extra["who"]
    )
    assert named.columns == tuple(TABLE.columns)
    assert_close(
        jm.log_prob(named, table, "y"), jm.log_prob(given, TABLE, table.y, offset=extra["shift"]), 0
    )
    assert named.out_of_fold.error < 0.15


def test_rows_without_a_target_are_left_out():
    y = np.where(np.arange(N) < 3, np.nan, Y)
    ensemble = fit(y=y)
    assert "3 row(s) with no target" in repr(ensemble)
    assert_close(jm.predict(ensemble, TABLE), jm.predict(fit(TABLE[3:], Y[3:]), TABLE), 0)
    assert (np.isnan(ensemble.out_of_fold.predictions) == np.isnan(y)).all()
    assert jm.importance(ensemble, TABLE, y, repeats=1).out_of_fold


def test_importance(ensemble):
    result = jm.importance(ensemble, TABLE, Y)
    assert result.out_of_fold
    assert result.columns[:2] == ("size", "colour")
    values = dict(zip(result.columns, result.values))
    assert abs(values["grade"]) < 0.1 < 5 < values["day"]
    assert values["unit"] == 0
    assert not jm.importance(ensemble, TABLE[:50], Y[:50]).out_of_fold


@pytest.mark.slow
def test_untidy_real_tables():
    penguins = fit(pd.read_csv(data_file("tables/penguins_raw.csv")), "Sex", penalty=1.0)
    assert "11 row(s) with no target" in repr(penguins)
    assert penguins.out_of_fold.error < 0.15

    with pytest.raises(ValueError, match=r"'horsepower'.*'\?'.*na_values"):
        jm.fit(pd.read_csv(data_file("tables/auto_mpg.csv")), "mpg")
    assert (
        fit(pd.read_csv(data_file("tables/auto_mpg.csv"), na_values="?"), "mpg").out_of_fold.error
        < 3.6
    )

    claims = pd.read_csv(data_file("tables/singapore_auto_claims.csv")).drop(columns="Exp_weights")
    model = jm.fit(
        claims, "Clm_Count", likelihood="poisson", offset="LNWEIGHT", effort=0.05, folds=2
    )
    assert jm.predict(model, claims).sum() == pytest.approx(claims.Clm_Count.sum(), rel=0.1)
