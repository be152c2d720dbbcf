import jax
import numpy as np
import pytest
from support import assert_close

import jaxmlp as jm
from jaxmlp._src.recipes.default.target_encoding import with_target_encoding
from jaxmlp._src.tables.data import prepare, read_inputs
from jaxmlp._src.tables.encoding import to_inputs
from jaxmlp._src.tables.table import read_table

RNG = np.random.default_rng(0)
X = RNG.integers(0, [200, 40], (2000, 2)).astype(float)
EFFECTS, NOISE = RNG.normal(size=200)[X[:, 0].astype(int)], RNG.normal(size=2000)
Y, SPLITS = EFFECTS + 0.5 * NOISE, jm.folds(0, 2000, 8)


def encoded(y, splits=SPLITS):
    data = prepare(read_table("x", X), y, "gaussian", "robust", None, None, None, [0, 1])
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
    assert (abs(np.corrcoef(NOISE[rows], means)[0, 1:]) < 0.08).all()


def test_new_rows_get_what_held_out_rows_got_and_unknown_levels_get_zeros():
    data, columns = encoded(Y)
    numbers = read_inputs(data.schema, np.r_[X, [[999, np.nan]]])[1]
    x = to_inputs(data.schema.encoding, numbers)
    for split_columns, held in zip(columns, SPLITS.validation > 0):
        assert_close(x[:-1][held][:, split_columns], data.x[held][:, split_columns])
    assert not x[-1, columns].any()
    assert_close(jax.jit(lambda numbers: to_inputs(data.schema.encoding, numbers))(numbers), x)
