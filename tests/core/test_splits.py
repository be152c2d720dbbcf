import numpy as np
import pytest

import jaxmlp as jm

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.mark.parametrize("key", range(5))
def test_folds_partition_and_stratify(key):
    labels = np.random.default_rng(key).choice(["a", "b", "c"], 103, p=[0.6, 0.3, 0.1])
    splits = jm.folds(key, 103, 4, stratify=labels)
    assert (splits.validation.sum(axis=0) == 1).all()
    assert (splits.estimation + splits.validation == 1).all()
    assert np.ptp(splits.validation.sum(axis=1)) <= 1
    assert all(np.ptp(splits.validation @ (labels == label)) <= 1 for label in "abc")


def test_keys_matter():
    first, again, other = (jm.folds(key, 50, 5).validation for key in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


def test_groups_stay_whole():
    groups = np.repeat(np.arange(20), np.arange(1, 21))
    made = (
        jm.folds(0, 210, 4, groups=groups, stratify=groups % 2),
        jm.holdout(0, 210, groups=groups),
        jm.bootstrap(0, 210, 3, groups=groups),
    )
    for splits in made:
        for estimation, validation in zip(splits.estimation, splits.validation):
            assert validation.any()
            assert not set(groups[estimation > 0]) & set(groups[validation > 0])
    assert np.ptp(made[0].validation.sum(axis=1)) <= 10


def test_holdout_is_stratified():
    rare = np.arange(200) < 10
    assert jm.holdout(0, 200, 0.2, stratify=rare).validation @ rare == 2


def test_bootstrap_leaves_out_one_in_e():
    splits = jm.bootstrap(0, 1000, 50)
    assert (splits.estimation.sum(axis=1) == 1000).all()
    assert splits.validation.mean() == pytest.approx(np.exp(-1), abs=0.01)


def test_time_folds_only_look_back():
    splits = jm.time_folds(103, 4, gap=3)
    for estimation, validation in zip(splits.estimation, splits.validation):
        assert np.flatnonzero(estimation).max() + 4 == np.flatnonzero(validation).min()
    assert splits.validation[-1, -1] == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jm.folds(0, 3, 4), "fewer folds"),
        (lambda: jm.folds(0, 10, 1), "number of folds"),
        (lambda: jm.folds(0, 10, 3, groups=[0, 1] * 5), "groups"),
        (lambda: jm.folds(0, 10, 3, stratify=[0, 1]), "stratify"),
        (lambda: jm.holdout(0, 10, 0.01), "empty"),
        (lambda: jm.time_folds(10, 4, gap=5), "too few"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
