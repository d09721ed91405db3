"""The journal's tables, and their upgrade. Times are seconds since 1970, by the database's clock.

A column that schema 1 lacks may be NULL: in old rows, and in those of an old replica that is still
running while the others are upgraded.
"""

import json
import secrets
from typing import Any

import sqlalchemy as sa

from pgm_bandits.base.errors import StateFileError

VERSION = 2


class Json(sa.TypeDecorator[Any]):
    """JSON as ASCII text, which holds any string: PostgreSQL's own types refuse a NUL."""

    impl, cache_ok = sa.Text, True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return None if value is None else json.dumps(value, separators=(",", ":"))

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else json.loads(value)


tables = sa.MetaData()

# One row. Whoever writes a lesson holds its lock.
journal = sa.Table(
    "pgm_journal",
    tables,
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("name", sa.Text, primary_key=True),  # random, so that a state knows its journal
    sa.Column("head", sa.BigInteger, nullable=False),  # the number of the last lesson
    sa.Column("fields", Json, nullable=False),  # the names in all contexts so far
    sa.Column("forgetting", Json, nullable=False),  # [[since, half-lives a second], ...]
    sa.Column("mark", sa.Text),  # that of the last lesson
    sa.Column("terms", Json),  # what its rewards are; see `terms.Terms`
    sa.Column("probed", sa.Double),  # when a health check last proved that it can be written
    sa.Column("pruned", sa.Double),  # the time of the latest reward's decision that was pruned
)

# The lists have an entry for each place in the slate.
decisions = sa.Table(
    "pgm_decisions",
    tables,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("time", sa.Double, nullable=False, index=True),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("contexts", Json, nullable=False),  # or a single entry, for all the places
    sa.Column("actions", Json, nullable=False),
    sa.Column("propensities", Json, nullable=False),
    sa.Column("rewards", Json, nullable=False),  # the last received, else the default or null
    sa.Column("taught", Json),  # the rewards as the lessons have them; NULL while it is pending
    sa.Column("due", sa.Double),  # when to teach the rewards; NULL once they are taught
    sa.Column("request", sa.Text),  # a digest, which tells a retry from another use of the id
)
_is_due = decisions.c.due.is_not(None)
sa.Index("ix_pgm_decisions_due", decisions.c.due, sqlite_where=_is_due, postgresql_where=_is_due)

# Numbered from 1 with no gaps, in the order of their commits.
lessons = sa.Table(
    "pgm_lessons",
    tables,
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("changes", Json, nullable=False),  # [[time, action, context, old, new], ...]
    # After a restore the numbers are used again. Random marks tell the two histories apart.
    sa.Column("mark", sa.Text),
    sa.Column("follows", sa.Text),  # the mark of the lesson before, which may have been pruned
    sa.Column("ids", Json),  # of each change's decision
)


def new_mark() -> str:
    return secrets.token_hex(8)


def version_of(connection: sa.Connection) -> int:
    """0 if the database holds no journal."""
    if not sa.inspect(connection).has_table(journal.name):
        return 0
    version = connection.execute(sa.select(journal.c.version)).scalar_one()
    if version > VERSION:
        raise StateFileError(
            f"the journal has schema version {version}, and this release reads up to {VERSION}; "
            "upgrade pgm-bandits to open it"
        )
    return version


def upgrade(connection: sa.Connection) -> None:
    """Make the journal, or add what an older one lacks. The caller writes ``alone``."""
    if (version := version_of(connection)) == VERSION:
        return
    tables.create_all(connection)
    for table in tables.tables.values():  # in the order in which `Journal.settle` locks them
        present = {column["name"] for column in sa.inspect(connection).get_columns(table.name)}
        for column in (column for column in table.c if column.name not in present):
            spelled = sa.schema.CreateColumn(column).compile(connection)
            connection.exec_driver_sql(f"ALTER TABLE {table.name} ADD COLUMN {spelled}")
    if not version:
        first = {"version": VERSION, "name": new_mark(), "head": 0, "fields": [], "forgetting": []}
        connection.execute(journal.insert(), first)
    # Not a random mark, so that a backup from before the upgrade comes to the same one.
    mark = journal.c.name + sa.cast(journal.c.head, sa.Text)
    connection.execute(journal.update().values(version=VERSION, mark=mark))
