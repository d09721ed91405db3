"""What the commands need to know of servers and their journals."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from pgm_bandits.cli import asking
from pgm_bandits.logs.columns import EXPORT

if TYPE_CHECKING:
    from pgm_bandits.agent.hierts import HierTS
    from pgm_bandits.service.journal import Journal
    from pgm_bandits.service.stores import Store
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
Name = Annotated[
    str | None,
    Option("--name", metavar="NAME", help="Tells this model from others in the database."),
]
State = Annotated[
    Path | None,
    Argument(
        metavar="STATE",
        help="A state file. Without one, the version that was published to the database.",
        show_default=False,
    ),
]
DefaultReward = Annotated[
    str | None,
    Option(
        metavar="NUMBER|none",
        help="What a decision earns if no reward comes. By default, as the state's log shows.",
    ),
]


def default_reward(text: str | None) -> Any:
    if text is None or text.lower() == "none":
        return text and "none"
    try:
        return float(text)
    except ValueError:
        raise typer.BadParameter(f"--default-reward takes a number or none, not {text!r}") from None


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
def journal_of(
    state: Path | None, database: str | None, name: str | None, must_exist: bool = True
) -> Iterator["Journal"]:
    with needing_the_extra():
        from pgm_bandits.service.databases.addresses import locate
        from pgm_bandits.service.journal import Journal

        journal = Journal(locate(state, database), name)
    with closing(journal):
        if must_exist:
            journal.open()
        yield journal


def store_of(state: Path | None, journal: "Journal", model: str | None = None) -> "Store":
    """The state file, or else the version that is served."""
    from pgm_bandits.service.stores import StateFile
    from pgm_bandits.service.versions import Published

    load = partial(asking.load, model=model)
    return StateFile(state, load) if state else Published(journal, load)


def catch_up(agent: "HierTS", state: Path, logs: Sequence["TableFile"]) -> None:
    """Ahead of an export, have a served state learn from its journals, if they are at hand.

    An export does not say which of two rewards for a row is the later, and the journal does.
    """
    from pgm_bandits.agent.hierts import learner_of
    from pgm_bandits.logs.served import journals_of
    from pgm_bandits.tables.table import holds

    attachments = learner_of(agent).attachments
    for followed in journals_of(attachments) * any(holds(x.names, EXPORT) for x in logs):
        with ExitStack() as stack:
            try:
                with needing_the_extra():
                    from pgm_bandits.service.follower import Follower
                    from pgm_bandits.service.places import Place

                name = Place.within(attachments, followed).name
                journal = stack.enter_context(journal_of(state, os.environ.get(_DATABASE), name))
                follower = journal.open() == followed and Follower.of("", agent, journal)
            except (ValueError, ConnectionError):  # it is elsewhere, or refuses this state
                continue
            if follower:
                follower.catch_up()
                follower.place.attach(agent, followed)
