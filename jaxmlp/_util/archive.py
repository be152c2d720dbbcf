"""One uncompressed npz file of plain arrays and a JSON header."""

import contextlib
import errno
import json
import math
import os
import shutil
import time
import tokenize
import uuid
import zipfile
from pathlib import Path
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np

VERSION = 4
HEADER = "jaxmlp"
# The seconds to wait between attempts to replace a file that is in use: about five in all.
PAUSES = (0.01, 0.03, 0.06, *[0.1] * 50)

Json: TypeAlias = Any
FilePath: TypeAlias = str | os.PathLike[str]

# What zipfile, NumPy and json raise at bytes that have been changed.
DAMAGE = (
    *(zipfile.BadZipFile, EOFError, OSError, RuntimeError),
    *(ValueError, SyntaxError, tokenize.TokenError, KeyError, TypeError, AttributeError),
)


class _RefusedError(Exception):
    """The file is not damaged, but will not be read. The message follows its path."""


def write(path: FilePath, content: Json, arrays: dict[str, np.ndarray]) -> None:
    """Replace `path` atomically: whatever fails, an earlier file there stays whole."""
    path = writable(path)
    # NumPy's format has no name for types such as bfloat16, so they go as their bits.
    types = {name: a.dtype.name for name, a in arrays.items() if a.dtype.isbuiltin == 2}
    arrays = {n: a.view(f"u{a.itemsize}") if n in types else a for n, a in arrays.items()}
    if any(array.dtype.hasobject for array in arrays.values()):
        raise TypeError("An array of Python objects cannot be saved.")
    header = json.dumps({"version": VERSION, "content": content, "types": types}, allow_nan=False)
    arrays[HEADER] = np.frombuffer(header.encode(), "u1")
    partial = path.with_name(f".{path.name[:32]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with open(partial, "xb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            np.savez(file, **arrays)  # type: ignore[arg-type]
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
    with contextlib.suppress(OSError):  # Windows and some network disks cannot sync a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _replace(new: Path, old: Path) -> None:
    """Windows and its shared folders refuse this for as long as a reader has either file open."""
    for pause in PAUSES:
        try:
            return os.replace(new, old)
        except OSError as error:
            if not isinstance(error, PermissionError) and error.errno != errno.EBUSY:
                raise
        time.sleep(pause)
    os.replace(new, old)


def writable(path: FilePath) -> Path:
    path = Path(path).expanduser().resolve()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file in it.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist. Create it first.")
    return path


def read(path: FilePath) -> tuple[int, Json, dict[str, np.ndarray]]:
    """The format's version, the content and the arrays. It never unpickles."""
    path = Path(path).expanduser()
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            raise ValueError(f"{path} is not a jaxmlp file.")
        try:
            with zipfile.ZipFile(file) as archive:
                return _read_archive(archive, path.stat().st_size)
        except _RefusedError as reason:
            raise ValueError(f"{path} {reason}") from None
        except DAMAGE as error:
            raise damaged(path, error) from None


def damaged(path: FilePath, error: object) -> ValueError:
    return ValueError(f"{path} is truncated or damaged ({error}). Restore it from a copy.")


def _read_archive(archive: zipfile.ZipFile, size: int) -> tuple[int, Json, dict[str, np.ndarray]]:
    if f"{HEADER}.npy" not in archive.namelist():
        raise _RefusedError("is not a jaxmlp file.")
    _check_size(sum(entry.file_size for entry in archive.infolist()), size)
    for entry in archive.infolist():
        if entry.compress_type != zipfile.ZIP_STORED:
            raise zipfile.BadZipFile(f"{entry.filename} is marked as compressed")
    # zipfile compares an entry's checksum only at its end, which a damaged shape may not reach.
    if (name := archive.testzip()) is not None:
        raise zipfile.BadZipFile(f"Bad CRC-32 for file {name!r}")
    header = json.loads(_read_array(archive, f"{HEADER}.npy", size).tobytes())
    if header["version"] > VERSION:
        raise _RefusedError(
            f"has format version {header['version']}, from a newer jaxmlp; "
            f"this one reads up to {VERSION}. Upgrade jaxmlp."
        )
    types = header.get("types", {})
    arrays = {n.removesuffix(".npy"): _read_array(archive, n, size) for n in archive.namelist()}
    del arrays[HEADER]
    arrays |= {name: a.view(jnp.dtype(types[name])) for name, a in arrays.items() if name in types}
    return header["version"], header["content"], arrays


def _check_size(unpacked: int, file_size: int) -> None:
    # Nothing is compressed, so an honest file never holds more than its own size.
    if unpacked > file_size:
        raise _RefusedError(
            f"would unpack to {unpacked:,} bytes, more than its own size, "
            "which no file that jaxmlp wrote does."
        )


def _read_array(archive: zipfile.ZipFile, name: str, file_size: int) -> np.ndarray:
    with archive.open(name) as entry:
        np.lib.format.read_magic(entry)
        shape, _, dtype = np.lib.format.read_array_header_1_0(entry)
        if dtype.hasobject:
            raise _RefusedError("holds pickled objects, so it is not a jaxmlp file.")
        _check_size(math.prod(shape) * max(dtype.itemsize, 1), file_size)
        entry.seek(0)
        return np.lib.format.read_array(entry, allow_pickle=False)
