"""The store for accelerators, forced on a CPU."""

import jax
import numpy as np
import pytest
from support import assert_close, train_sine

import jaxmlp as jm
from jaxmlp._util import trees
from jaxmlp.runtime import blocks, scheduler

pytestmark = pytest.mark.usefixtures("unoptimised")
NETS = jax.device_get(jm.init(0, (1, 3, 1), members=13, scale=1.0))
OPTIONS = {"splits": jm.folds(0, 100, 4), "batch_size": 32, "stopping": jm.Stopping(patience=20)}


def train(**options):
    return train_sine(NETS, jm.adam(0.1), **{"steps": 300} | OPTIONS | options)


def results(run):
    return run.best, run.last, run.status, run.steps_taken, run.best_score


@pytest.fixture
def short_rounds(monkeypatch):
    monkeypatch.setattr(scheduler.Rounds, "_end", lambda self, *_: max(self.position, 0) + 20)


def test_it_agrees_with_the_host_and_only_progress_crosses(monkeypatch, short_rounds):
    expected, fetch, sizes = train(), jax.device_get, []
    assert len(set(expected.steps_taken)) > 1

    def counted(tree):
        sizes.append(trees.size(tree))
        return fetch(tree)

    monkeypatch.setenv("JAXMLP_STORE", "device")
    monkeypatch.setattr(jax, "device_get", counted)
    with jax.transfer_guard("disallow"):
        run = train()
    _start, *rounds, _end = sizes
    assert_close(results(run), results(expected), 1e-4)
    assert len(rounds) > 5
    assert max(rounds) <= 7 * len(NETS)


@pytest.mark.parametrize("stores", [("host", "device"), ("device", "host")])
def test_a_checkpoint_of_one_resumes_on_the_other(stores, tmp_path, monkeypatch, short_rounds):
    expected, play, positions = train(), scheduler.Rounds.advance, []

    def noted(self, stop, seconds):
        positions.append(self.position)
        play(self, stop, seconds)

    monkeypatch.setattr(scheduler.Rounds, "advance", noted)
    monkeypatch.setenv("JAXMLP_STORE", stores[0])
    with monkeypatch.context() as patch:
        patch.setattr(scheduler.Supervisor, "seconds_left", lambda _: float(len(positions) < 2))
        assert jm.Status.UNFINISHED in train(checkpoint=tmp_path / "checkpoint").status
    monkeypatch.setenv("JAXMLP_STORE", stores[1])
    assert_close(results(train(checkpoint=tmp_path / "checkpoint")), results(expected), 1e-4)
    assert positions[:3] == [-1, 20, 40]


def test_the_devices_memory_sizes_the_blocks_and_refuses_what_cannot_fit(monkeypatch):
    sizes, plan = [], blocks.plan

    def noted(*arguments):
        sizes.append(plan(*arguments).block)
        raise InterruptedError

    monkeypatch.setenv("JAXMLP_STORE", "device")
    monkeypatch.setattr(blocks, "plan", noted)
    nets = NETS[np.zeros(4096, int)]
    for memory in (1e10, 2e7):
        monkeypatch.setattr(blocks, "device_memory", lambda _, memory=memory: memory)
        with pytest.raises(InterruptedError):
            train_sine(nets)
    assert sizes[0] == 4096 > 8 * sizes[1]
    monkeypatch.setattr(blocks, "device_memory", lambda _: 1e6)
    with pytest.raises(MemoryError, match="on each device"):
        train_sine(nets)


def test_an_unknown_store_is_refused(monkeypatch):
    monkeypatch.setenv("JAXMLP_STORE", "gpu")
    with pytest.raises(ValueError, match="JAXMLP_STORE"):
        train()
