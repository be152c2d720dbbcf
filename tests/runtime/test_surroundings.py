"""JAX's settings, the error stream and the machine's limits."""

import contextlib
import io
import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close, output_of, python, train_sine
from threadpoolctl import threadpool_info, threadpool_limits

import jaxmlp as jm
from jaxmlp._util import machine, programs
from jaxmlp._util.surroundings import one_blas_thread
from jaxmlp.runtime import blocks, scheduler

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


@pytest.mark.slow
def test_programs_for_old_shapes_are_let_go():
    client, alive = jax.devices()[0].client, []
    for size in range(1, 81):
        assert programs.call(jnp.sum, np.ones(size, np.float32)) == size
        alive.append(len(client.live_executables()))
    assert alive[-1] <= alive[-10]


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/slurm/job_7/step_0",
            {
                "slurm/memory.max": "3000000000",
                "slurm/job_7/memory.max": "2000000000",
                "slurm/job_7/step_0/memory.max": "max",
                "slurm/job_7/step_0/cpu.max": "300000 100000",
                "slurm/job_8/memory.max": "1000",
            },
        ),
        (
            "5:cpu,cpuacct:/job_7\n4:memory:/slurm/job_7/step_0\n1:name=systemd:/job_8",
            {
                "cpu/job_7/cpu.cfs_quota_us": "150000",
                "cpu/job_7/cpu.cfs_period_us": "50000",
                "memory/slurm/job_7/memory.limit_in_bytes": "2000000000",
                "memory/slurm/job_7/step_0/memory.limit_in_bytes": "9223372036854771712",
                "memory/job_8/memory.limit_in_bytes": "1000",
            },
        ),
    ],
)
def test_the_tightest_limit_above_a_job_counts(membership, files, tmp_path, monkeypatch):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert (machine.cores(), machine.memory()) == (3, 2e9)


@pytest.mark.parametrize(
    "setting",
    [
        lambda: jax.set_mesh(jax.make_mesh((1,), ("rows",))),
        jax.disable_jit,
        lambda: jax.debug_nans(True),
        lambda: jax.debug_infs(True),
    ],
)
def test_the_callers_settings_change_no_result(setting):
    def results():
        x, y = jm.noisy_sine(0)
        model = jm.fit(x, y, hidden=(3,), steps=100, stopping=None)
        return train_sine().last, jm.interval(model, x)

    expected = results()
    with setting():
        before = dict(jax.config.values), jax.sharding.get_mesh()
        found = results()
        assert (dict(jax.config.values), jax.sharding.get_mesh()) == before
    assert_close(found, expected, 0)


def test_a_setting_may_be_a_dict(monkeypatch):
    values = jax.config.values | {"jax_example": {"a": 1}}
    monkeypatch.setattr(type(jax.config), "values", property(lambda _: values))
    assert programs.call(jnp.sum, np.ones(3, np.float32)) == 3


def test_overlapping_fits_leave_blas_as_it_was():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before, first, second = threads(), contextlib.ExitStack(), contextlib.ExitStack()
        first.enter_context(one_blas_thread)
        second.enter_context(one_blas_thread)
        first.close()
        assert threads() <= {1}
        second.close()
        assert threads() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_told_to_spawn_only_if_jax_had_started():
    code = """
import os, signal, jax, jaxmlp as jm
def in_child(function):
    if os.fork() == 0:
        signal.alarm(100)
        try:
            print(function(), flush=True)
        except RuntimeError as error:
            print("spawn" in str(error), flush=True)
        os._exit(0)
    os.wait()
in_child(lambda: jm.init(0, (1, 3, 1)).sizes)
net = jm.init(0, (1, 3, 1))
in_child(lambda: jm.fit([[0.0], [1.0]], [0.0, 1.0]))
in_child(lambda: jm.apply(net, [[0.0]]))
"""
    assert output_of(python(code)) == "(1, 3, 1)\nTrue\nTrue\n"
