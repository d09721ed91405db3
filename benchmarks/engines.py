"""A round under the other tree engines, with their sweeps and refits included."""

import numpy as np

import pgm_bandits as pb
from benchmarks.games import ClickGame, Game
from benchmarks.report import Report, Setup, cpu_seconds

_SCALE = 0.5


def _mean_round(setup: Setup, prior: pb.Posterior, game: Game, seed: int) -> float:
    """Refits are rare and slow, so this times as many rounds again as the history has."""
    play = game.round(game.warm_up(pb.HierTS(prior, seed=seed), setup.history))
    return 1e6 * cpu_seconds(lambda: [play() for _ in range(setup.history)]) / setup.history


def run(setup: Setup, report: Report) -> None:
    tree = pb.Hierarchy.balanced(10, 3 if setup.quick else 4)
    cases = [  # a name, a model, its game, and whether its scales are learned
        ("Gaussian, fixed scales", pb.presets.gaussian(tree, scales=_SCALE, noise=1), Game, False),
        ("clicks, fixed scales", pb.presets.clicks(tree, scales=_SCALE), ClickGame, False),
    ]
    if not setup.quick:
        cases += [
            ("Gaussian, learned scales and noise", pb.presets.gaussian(tree), Game, True),
            ("clicks, learned scales", pb.presets.clicks(tree), ClickGame, True),
        ]
    rows = []
    for name, model, game, is_learned in cases:
        prior = pb.compile(model, actions=tree)
        seeds = setup.seeds[:1] if is_learned else setup.seeds
        times = [_mean_round(setup, prior, game(tree, seed, scale=_SCALE), seed) for seed in seeds]
        rows.append([name, f'`"{prior.method}"`', np.mean(times)])
    exact = rows[0][-1]
    header = ["model", "engine", "microseconds a round", "over exact"]
    title = f"Engines at {len(tree.leaves):,} actions"
    report.table(title, header, [[*row, row[-1] / exact] for row in rows])
    report.at_most('an `"ep"` round over an exact one, fixed scales', 5, rows[1][-1] / exact)
