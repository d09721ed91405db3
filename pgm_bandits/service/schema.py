"""A journal's tables, and their upgrade. Times are seconds since 1970, by the database's clock.

A column that schema 1 lacks may be NULL: in old rows, and in those of an old replica that is still
running while the others are upgraded.
"""

import hashlib
import json
import re
import secrets
from functools import cache
from typing import Any

import sqlalchemy as sa

from pgm_bandits.base.errors import StateFileError

VERSION = 2

as_json = json.JSONEncoder(separators=(",", ":")).encode


class Json(sa.TypeDecorator[Any]):
    """JSON as ASCII text, which holds any string: PostgreSQL's own types refuse a NUL."""

    impl, cache_ok = sa.Text, True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return None if value is None else as_json(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else json.loads(value)


def _required(name: str, kind: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, **options)


def _key(name: str, kind: Any = sa.BigInteger) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


class Tables:
    """Each model of a database has its own, so none waits for another or shares its ids."""

    def __init__(self, suffix: str) -> None:
        self.all = sa.MetaData()

        def table(name: str, *columns: sa.Column[Any]) -> sa.Table:
            return sa.Table(f"pgm_{name}{suffix}", self.all, *columns)

        # One row. Whoever writes a lesson holds its lock.
        self.journal = table(
            "journal",
            _required("version", sa.Integer),
            _key("name", sa.Text),  # random, so that a state knows its journal
            _required("head", sa.BigInteger),  # the number of the last lesson
            _required("fields", Json),  # the names in all contexts so far
            _required("forgetting", Json),  # [[since, half-lives a second], ...]
            sa.Column("mark", sa.Text),  # that of the last lesson
            sa.Column("terms", Json),  # what its rewards are; see `terms.Terms`
            sa.Column(
                "probed", sa.Double
            ),  # when a health check last proved that it can be written
            sa.Column("pruned", sa.Double),  # the time of the latest reward's decision to be pruned
            sa.Column("published", sa.BigInteger),  # the number of the version to serve
            sa.Column("is_tallied", sa.Boolean),  # whether decisions of schema 1 have been too
        )
        # The lists have an entry for each place in the slate.
        self.decisions = table(
            "decisions",
            _key("id", sa.Text),
            _required("time", sa.Double, index=True),
            _required("model", sa.Text),
            _required("contexts", Json),  # or a single entry, for all the places
            _required("actions", Json),
            _required("propensities", Json),
            _required("rewards", Json),  # the last received, else the default or null
            sa.Column("taught", Json),  # the rewards as the lessons have them; NULL while pending
            sa.Column("due", sa.Double),  # when to teach the rewards; NULL once they are taught
            sa.Column(
                "request", sa.Text
            ),  # a digest, which tells a retry from another use of the id
            sa.Column("asked", Json),  # the rest of the request, cut short, for people to read
            sa.Column("assigned", Json),  # a `control.Assignment`, if there was a hold-out
            sa.Column("heard", sa.Double),  # when a reward last changed
            sa.Column("is_tallied", sa.Boolean),  # whether the tallies hold what was taught
        )
        due, name = self.decisions.c.due, f"ix_pgm_decisions{suffix}_due"
        sa.Index(name, due, sqlite_where=due.is_not(None), postgresql_where=due.is_not(None))
        # Numbered from 1 with no gaps, in the order of their commits.
        self.lessons = table(
            "lessons",
            _key("number"),
            _required("time", sa.Double),
            _required("changes", Json),  # [[time, action, context, old, new], ...]
            # After a restore the numbers are used again. Random marks tell the histories apart.
            sa.Column("mark", sa.Text),
            sa.Column("follows", sa.Text),  # the mark of the lesson before, which may be pruned
            sa.Column("ids", Json),  # of each change's decision
        )
        # Changes of the catalogue, numbered like the lessons. They are never pruned.
        self.edits = table(
            "edits", _key("number"), _required("time", sa.Double), _required("edit", Json)
        )
        # The slates that units keep.
        self.kept = table(
            "kept",
            _key("key", sa.Text),
            _required("until", sa.Double),
            _required("slate", Json),  # [actions, propensities]
        )
        # The published states.
        self.versions = table(
            "versions",
            _key("number"),
            _required("time", sa.Double),
            _required("edition", sa.Text),
            sa.Column("replaced", sa.BigInteger),  # the version that was served before
            _required("saved", sa.Double),  # when its state was; the next two are that one's place
            _required("lesson", sa.BigInteger),
            sa.Column("mark", sa.Text),
            _required("state", sa.LargeBinary),
        )
        # The tallies of the closed decisions, which `tallies` describes. They are never pruned.
        self.periods = table(
            "periods",
            _key("start"),
            *(_required(x, sa.Double) for x in ("decisions", "rewarded", "late", "reward")),
            sa.Column("gain", Json),
        )
        self.groups = table("groups", _key("share", sa.Double), _required("sums", sa.LargeBinary))

    def version(self, connection: sa.Connection) -> int:
        """0 if the database holds no such journal."""
        if not sa.inspect(connection).has_table(self.journal.name):
            return 0
        version = connection.execute(sa.select(self.journal.c.version)).scalar_one()
        if version > VERSION:
            raise StateFileError(
                f"the journal has schema version {version}, and this release reads up to "
                f"{VERSION}; upgrade pgm-bandits to open it"
            )
        return version

    def upgrade(self, connection: sa.Connection) -> None:
        """Make the journal, or add what an older one lacks. The caller writes ``alone``."""
        if (version := self.version(connection)) == VERSION:
            return
        self.all.create_all(connection)
        for table in self.journal, self.decisions, self.lessons:  # as `Journal.settle` locks them
            present = {column["name"] for column in sa.inspect(connection).get_columns(table.name)}
            for column in (column for column in table.c if column.name not in present):
                spelled = sa.schema.CreateColumn(column).compile(connection)
                connection.exec_driver_sql(f"ALTER TABLE {table.name} ADD COLUMN {spelled}")
        if not version:
            first = {"name": new_mark(), "head": 0, "fields": [], "forgetting": []}
            connection.execute(self.journal.insert(), first | {"version": 0, "is_tallied": True})
        # Not a random mark, so that a backup from before the upgrade comes to the same one.
        mark = self.journal.c.name + sa.cast(self.journal.c.head, sa.Text)
        connection.execute(self.journal.update().values(version=VERSION, mark=mark))


@cache
def tables_of(name: str | None) -> Tables:
    """Only some letters and digits of a model's name reach SQL, and a hash of the whole."""
    if name is None:
        return Tables("")
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise ValueError(f"a model's name must be printable text, such as 'home', not {name!r}")
    digest = hashlib.blake2b(name.encode(), digest_size=5).hexdigest()
    return Tables(f"_{re.sub('[^a-z0-9]', '', name.lower())[:20]}_{digest}")


def new_mark() -> str:
    return secrets.token_hex(8)
