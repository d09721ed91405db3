"""What the commands need to know of servers and their journals."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from pgm_bandits.cli.files.output import say
from pgm_bandits.cli.options import JOURNAL

if TYPE_CHECKING:
    from pgm_bandits.agent.hierts import HierTS
    from pgm_bandits.service.journal import Journal

_HEADER = ",".join(JOURNAL).encode()
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

DatabaseUrl = Annotated[
    str | None,
    Option(
        metavar="URL",
        envvar="PGM_BANDITS_DATABASE",
        help="The journal, as postgresql://USER:PASSWORD@HOST/NAME. By default, STATE.sqlite.",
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
def journal_of(state: Path, database: str | None) -> Iterator["Journal"]:
    with needing_the_extra():
        from pgm_bandits.service.database import locate
        from pgm_bandits.service.journal import Journal

    with closing(Journal(locate(state, database), create=False)) as journal:
        yield journal


def is_export(log: Path) -> bool:
    """Whether ``export`` wrote it. A pipe is not looked into, since it can be read only once."""
    if not log.is_file():
        return False
    with log.open("rb") as file:
        return file.read(len(_HEADER)) == _HEADER


def has_learned(agent: "HierTS", logs: Sequence[Path]) -> bool:
    """Whether the agent has followed a journal, and one of these logs is a journal's export."""
    from pgm_bandits.agent.hierts import learner_of

    was_served = any(name.startswith("journal_") for name in learner_of(agent).attachments)
    return was_served and any(map(is_export, logs))


def warn_of_replay(logs: Sequence[Path]) -> None:
    """For a new state, which would follow a journal from its start."""
    if exports := [*filter(is_export, logs)]:
        say(
            f"warning: {exports[0]} seems to be a journal's export. To serve this state, give it "
            "a new journal, since the old one would teach it the same rows again."
        )
