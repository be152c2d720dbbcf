"""One uncompressed npz file of plain arrays and a JSON header."""

import json
import math
import os
import uuid
import zipfile
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

VERSION = 1
HEADER = "jaxmlp"

FilePath: TypeAlias = str | os.PathLike[str]


def write(path: FilePath, content: Any, arrays: dict[str, np.ndarray]) -> None:
    """Replace `path` atomically: whatever fails, an earlier file there stays whole."""
    path = writable(path)
    header = json.dumps({"version": VERSION, "content": content}, allow_nan=False).encode()
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with open(partial, "xb") as file:
            np.savez(file, allow_pickle=False, **{HEADER: np.frombuffer(header, "u1")}, **arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def writable(path: FilePath) -> Path:
    path = Path(path).resolve()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file in it.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist. Create it first.")
    return path


def read(path: FilePath) -> tuple[Any, dict[str, np.ndarray]]:
    """The header's content, and the arrays. Never unpickles."""
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            raise ValueError(f"{path} is not a jaxmlp file.")
        try:
            with zipfile.ZipFile(file) as archive:
                return _read_archive(archive, path)
        except (zipfile.BadZipFile, EOFError, OSError, RuntimeError) as error:
            raise damaged(path, error) from None


def damaged(path: FilePath, error: Any) -> ValueError:
    return ValueError(f"{path} is truncated or damaged ({error}). Restore it from a copy.")


def _read_archive(archive: zipfile.ZipFile, path: FilePath) -> tuple[Any, dict[str, np.ndarray]]:
    if f"{HEADER}.npy" not in archive.namelist():
        raise ValueError(f"{path} is not a jaxmlp file.")
    _check_size(sum(entry.file_size for entry in archive.infolist()), path)
    text = _read_array(archive, f"{HEADER}.npy", path).tobytes()
    try:
        header = json.loads(text)
        newer, content = header["version"] > VERSION, header["content"]
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(path, error) from None
    if newer:
        raise ValueError(
            f"{path} has format version {header['version']}, from a newer jaxmlp; "
            f"this one reads up to {VERSION}. Upgrade jaxmlp."
        )
    names = archive.namelist()
    return content, {name.removesuffix(".npy"): _read_array(archive, name, path) for name in names}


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
        except ValueError as error:
            raise damaged(path, error) from None
        if dtype.hasobject:
            raise ValueError(f"{path} holds pickled objects, so it is not a jaxmlp file.")
        _check_size(math.prod(shape) * max(dtype.itemsize, 1), path)
        entry.seek(0)
        try:
            return np.lib.format.read_array(entry, allow_pickle=False)
        except ValueError as error:
            raise damaged(path, error) from None
