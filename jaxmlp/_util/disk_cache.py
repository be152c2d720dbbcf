"""Bytes that are worth keeping between processes, in the user's cache folder.

Whatever goes wrong here only costs time: an entry that cannot be read or trusted is a miss.
"""

import contextlib
import hashlib
import os
import stat
import tempfile
import time
import zlib
from pathlib import Path

from platformdirs import user_cache_path

MOST_BYTES = 2**28  # several hundred programs
SUFFIX = ".jaxmlp"  # no other file is ever deleted
PARTIAL = "tmp"  # begins the name of an entry that is being written
ABANDONED_AFTER = 60  # seconds, where a write takes milliseconds
CHECKSUM_BYTES = hashlib.sha256().digest_size


def folder() -> Path | None:
    """None if the cache is off, or its folder is not one that this user alone can write to."""
    chosen = os.environ.get("JAXMLP_CACHE")
    if chosen == "off":
        return None
    try:
        base = Path(chosen).expanduser() if chosen else user_cache_path("jaxmlp", appauthor=False)
        if not (chosen or base.is_absolute()):  # with no home, older platformdirs leaves "~" in it
            return None
        found = base / "programs"
        for level in (base, found):
            level.mkdir(mode=0o700, parents=True, exist_ok=True)
        return found if _is_private(found.stat()) and os.access(found, os.W_OK) else None
    except Exception:  # what a missing home raises differs by system and by version
        return None


def read(within: Path, key: str) -> bytes | None:
    path = within / (key + SUFFIX)
    try:
        if not path.is_file():  # opening a named pipe would wait for ever
            return None
        with path.open("rb") as file:
            # An entry is code that will be run, so nobody else may have been able to write it.
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, packed = file.read(CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if checksum != _checksum(key, packed):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # so that it is the last to go
    return zlib.decompress(packed)


def write(within: Path, key: str, content: bytes) -> None:
    """The entry appears whole or not at all, so processes need no lock."""
    packed = zlib.compress(content, level=1)
    entry = _checksum(key, packed) + packed
    if len(entry) > MOST_BYTES:
        return
    with contextlib.suppress(OSError):
        _trim(within, MOST_BYTES - len(entry))  # first, since this process may be killed
        handle, partial = tempfile.mkstemp(SUFFIX, PARTIAL, within)
        try:
            with open(handle, "wb") as file:
                file.write(entry)
            os.replace(partial, within / (key + SUFFIX))
        finally:
            Path(partial).unlink(missing_ok=True)
        _trim(within, MOST_BYTES)  # other writers may have taken the same room


def _checksum(key: str, packed: bytes) -> bytes:
    return hashlib.sha256(key.encode() + packed).digest()


def _is_private(status: os.stat_result) -> bool:
    if not hasattr(os, "getuid"):  # on Windows, access lists keep others out of a user's folders
        return True
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _trim(within: Path, room: int) -> None:
    """Delete what killed writers left behind, and the least recently used beyond `room` bytes."""
    entries = []
    for path in within.glob("*" + SUFFIX):
        with contextlib.suppress(OSError):  # another process was quicker
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    for used, size, path in sorted(entries, reverse=True):
        is_abandoned = path.name.startswith(PARTIAL) and abs(time.time() - used) > ABANDONED_AFTER
        if not is_abandoned:
            room -= size
        if is_abandoned or room < 0:
            with contextlib.suppress(OSError):  # one that will not go must not keep the others
                path.unlink()
