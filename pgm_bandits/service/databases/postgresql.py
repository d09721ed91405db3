"""PostgreSQL, directly or through a pooler.

Under PgBouncer each transaction may get another session, which other clients use too. So no setting
or lock outlives a transaction, and statements are prepared only on a direct connection.
"""

import os
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy.dialects import postgresql

from pgm_bandits.service.databases.protocol import PATIENCE, Database, Mode

_TURN = f"SELECT pg_advisory_xact_lock({0x70676D62})"
_ON_DISK = (
    "SELECT set_config('synchronous_commit', "
    "replace(current_setting('synchronous_commit'), 'off', 'local'), true)"
)


class _Silence(psycopg.OperationalError):
    """The server has not answered in time."""


class _Connection(psycopg.Connection[Any]):
    """One that gives up on a silent server.

    A frozen backend, or a commit that waits for a lost standby, escapes the server's own timeouts,
    and its machine goes on answering TCP's probes.
    """

    def wait(self, gen: Any, *arguments: Any, **keywords: Any) -> Any:
        return super().wait(self._bounded(gen), *arguments, **keywords)

    def _bounded(self, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """psycopg resumes an exchange several times a second, whether or not anything has come."""
        ready, deadline = None, time.monotonic() + PATIENCE
        while True:
            try:
                wanted = exchange.send(ready)
            except StopIteration as end:
                return end.value
            if time.monotonic() > deadline:
                self.close()
                raise _Silence(
                    f"no answer came for {PATIENCE:g} s, so the server is frozen, or commits are "
                    "waiting for a synchronous standby"
                )
            ready = yield wanted


class PostgreSQL(Database):
    """``url`` is as libpq reads it, and ``login`` holds the user and the password apart."""

    now = sa.literal_column("date_part('epoch', clock_timestamp())", sa.Double)
    is_durable = sa.literal_column("current_setting('synchronous_commit') <> 'off'", sa.Boolean)

    def __init__(self, url: str, login: dict[str, str]) -> None:
        try:
            given: dict[str, Any] = conninfo_to_dict(url) | login
            if given.get("port", "").strip("0123456789,"):
                raise ValueError
        except (psycopg.Error, ValueError):  # their messages quote the URL
            raise ValueError(
                "the database's URL has a bad port or escape, or an option that libpq lacks"
            ) from None
        self._settings: dict[str, Any] = _usual(given) | given | {"client_encoding": "UTF8"}
        self._has_failed = False  # whether the last write did
        engine = sa.create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            isolation_level="AUTOCOMMIT",  # we send BEGIN, with the settings in its round trip
            pool_timeout=PATIENCE,
            use_native_hstore=False,
        )
        sa.event.listen(engine, "handle_error", _leave_a_demoted_server)
        port = f":{given['port']}" if "port" in given else ""
        name = f"postgresql://{given.get('host', '')}{port}/{given.get('dbname', '')}"
        super().__init__(name, engine)

    def _connect(self) -> _Connection:
        connection = _Connection.connect(autocommit=True, **self._settings)
        # A pooler makes up the process id that it announces, since it has no one session to name.
        serving = connection.execute("SELECT pg_backend_pid()").fetchone()
        if serving != (connection.info.backend_pid,):
            connection.prepare_threshold = None
        encoding = connection.info.parameter_status("server_encoding")
        self.is_unicode = encoding in ("UTF8", "SQL_ASCII")  # the second keeps bytes as they come
        return connection

    def insert(self, table: sa.Table) -> Any:
        return postgresql.insert(table)

    def _cause(self, error: Any) -> str:
        if isinstance(error, _Silence):
            return str(error)
        if isinstance(error, psycopg.errors.QueryCanceled):
            return "a statement timed out, as when commits are waiting for a synchronous standby"
        return error.diag.message_primary or "it cannot be reached, or refuses the connection"

    @contextmanager
    def _transaction(self, mode: Mode) -> Iterator[sa.Connection]:
        begin = [
            "BEGIN ISOLATION LEVEL READ COMMITTED",
            # The server gives up first, since it would not notice that we had left.
            f"SET LOCAL statement_timeout = {800 * PATIENCE:.0f}",
            # A replica that freezes must not keep its locks.
            f"SET LOCAL idle_in_transaction_session_timeout = {1000 * PATIENCE:.0f}",
            "SET LOCAL extra_float_digits = 3",  # with fewer, a time is not read as it was stored
        ]
        if writes := mode != "reads":
            # A commit that waits for a standby keeps its session and its locks. So after a failure
            # writers queue behind one lock, and do not use up the server's connections.
            begin += [_ON_DISK, _TURN] if mode == "alone" or self._has_failed else [_ON_DISK]
        try:
            with self._engine.connect() as connection:
                if mode != "single" or self._has_failed:
                    connection.exec_driver_sql("; ".join(begin))
                yield connection
                connection.commit()
        except sa.exc.DBAPIError:
            self._has_failed |= writes
            raise
        self._has_failed &= not writes


def _usual(given: dict[str, Any]) -> dict[str, Any]:
    """Our settings of libpq, which give way to those of the URL and of the environment."""
    usual: dict[str, Any] = {"keepalives_idle": 3, "keepalives_interval": 3}
    if "PGCONNECT_TIMEOUT" not in os.environ:
        usual["connect_timeout"] = 3
    if "," in given.get("host", "") and "PGTARGETSESSIONATTRS" not in os.environ:
        usual["target_session_attrs"] = "read-write"
    return usual


def _leave_a_demoted_server(context: Any) -> None:
    """After a failover, only a new connection finds the host that can write."""
    if isinstance(context.original_exception, psycopg.errors.ReadOnlySqlTransaction):
        context.is_disconnect = True
