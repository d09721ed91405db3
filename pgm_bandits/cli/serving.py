"""What the commands need to know of servers and their journals."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from pgm_bandits.logs.columns import EXPORT

if TYPE_CHECKING:
    from pgm_bandits.agent.hierts import HierTS
    from pgm_bandits.service.journal import Journal
    from pgm_bandits.tables.opening import TableFile

_DATABASE = "PGM_BANDITS_DATABASE"
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def _hidden(context: typer.Context, url: str | None) -> str | None:
    """Every user of a machine can read the arguments of its processes."""
    source = context.get_parameter_source("database")
    if url and source and source.name == "COMMANDLINE":
        with needing_the_extra():
            from pgm_bandits.service.databases.addresses import has_password

        if has_password(url):
            raise ValueError(
                "a password in --database shows in the list of processes. Put the URL in the "
                "environment as PGM_BANDITS_DATABASE, or only the password as PGPASSWORD."
            )
    return url


DatabaseUrl = Annotated[
    str | None,
    Option(
        metavar="URL",
        envvar=_DATABASE,
        callback=_hidden,
        help="The journal, as postgresql://USER@HOST/NAME; by default, STATE.sqlite. A URL with a "
        "password goes in the environment.",
    ),
]


def seconds(text: str) -> float:
    if not (match := re.fullmatch(r"(\d*\.?\d+(?:e\d+)?|inf)([smhdw]?)", str(text))):
        raise typer.BadParameter(f"give seconds, or a time such as 10m, 2h or 14d, not {text!r}")
    return float(match[1]) * _UNITS[match[2]]


def duration(help: str) -> typer.models.OptionInfo:
    return Option(parser=seconds, metavar="TIME", help=help)


@contextmanager
def needing_the_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ValueError(f"{error}. Run: pip install 'pgm-bandits[serve]'") from None


@contextmanager
def journal_of(state: Path, database: str | None) -> Iterator[tuple["Journal", str]]:
    """One that exists, and its name."""
    with needing_the_extra():
        from pgm_bandits.service.databases.addresses import locate
        from pgm_bandits.service.journal import Journal

        journal = Journal(locate(state, database))
    with closing(journal):
        yield journal, journal.open()


def catch_up(agent: "HierTS", state: Path, logs: Sequence["TableFile"]) -> None:
    """Ahead of an export, have a served state learn from its journal, if that is at hand.

    An export does not say which of two rewards for a row is the later, and the journal does.
    """
    from pgm_bandits.agent.hierts import learner_of
    from pgm_bandits.logs.served import journals_of
    from pgm_bandits.tables.table import holds

    followed = journals_of(learner_of(agent).attachments)
    if not (followed and any(holds(log.names, EXPORT) for log in logs)):
        return
    with ExitStack() as stack:
        follower = None
        with suppress(ValueError, ConnectionError):  # it is elsewhere, or refuses this state
            journal, name = stack.enter_context(journal_of(state, os.environ.get(_DATABASE)))
            from pgm_bandits.service.follower import Follower
            from pgm_bandits.service.joining import join
            from pgm_bandits.service.vocabulary import Vocabulary

            if name in followed:
                words = Vocabulary(agent)
                follower = Follower(words, "", journal, join(journal, words, None, None))
        if follower:
            follower.catch_up()
            follower.place.attach(agent, name)
