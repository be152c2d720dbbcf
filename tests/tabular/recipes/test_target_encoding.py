import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from support import assert_close

import jaxmlp as jm
from jaxmlp.tabular.read.data import prepare
from jaxmlp.tabular.read.encoding import for_held_out_rows, to_inputs
from jaxmlp.tabular.read.table import read_table
from jaxmlp.tabular.recipes.default.target_encoding import with_target_encoding

RNG = np.random.default_rng(0)
X = RNG.integers(0, [100, 40], (2000, 2)).astype(float)
EFFECTS, NOISE = RNG.normal(size=100)[X[:, 0].astype(int)], RNG.normal(size=2000)
Y, SPLITS = EFFECTS + 0.5 * NOISE, jm.folds(0, 2000, 8)


def encoded(y, splits=SPLITS, x=X):
    data = prepare(read_table("x", x), y, "gaussian", "robust", None, None, None, [0, 1])
    data, columns = with_target_encoding(np.random.default_rng(0), data, splits, y[:, None])
    return data, columns[:, -6:]  # a mean and a count for each category, and for the pair


def test_a_split_sees_nothing_of_the_targets_that_it_holds_out():
    held = SPLITS.validation[0] > 0
    (data, columns), (other, _) = encoded(Y), encoded(np.where(held, 5 * NOISE, Y))
    assert (data.x[:, columns[0]] == other.x[:, columns[0]]).all()
    assert (data.x[:, columns[1]] != other.x[:, columns[1]]).any()


@pytest.mark.parametrize("splits", [SPLITS, jm.folds(0, 2000, 2), jm.holdout(0, 2000)])
def test_an_estimation_row_sees_its_level_but_not_its_own_target(splits):
    (data, columns), rows = encoded(Y, splits), splits.estimation[0] > 0
    means = data.x[rows][:, columns[0, ::2]].T
    assert np.corrcoef(means[0], EFFECTS[rows])[0, 1] > 0.9
    assert (abs(np.corrcoef(NOISE[rows], means[:2])[0, 1:]) < 0.08).all()
    assert not means[2].any()  # no pair of levels has five other rows


def test_levels_of_just_five_rows_are_encoded_in_training_as_they_are_later():
    level = np.arange(2000) // 5
    y = np.random.default_rng(1).normal(size=400)[level] + 0.3 * NOISE
    data, columns = encoded(y, x=np.c_[level, X[:, 1]])
    later = to_inputs(data.encoder.encoding, np.c_[level, X[:, 1]])[:, columns[0, 0]]
    assert np.polyfit(later, data.x[:, columns[0, 0]], 1)[0] == pytest.approx(1, abs=0.15)


def test_held_out_rows_are_encoded_again_as_they_were_and_unknown_levels_get_zeros():
    data, columns = encoded(Y)
    numbers = data.encoder.read(np.r_[X, [[999, np.nan]]])[1]
    encoding = for_held_out_rows(data.encoder.encoding)
    x = to_inputs(encoding, numbers)
    for split_columns, held in zip(columns, SPLITS.validation > 0):
        assert_close(x[:-1][held][:, split_columns], data.x[held][:, split_columns])
    assert not x[-1, columns].any()
    assert_close(jax.jit(lambda numbers: to_inputs(encoding, numbers))(numbers), x)


def test_new_rows_get_one_encoding_for_all_splits_so_that_differences_tell_nothing():
    lookup = encoded(Y)[0].encoder.encoding.expansion.lookups[0]
    means, log_counts = lookup.values[:, ::2], lookup.values[:, 1::2]
    assert_close(np.corrcoef(means.T), np.ones((8, 8)))
    assert not np.ptp(log_counts, axis=1).any()
    assert np.corrcoef(means[:, 0], pd.Series(Y).groupby(X[:, 0]).mean())[0, 1] > 0.995


def test_a_level_less_its_pair_does_not_give_the_row_that_is_left():
    """Each level has six rows, and five of them are in one pair."""
    level, is_last = np.arange(1800) // 6, np.arange(1800) % 6 == 5
    x = np.c_[level, (level + is_last) % 50].astype(float)
    data, _ = encoded(NOISE[:1800], jm.folds(0, 1800, 8), x)
    of_level, _, of_pair = data.encoder.encoding.expansion.lookups
    assert len(of_pair.cells) == 300  # the pairs of one row are gone
    both = np.c_[of_level.values[:, :2], of_pair.values[np.argsort(of_pair.cells % 300), :2]]
    last = NOISE[:1800][is_last]
    # Without noise this regression would be exact. A mean of five rows explains a fifth of one.
    assert LinearRegression().fit(both, last).score(both, last) < 0.3
