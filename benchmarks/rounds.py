"""A round (choose, then learn) on balanced trees with branching 10, against the other players."""

from collections.abc import Sequence

import numpy as np

import pgm_bandits as pb
from benchmarks.games import Game, compile_prior
from benchmarks.peers import BayesianBandits, FlatNumPy, VowpalWabbit
from benchmarks.report import Report, Setup, cpu_seconds

Times = dict[int, float]  # microseconds a round, by the tree's height


def time_rounds(setup: Setup, game: Game, agent: pb.HierTS) -> float:
    """The mean microseconds of the rounds that follow the history, a fifth as many as it has."""
    play, rounds = game.round(agent), setup.history // 5
    return 1e6 * cpu_seconds(lambda: [play() for _ in range(rounds)]) / rounds


def _race(setup: Setup, heights: Sequence[int], d: int | None, peers: dict[type, int]):
    """Our times, and each peer's up to its greatest height, from the history of our last game."""
    ours: Times = {}
    theirs: dict[type, Times] = {peer: {} for peer in peers}
    for height in heights:
        tree = pb.Hierarchy.balanced(10, height)
        prior, times = compile_prior(tree, d), []
        for seed in setup.seeds[:1] if d else setup.seeds:
            game = Game(tree, seed, d)
            agent = game.warm_up(pb.HierTS(prior, seed=seed), setup.history)
            times.append(time_rounds(setup, game, agent))
        ours[height] = float(np.mean(times))
        del prior, agent
        for peer, greatest in peers.items():
            if height <= greatest:
                theirs[peer][height] = setup.time(game.round(peer(game)))
    return ours, theirs


def _print(report: Report, title: str, ours: Times, theirs: dict[str, Times]) -> None:
    rows = [["**pgm_bandits**", *ours.values()]]
    rows += [[name, *map(times.get, ours)] for name, times in theirs.items()]
    report.table(title, ["actions", *(f"1e{height}" for height in ours)], rows)


def _lead(ours: Times, theirs: Times, height: int) -> float | None:
    return theirs[height] / ours[height] if height in theirs else None


def scalar(setup: Setup, report: Report) -> None:
    names = {
        FlatNumPy: "flat Thompson sampling in NumPy",
        BayesianBandits: BayesianBandits.name(),
        VowpalWabbit: VowpalWabbit.name(),
    }
    greatest = {FlatNumPy: 7, BayesianBandits: 6, VowpalWabbit: 4}
    peers = {peer: greatest[peer] for peer in names if names[peer]}
    ours, theirs = _race(setup, range(3, 5 if setup.quick else 8), None, peers)
    _print(report, "Microseconds a round", ours, {names[peer]: theirs[peer] for peer in peers})
    if setup.quick:
        return
    sparse = theirs.get(BayesianBandits, {})
    for height, goal in (3, 50), (4, 20), (6, 1000):
        name = f"bayesianbandits' time over ours, 1e{height} actions"
        report.at_least(name, goal, _lead(ours, sparse, height))
    flat = theirs[FlatNumPy]
    least = min(flat[height] / ours[height] for height in ours)
    report.at_least("flat NumPy's time over ours, at the worst size", 1, least)
    report.at_least("flat NumPy's time over ours, 1e6 actions", 100, flat[6] / ours[6])
    report.at_most("our time at 1e7 actions over that at 1e5", 10, ours[7] / ours[5])


def contextual(setup: Setup, report: Report) -> None:
    name = BayesianBandits.name()
    peers = {BayesianBandits: 4} if name else {}
    ours, theirs = _race(setup, range(3, 4 if setup.quick else 5), 10, peers)
    sparse = theirs.get(BayesianBandits, {})
    _print(report, "Microseconds a round, context of 10", ours, {name: sparse} if name else {})
    for height in 3, 4:
        target = f"bayesianbandits' time over ours, context of 10, 1e{height} actions"
        report.at_least(target, 100, _lead(ours, sparse, height))
