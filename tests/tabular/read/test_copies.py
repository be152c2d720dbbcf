"""Copies of a row share a fold."""

import numpy as np
import pandas as pd
import pytest

import jaxmlp as jm
from jaxmlp.tabular.read.copies import find_copies

RNG = np.random.default_rng(0)
X, X_NEW = RNG.normal(size=(150, 5)), RNG.normal(size=(2000, 5))
Y, Y_NEW = (x[:, 0] + RNG.normal(size=len(x)) for x in (X, X_NEW))
THRICE = RNG.permutation(450) % 150
RARE = np.flatnonzero(Y > 2)


def test_intervals_cover_with_every_row_three_times():
    # Enough units to learn the rows by heart.
    model = jm.fit(pd.DataFrame(X[THRICE]), Y[THRICE], hidden=(50,), steps=1500)
    lower, upper = jm.interval(model, X_NEW)
    assert 0.85 < np.mean((lower < Y_NEW) & (upper > Y_NEW)) < 0.95
    assert model.out_of_fold.error > 0.9  # the noise has sd 1


def test_the_users_own_splits_get_a_warning():
    with pytest.raises(UserWarning, match=r"held-out rows are copies.*groups="):
        jm.fit(X[THRICE], Y[THRICE], hidden=(), splits=jm.folds(0, 450, 5))


def test_a_validation_set_of_copies_gets_a_warning():
    with pytest.raises(UserWarning, match="held-out rows are copies"):
        jm.fit(X, Y, hidden=(), validation=(X[:50], Y[:50]))


@pytest.mark.parametrize(
    "rows, y",
    [
        (THRICE, Y),
        (RNG.integers(150, size=150), Y),
        (np.r_[:150, np.repeat(RARE, 5)], 1.0 * (Y > 2)),
    ],
    ids=["thrice", "resampled", "a rare class oversampled"],
)
def test_copies_are_found_despite_gaps_and_row_numbers(rows, y):
    x = np.c_[np.where(X > 1, np.nan, X)[rows], np.arange(len(rows))]
    codes = find_copies(x, y[rows, None], classes=y is not Y)
    assert ((codes[:, None] == codes) == (rows[:, None] == rows)).all()


def coarse_table(seed, columns, levels, flipped):
    """700 rows of 150 kinds, each with a label of its own."""
    rng = np.random.default_rng(seed)
    kinds, labels = rng.integers(levels, size=(150, columns)), rng.random(150) < 0.5
    rows = rng.integers(150, size=700)
    return 1.0 * kinds[rows], 1.0 * (labels[rows] ^ (rng.random(700) < flipped))[:, None]


@pytest.mark.parametrize(
    "columns, levels, flipped", [(5, 6, 0.03), (4, 8, 0), (12, 2, 0.2), (3, 10**6, 0.05)]
)
def test_rows_that_recur_naturally_are_not_copies(columns, levels, flipped):
    assert find_copies(*coarse_table(0, columns, levels, flipped), classes=True) is None


def test_coarse_rows_copied_three_times_go_to_the_folds_in_threes():
    x, y = (np.tile(part, (3, 1)) for part in coarse_table(0, 5, 6, 0.03))
    codes = find_copies(x, y, classes=True)
    assert np.unique(codes, return_counts=True)[1].tolist() == [3] * 700
    assert len(np.unique(np.c_[codes, x, y], axis=0)) == 700


def test_coarse_rows_are_copies_if_their_measurements_agree():
    rows = np.random.default_rng(1).integers(150, size=400)
    codes = find_copies(np.sign(X)[rows], Y[rows, None], classes=False)
    assert ((codes[:, None] == codes) == (rows[:, None] == rows)).all()


def test_an_oversampled_class_of_coarse_rows_is_found():
    rng = np.random.default_rng(1)
    x, rows = 1.0 * rng.integers(6, size=(300, 5)), np.r_[:300, rng.integers(30, size=240)]
    codes = find_copies(x[rows], 1.0 * (rows < 30)[:, None], classes=True)
    assert (codes == codes[rows]).all()


def test_rows_that_coincide_by_chance_are_not_copies():
    coarse = RNG.integers(6, size=(1000, 3)).astype(float)
    counts = RNG.poisson(1 + coarse[:, :1] / 3).astype(float)
    assert find_copies(coarse, counts, classes=False) is None
    assert find_copies(X[THRICE], RNG.normal(size=(450, 1)), classes=False) is None
