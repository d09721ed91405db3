"""SQLite: a file that is as private as the state, and that one connection at a time writes."""

import os
import stat
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock, Timeout
from sqlalchemy.dialects import sqlite

from pgm_bandits.service.databases.protocol import PATIENCE, Database, Unavailable

_GROUP, _OTHERS = stat.S_IRWXG, stat.S_IRWXO
_POLL = 0.001  # seconds between tries for another process's lock


class SQLite(Database):
    """The file at ``path``. With a ``state``, none can read it who cannot read that."""

    now: Any = sa.literal_column("((julianday('now') - 2440587.5) * 86400)", sa.Double)

    def __init__(self, path: Path, state: Path | None = None) -> None:
        self._path, self._state = path.resolve(), state
        self._inode: int | None = None  # of the file, once it has been written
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
    def _transaction(self, writes: bool, alone: bool) -> Iterator[sa.Connection]:
        """SQLite ignores ``FOR UPDATE``, so every writer is alone."""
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
            if writes:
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
            with self._among_processes.acquire(timeout=PATIENCE, poll_interval=_POLL):
                yield
        finally:
            self._among_threads.release()

    def _make_locks(self) -> None:
        super()._make_locks()
        self._among_threads = threading.Lock()
        self._among_processes = FileLock(f"{self._path}.lock")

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
