"""What the journal needs of a database: transactions that end in bounded time, and a clock."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Literal

import sqlalchemy as sa

from pgm_bandits.agent import forks

PATIENCE = 10.0  # seconds that a lock or a silent server may take

Mode = Literal["reads", "writes", "alone", "single"]


class Unavailable(ConnectionError):
    """The database did not answer. The request may or may not have been recorded, so retry it.

    ``cause`` names no host, user or file, so anyone may be shown it.
    """

    def __init__(self, name: str, cause: str, detail: str | None = None) -> None:
        super().__init__(f"the journal at {name} is unavailable: {detail or cause}")
        self.cause = f"the journal is unavailable: {cause}"


class Database(ABC):
    """A commit is on disk when `writing` ends. Every failure is raised as `Unavailable`.

    Nothing is opened or made until the first transaction. It is safe to share between threads,
    and to fork.
    """

    now: sa.ColumnElement[float]  # seconds since 1970
    is_durable: sa.ColumnElement[bool] = sa.true()  # whether a `single` statement would be
    is_unicode = True  # whether it can hold any text, and not just ASCII

    def __init__(self, name: str, engine: sa.Engine) -> None:
        self.name, self._engine = name, engine  # the name never has the password
        self._make_locks()
        forks.watch(self)

    @abstractmethod
    def insert(self, table: sa.Table) -> Any:
        """An ``INSERT`` that has ``on_conflict_do_nothing``."""

    @abstractmethod
    def _transaction(self, mode: Mode) -> AbstractContextManager[sa.Connection]:
        """Begin one, and commit it unless the block raises."""

    @abstractmethod
    def _cause(self, error: Any) -> str:
        """One of the driver's errors, in words that anyone may be shown."""

    def exists(self) -> bool:
        """False if the first write would have to make it."""
        return True

    def reading(self) -> AbstractContextManager[sa.Connection]:
        return self._using("reads")

    def writing(self, alone: bool = False) -> AbstractContextManager[sa.Connection]:
        """Those that write ``alone`` take turns, though there may be no table to lock yet."""
        return self._using("alone" if alone else "writes")

    def single(self) -> AbstractContextManager[sa.Connection]:
        """Quicker `writing`, for one statement that writes only where `is_durable` holds."""
        return self._using("single")

    @contextmanager
    def _using(self, mode: Mode) -> Iterator[sa.Connection]:
        with self._door, self._quiet:
            self._users += 1
        try:
            with self._transaction(mode) as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            detail = str(error.orig).partition("\n")[0]
            raise Unavailable(self.name, self._cause(error.orig), detail) from None
        except sa.exc.TimeoutError:
            raise Unavailable(self.name, "all connections to it are busy") from None
        finally:
            with self._quiet:
                self._users -= 1
                self._quiet.notify()

    def before_fork(self) -> None:
        """Let no connection cross a fork, even unused.

        A child would share PostgreSQL's socket. SQLite would take the parent's file locks for the
        child's own, even on a new connection, and lose commits once the parent closed the file.
        """
        self._door.acquire()
        with self._quiet:
            self._quiet.wait_for(lambda: not self._users)
        self.close()

    def after_fork(self, is_child: bool) -> None:
        if is_child:
            self._make_locks()
        else:
            self._door.release()

    def _make_locks(self) -> None:
        self._door, self._quiet, self._users = threading.Lock(), threading.Condition(), 0

    def close(self) -> None:
        self._engine.dispose()
