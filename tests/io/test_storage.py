import contextlib
import io
import json
import os
import pickle
import shutil
import zipfile

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import released
from support import ROOT, assert_close, flat, may_learn_nothing, stops_short, train_sine

import jaxmlp as jm

X, Y = jm.noisy_sine(0)
FILES = ROOT / "tests" / "files"
TABLE = pd.DataFrame(
    {
        "x": np.where(np.arange(100) % 10, X[:, 0], np.nan),
        "wörd": np.where(Y > 0, "up", "down"),
        "day": pd.date_range("2020-01-01", periods=100),
        "same": 1,
    }
)
KINDS = {
    "network": lambda: jm.init(0, (1, 3, 1), activation="relu"),
    "stack": lambda: jax.tree.map(
        lambda w: np.asarray(w, float) / 3, jm.init(0, (1, 3, 1), members=2)
    ),
    "run": lambda: train_sine(8, jm.adam(), splits=released.FOLDS, record=[10, 100]),
    "classifier": lambda: jm.fit(
        TABLE, np.where(Y > 0.7, "high", "löw"), hidden=(3,), folds=2, steps=100
    ),
    "default": lambda: jm.fit(
        X,
        Y * np.exp(3 * X[:, 0]),
        likelihood="heteroscedastic",
        splits=jm.Splits(*np.eye(2)[:, np.arange(100) % 2]),
        effort=0.02,
    ),
    "search": lambda: jm.search(X, Y, hidden=(3,), penalty=[0.01, 1.0], folds=2, starts=1),
    "optima": lambda: jm.find_optima(X, Y, "gaussian", starts=64, penalty=0.01),
}


def behaviour(kind, result):
    """Numbers that show whether a result still works."""
    if kind in ("network", "stack"):
        return flat(jm.apply(result, X[:5]))
    if kind == "run":
        further = train_sine(result, jm.adam(), splits=released.FOLDS, steps=10)
        return flat((further.last[0], further.steps_taken, result.history.networks[0]))
    if kind == "optima":
        return flat((result.objective, result.count, result.networks, result.kind == "flat"))
    if kind == "classifier":
        return flat((jm.predict_proba(result, TABLE[:5]), jm.predict(result, TABLE[:5]) == "löw"))
    return flat(
        (
            jm.predict(result, X[:5]),
            jm.interval(result, 2 * X[:5]),
            jm.importance(result, X, Y).out_of_fold,
        )
    )


@pytest.mark.parametrize("kind", KINDS)
@stops_short
def test_round_trip(kind, tmp_path):
    result = KINDS[kind]()
    jm.save(result, tmp_path / "saved", rows=True)
    loaded = jm.load(tmp_path / "saved")
    assert repr(loaded) == repr(result)
    assert len(repr(result).splitlines()) < 20
    np.testing.assert_array_equal(behaviour(kind, loaded), behaviour(kind, result))
    assert os.listdir(tmp_path) == ["saved"]


@pytest.mark.parametrize("kind", KINDS)
@stops_short
def test_files_of_version_1_keep_opening(kind):
    expected = json.loads((FILES / "v1" / "expected.json").read_text())[kind]
    assert_close(behaviour(kind, jm.load(FILES / "v1" / f"{kind}.npz")), expected, 1e-4)


@pytest.mark.parametrize(
    ("optimizer", "batch_size"), [(jm.adam(lambda t: 0.1 / (1 + t)), 16), (jm.lbfgs(), None)]
)
@stops_short
def test_ten_steps_and_ten_more_are_twenty(optimizer, batch_size, tmp_path):
    options = {"splits": jm.folds(0, 100, 4), "batch_size": batch_size}
    jm.save(train_sine(8, optimizer, steps=10, **options), tmp_path / "run")
    resumed = train_sine(jm.load(tmp_path / "run"), optimizer, steps=10, **options)
    assert_close(resumed, train_sine(8, optimizer, steps=20, **options), 0)


def test_strided_float64_arrays_survive(tmp_path):
    values = np.random.default_rng(0).normal(size=(6, 6))
    net = jm.Network((values[:3, ::3].T, values[::2, 1:2]), (values[0, ::-2], values[0, :1]))
    jm.save(net, tmp_path / "net")
    assert_close(jm.load(tmp_path / "net"), net, 0)


@pytest.mark.filterwarnings("ignore:The errors are lopsided")
@may_learn_nothing
@stops_short
def test_no_training_inputs_are_saved(tmp_path):
    x = np.random.default_rng(0).normal(size=(100_000, 30))
    jm.save(jm.fit(x, x[:, 0] ** 2, hidden=(3,), steps=10, folds=2), tmp_path / "model")
    with np.load(tmp_path / "model") as saved:
        floats = np.concatenate([a.ravel() for a in saved.values() if a.dtype.kind == "f"])
    assert len(floats) < 0.1 * len(x)
    for inputs in (x, (x - x.mean(axis=0)) / x.std(axis=0)):
        for dtype in (np.float32, np.float64):
            assert np.isin(inputs[:1000].astype(dtype), floats).mean() < 0.01


@may_learn_nothing
@stops_short
def test_own_functions_are_handed_over_again(tmp_path):
    class Laplace(jm.Likelihood):
        scale: float

        def loss(self, f, y):
            return abs(y - f) / self.scale

    own, path = {"activation": jnp.sin, "likelihood": Laplace(0.1)}, tmp_path / "model"
    ensemble = jm.fit(X, Y, hidden=(3,), steps=10, **own)
    jm.save(ensemble, path)
    assert_close(jm.log_prob(jm.load(path, **own), X, Y), jm.log_prob(ensemble, X, Y), 0)
    for name, wrong in [
        ("activation", None),
        ("activation", jnp.cos),
        ("likelihood", None),
        ("likelihood", Laplace(2.0)),
    ]:
        with pytest.raises(ValueError, match=f"your own {name}"):
            jm.load(path, **own | {name: wrong})


