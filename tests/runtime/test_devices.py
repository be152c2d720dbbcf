"""Several devices and processes, on the loopback interface."""

import os
import signal
import socket

import numpy as np
import pytest
from support import EXAMPLE, ROOT, assert_close, flat, output_of, python, stops_short, train_sine

import jaxmlp as jm

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unoptimised")]
PRELUDE = """
import os, signal, sys, time
import jax, numpy as np
import jaxmlp as jm
from jaxmlp.runtime import checkpoint
from jaxmlp.runtime import scheduler
from jaxmlp.runtime import stores

folder, rank, port = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
if port:
    jax.distributed.initialize(f"127.0.0.1:{port}", 2, rank, heartbeat_timeout_seconds=10)
x, y = jm.noisy_sine(0)
nets = jm.init(0, (1, 3, 1), members=13, scale=1.0)
"""
SHORT = """
used, compiled = set(), stores.programs.compiled
def spy(*arguments, **options):
    program = compiled(*arguments, **options)
    def run(*arguments):
        result = program(*arguments)
        used.update(jax.tree.leaves(result)[0].devices())
        return result
    return run
stores.programs.compiled = spy
splits = jm.folds(0, 100, 4)
run = jm.train(nets, x, y, "gaussian", jm.adam(), steps=100, splits=splits, batch_size=32)
assert used == set(jax.local_devices())
leaves = jax.tree.leaves((run.best, run.last, run.best_score))
np.save(f"{folder}/{rank}.npy", np.concatenate([leaf.ravel() for leaf in leaves]))
"""
LONG = """
checkpoint.INTERVAL, scheduler.LONGEST_ROUND = 0, 0.05
play, positions = scheduler.Rounds.advance, []
def mortal(self, stop, seconds):
    positions.append(self.position)
    if rank == 1 and positions[0] <= 0 < self.position:
        while not os.path.exists(f"{folder}/checkpoint"):
            time.sleep(0.005)
        os.kill(os.getpid(), signal.SIGKILL)
    play(self, stop, seconds)
scheduler.Rounds.advance = mortal
options = {"steps": 2000, "penalty": 0.1, "checkpoint": f"{folder}/checkpoint"}
run = jm.train(nets, x, y, "gaussian", jm.gradient_descent(0.3), **options)
jm.save(run, f"{folder}/run")
print(positions[0])
"""
SIGTERM = """
play = scheduler.Rounds.advance
def signalled(self, *rest):
    if rank == 1 and self.position == 10:
        os.kill(os.getpid(), signal.SIGTERM)
    play(self, *rest)
scheduler.Rounds.advance = signalled
try:
    jm.train(nets, x, y, "gaussian", jm.gradient_descent(0.3), steps=10**9, check_every=10)
except jm.Interrupted as interrupt:
    print(interrupt.run.steps_taken[0])
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def pair(script, folder):
    port = free_port()
    return [python(PRELUDE + script, folder, rank, port) for rank in range(2)]


def on_one_device():
    run = train_sine(13, jm.adam(), splits=jm.folds(0, 100, 4), batch_size=32)
    return flat((run.best, run.last, run.best_score))


@stops_short
def test_four_devices_under_either_store(tmp_path):
    again = 'rank, os.environ["JAXMLP_STORE"] = 1, "device"\nstores.programs.compiled = compiled'
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    output_of(python(PRELUDE + SHORT + again + SHORT, tmp_path, 0, 0, env=env))
    for rank in range(2):
        assert_close(np.load(tmp_path / f"{rank}.npy"), on_one_device(), 1e-4)


@stops_short
def test_two_processes_each_get_the_whole_result_and_sigterm_to_one_stops_both(tmp_path):
    first, second = (int(output_of(p).split()[-1]) for p in pair(SHORT + SIGTERM, tmp_path))
    assert 10 < first == second < 10**9
    for rank in range(2):
        assert_close(np.load(tmp_path / f"{rank}.npy"), on_one_device(), 1e-4)


def test_the_manuals_script(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_DISABLE_MOST_OPTIMIZATIONS")
    examples = EXAMPLE.findall((ROOT / "docs" / "scaling.md").read_text())
    (script,) = (code for code in examples if "jax.distributed" in code)
    address = f"127.0.0.1:{free_port()}"
    for process in [python(script, address, 2, rank, cwd=tmp_path) for rank in range(2)]:
        output_of(process)
    x, y = jm.noisy_sine(0)
    saved = jm.load(tmp_path / "fit.npz")
    assert len(saved) == 40
    assert np.std(jm.predict(saved, x) - y) < 0.11


def test_a_death_ends_the_other_process_and_a_restart_resumes(tmp_path):
    survivor, victim = pair(LONG, tmp_path)
    try:
        survivor.communicate(timeout=120)
        assert survivor.returncode != 0
        assert victim.poll() == -signal.SIGKILL
    finally:
        survivor.kill()
        victim.kill()
        victim.communicate()
    for process in pair(LONG, tmp_path):
        assert int(output_of(process).split()[-1]) > 0
    assert_close(jm.load(tmp_path / "run").last, train_sine(13, steps=2000, penalty=0.1).last, 1e-3)
