"""Weeks of serving in seconds, on a simulated clock, so that the demo can show a page."""

import tempfile
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import sqlalchemy as sa

from pgm_bandits.agent.hierts import HierTS
from pgm_bandits.service import requests
from pgm_bandits.service.databases.sqlite import SQLite
from pgm_bandits.service.follower import Follower
from pgm_bandits.service.joining import Role
from pgm_bandits.service.journal import Journal
from pgm_bandits.service.page.writing import Page

_START, _DAYS, _STEPS = 1_372_636_800, 12, 4  # from 1 July 2013, in so many batches a day
_RULES = requests.Rules(window=600, holdout=0.2, sticky=0)


def rehearse(agent: HierTS, rates: Mapping[Any, float], decisions: int, seed: int) -> str:
    """The page after twelve days, on the ninth of which the three busiest items get worse."""
    rng, now, rates, shown = np.random.default_rng(seed), _START, dict(rates), Counter[Any]()
    with tempfile.TemporaryDirectory() as folder, closing(SQLite(Path(folder) / "j")) as database:
        database.now = sa.bindparam("clock", callable_=lambda: float(now), type_=sa.Double)
        journal = Journal(database, "New York flights, simulated")
        follower = Follower.of("demo", agent, journal, Role.SERVES, 0.0)
        follower.journal_name = str(seed)  # which draws the lots
        for step in range(_DAYS * _STEPS):
            if step == _DAYS * _STEPS * 2 // 3:
                rates |= {label: 0.75 * rates[label] for label, _ in shown.most_common(3)}
            size = rng.poisson((0.3, 1.2, 1.5, 1.0)[step % _STEPS] * decisions / _DAYS / _STEPS)
            calls = [
                {"unit": unit} for unit in rng.integers(decisions // 2 + 1, size=size).tolist()
            ]
            answers: list[Any] = requests.decide(journal, follower, _RULES, calls)
            shown.update(answer["actions"][0] for answer in answers)
            rewarded = (x["id"] for x in answers if rng.random() < rates[x["actions"][0]])
            requests.reward(
                journal, follower.vocabulary, [{"id": x, "reward": 1} for x in rewarded]
            )
            now += 86_400 // _STEPS
            follower.catch_up()
        return Page(journal, follower).html()
