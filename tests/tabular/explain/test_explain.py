"""Shapley values, interactions and decisions."""

import functools
import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from support import assert_close, may_learn_nothing

import jaxmlp as jm
from jaxmlp.tabular.explain import shapley

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "size": RNG.normal(size=400),
        "same": 1.0,
        "town": RNG.choice(["Ayr", "Bath", "$Cork$"], 400),
        "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(0, 900, 400), "D"),
        "age": np.where(RNG.uniform(size=400) < 0.1, np.nan, RNG.normal(size=400)),
    }
)
SIGNAL = TABLE["size"] * (1 + 2 * (TABLE.town == "Bath")) + TABLE.age.fillna(2)
PRICE = 100 + 10 * (SIGNAL + 0.3 * RNG.normal(size=400))
RARE = np.where(SIGNAL + RNG.logistic(size=400) > 3, "yes", "no")


@functools.cache
def fitted(classes=False):
    return jm.fit(TABLE, RARE if classes else PRICE, hidden=(6,))


@pytest.mark.parametrize("classes", [False, True])
def test_values_equal_the_mean_over_all_orders(classes):
    model, rows, background = fitted(classes), TABLE[:2], TABLE[10:16]
    predict = jm.predict_proba if classes else jm.predict
    found = jm.explain(model, rows, background)

    @functools.cache
    def worth(names):
        return predict(model, background.assign(**{n: rows[n][1] for n in names})).mean(axis=0)

    def gain(order, name):
        before = frozenset(order[: order.index(name)])
        return worth(before | {name}) - worth(before)

    orders = list(itertools.permutations(TABLE))
    assert_close(found.values[1], np.mean([[gain(o, n) for n in TABLE] for o in orders], axis=0))
    assert_close(found.base + found.values.sum(axis=1), predict(model, rows))
    assert found.columns == tuple(TABLE) and not found.standard_error.any()
    assert found.cells[3][0] == str(TABLE.sold[0].date())


def test_sampled_values_add_up_and_keep_to_their_errors():
    rng = np.random.default_rng(1)
    row, others, shares = rng.normal(size=10), rng.normal(size=(300, 10)), np.full(300, 1 / 300)

    def game(from_row, other):
        x = np.where(from_row, row, others[other])
        return np.c_[np.tanh(x[:, :4].sum(axis=1)) + x[:, 4:7].prod(axis=1) + x[:, 7]]

    exact, scores = shapley.exact_values(game, 10, shares), []
    for _ in range(40):
        orders = shapley.draw_orders(rng, 10, shares, 100)
        values, errors = shapley.sampled_values(game, *orders, exact.sum(axis=0))
        assert_close((values.sum(), values[8:, 0]), (exact.sum(), np.zeros(2)), 1e-9)
        scores.append((values - exact)[:8] / errors[:8])
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.15


def test_many_columns_and_an_exposure():
    rng = np.random.default_rng(2)
    x, years = rng.normal(size=(300, 12)), rng.uniform(1, 3, 300)
    y = rng.poisson(years * np.exp(x[:, 0] / 2))
    model = jm.fit(x, y, likelihood="poisson", exposure=years, hidden=())
    found = jm.explain(model, x[:3], x, exposure=years[:3])
    assert_close(
        found.base + found.values.sum(axis=1), jm.predict(model, x[:3], exposure=years[:3])
    )
    assert_close(found.base, years[:3] * jm.predict(model, x, exposure=1).mean())
    assert found.standard_error.all() and "standard error" in repr(found)


def test_the_plots_name_the_entries():
    row = int(np.flatnonzero(TABLE.town == "$Cork$")[0])
    found = jm.explain(fitted(True), TABLE[: row + 2], TABLE[:20])
    ax = jm.plot.explanation(found, row)
    assert r"town = \$Cork\$" in [label.get_text() for label in ax.get_yticklabels()]
    assert_close(sum(bar.get_width() for bar in ax.patches), found.values[row, :, 1].sum())
    assert jm.plot.explanation(found, top=2).get_xlabel() == "adds to P(yes)"


def test_a_pair_gives_their_joint_effect():
    found = jm.effect(fitted(), TABLE, pair=("size", "town"), grid=([-1, 1], ["Ayr", "Bath"]))
    one = jm.predict(fitted(), TABLE.assign(size=1, town="Ayr")).mean()
    assert found.mean[1, 0] == pytest.approx(one)
    assert_close(found.mean[1] - found.mean[0], [20, 60], 0.1)
    assert (found.lower < found.mean).all() and (found.mean < found.upper).all()
    assert [t.get_text() for t in jm.plot.effect(found).get_legend().texts] == ["Ayr", "Bath"]
    assert jm.effect(fitted(True), TABLE, pair=("town", "sold")).mean.shape == (3, 12, 2)
    with pytest.raises(ValueError, match="two different columns"):
        jm.effect(fitted(), TABLE, pair="size")


@may_learn_nothing
def test_ranking_scores_equal_scikit_learns():
    weights = RNG.uniform(0.5, 2, 400)
    model = jm.fit(TABLE[["town", "size"]].round(), RARE, hidden=(), sample_weight=weights)
    scores, given = model.out_of_fold, (RARE == "yes", model.out_of_fold.predictions[:, 1])
    assert scores.auc == pytest.approx(metrics.roc_auc_score(*given, sample_weight=weights))
    precision = metrics.average_precision_score(*given, sample_weight=weights)
    assert scores.average_precision == pytest.approx(precision)
    assert f"{scores.auc:.4f}" in repr(model) and fitted().out_of_fold.auc is None


def test_costs_move_the_threshold():
    model, costs = fitted(True), [[0, 1], [9, 0]]
    expected = np.where(jm.predict_proba(model, TABLE)[:, 1] > 0.1, "yes", "no")
    assert (jm.predict(model, TABLE, costs=costs) == expected).all()
    reordered = pd.DataFrame(costs, ["no", "yes"], ["no", "yes"]).iloc[::-1]
    assert (jm.predict(model, TABLE, costs=reordered) == expected).all()

    x = TABLE[["size"]].to_numpy()
    labels = jm.fit(x, np.c_[RARE == "yes", x + RNG.normal(size=(400, 1)) > 0], hidden=())
    chosen = jax.jit(lambda x: jm.predict(labels, x, costs=costs))(x)
    assert (chosen == (jm.predict_proba(labels, x) > 0.1)).all()
    with pytest.raises(ValueError, match="in the order no, yes"):
        jm.predict(model, TABLE, costs=[1, 9])
    with pytest.raises(ValueError, match="costs is for classes"):
        jm.predict(fitted(), TABLE, costs=costs)
