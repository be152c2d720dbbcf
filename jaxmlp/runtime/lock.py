"""Keeps a second job away from a checkpoint that is in use."""

import contextlib
import os
import threading
import time
import uuid
import zlib
from pathlib import Path

import jax

from jaxmlp.runtime import hosts

BEAT = 0.5  # seconds between two signs of life
SILENT_BEATS = 6  # a job that misses this many has been killed


class JobLock:
    """Held by the job's first process, which alone writes. The system frees it if that dies.

    Each write replaces the checkpoint, so the lock is on a hidden file beside it.
    """

    def __init__(self, checkpoint: Path) -> None:
        import filelock  # here, since it is slow to import and most calls have no checkpoint

        # The name is cut to leave room for the rest, and the checksum keeps long names apart.
        name = f".{checkpoint.name[:32]}.{zlib.crc32(os.fsencode(checkpoint.name)):08x}"
        # A soft lock would outlive a job that was killed on another host.
        self._lock = filelock.FileLock(checkpoint.with_name(f"{name}.lock"), fallback_to_soft=False)
        self._heartbeat = Heartbeat(checkpoint.with_name(f"{name}.alive"))
        is_taken = False
        if jax.process_index() == 0:
            try:
                self._lock.acquire(blocking=False)
            except filelock.Timeout:
                is_taken = True
            except OSError:  # the file system has no locks, or cannot be written
                is_taken = not self._heartbeat.start()
        if hosts.largest(is_taken)[0]:
            raise ValueError(
                f"The checkpoint {checkpoint} is in use by another job, which is still running. "
                "Give each job a path of its own, or wait until that one has ended."
            )

    def release(self) -> None:
        if self._lock.is_locked or self._heartbeat.is_beating:
            # Deleted while it is held, or it might by then be the next job's lock.
            with contextlib.suppress(OSError):
                os.unlink(self._lock.lock_file)
            self._lock.release()
            self._heartbeat.stop()


class Heartbeat:
    """A file that keeps changing while its job lives, for file systems without locks.

    Another job only watches it for a change, so it relies on no clock, host name or process id.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)

    @property
    def is_beating(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> bool:
        """False if another job's is beating."""
        try:
            self._path.touch(exist_ok=False)
        except FileExistsError:
            if self._changes():
                return False
        except OSError:
            pass  # a disk that is full or read-only can still be resumed from
        self._thread.start()
        return True

    def stop(self) -> None:
        if self.is_beating:
            self._stopped.set()
            self._thread.join()
            with contextlib.suppress(OSError):
                self._path.unlink()

    def _beat(self) -> None:
        while True:
            with contextlib.suppress(OSError):
                self._path.write_bytes(uuid.uuid4().bytes)
            if self._stopped.wait(BEAT):
                return

    def _changes(self) -> bool:
        first = self._read()
        for _ in range(SILENT_BEATS):
            time.sleep(BEAT)
            if self._read() not in (first, b""):
                return True
        return False

    def _read(self) -> bytes:
        """Empty if the job is just writing it, or has ended."""
        try:
            return self._path.read_bytes()
        except OSError:
            return b""
