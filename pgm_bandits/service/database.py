"""Connections to SQLite or PostgreSQL, and all that differs between the two."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

_PATIENCE = 10  # seconds that a statement, a lock or a silent peer may take
_CREATION_LOCK = 0x70676D62
_FORMS = (
    "postgresql://USER:PASSWORD@HOST/NAME, with any @ in the password as %40, or sqlite:///FILE"
)


class Unavailable(ConnectionError):
    """The database did not answer. The request may or may not have been recorded, so retry it."""


def locate(state: Path, database: str | None) -> sa.URL:
    """The journal's address. No message repeats ``database``, which may hold a password."""
    if database is None:
        return sa.URL.create("sqlite", database=f"{state}.sqlite")
    try:
        url = sa.make_url(database)
    except (sa.exc.ArgumentError, ValueError):
        raise ValueError(f"the database must be given as {_FORMS}") from None
    if url.get_backend_name() in ("postgres", "postgresql") and "@" not in (url.host or ""):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise ValueError(f"the database must be given as {_FORMS}")


class Database:
    """A commit is on disk when `writing` ends. Every failure is raised as `Unavailable`."""

    def __init__(self, url: sa.URL) -> None:
        self.is_sqlite = url.drivername == "sqlite"
        self.name = url.set(query={}).render_as_string().replace("+psycopg", "", 1)
        self._turn = threading.Lock()
        self.insert: Any = sqlite.insert if self.is_sqlite else postgresql.insert
        if self.is_sqlite:
            clock = "((julianday('now') - 2440587.5) * 86400)"
            options: dict[str, Any] = {"connect_args": {"timeout": _PATIENCE}}
            setup = ["PRAGMA journal_mode = WAL", "PRAGMA synchronous = FULL"]
        else:
            clock = "date_part('epoch', clock_timestamp())"
            waits = {"connect_timeout": 3, "tcp_user_timeout": 1000 * _PATIENCE}
            waits |= {"keepalives_idle": 3, "keepalives_interval": 3}
            options = {"connect_args": waits, "isolation_level": "READ COMMITTED"}
            setup = [
                f"SET statement_timeout = '{_PATIENCE}s'",
                # A replica that freezes must not keep its locks.
                f"SET idle_in_transaction_session_timeout = '{_PATIENCE}s'",
            ]
        self.now = sa.literal_column(clock, sa.Double)
        self._engine = sa.create_engine(url, pool_timeout=_PATIENCE, **options)

        @sa.event.listens_for(self._engine, "connect")
        def prepare(connection: Any, _: Any) -> None:
            for statement in setup:
                connection.execute(statement)
            connection.commit()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
                connection.commit()  # a rollback would discard psycopg's prepared statements
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            reason = str(getattr(error, "orig", error)).partition("\n")[0]
            raise Unavailable(f"the journal at {self.name} is unavailable: {reason}") from None

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """One transaction. SQLite ignores ``FOR UPDATE``, so there it locks the whole file."""
        if not self.is_sqlite:
            with self.reading() as connection:
                yield connection
            return
        # Threads queue here, since SQLite's own way to wait is to sleep and try again.
        with self._turn, self.reading() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def creating(self) -> Iterator[sa.Connection]:
        """`writing`, by one process at a time, when there may be no table to lock yet."""
        with self.writing() as connection:
            if not self.is_sqlite:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_CREATION_LOCK)))
            yield connection

    def close(self) -> None:
        self._engine.dispose()
