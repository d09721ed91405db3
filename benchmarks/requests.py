"""The other ways to ask for a decision, on one large tree."""

import time

import pgm_bandits as pb
from benchmarks.games import Game, compile_prior
from benchmarks.report import Report, Setup


def run(setup: Setup, report: Report) -> None:
    tree = pb.Hierarchy.balanced(10, 4 if setup.quick else 6)
    game = Game(tree, 0)
    agent = game.warm_up(pb.HierTS(compile_prior(tree), seed=0), setup.history)
    few, many = (game.rng.choice(len(game.truth), n, replace=False).tolist() for n in (20, 1000))
    favourites = agent.rank(100)
    calls = {
        "`select()`": agent.select,
        "`rank(10)`": lambda: agent.rank(10),
        "`rank(100)`": lambda: agent.rank(100),
        "`select(exclude=)` the best 100": lambda: agent.select(exclude=favourites),
        "`select(available=)` 20 at random": lambda: agent.select(available=few),
        "`select(available=)` 1,000 at random": lambda: agent.select(available=many),
    }
    rows = [[name, setup.time(call)] for name, call in calls.items()]
    n = 5000
    for name, clock in ("CPU", time.process_time), ("wall", time.perf_counter):
        each = setup.time(lambda: agent.select_many(n), clock) / n
        rows.append([f"`select_many({n})`, each, in {name} time", each])
    report.table(f"Requests at {len(game.truth):,} actions", ["call", "microseconds"], rows)
