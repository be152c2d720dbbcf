"""Generated features: what they are, how they are chosen, and what users see of them."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import assert_close, may_learn_nothing

import jaxmlp as jm
from jaxmlp.tabular.read.data import prepare
from jaxmlp.tabular.read.encoding import regenerated, to_inputs
from jaxmlp.tabular.read.generated import DIFFERENCE, PRODUCT, RATIO, generated_features
from jaxmlp.tabular.read.table import read_table
from jaxmlp.tabular.recipes.default.generation import as_generated, choose_formulas
from jaxmlp.tabular.recipes.default.screening import responses_of

RNG = np.random.default_rng(0)
SIZE = np.exp(2 * RNG.normal(size=(1600, 1)))  # it hides the ratio from each column alone
X = np.c_[SIZE * np.exp(0.1 * RNG.normal(size=(1600, 2))), RNG.normal(size=(1600, 4))]
TABLE = pd.DataFrame(X, columns=["debt", "income", *"abcd"])
SIGNAL, NOISE = 7 * np.log(X[:, 0] / X[:, 1]), RNG.normal(size=1600)
Y, SPLITS = SIGNAL + 0.3 * NOISE, jm.folds(0, 1600, 8)


def prepared(y, x=X):
    return prepare(read_table("x", x), y, None, "robust", None, None, None, None)


def chosen(y):
    data = prepared(y)
    return choose_formulas(np.random.default_rng(0), data, SPLITS, responses_of(data), 4)


def test_a_feature_is_about_the_rank_of_its_formula_and_0_where_that_is_unknown():
    formulas = np.array([[DIFFERENCE, 2, 3], [RATIO, 0, 1], [PRODUCT, 4, 5]])
    generated = as_generated(prepared(Y), formulas)
    values = np.c_[X[:, 2] - X[:, 3], X[:, 0] / X[:, 1], X[:, 4] * X[:, 5]]
    features = generated_features(generated, X)
    assert_close(features / 12**0.5 + 0.5, stats.rankdata(values, axis=0) / len(X), 0.05)
    assert_close(jax.jit(lambda x: generated_features(generated, x))(X), features, 1e-3)

    odd = np.array([[1, 0, np.nan, 1, 1e200, 1e200]])
    assert_close(generated_features(generated, odd), [[0, 0, 3**0.5]])
    slopes = jax.grad(lambda x: generated_features(generated, x).sum())(
        X[:2] * [1, 0, 1, 1, np.nan, 1]
    )
    assert np.isfinite(slopes).all()


@pytest.mark.parametrize(
    ("y", "formula"),
    [
        (Y, [RATIO, 0, 1]),
        (Y > 0.5, [RATIO, 0, 1]),
        (X[:, 3] * X[:, 5] + 3 * X[:, 2] + NOISE, [PRODUCT, 3, 5]),
        (abs(X[:, 2] - X[:, 4]) + 0.2 * NOISE < 0.5, [DIFFERENCE, 2, 4]),
    ],
)
def test_every_split_finds_the_formula_behind_the_target_first(y, formula):
    assert [list(own[0]) for own in chosen(y)] == [formula] * 8


def test_a_split_chooses_without_the_targets_that_it_holds_out():
    swapped = np.where(SPLITS.validation[0] > 0, 30 * X[:, 3] * X[:, 5], Y)
    before, after = chosen(Y), chosen(swapped)
    assert before[0] == after[0]
    assert after[1][0] == (PRODUCT, 3, 5)


@may_learn_nothing
def test_pure_noise_gets_next_to_no_features_and_no_better_score():
    assert sum(map(len, chosen(NOISE))) <= 8
    x = np.random.default_rng(1).normal(size=(400, 20))
    assert jm.fit(x, NOISE[:400], effort=0.3).out_of_fold.error > 0.99 * NOISE[:400].std()


@pytest.fixture(scope="module")
def model():
    return jm.fit(TABLE[:400], Y[:400], effort=0.2)


def test_the_fit_gains_from_a_ratio_and_speaks_of_the_users_columns(model):
    assert np.std((jm.predict(model, TABLE) - SIGNAL)[400:]) < 0.2
    assert "debt / income" in repr(model)
    assert model.columns == tuple(TABLE)
    assert set(jm.importance(model, TABLE[:400], Y[:400]).columns[:2]) == {"debt", "income"}
    found = jm.effect(model, TABLE[:50], "income", grid=[0.5, 2.0])
    by_hand = [jm.predict(model, TABLE[:50].assign(income=value)).mean() for value in found.grid]
    assert_close(found.mean, by_hand)


def test_it_is_saved_and_exported_with_them(model, tmp_path):
    predictions = jm.predict(model, TABLE)
    jm.save(model, tmp_path / "model.npz")
    assert (jm.predict(jm.load(tmp_path / "model.npz"), TABLE) == predictions).all()
    assert_close(jax.jit(jm.as_function(model))(X), predictions, 1e-3)


def test_features_follow_inputs_that_were_moved(model):
    encoding = model._encoder.encoding
    before, after = to_inputs(encoding, X[:50]), to_inputs(encoding, X[50:100])
    before[:, :6] = after[:, :6]
    assert_close(regenerated(encoding, before), after)
