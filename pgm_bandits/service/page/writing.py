"""The page as HTML. It has no script and loads nothing, and the template escapes all text."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from typing import Any
from urllib.parse import urlencode

import jinja2

from pgm_bandits.service.follower import Follower
from pgm_bandits.service.gain import GROUPS, verdict
from pgm_bandits.service.journal import Journal
from pgm_bandits.service.page import attention
from pgm_bandits.service.page.facts import Facts
from pgm_bandits.service.page.figures import Band, Bars, branches
from pgm_bandits.service.requests import id_of

POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'"
_UNITS = ("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1)


class Page:
    """It works out once what does not depend on the reader's question."""

    def __init__(self, journal: Journal, follower: Follower) -> None:
        self._journal = journal
        self._facts = facts = Facts.of(journal, follower)
        leaders, context = facts.leaders()
        self._parts = {
            "facts": facts,
            "verdict": verdict(facts.gain),
            "bars": Bars.of(facts.periods) if facts.periods else None,
            "band": Band.of(facts.periods),
            "showings": facts.traffic.sums[0].sum(),
            "strangers": facts.traffic.sums[0, -1],  # showings of what the model lacks
            "leaders": leaders,
            "context": context,
            "movers": facts.movers(),
        }
        self._notices = [*attention.notices(facts)]
        self._last: tuple[Any, str] | None = None  # a question, and its HTML

    def html(
        self, id: str = "", under: Sequence[str] = (), problems: Sequence[str] = (),
        is_live: bool = False,
    ) -> str:  # fmt: skip
        """With the decision ``id``, and the traffic ``under`` a path. ``problems`` come first."""
        decision, under = None, [name for name in under if name]
        if id_of(self._journal, id):
            with self._journal.database.reading() as connection:
                decision = self._journal.find([id], connection).get(id)
        question = {"id": id, "decision": decision, "under": under, "is_live": is_live}
        question["notices"] = [*problems, *self._notices]
        if (last := self._last) is None or last[0] != question:
            html = _template().render(self._parts | question, tree=branches(self._facts, under))
            last = self._last = question, html
        return last[1]


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    environment.filters |= {"number": _number, "percent": _percent, "moment": _moment}
    environment.filters |= {"length_of_time": _length_of_time, "link": _link}
    return environment.get_template("page.html", globals={"policy": POLICY, "groups": GROUPS})


def _printable(value: Any) -> Any:
    """A NUL or half a surrogate pair is shown by its escape."""
    is_odd = type(value) is str and not value.isprintable()
    return "".join(x if x.isprintable() else repr(x)[1:-1] for x in value) if is_odd else value


def _number(value: float | None, sign: str = "") -> str:
    if value is None or not math.isfinite(value):
        return "–"
    is_whole = abs(value) < 1e15 and (abs(value) >= 99.95 or not value % 1)
    return format(value, f"{sign},.0f" if is_whole else f"{sign}#.3g").replace("-", "−")


def _percent(value: float | None, sign: str = "") -> str:
    return "–" if value is None else f"{value:{sign},.1%}".replace("-", "−")


def _moment(time: float, step: float = 1) -> str:
    form = "%d %b %Y" if step >= 86_400 else "%d %b %H:%M" if step >= 60 else "%d %b %H:%M:%S"
    return datetime.fromtimestamp(time, UTC).strftime(form).lstrip("0")


def _length_of_time(seconds: int) -> str:
    name, size = next(unit for unit in _UNITS if seconds >= unit[1])
    return name if seconds == size else f"{seconds // size} {name}s"


def _link(path: Sequence[Any]) -> str:
    return f"?{urlencode({'under': path}, doseq=True, errors='replace')}#traffic"
