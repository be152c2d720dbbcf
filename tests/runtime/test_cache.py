"""Compiled programs on disk."""

import os
import stat
import zlib
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close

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
