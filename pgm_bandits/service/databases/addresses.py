"""From a URL to its database. No message repeats a URL, which may hold a password."""

import re
from pathlib import Path
from urllib.parse import unquote

from pgm_bandits.service.databases.protocol import Database

# The login ends at the last @, so that a password needs no escapes for @, / or #.
_POSTGRESQL = re.compile(
    r"postgres(?:ql)?(?:\+\w+)?://(?:(?P<user>[^:/?]*)(?::(?P<password>.*))?@)?(?P<rest>.*)"
)
_SQLITE = re.compile(r"sqlite:///(?!:memory:)(?P<path>[^?]+)")


def locate(state: Path | None, url: str | None) -> Database:
    """The database at ``url``, or else the SQLite file beside ``state``."""
    if url is not None and (found := _POSTGRESQL.fullmatch(url.strip())):
        from pgm_bandits.service.databases.postgresql import PostgreSQL

        # A wrong guess here would send the password to whatever host its own end spells.
        if re.search(r"\?.*=", found["password"] or ""):
            raise ValueError(
                "the database's URL does not show where its password ends; write ? in a password "
                "as %3F, and @ in an option as %40"
            )
        login = {key: unquote(found[key]) for key in ("user", "password") if found[key]}
        return PostgreSQL(f"postgresql://{found['rest']}", login)

    from pgm_bandits.service.databases.sqlite import SQLite

    if url is None and state is None:
        raise ValueError("name a state file, or with --database the database that holds the model")
    if url is None:
        return SQLite(Path(f"{state}.sqlite"), state)
    if found := _SQLITE.fullmatch(url.strip()):
        return SQLite(Path(found["path"]), state)
    raise ValueError(
        "the database must be given as postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE"
    )


def has_password(url: str) -> bool:
    found = _POSTGRESQL.fullmatch(url.strip())
    return bool(found and (found["password"] or re.search(r"[?&](ssl)?password=", found["rest"])))
