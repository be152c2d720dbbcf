"""One uncompressed npz file of plain arrays and a JSON header."""

import contextlib
import json
import math
import os
import shutil
import tokenize
import uuid
import zipfile
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np

VERSION = 4
HEADER = "jaxmlp"

Json: TypeAlias = Any
FilePath: TypeAlias = str | os.PathLike[str]


class Contents(NamedTuple):
    version: int
    content: Json
    arrays: dict[str, np.ndarray]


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
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # Windows and some network disks cannot sync a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def writable(path: FilePath) -> Path:
    path = Path(path).expanduser().resolve()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file in it.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist. Create it first.")
    return path


def read(path: FilePath) -> Contents:
    """Never unpickles."""
    path = Path(path).expanduser()
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            raise ValueError(f"{path} is not a jaxmlp file.")
        try:
            with zipfile.ZipFile(file) as archive:
                return _read_archive(archive, path)
        except (zipfile.BadZipFile, EOFError, OSError, RuntimeError, UnicodeError) as error:
            raise damaged(path, error) from None


def damaged(path: FilePath, error: object) -> ValueError:
    return ValueError(f"{path} is truncated or damaged ({error}). Restore it from a copy.")


def _read_archive(archive: zipfile.ZipFile, path: FilePath) -> Contents:
    if f"{HEADER}.npy" not in archive.namelist():
        raise ValueError(f"{path} is not a jaxmlp file.")
    _check_size(sum(entry.file_size for entry in archive.infolist()), path)
    for entry in archive.infolist():
        if entry.compress_type != zipfile.ZIP_STORED:
            raise damaged(path, f"{entry.filename} is marked as compressed")
    # zipfile compares an entry's checksum only at its end, which a damaged shape may not reach.
    if (name := archive.testzip()) is not None:
        raise damaged(path, f"Bad CRC-32 for file {name!r}")
    text = _read_array(archive, f"{HEADER}.npy", path).tobytes()
    try:
        header = json.loads(text)
        newer, content = header["version"] > VERSION, header["content"]
        types = {name: jnp.dtype(kind) for name, kind in header.get("types", {}).items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise damaged(path, error) from None
    if newer:
        raise ValueError(
            f"{path} has format version {header['version']}, from a newer jaxmlp; "
            f"this one reads up to {VERSION}. Upgrade jaxmlp."
        )
    names = archive.namelist()
    arrays = {name.removesuffix(".npy"): _read_array(archive, name, path) for name in names}
    del arrays[HEADER]
    arrays |= {name: a.view(types[name]) for name, a in arrays.items() if name in types}
    return Contents(header["version"], content, arrays)


def _check_size(size: int, path: FilePath) -> None:
    # Nothing is compressed, so an honest file never holds more than its own size.
    if size > os.path.getsize(path):
        raise ValueError(
            f"{path} would unpack to {size:,} bytes, more than its own size, "
            "which no file that jaxmlp wrote does."
        )


def _read_array(archive: zipfile.ZipFile, name: str, path: FilePath) -> np.ndarray:
    with archive.open(name) as entry:
        try:
            np.lib.format.read_magic(entry)
            shape, _, dtype = np.lib.format.read_array_header_1_0(entry)
        except (ValueError, SyntaxError, tokenize.TokenError) as error:
            raise damaged(path, error) from None
        if dtype.hasobject:
            raise ValueError(f"{path} holds pickled objects, so it is not a jaxmlp file.")
        _check_size(math.prod(shape) * max(dtype.itemsize, 1), path)
        entry.seek(0)
        try:
            return np.lib.format.read_array(entry, allow_pickle=False)
        except ValueError as error:
            raise damaged(path, error) from None
