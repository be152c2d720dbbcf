"""Bytes that are worth keeping between processes, in the user's cache folder.

Whatever goes wrong here only costs time: an entry that cannot be read or trusted is a miss.
"""

import contextlib
import hashlib
import os
import stat
import tempfile
import zlib
from pathlib import Path

from platformdirs import user_cache_path

MOST_BYTES = 2**28  # several hundred programs
SUFFIX = ".jaxmlp"  # no other file is ever deleted
CHECKSUM_BYTES = hashlib.sha256().digest_size


def folder() -> Path | None:
    """None if the cache is off, or its folder is not one that this user alone can write to."""
    chosen = os.environ.get("JAXMLP_CACHE") or user_cache_path("jaxmlp", appauthor=False)
    if chosen == "off":
        return None
    found = Path(os.path.expanduser(chosen)) / "programs"
    try:
        for level in (found.parent, found):
            level.mkdir(mode=0o700, parents=True, exist_ok=True)
        return found if _is_private(found.stat()) and os.access(found, os.W_OK) else None
    except OSError:
        return None


def read(within: Path, key: str) -> bytes | None:
    path = within / (key + SUFFIX)
    try:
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
    with contextlib.suppress(OSError):
        _make_room(within, len(packed) + CHECKSUM_BYTES)
        with tempfile.NamedTemporaryFile(dir=within, suffix=SUFFIX, delete=False) as file:
            file.write(_checksum(key, packed) + packed)
        os.replace(file.name, within / (key + SUFFIX))


def _checksum(key: str, packed: bytes) -> bytes:
    return hashlib.sha256(key.encode() + packed).digest()


def _is_private(status: os.stat_result) -> bool:
    if not hasattr(os, "getuid"):  # on Windows, access lists keep others out of a user's folders
        return True
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _make_room(within: Path, needed: int) -> None:
    """Delete the entries that were used longest ago, and what killed writers left behind."""
    entries = []
    for path in within.glob("*" + SUFFIX):
        with contextlib.suppress(FileNotFoundError):  # another process was quicker
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        needed += size
        if needed > MOST_BYTES:
            path.unlink(missing_ok=True)
