"""What a clock costs: in a round, at the start of a period, and in a large fit.

Rounds are of the click preset with learned scales, over a whole life of 20 periods, refits
included. The stall is the longest round by the wall clock, with refits in the background as in the
service, while 100 periods begin.
"""

import time

import numpy as np
import pandas as pd
from scipy.special import expit

import pgm_bandits as pb
from benchmarks.games import ClickGame
from benchmarks.report import Report, Setup, cpu_seconds
from pgm_bandits.agent.hierts import learner_of

_PERIODS = 20


def _prior(tree: pb.Hierarchy, period: int | None) -> pb.Posterior:
    return pb.compile(pb.presets.clicks(tree, base_rate=0.05), actions=tree, period=period)


def _round(setup: Setup, tree: pb.Hierarchy, has_clock: bool) -> float:
    prior, game = _prior(tree, 1 if has_clock else None), ClickGame(tree, 0, 0.4)

    def play(per_period: int) -> None:
        agent = pb.HierTS(prior, seed=0)
        for period in range(_PERIODS):
            when = period if has_clock else None
            for _ in range(per_period):
                action = agent.select(time=when)
                agent.update(action, game.reward(action, None), time=when)

    play(3)  # loads the kernels
    per_period = 2 * setup.history
    return 1e6 * cpu_seconds(lambda: play(per_period)) / (_PERIODS * per_period)


def _stall(setup: Setup, tree: pb.Hierarchy) -> float:
    """In milliseconds. Each period also gets a batch of uniform traffic, which is not timed."""
    game, longest = ClickGame(tree, 0, 0.4), 0.0
    agent = pb.HierTS(_prior(tree, 1), seed=0, background=True)
    for period in range(10 if setup.quick else 100):
        batch = game.rng.integers(len(tree.actions), size=setup.history // 2)
        agent.update(batch, game.rng.random(len(batch)) < game.truth[batch], time=period)
        for _ in range(setup.history // 5):
            start = time.perf_counter()
            action = agent.select(time=period + 1)
            agent.update(action, game.reward(action, None), time=period + 1)
            longest = max(longest, (time.perf_counter() - start) * (period > 1))
    learner_of(agent).wait()  # or its refit would count in the next figure
    return 1e3 * longest


def _year(tree: pb.Hierarchy) -> float:
    """Seconds to fit a year of daily totals, and to read the means."""
    rng, size = np.random.default_rng(0), len(tree.actions)
    moves = rng.normal(0, 0.3, (365, size))
    for day in range(1, 365):
        moves[day] = 0.9 * moves[day - 1] + np.sqrt(1 - 0.9**2) * moves[day]
    eta = rng.normal(-3, 0.5, size) + moves + rng.normal(0, 0.1, (365, 1))
    shown = rng.poisson(100, eta.shape)
    log = pd.DataFrame(
        {
            "sku": np.tile(np.arange(size), 365),
            "day": np.repeat(np.arange(365), size),
            "shown": shown.ravel(),
            "clicks": rng.binomial(shown, expit(eta)).ravel(),
        }
    )
    prior, columns = _prior(tree, 1), {"action": "sku", "reward": "clicks", "trials": "shown"}
    return cpu_seconds(lambda: prior.condition_frame(log, time="day", **columns).mean())


def run(setup: Setup, report: Report) -> None:
    rows = []
    for height in (2,) if setup.quick else (3, 5):
        tree = pb.Hierarchy.balanced(10, height)
        still, timed, stall = (
            _round(setup, tree, False),
            _round(setup, tree, True),
            _stall(setup, tree),
        )
        rows.append([f"1e{height}", still, timed, timed / still, stall])
        report.at_most(f"a round with a clock over one without, 1e{height}", 2, timed / still)
        report.at_most(f"the longest stall at a new period, ms, 1e{height}", 50, stall)
    report.table("A clock", ["actions", "without, µs", "with, µs", "ratio", "stall, ms"], rows)
    height = 2 if setup.quick else 4
    seconds = _year(pb.Hierarchy.balanced(10, height))
    report.at_most(f"a year of daily totals for 1e{height} items, s", 60, seconds)
