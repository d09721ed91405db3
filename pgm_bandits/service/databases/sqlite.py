"""SQLite: a file that is as private as the state, and that one connection at a time writes."""

import os
import stat
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock, Timeout
from sqlalchemy.dialects import sqlite

from pgm_bandits.service.databases.protocol import PATIENCE, Database, Mode, Unavailable

if sys.platform != "win32":
    import fcntl

_GROUP, _OTHERS = stat.S_IRWXG, stat.S_IRWXO
_POLL = 0.001  # seconds between tries for another process's lock


class SQLite(Database):
    """The file at ``path``. With a ``state``, none can read it who cannot read that."""

    now: Any = sa.literal_column("((julianday('now') - 2440587.5) * 86400)", sa.Double)

    def __init__(self, path: Path, state: Path | None = None) -> None:
        self._path, self._state = path.resolve(), state
        self._inode: int | None = None  # of the file, once it has been written
        self._lock_file: int | None = None
        url = sa.URL.create("sqlite", database=str(self._path))
        engine = sa.create_engine(url, pool_timeout=PATIENCE, connect_args={"timeout": PATIENCE})
        sa.event.listen(engine, "connect", _make_durable)
        super().__init__(str(path), engine)

    def insert(self, table: sa.Table) -> Any:
        return sqlite.insert(table)

    def exists(self) -> bool:
        return self._path.exists()

    def _cause(self, error: Any) -> str:
        return str(error)

    @contextmanager
    def _transaction(self, mode: Mode) -> Iterator[sa.Connection]:
        """SQLite ignores ``FOR UPDATE``, so every writer is alone."""
        writes = mode != "reads"
        self._require_the_same_file()
        with ExitStack() as stack:
            try:
                if writes:
                    stack.enter_context(self._turn())
                if is_first := writes and self._inode is None:
                    self._prepare_the_file()
            except Timeout:
                cause = f"another writer has held it for {PATIENCE:g} s"
                raise Unavailable(self.name, cause) from None
            except OSError as error:
                raise Unavailable(self.name, f"it cannot be written ({error.strerror})") from None
            connection = stack.enter_context(self._engine.connect())
            if is_first:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                self._inode = self._path.stat().st_ino
            if writes and mode != "single":  # for which the driver begins one
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """A lock round SQLite's own, which does not suffice.

        That one ends before the checkpoint that follows a commit, and up to release 3.51.2 a write
        during another connection's checkpoint can corrupt the file (the "WAL-reset bug"). Nor does
        it wait for another connection that is switching the file to WAL.
        """
        # Threads queue for the first lock, since the way to wait for the second is to poll.
        if not self._among_threads.acquire(timeout=PATIENCE):
            raise Timeout(self.name)
        try:
            with self._among_processes():
                yield
        finally:
            self._among_threads.release()

    @contextmanager
    def _among_processes(self) -> Iterator[None]:
        """`FileLock` costs as much as all the rest of a decision, so only Windows takes it."""
        if sys.platform == "win32":
            with FileLock(f"{self._path}.lock").acquire(PATIENCE, _POLL):
                yield
            return
        if self._lock_file is None:
            self._lock_file = os.open(f"{self._path}.lock", os.O_RDONLY | os.O_CREAT, 0o666)
        deadline = time.monotonic() + PATIENCE
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise Timeout(self.name)
            time.sleep(_POLL)
        try:
            yield
        finally:
            fcntl.flock(self._lock_file, fcntl.LOCK_UN)

    def _make_locks(self) -> None:
        super()._make_locks()
        self._among_threads = threading.Lock()

    def close(self) -> None:
        """Also before a fork, since a child would share the parent's lock."""
        with self._among_threads:
            if self._lock_file is not None:
                os.close(self._lock_file)
            self._lock_file = None
        super().close()

    def _require_the_same_file(self) -> None:
        """SQLite would go on committing to a file that no longer has a name."""
        with suppress(OSError):
            if self._inode is None or self._inode == self._path.stat().st_ino:
                return
        raise Unavailable(self.name, "its file was moved, replaced or deleted; restart the server")

    def _prepare_the_file(self) -> None:
        """SQLite gives its side files the mode of the main one, as it makes them."""
        if self._state is None:
            return
        state = self._state.stat()
        if not self.exists():
            self._path.touch(0o600)
            with suppress(OSError, AttributeError):  # not one of our groups, or Windows
                os.chown(self._path, -1, state.st_gid)
            self._path.chmod(state.st_mode & 0o666 | 0o600)
        barred = sum(who for who in (_GROUP, _OTHERS) if not state.st_mode & who)
        for file in (Path(f"{self._path}{end}") for end in ("", "-wal", "-shm")):
            with suppress(FileNotFoundError, PermissionError):  # it may be another user's
                file.chmod(stat.S_IMODE(file.stat().st_mode) & ~barred)


def _make_durable(connection: Any, _: Any) -> None:
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")  # on macOS, fsync leaves data in the drive's cache
