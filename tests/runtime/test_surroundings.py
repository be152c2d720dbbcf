"""JAX's settings, the error stream and the machine's limits."""

import io
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close, train_sine

import jaxmlp as jm
from jaxmlp._src.base import machine, programs
from jaxmlp._src.runtime import blocks, scheduler

pytestmark = pytest.mark.usefixtures("unoptimised")


def test_a_config_context_reaches_every_block():
    seen = []

    def apply(params, x):
        seen.append(jax.config.jax_default_matmul_precision)
        return x @ params

    with jax.default_matmul_precision("float32"), jax.enable_x64(True):
        nets = jax.vmap(lambda w: jm.Model(apply, w))(jnp.ones((8, 1, 1)))
        run = train_sine(nets, steps=1000)
    x, y = jm.noisy_sine(0)
    assert set(seen) == {"float32", "highest"}  # the second is from the check before training
    assert_close(run.last.params.ravel(), np.full(8, np.linalg.lstsq(1.0 * x, y)[0][0]), 1e-7)


def test_no_error_stream_is_no_crash_and_a_log_gets_a_few_lines(monkeypatch):
    monkeypatch.setattr(scheduler.Rounds, "_end", lambda self, *_: max(self.position, 0) + 10)
    monkeypatch.setattr(sys, "stderr", None)
    assert (train_sine(progress=True).steps_taken == 100).all()
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    train_sine(progress=True, steps=5000)
    assert 2 <= sys.stderr.getvalue().count("training") <= 7


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "100000 100000", "memory.max": "2000000000"},
        {
            "cpu/cpu.cfs_quota_us": "50000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "2000000000",
        },
    ],
)
def test_a_containers_limits_count(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    assert len(blocks.worker_devices()) == 1
    with pytest.raises(MemoryError, match=r"has 2\.0 GB"):
        jm.init(0, (100, 100, 1), members=20_000)


def test_a_worker_of_joblib_takes_only_its_share(tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text("max 100000")
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert machine.cores() == 16
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert machine.cores() == 2


def test_programs_for_old_shapes_are_let_go():
    client, alive = jax.devices()[0].client, []
    for size in range(1, 81):
        assert programs.call(jnp.sum, np.ones(size, np.float32)) == size
        alive.append(len(client.live_executables()))
    assert alive[-1] <= alive[-10]
