"""Compiled programs on disk."""

import os
import platform
import stat
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close, output_of, python

import jaxmlp as jm
from jaxmlp._util import disk_cache, machine, programs

X = np.linspace(0, 1, 7, dtype=np.float32)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXMLP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "programs"


@pytest.fixture
def compilations(monkeypatch):
    """Of the programs that `run_afresh` makes."""
    made, original = [], jax.stages.Lowered.compile

    def counted(lowered, *arguments):
        made.extend(arguments)  # trying out an option passes none
        return original(lowered, *arguments)

    monkeypatch.setattr(jax.stages.Lowered, "compile", counted)
    return made


def run_afresh(function=jnp.sin):
    """As a new process would: a new function has no program in memory."""
    return programs.call(lambda x: function(x), X)


def test_a_program_is_compiled_once_and_kept_privately(folder, compilations):
    settings = dict(jax.config.values)
    for _ in range(2):
        assert_close(run_afresh(), np.sin(X))
    assert len(compilations) == 1
    (entry,) = folder.iterdir()
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder.parent, folder, entry)]
    assert modes == [0o700, 0o700, 0o600]
    assert dict(jax.config.values) == settings


def test_a_program_that_jax_has_in_its_own_cache_is_still_kept_whole(folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("JAXMLP_CACHE", "off")
        run_afresh(jnp.cos)
    assert not folder.exists()
    for _ in range(2):
        assert_close(run_afresh(jnp.cos), np.cos(X))


def test_another_formula_or_processor_gets_another_program(folder, compilations, monkeypatch):
    for factor in (2.0, 3.0):
        assert_close(run_afresh(lambda x, factor=factor: factor * x), factor * X)
    monkeypatch.setattr(machine, "processor", lambda: "another")
    run_afresh(lambda x: 3.0 * x)
    assert len(compilations) == 3


def test_programs_that_differ_only_in_the_argument_they_read_are_kept_apart(folder):
    assert_close(programs.call(lambda a, b: jnp.sin(a), X, 2 * X), np.sin(X))
    assert_close(programs.call(lambda a, b: jnp.sin(b), X, 2 * X), np.sin(2 * X))


def flip_a_bit(entry):
    content = bytearray(entry.read_bytes())
    content[len(content) // 2] ^= 1
    entry.write_bytes(content)


@pytest.mark.parametrize(
    "spoil",
    [
        flip_a_bit,
        lambda entry: entry.write_bytes(b""),
        lambda entry: disk_cache.write(entry.parent, entry.stem, b"from another release"),
        lambda entry: entry.chmod(0o666),
        lambda entry: entry.unlink() or os.mkfifo(entry),
    ],
)
def test_a_spoiled_entry_is_compiled_again_and_replaced(folder, compilations, spoil):
    run_afresh()
    spoil(*folder.iterdir())
    for _ in range(2):
        assert_close(run_afresh(), np.sin(X))
    assert len(compilations) == 2


def test_an_entry_under_another_name_is_not_taken(folder):
    disk_cache.write(disk_cache.folder(), "one", b"code")
    (folder / "one.jaxmlp").rename(folder / "two.jaxmlp")
    assert disk_cache.read(folder, "two") is None


def test_a_folder_that_is_a_file_or_not_ours_only_costs_time(folder, monkeypatch):
    folder.parent.write_text("in the way")
    assert_close(run_afresh(), np.sin(X))
    folder.parent.unlink()
    monkeypatch.setattr(os, "getuid", lambda: os.geteuid() + 1)
    assert_close(run_afresh(), np.sin(X))
    assert not list(folder.iterdir())


@pytest.mark.parametrize("chosen", ["", "~/cache", "~nobody-has-this-name/cache"])
def test_no_home_folder_only_costs_time(chosen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXMLP_CACHE", chosen)
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", mock.Mock(side_effect=KeyError("no such user")))
    assert_close(run_afresh(), np.sin(X))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("failing", ["os.mkdir", "tempfile.mkstemp", "os.replace"])
def test_a_failed_write_only_costs_time_and_leaves_nothing(failing, folder, monkeypatch):
    monkeypatch.setattr(failing, mock.Mock(side_effect=OSError("full or read-only")))
    assert_close(run_afresh(), np.sin(X))
    assert not list(folder.glob("*"))


def test_equal_processors_share_programs_whatever_their_hosts(folder, compilations, monkeypatch):
    monkeypatch.setattr(machine, "PROCESSORS", folder / "only Linux has this")
    monkeypatch.setattr(machine, "processor", machine.processor.__wrapped__)
    for host, model, expected in (("a", "M1", 1), ("b", "M1", 1), ("b", "M4", 2)):
        monkeypatch.setattr(platform, "node", lambda host=host: host)
        monkeypatch.setattr(machine, "_processor_model", lambda model=model: model)
        assert_close(run_afresh(), np.sin(X))
        assert len(compilations) == expected


def test_equal_devices_share_a_program_which_runs_where_it_is_asked_for(folder):
    code = """
import jax, numpy as np
from jaxmlp._util import programs

jax.config.update("jax_num_cpu_devices", 3)
made, original = [], jax.stages.Lowered.compile
jax.stages.Lowered.compile = lambda self, *given: made.extend(given) or original(self, *given)

def check(x, device):
    y = programs.compiled(lambda x: {"y": jax.numpy.sin(x)}, x, donate=(0,))(x)["y"]
    assert y.devices() == {device} and np.allclose(y, np.sin(2))

for device in jax.devices()[::-1]:
    check(jax.device_put(np.float32(2), device), device)
    with jax.default_device(device):
        check(jax.numpy.float32(2), device)
print(len(made))
"""
    assert output_of(python(code)) == "2\n"  # one for arguments that were placed, one for others


def test_what_a_killed_writer_left_goes_long_before_the_cache_is_full(folder):
    content = np.random.default_rng(0).bytes(1000)
    with mock.patch("os.replace"), mock.patch.object(Path, "unlink"):  # it dies before these
        disk_cache.write(disk_cache.folder(), "killed", content)
    (partial,) = folder.iterdir()
    disk_cache.write(folder, "a", content)
    assert partial.exists()  # for all that is known, its writer is still at work
    os.utime(partial, (time.time() - 100,) * 2)
    disk_cache.write(folder, "b", content)
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "b"]


def test_neither_a_huge_entry_nor_one_that_will_not_go_breaks_the_bound(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 35_000)
    content = np.random.default_rng(0).bytes(40_000)
    (disk_cache.folder() / "odd.jaxmlp").mkdir()
    os.utime(folder / "odd.jaxmlp", (0, 0))
    for age, key in enumerate("abcd", 1):
        disk_cache.write(folder, key, content[:15_000])
        os.utime(folder / f"{key}.jaxmlp", (age, age))
    disk_cache.write(folder, "huge", content)
    assert sorted(path.stem for path in folder.iterdir()) == ["c", "d", "odd"]


def test_the_size_is_bounded_and_what_was_used_last_stays(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 3500)
    content = np.random.default_rng(0).bytes(1000)
    (disk_cache.folder() / "notes.txt").write_bytes(5 * content)
    for age, key in enumerate("abc"):
        disk_cache.write(folder, key, content)
        os.utime(folder / f"{key}.jaxmlp", (age, age))
    disk_cache.read(folder, "a")
    disk_cache.write(folder, "d", content)
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "c", "d", "notes"]


def test_a_reader_never_sees_half_an_entry(folder):
    contents = [bytes([i]) + np.random.default_rng(i).bytes(100_000) for i in range(4)]

    def write_and_read(content):
        disk_cache.write(disk_cache.folder(), "same", content)
        return disk_cache.read(folder, "same")

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, contents * 10)) <= set(contents)
    assert len(list(folder.iterdir())) == 1


@pytest.mark.usefixtures("unoptimised")
def test_neither_a_table_nor_what_a_model_closes_over_reaches_the_disk(folder):
    secrets = np.random.default_rng(0).uniform(1, 2, (3, 16)).astype(np.float32)
    x, y, closed_over = secrets
    nets = jm.Model(lambda w, x: w * (x * closed_over).sum(axis=1), np.ones(1, np.float32))
    for net in (nets, jm.init(0, (1, 5, 1))):
        with jax.default_device(jax.devices("cpu")[0]):  # since a GPU's programs are compressed
            jm.train(net, x[:, None], y, "gaussian", jm.gradient_descent(0.01), steps=2)
    entries = [path.read_bytes()[disk_cache.CHECKSUM_BYTES :] for path in folder.iterdir()]
    kept = b"".join(map(zlib.decompress, entries))
    assert b"advance_members" in kept
    assert not any(row[:2].tobytes() in kept for row in secrets)


def test_a_callback_runs_in_every_process(folder):
    seen = []
    for _ in range(2):
        run_afresh(lambda x: jax.debug.callback(seen.append, x) or x)
    jax.effects_barrier()
    assert len(seen) == 2
    assert not list(folder.iterdir())
