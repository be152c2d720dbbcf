"""Weights that count rows, and weights that say how much a row matters."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import stops_short

import jaxmlp as jm
from jaxmlp.ensemble.weights import capped, effective_rows, mean_and_error
from jaxmlp.tabular.read.counts import MOST_CASES, holds_counts, repeated_rows
from jaxmlp.tabular.read.data import prepare
from jaxmlp.tabular.read.table import read_table

RNG = np.random.default_rng(0)
FULL = pd.DataFrame(
    {
        "shop": RNG.choice(list("abcd"), 2000, p=[0.7, 0.1, 0.1, 0.1]),
        "floor": RNG.integers(3, size=2000),
        "sale": RNG.random(2000) < 0.5,
    }
)


def chance(table):
    return expit(table.shop.map({"a": -1, "b": 0, "c": 1, "d": 2}) + 0.5 * table.sale).to_numpy()


def tally(table):
    return table.value_counts(dropna=False).reset_index(name="n")


FULL["y"] = RNG.random(2000) < chance(FULL)
COUNTED = tally(FULL)

SURVEY = pd.DataFrame(RNG.normal(size=(300, 2)), columns=["price", "service"])
SURVEY["big"] = RNG.random(300) < 0.2
SURVEY["n"] = np.where(SURVEY.big, 40, 1)
SURVEY["y"] = np.where(SURVEY.big, 2 * SURVEY.price, 2 * SURVEY.service - SURVEY.price)
SURVEY["y"] += 0.3 * RNG.normal(size=300)


def read(table):
    likelihood = None if table.y.dtype == bool else "gaussian"
    return prepare(read_table("x", table), "y", likelihood, "standard", "n", None, None, None)


def fit(table, **options):
    weights = "n" if "n" in table else None
    return jm.fit(table, "y", **{"hidden": (4,), "steps": 500, "sample_weight": weights} | options)


@cache
def counted_and_full():
    return fit(COUNTED), fit(FULL)


@cache
def of_survey():
    return fit(SURVEY)


@pytest.mark.parametrize(
    "table",
    [
        COUNTED,
        COUNTED.drop(columns="shop"),
        COUNTED.assign(index=np.arange(len(COUNTED))),
        tally(FULL[["sale", "y"]]),
        tally(FULL.assign(y=1.0 * RNG.poisson(1 + FULL.floor), shop=FULL.shop.where(FULL.y))),
    ],
    ids=["tally", "a column dropped", "with row numbers", "2 × 2", "numbers and gaps"],
)
def test_a_tally_is_read_as_the_rows_that_it_counts(table):
    data = read(table)
    assert np.bincount(data.source.row_of_case).tolist() == table.n.tolist()
    assert (data.weights == 1).all()
    assert all(c.kind == "dropped" for c in data.encoder.encoding.columns if c.name == "index")


@pytest.mark.parametrize(
    "table",
    [
        SURVEY,
        FULL[:200].assign(n=RNG.integers(500, 5000, 200)),
        COUNTED.assign(n=COUNTED.n / 7),
        COUNTED.assign(y=RNG.normal(size=len(COUNTED))),
    ],
    ids=["measurements", "a coarse survey", "fractions", "a measured y"],
)
def test_other_weighted_rows_stay_whole(table):
    assert read(table).weights == pytest.approx((table.n / table.n.mean()).to_numpy())


def is_counted(table):
    rows, y = np.ones(len(table), bool), [read_table("y", table.y).column("0")]
    inputs = [name for name in table if name not in ("y", "n")]
    return holds_counts(read_table("x", table), inputs, rows, y, table.n.to_numpy(float))


def answers(rng, rows, levels):
    table = pd.DataFrame({f"q{i}": rng.integers(n, size=rows) for i, n in enumerate(levels)})
    return table.assign(y=rng.random(rows) < expit(table.q0 / levels[0] - 0.5))


# In each, a few equal rows are to be expected, so that some samples have none by chance.
@pytest.mark.parametrize(
    ("rows", "levels"), [(20, (5, 4, 2)), (60, (6, 5, 4, 2)), (300, (60, 5, 4, 3, 2))]
)
def test_a_survey_without_equal_rows_is_no_tally(rows, levels):
    rng = np.random.default_rng(0)
    for _ in range(60):
        assert not is_counted(answers(rng, rows, levels).assign(n=rng.integers(500, 1500, rows)))


@pytest.mark.parametrize(
    ("rows", "levels"), [(200, (2,)), (10**4, (6,)), (300, (6, 5, 4, 2)), (10**4, (9, 5, 4))]
)
def test_sparse_and_full_tallies_are_counts(rows, levels):
    rng = np.random.default_rng(0)
    assert all(is_counted(tally(answers(rng, rows, levels))) for _ in range(10))


def test_the_unit_of_other_weights_changes_nothing_beside_a_penalty():
    def predictions(unit):
        table = SURVEY.assign(n=unit * SURVEY.n)
        model = fit(
            table[:200], penalty=5.0, steps=50, stopping=None, validation=(table[200:], "y")
        )
        return np.r_[jm.predict(model, SURVEY), model.out_of_fold.score]

    assert predictions(1000) == pytest.approx(predictions(0.001), abs=1e-4)


def test_huge_counts_keep_their_sum_in_few_pieces():
    counts = np.array([3e9, 1e9, 2])
    source, weights = repeated_rows(counts)
    assert len(source) <= MOST_CASES + 3
    assert np.bincount(source, weights) == pytest.approx(counts)


def test_counts_give_the_fit_and_the_scores_of_the_full_table():
    counted, full = counted_and_full()
    assert jm.predict_proba(counted, COUNTED) == pytest.approx(
        jm.predict_proba(full, COUNTED), abs=0.04
    )
    scores = counted.out_of_fold
    assert scores.score == pytest.approx(full.out_of_fold.score, abs=0.005)
    assert scores.predictions.shape == (len(COUNTED), 2)
    assert np.average(scores.log_prob, weights=COUNTED.n) == pytest.approx(scores.score)
    assert "counts of 2,000 rows" in repr(counted)


@pytest.mark.slow
def test_the_default_fit_learns_from_counts():
    model = jm.fit(COUNTED, "y", sample_weight="n", effort=0.25)
    errors = jm.predict_proba(model, FULL)[:, 1] - chance(FULL)
    assert np.sqrt(np.mean(errors**2)) < 0.04


def test_conclusions_from_counts_are_those_from_the_full_table():
    models, tables = counted_and_full(), (COUNTED, FULL)
    ours, theirs = (jm.importance(model, table, "y") for model, table in zip(models, tables))
    assert ours.out_of_fold
    assert ours.values[0] == pytest.approx(theirs.values[0], rel=0.2)
    assert ours.standard_error[0] == pytest.approx(theirs.standard_error[0], rel=0.2)

    ours, theirs = (
        jm.compare(model, fit(table.assign(sale=table.floor > 0)))
        for model, table in zip(models, tables)
    )
    assert ours.difference == pytest.approx(theirs.difference, abs=theirs.standard_error)
    assert ours.standard_error == pytest.approx(theirs.standard_error, rel=0.4)


def test_a_validation_set_may_be_counted_too():
    held = tally(FULL[1000:])
    model = fit(tally(FULL[:1000]), validation=(held, "y"))
    log_probs = jm.log_prob(model, held, "y")
    assert model.out_of_fold.log_prob[-len(held) :] == pytest.approx(log_probs, abs=1e-5)
    assert model.out_of_fold.score == pytest.approx(np.average(log_probs, weights=held.n), abs=1e-5)


@stops_short
def test_one_huge_weight_does_not_decide_the_score():
    y = SURVEY.price + np.random.default_rng(1).normal(size=300)
    model = fit(SURVEY.assign(y=y, n=np.r_[1e6, np.ones(299)]))
    assert 0.85 < model.out_of_fold.error < 1.5  # the noise has sd 1
    assert "capped at 33.22" in repr(model)  # a tenth of 33.22 + 299


def test_the_cap_lowers_only_weights_that_dominate():
    assert capped(np.r_[1e6, 1e5, np.ones(160)])[:3] == pytest.approx([20, 20, 1])
    assert capped(np.array([9.0, 1, 1, 1])) == pytest.approx([3, 1, 1, 1])
    balancing = np.r_[np.full(6, 500.0), np.ones(3000)]
    assert (capped(balancing) == balancing).all()


def test_copies_add_no_certainty():
    values, thrice = SURVEY.y.to_numpy(), np.arange(900) % 300
    expected = values.mean(), values.std(ddof=1) / np.sqrt(300)
    assert mean_and_error(values[thrice], np.ones(900), thrice) == pytest.approx(expected)
    assert effective_rows(np.ones(900), thrice) == pytest.approx(300)


@stops_short
def test_importance_and_effect_read_the_weights_again():
    model = of_survey()
    for table in (SURVEY, SURVEY[:200]):
        assert jm.importance(model, table, "y").columns[0] == "price"
    slopes = [
        np.diff(jm.effect(model, SURVEY, "price", grid=[0, 1], sample_weight=weights).mean)[0]
        for weights in (None, 1)
    ]
    expected = np.average(np.where(SURVEY.big, 2, -1), weights=SURVEY.n)
    assert slopes[0] == pytest.approx(expected, abs=0.3)
    assert slopes[1] < 0


def test_missing_weights_and_too_few_rows_are_refused():
    with pytest.raises(ValueError, match=r"column 'n', which x lacks.*sample_weight="):
        jm.effect(of_survey(), SURVEY.drop(columns="n"), "price")
    with pytest.raises(ValueError, match="too few to shuffle"):
        jm.importance(of_survey(), SURVEY[:1], "y")
    with pytest.raises(ValueError, match=r"one row.*grid="):
        jm.effect(of_survey(), SURVEY[:1], "price")
