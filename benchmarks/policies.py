"""What a horizon, a policy of one's own, prices and true chances cost beside a plain round."""

from collections.abc import Callable

import numpy as np

import pgm_bandits as pb
from benchmarks.games import Game, compile_prior
from benchmarks.report import Report, Setup, cpu_seconds


class OwnThompson:
    def choose(self, belief, k):
        return belief.top(k)


def _whole_games(setup: Setup, prior: pb.Posterior, tree: pb.Hierarchy, rounds: int) -> float:
    """A game with a horizon over a plain one, so that the first temperature counts too."""
    seconds = np.zeros(2)
    for seed in setup.seeds[:3]:
        game = Game(tree, seed)
        for i, horizon in enumerate((rounds, None)):
            agent = pb.HierTS(prior, seed=seed, horizon=horizon)
            seconds[i] += cpu_seconds(lambda: game.warm_up(agent, rounds))  # noqa: B023
    return seconds[0] / seconds[1]


def _ratios(setup: Setup, height: int) -> dict[str, float]:
    tree = pb.Hierarchy.balanced(10, height)
    prior, game = compile_prior(tree), Game(tree, 0)
    plain = game.warm_up(pb.HierTS(prior, seed=0), setup.history)
    own, floored = (
        pb.HierTS(plain.posterior, seed=0, **options)
        for options in ({"policy": OwnThompson()}, {"floor": 0.1})
    )
    prices = game.rng.uniform(1, 2, len(game.truth))

    def over_select(call: Callable[[], object]) -> float:
        return setup.time(call) / setup.time(plain.select)

    _whole_games(setup, prior, tree, 1)  # which loads what a horizon needs
    return {
        "1,000 rounds with `horizon=`": _whole_games(setup, prior, tree, 1000),
        "10,000 rounds with `horizon=`": _whole_games(setup, prior, tree, setup.history),
        "`select`, own policy": over_select(own.select),
        "`select(values=)`": over_select(lambda: plain.select(values=prices)),
        "`decide`": over_select(floored.decide),
    }


def run(setup: Setup, report: Report) -> None:
    found = {height: _ratios(setup, height) for height in ((3,) if setup.quick else (1, 3, 5, 6))}
    rows = [[name, *(each[name] for each in found.values())] for name in found[3]]
    report.table("Time over the plain agent's", ["actions", *(f"1e{h}" for h in found)], rows)
    report.at_most("rounds with a horizon over plain ones", 2, max(rows[0][1:] + rows[1][1:]))
    report.at_most("`decide` over `select`", 30, max(rows[-1][1:]))
