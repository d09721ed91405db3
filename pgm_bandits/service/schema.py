"""The journal's tables. Times are seconds since 1970, by the database's clock."""

import json
from typing import Any

import sqlalchemy as sa

VERSION = 1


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
)
