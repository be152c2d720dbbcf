"""The core is the code that really runs, and all of it works under the user's own `jit`."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import ROOT, assert_close, stops_short, train_sine

import jaxmlp as jm

pytestmark = pytest.mark.usefixtures("unoptimised")
X, Y = jm.noisy_sine(0)
FOLDS = jm.folds(0, 100, 4)
SOURCE = ROOT / "jaxmlp"


def functions_run_by(call):
    """(folder, name) of each function of the package that `call` runs, tracing included."""
    seen = set()

    def note(frame, event, _):
        if event == "call" and (path := Path(frame.f_code.co_filename)).is_relative_to(SOURCE):
            seen.add((path.relative_to(SOURCE).parts[0], frame.f_code.co_name))

    sys.setprofile(note)
    try:
        call()
    finally:
        sys.setprofile(None)
    return seen


# No other test has these shapes, so each call is traced anew.
@pytest.mark.parametrize(
    ("likelihood", "outputs", "batch_size"), [("gaussian", 1, None), ("categorical", 2, 7)]
)
@pytest.mark.slow
def test_train_one_runs_the_core_and_its_helpers_alone(likelihood, outputs, batch_size):
    def call():
        net, split = jm.init(0, (1, 11, outputs)), jm.holdout(0, 100)
        options = {"penalty": 0.1, "splits": split, "batch_size": batch_size, "steps": 20}
        jm.train_one(net, X, Y > 0.5, likelihood, jm.gradient_descent(0.3), **options)

    seen = functions_run_by(call)
    assert {folder for folder, _ in seen} == {"core", "_util"}
    assert {("core", name) for name in ("batch_loss", "step", "check", "record")} <= seen


@pytest.mark.slow
@stops_short
def test_fit_runs_the_same_functions():
    seen = functions_run_by(lambda: jm.fit(X, Y, hidden=(13,), steps=10, folds=2))
    assert {("core", name) for name in ("init", "folds", "batch_loss", "advance", "mean")} <= seen


@pytest.fixture(scope="module")
def twelve():
    """Three starts on each of four folds, from one traced key."""

    @jax.jit
    def train(key):
        splits = jm.folds(key, len(X), 4)

        def member(key, split):
            net = jm.init(key, (1, 3, 1), scale=1.0)
            return jm.train_one(net, X, Y, "gaussian", jm.adam(), splits=split, steps=300)

        return jax.vmap(jax.vmap(member), (0, None))(jax.random.split(key, (3, 4)), splits)

    return train(jax.random.key(0))


@jax.enable_x64(True)  # in float32, Adam's steps soon magnify the rounding
@stops_short
def test_the_lectures_method_under_one_jit_gives_the_networks_of_fit():
    @jax.jit
    def train(key):
        nets = jm.init(key, (1, 8, 1), members=5, output_bias=Y.mean())

        def member(net, split):
            return jm.train_one(net, X, Y, "gaussian", jm.adam(), splits=split, steps=300)

        return jax.vmap(member)(nets, jm.folds(key, len(X), 5))

    by_hand = jm.as_ensemble(train(jax.random.key(3)), X, Y, "gaussian")
    fitted = jm.fit(X, Y, hidden=(8,), standardize=False, steps=300, key=3)
    assert_close(by_hand.networks, fitted.networks, 1e-6)
    assert_close(jm.interval(by_hand, X), jm.interval(fitted, X), 1e-4)
    assert_close(by_hand.out_of_fold.score, fitted.out_of_fold.score, 1e-4)


def test_any_leading_shape_makes_an_ensemble_that_is_scored_out_of_fold(twelve):
    outputs = np.asarray(jm.apply(twelve.best, X))[..., 0]
    expected = np.sum(outputs.mean(axis=0) * FOLDS.validation, axis=0)
    for given, splits in [(twelve, FOLDS), (twelve, None), (twelve.best, FOLDS)]:
        model = jm.as_ensemble(given, X, Y, "gaussian", splits=splits)
        assert_close(model.out_of_fold.predictions, expected)
        assert_close(jm.predict(model, X), outputs.mean(axis=(0, 1)))


def test_splits_that_the_members_did_not_have_are_refused(twelve):
    with pytest.raises(ValueError, match="trained on other splits"):
        jm.as_ensemble(twelve, X, Y, "gaussian", splits=jm.folds(1, 100, 4))
    with pytest.raises(ValueError, match="last axis"):
        jm.as_ensemble(twelve.best, X, Y, "gaussian", splits=jm.folds(0, 100, 3))
    with pytest.raises(ValueError, match="needs a likelihood"):
        jm.as_ensemble(twelve.best, X, Y)


@stops_short
def test_a_run_can_be_indexed(twelve):
    run = train_sine(splits=FOLDS, record=[0, 100])
    assert len(run) == len(list(run)) == 8
    for member, whole, place in [(run[6], run, 6), (twelve[1][2], twelve, (1, 2))]:
        assert_close(member.best, jax.tree.map(lambda a, i=place: a[i], whole.best), 0)
        assert_close(member.splits, FOLDS[2], 0)
        assert member.history.steps.shape == member.history.validation.shape
        nll = jm.nll(member.last, X, Y, "gaussian", sample_weight=member.splits.validation)
        assert_close(member.last_score, -nll / 25)
    assert_close(run[6].history.networks[1], run.last[6], 0)
    assert_close(run[[5, 0]].splits, FOLDS[np.array([1, 0])], 0)
    assert_close(jax.jit(lambda run, i: run[i].best_score)(run, 6), run.best_score[6], 0)
    with pytest.raises(IndexError):
        run[8]
    with pytest.raises(TypeError, match="one member"):
        run[0][0]


@stops_short
def test_some_members_of_a_run_go_on_as_they_would_have():
    run, whole = (train_sine(8, jm.adam(), splits=FOLDS, steps=steps) for steps in (10, 20))
    for index in (slice(4, 8), 6):
        further = train_sine(run[index], jm.adam(), splits=run[index].splits, steps=10)
        assert_close(further.last, whole.last[np.atleast_1d(np.arange(8)[index])])


@stops_short
def test_a_run_does_not_go_on_under_other_folds_in_silence():
    run, others = train_sine(splits=FOLDS), jm.folds(1, 100, 4)
    assert (train_sine(run, splits=run.splits).steps_taken == 200).all()
    with pytest.raises(ValueError, match=r"splits=run\.splits"):
        train_sine(run, splits=others)
    with pytest.warns(match=r"splits=run\.splits"):  # these may be other cases
        train_sine(run, splits=others, penalty=0.1)


LABELS, GROUPS = np.arange(60) % 7 < 2, np.arange(60) // 3


@pytest.mark.parametrize(
    "options",
    [{}, {"stratify": LABELS}, {"groups": GROUPS}, {"stratify": LABELS, "groups": GROUPS}],
)
def test_a_key_gives_the_same_splits_under_jit_and_vmap(options):
    def both(key):
        return jm.folds(key, 60, 4, **options), jm.holdout(key, 60, 0.25, **options)

    traced = jax.jit(jax.vmap(both))(jax.vmap(jax.random.key)(jnp.arange(3)))
    for key in range(3):
        assert_close(jax.tree.map(lambda a, i=key: a[i], traced), both(key), 0)
    assert (both(0)[0].validation != both(1)[0].validation).any()


def test_labels_to_stratify_by_may_be_traced():
    traced = jax.jit(lambda labels: jm.folds(2, 60, 4, stratify=labels))(LABELS)
    assert_close(traced, jm.folds(2, 60, 4, stratify=LABELS), 0)


def test_every_pair_of_cases_shares_a_fold_as_often_as_chance_would_have_it():
    validation = np.concatenate([jm.folds(key, 12, 3).validation for key in range(2000)])
    together = (validation.T @ validation)[np.triu_indices(12, 1)] / 2000
    assert abs(together - 3 / 11).max() < 4 * np.sqrt(3 / 11 * 8 / 11 / 2000)
