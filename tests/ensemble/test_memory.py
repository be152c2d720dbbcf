"""Memory follows the table and the answer. The limits are lowered, so that small tables show it."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import special
from support import assert_close, numpy_forward, stops_short

import jaxmlp as jm
from jaxmlp._util import machine
from jaxmlp.ensemble import chunked, prediction, query
from jaxmlp.tabular.read import packed
from jaxmlp.tabular.read.data import prepare
from jaxmlp.tabular.read.encoding import to_inputs
from jaxmlp.tabular.read.table import read_table

# The folder offers a function of the same name.

pytestmark = stops_short


def peak_bytes(function, *arguments, **options):
    tracemalloc.start()
    try:
        return function(*arguments, **options), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def mixed_table(rows):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(
        {
            "few": rng.choice(["a", "b", "c", None], rows),
            "number": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows)),
            "constant": 1.0,
            "many": pd.Categorical(rng.zipf(1.3, rows) % 150),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D"),
            "some": pd.Categorical(rng.integers(0, 40, rows)),
        }
    )
    return x, (x.few == "a") + x.number.fillna(0) + 0.3 * rng.normal(size=rows)


def prepared(x, y, scaling, categorical=None):
    return prepare(read_table("x", x), y, None, scaling, None, None, None, categorical)


@pytest.mark.parametrize("scaling", ["standard", "robust"])
def test_packed_inputs_are_those_that_predictions_get(scaling, monkeypatch):
    monkeypatch.setattr(packed, "MOST_DENSE_BYTES", 0)
    x, y = mixed_table(2000)
    data = prepared(x, y, scaling)
    expected = to_inputs(data.encoder.encoding, data.encoder.read(x)[1]).astype(np.float32)
    assert isinstance(data.x, packed.Packed)
    np.testing.assert_array_equal(data.x, expected)

    new = expected[:, -4:-2] + 1, np.random.default_rng(0).random((2000, 2), np.float32)
    parts = [packed.Part(np.arange(2) + first, values) for first, values in zip((20, 22), new)]
    wider = packed.extended(data.x, 20, parts, 25)
    np.testing.assert_array_equal(wider, np.c_[expected[:, :20], *new, np.zeros(2000)])


@pytest.mark.parametrize("options", [{"hidden": (4,), "steps": 50}, {"effort": 0.02, "folds": 2}])
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The errors are lopsided")  # so brief a fit may well be
def test_a_fit_on_packed_inputs_is_the_same_fit(options, monkeypatch, unoptimised):
    x, y = mixed_table(600)
    dense = jm.fit(x, y, **options)
    monkeypatch.setattr(packed, "MOST_DENSE_BYTES", 0)
    model = jm.fit(x, y, **options)
    assert_close(model.out_of_fold.log_prob, dense.out_of_fold.log_prob, 1e-2)
    assert_close(jm.interval(model, x), jm.interval(dense, x), 1e-2)


def test_indicators_are_never_all_written_out(monkeypatch):
    monkeypatch.setattr(packed, "MOST_DENSE_BYTES", 2**20)
    rng = np.random.default_rng(0)
    x = rng.integers(0, 80, (20_000, 20))
    data, peak = peak_bytes(prepared, x, rng.normal(size=len(x)), "standard", range(20))
    assert data.x.shape == (20_000, 1600)
    assert peak < 5 * x.nbytes  # in float32, the indicators would take 40 times as much


def test_encodings_that_cannot_fit_are_refused_before_they_are_learned(monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: 3e7)
    rng = np.random.default_rng(0)
    x = rng.integers(0, 500, (10_000, 20))
    with pytest.raises(MemoryError, match="inputs for each of 10,000 rows"):
        jm.fit(x, rng.normal(size=len(x)), categorical=range(20))


def test_many_classes_take_little_more_memory_than_the_answer(monkeypatch):
    for module in (chunked, query, prediction):
        monkeypatch.setattr(module, "AT_A_TIME", 2**16)
    monkeypatch.setattr("jaxmlp.ensemble.findings.MOST_CALIBRATION_CASES", 500)
    monkeypatch.setattr("jaxmlp.ensemble.assembly.DISAGREEMENT_OUTPUTS", 2**16)
    rows, classes, rng = 10_000, 200, np.random.default_rng(0)
    x, nets = rng.normal(size=(rows, 2)), jm.init(0, (2, 4, classes), members=2, scale=3.0)
    chances = np.array([special.softmax(numpy_forward(net, x), axis=1) for net in nets])
    splits = jm.folds(0, rows, 2)
    held_out = np.einsum("mc,mck->ck", splits.validation, chances)
    y = (held_out.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1)

    model, peak = peak_bytes(jm.as_ensemble, nets, x, y, "categorical", splits=splits)
    assert peak < 1.6 * held_out.nbytes
    assert_close(model.out_of_fold.predictions, held_out)
    assert_close(model.out_of_fold.score, np.log(held_out[range(rows), y]).mean())
    assert_close(model.out_of_fold.error, np.mean(held_out.argmax(axis=1) != y), 1e-3)

    labels, peak = peak_bytes(jm.predict, model, x)
    assert peak < held_out.nbytes / 3
    assert np.mean(labels == chances.mean(axis=0).argmax(axis=1)) > 0.999

    monkeypatch.setattr(machine, "memory", lambda: 2e7)
    drawn, peak = peak_bytes(jm.sample, model, x[:1], 20_000)
    assert peak < held_out.nbytes / 3
    assert_close(np.bincount(drawn[:, 0], minlength=classes) / 20_000, chances[:, 0].mean(0), 0.01)
