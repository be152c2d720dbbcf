"""Checkpoints and files on disks that have no locks, or that refuse to replace an open file."""

import errno
import os
import time
from unittest import mock

import pytest
from support import assert_close, python, train_sine

import jaxmlp as jm
from jaxmlp._util import archive
from jaxmlp.runtime import lock

KILLED_JOB = """
import errno, fcntl, pathlib, socket, sys, time
from unittest import mock
from jaxmlp.runtime.lock import JobLock

fcntl.flock = mock.Mock(side_effect=OSError(errno.ENOSYS, "no locks"))
socket.gethostname = lambda: "another-host"
held = JobLock(pathlib.Path(sys.argv[1]))
print("holding", flush=True)
time.sleep(100)
"""


def remove_locks(monkeypatch, code=errno.ENOSYS):
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(code, "no locks")))


@pytest.mark.parametrize("code", [None, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_second_job_is_refused_until_the_first_has_ended(code, tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "BEAT", 0.02)
    monkeypatch.setattr(lock, "SILENT_BEATS", 500)  # a busy machine may hold up a thread
    if code:
        remove_locks(monkeypatch, code)
    first = lock.JobLock(tmp_path / "checkpoint")
    for _ in range(2):  # a refusal leaves the lock as it was
        with pytest.raises(ValueError, match="in use by another job"):
            lock.JobLock(tmp_path / "checkpoint")
    lock.JobLock(tmp_path / "another").release()
    first.release()
    assert not os.listdir(tmp_path)
    lock.JobLock(tmp_path / "checkpoint").release()


def test_without_locks_a_job_on_another_host_blocks_only_while_it_lives(tmp_path, monkeypatch):
    path = tmp_path / "checkpoint"
    remove_locks(monkeypatch)
    expected = train_sine(checkpoint=path)
    job = python(KILLED_JOB, path)
    try:
        assert job.stdout.readline() == "holding\n"
        with pytest.raises(ValueError, match="in use by another job"):
            train_sine(checkpoint=path)
    finally:
        job.kill()
        job.communicate()
    monkeypatch.setattr(lock, "BEAT", 0.01)
    assert_close(train_sine(checkpoint=path).last, expected.last, 0)
    assert os.listdir(tmp_path) == ["checkpoint"]


def test_a_disk_that_cannot_be_written_refuses_no_job(tmp_path, monkeypatch):
    for name in ("os.open", "pathlib.Path.write_bytes"):
        monkeypatch.setattr(name, mock.Mock(side_effect=OSError(errno.EROFS, "read-only")))
    lock.JobLock(tmp_path / "checkpoint").release()


def refuse_to_replace(monkeypatch, path, code, attempts):
    """The errors that are still to come."""
    errors, replace = [OSError(code, "in use")] * attempts, os.replace

    def refusing(new, old):
        if old == path and errors:
            raise errors.pop()
        replace(new, old)

    monkeypatch.setattr(os, "replace", refusing)
    return errors


@pytest.mark.parametrize("code", [errno.EACCES, errno.EBUSY])
def test_a_write_waits_for_a_reader(code, tmp_path, monkeypatch):
    errors = refuse_to_replace(monkeypatch, tmp_path / "checkpoint", code, 3)
    run = train_sine(checkpoint=tmp_path / "checkpoint")  # which would warn of a failed write
    assert not errors
    errors = refuse_to_replace(monkeypatch, tmp_path / "run", code, 3)
    jm.save(run, tmp_path / "run")
    assert not errors
    assert_close(jm.load(tmp_path / "run").last, run.last, 0)
    assert sorted(os.listdir(tmp_path)) == ["checkpoint", "run"]


@pytest.mark.parametrize(("code", "seconds"), [(errno.EACCES, 5), (errno.ENOSPC, 0)])
def test_a_write_that_fails_for_good_keeps_the_earlier_file(code, seconds, tmp_path, monkeypatch):
    path, pauses = tmp_path / "file", []
    archive.write(path, "earlier", {})
    refuse_to_replace(monkeypatch, path, code, 1000)
    monkeypatch.setattr(time, "sleep", pauses.append)
    with pytest.raises(OSError, match="in use"):
        archive.write(path, "later", {})
    assert round(sum(pauses)) == seconds
    assert archive.read(path)[1] == "earlier"
    assert os.listdir(tmp_path) == ["file"]