def test_a_failed_write_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    jm.save(jm.init(0, (1, 3, 1)), tmp_path / "net")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        jm.save(jm.init(0, (1, 5, 1)), tmp_path / "net")
    assert jm.load(tmp_path / "net").sizes == (1, 3, 1)
    assert os.listdir(tmp_path) == ["net"]


def test_bad_files_say_what_is_wrong(tmp_path):
    path, whole = tmp_path / "bad.npz", (FILES / "v1" / "network.npz").read_bytes()
    with np.load(FILES / "v1" / "network.npz") as saved:
        arrays = dict(saved)

    def refused(message):
        with pytest.raises(ValueError, match=message):
            jm.load(path)

    def header(**content):
        return np.frombuffer(json.dumps(content).encode(), "u1")

    for length in range(4, len(whole), 97):
        path.write_bytes(whole[:length])
        refused("truncated")
    path.write_text("x,y\n1,2\n")
    refused("not a jaxmlp file")
    np.savez(path, a=X)
    refused("not a jaxmlp file")
    np.savez(path, **arrays | {"a0": np.array([print], object)})
    refused("pickled")
    np.savez(path, jaxmlp=header(version=99, content=None))
    refused("newer jaxmlp")
    np.savez(path, jaxmlp=header(version=1, content={"type": "Popen", "fields": {}}))
    refused("damaged")
    np.savez_compressed(path, **arrays, padding=np.zeros(10**6))
    refused("would unpack to")
    path.write_bytes(whole)
    claim = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        claim, {"descr": "<f8", "fortran_order": False, "shape": (10**14,)}
    )
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("huge.npy", claim.getvalue())
    refused("would unpack to")


EXPECTED = json.loads((FILES / "v1" / "more" / "expected.json").read_text())


@pytest.mark.parametrize("name", released.TARGETS)
def test_released_ensembles_give_their_old_answers(name, tmp_path):
    ensemble = jm.load(FILES / "v1" / "more" / f"{name}.npz")
    jm.save(ensemble, tmp_path / "again", rows=True)
    for opened in (ensemble, jm.load(tmp_path / "again")):
        assert_close(released.answers(name, opened), EXPECTED[name], 1e-4, nan=True)


@pytest.mark.parametrize("name", released.RUNS)
@stops_short
def test_released_runs_go_on(name):
    run = jm.load(FILES / "v1" / "more" / f"{name}.npz")
    with pytest.warns(match="which optax") if name == "optax" else contextlib.nullcontext():
        further = released.train(name, run, steps=10)
    assert_close(released.answers(name, further), EXPECTED[name], 2e-3)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_released_checkpoint_is_refused_and_left_intact(version, tmp_path):
    original = FILES / version / "more" / "minibatch.checkpoint"
    path = shutil.copy(original, tmp_path)
    with pytest.raises(ValueError, match="older version of jaxmlp"):
        released.train("minibatch", steps=20, checkpoint=path)
    with pytest.raises(ValueError, match="is a checkpoint"):
        jm.load(path)
    assert (tmp_path / original.name).read_bytes() == original.read_bytes()


def test_released_pickles_keep_opening(tmp_path):
    regressor, classifier = (
        pickle.loads((FILES / "v1" / "more" / f"{name}.pickle").read_bytes())
        for name in ("regressor", "classifier")
    )
    jm.save(classifier.ensemble_, tmp_path / "saved", rows=True)
    assert regressor.get_params()["exposure"] is None
    found = regressor.predict(released.NEW), jm.interval(regressor.ensemble_, released.NEW)
    assert_close(released.numbers(found), EXPECTED["regressor"], 1e-4)
    for chances in (
        classifier.predict_proba(released.NEW),
        jm.predict_proba(jm.load(tmp_path / "saved"), released.NEW),
    ):
        assert_close(chances.ravel(), EXPECTED["classifier"], 1e-4)


def test_bfloat16_loads_as_it_was(tmp_path):
    net = jax.tree.map(lambda w: w.astype(jnp.bfloat16), jm.init(0, (1, 3, 1)))
    jm.save(net, tmp_path / "net")
    chex.assert_trees_all_equal(jm.load(tmp_path / "net"), jax.device_get(net), strict=True)

    optimizer = optax.adam(0.01, mu_dtype=jnp.bfloat16)
    first = train_sine(8, optimizer, steps=10, checkpoint=tmp_path / "checkpoint")
    again = train_sine(8, optimizer, steps=10, checkpoint=tmp_path / "checkpoint")
    assert_close(again, first, 0, nan=True)
    jm.save(first, tmp_path / "run")
    further = train_sine(jm.load(tmp_path / "run"), optimizer, steps=10)
    assert_close(further.last, train_sine(8, optimizer, steps=20).last, 0)


def test_saving_keeps_the_mode_takes_any_name_and_syncs_the_folder(tmp_path, monkeypatch):
    net, path, synced = jm.init(0, (1, 3, 1)), tmp_path / ("n" * 250), []
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    path.touch(0o600)
    jm.save(net, f"~/{path.name}")
    assert path.stat().st_mode & 0o777 == 0o600
    assert synced == [path.stat().st_ino, tmp_path.stat().st_ino]
    assert_close(jm.load(f"~/{path.name}"), net, 0)
