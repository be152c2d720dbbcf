"""Keeps a second job away from a checkpoint that is in use."""

import contextlib
import os
import zlib
from pathlib import Path

import jax

from jaxmlp.runtime import hosts


class JobLock:
    """Held by the job's first process, which alone writes. The system frees it if that dies.

    Each write replaces the checkpoint, so the lock is on a hidden file beside it.
    """

    def __init__(self, checkpoint: Path) -> None:
        import filelock  # here, since it is slow to import and most calls have no checkpoint

        # The name is cut to leave room for the rest, and the checksum keeps long names apart.
        name = f".{checkpoint.name[:32]}.{zlib.crc32(os.fsencode(checkpoint.name)):08x}.lock"
        self._lock = filelock.FileLock(checkpoint.with_name(name))
        is_taken = False
        if jax.process_index() == 0:
            try:
                self._lock.acquire(blocking=False)
            except filelock.Timeout:
                is_taken = True
            except OSError:
                pass  # a disk that is full or read-only can still be resumed from
        if hosts.largest(is_taken)[0]:
            raise ValueError(
                f"The checkpoint {checkpoint} is in use by another job, which is still running. "
                "Give each job a path of its own, or wait until that one has ended."
            )

    def release(self) -> None:
        if self._lock.is_locked:
            # Deleted while it is held, or it might by then be the next job's lock.
            with contextlib.suppress(OSError):
                os.unlink(self._lock.lock_file)
            self._lock.release()
