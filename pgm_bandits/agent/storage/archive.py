"""The container: a zip archive of one JSON header and NumPy arrays, replaced atomically."""

import hashlib
import io
import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Arrays
from pgm_bandits.base.errors import StateFileError

FORMAT, VERSION = "pgm-bandits", 3
_HEADER = "header.json"

FilePath = str | os.PathLike[str]


class Contents(NamedTuple):
    """What a file holds: a header that is JSON, and arrays by name."""

    header: dict[str, Any]
    arrays: Arrays


def write(path: FilePath, contents: Contents, unless: Callable[[], bool] = lambda: False) -> None:
    """Write beside the target and rename over it, so that a reader never sees half a file.

    ``unless`` is asked just before the rename.
    """
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: the folder {target.parent} does not exist")
    header = {"format": FORMAT, "version": VERSION, "arrays": [*contents.arrays], **contents.header}
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.is_file():
                _keep_owner(target, file.fileno())
                shutil.copymode(target, draft)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(_HEADER, json.dumps(header))
                for name, array in contents.arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                        np.save(entry, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        if not unless():
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    _sync_folder(target.parent)


def _keep_owner(old: Path, descriptor: int) -> None:
    """Give an open file the old one's owner and group, so that the same users can read it."""
    if hasattr(os, "fchown"):  # not on Windows
        status = old.stat()
        # Apart, since only root may give a file away, but its owner may choose among their groups.
        for owner, group in ((status.st_uid, -1), (-1, status.st_gid)):
            with suppress(OSError):
                os.fchown(descriptor, owner, group)


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut. Windows and some file systems cannot sync a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def read(path: FilePath) -> Contents:
    with _opened(path) as (archive, header):
        # Reading each entry whole is what makes zipfile verify its checksum.
        entries = ((name, io.BytesIO(archive.read(f"{name}.npy"))) for name in header["arrays"])
        return Contents(header, {name: np.load(data, allow_pickle=False) for name, data in entries})


def read_header(path: FilePath) -> dict[str, Any]:
    """All but the arrays, without loading the agent."""
    with _opened(path) as (_, header):
        return header | {"metadata": dict(header["metadata"])}


def edition(path: FilePath) -> str:
    """A digest of the file, which a server's snapshots of it keep: its journal has all they add."""
    with _opened(path) as (archive, header):
        checksums = str([entry.CRC for entry in archive.infolist()]).encode()
        return header.get("edition", hashlib.blake2b(checksums, digest_size=6).hexdigest())


@contextmanager
def _opened(path: FilePath) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
    with Path(path).open("rb") as file, damage_named(path), zipfile.ZipFile(file) as archive:
        header = json.loads(archive.read(_HEADER))
        if header["format"] != FORMAT:
            raise ValueError(f"its format is {header['format']!r}")
        if header["version"] > VERSION:
            raise StateFileError(
                f"{path} has format version {header['version']}, and this release reads up to "
                f"{VERSION}; upgrade pgm-bandits to open this newer file"
            )
        yield archive, header


@contextmanager
def damage_named(path: FilePath) -> Iterator[None]:
    """A damaged file can fail in many ways, and the user can do the same about all of them."""
    try:
        yield
    except (StateFileError, MemoryError):
        raise
    except Exception as error:
        raise StateFileError(
            f"{path} is truncated, corrupt, or not a saved agent ({error}); "
            "restore it from a backup, or fit again from the log"
        ) from error
