"""The presets with their default, learned scales, against the same with the true ones given."""

import time
from functools import cache

import numpy as np

import pgm_bandits as pb
from benchmarks.games import ClickGame, CountGame, Game
from benchmarks.report import Report, Setup, cpu_seconds
from pgm_bandits.agent.hierts import learner_of

_SCALE = 0.5
_GAMES = {"gaussian": Game, "clicks": ClickGame, "counts": CountGame}


@cache
def _tree(height: int) -> pb.Hierarchy:
    return pb.Hierarchy.balanced(10, height)


@cache
def _prior(preset: str, height: int, is_learned: bool) -> pb.Posterior:
    known = {"scales": _SCALE} | ({"noise": 1.0} if preset == "gaussian" else {})
    model = getattr(pb.presets, preset)(_tree(height), **({} if is_learned else known))
    return pb.compile(model, actions=_tree(height))


def _game(preset: str, height: int, seed: int = 0) -> Game:
    return _GAMES[preset](_tree(height), seed, scale=_SCALE)


def _log(game: Game, rows: int) -> tuple[np.ndarray, np.ndarray]:
    action = game.rng.integers(len(game.truth), size=rows)
    mean = game.truth[action]
    if isinstance(game, ClickGame):
        return action, game.rng.binomial(1, mean).astype(float)
    return action, game.rng.normal(mean)


def _mean_round(setup: Setup, preset: str, height: int, is_learned: bool) -> float:
    """From the prior, where refits are most frequent."""
    prior, seconds = _prior(preset, height, is_learned), 0.0
    _game(preset, height).warm_up(pb.HierTS(prior, seed=0), 300)  # loads the kernels
    for seed in (seeds := setup.seeds[:3]):
        game, agent = _game(preset, height, seed), pb.HierTS(prior, seed=seed)
        seconds += cpu_seconds(lambda g=game, a=agent: g.warm_up(a, setup.history))
    return 1e6 * seconds / setup.history / len(seeds)


def rounds(setup: Setup, report: Report) -> None:
    times = {
        (preset, height): [_mean_round(setup, preset, height, learns) for learns in (False, True)]
        for preset in _GAMES
        for height in ((3,) if setup.quick else (3, 5))
    }
    rows = [[f"{p}, 1e{h}", given, ours, ours / given] for (p, h), (given, ours) in times.items()]
    report.table("Microseconds a round, refits included", ["", "given", "learned", "ratio"], rows)
    for name, *_, ratio in rows:
        report.at_most(f"a round with learned scales over given ones, {name}", 3, ratio)
    worst = max(times["clicks", h][0] / times["gaussian", h][0] for _, h in times)
    report.at_most('an `"ep"` round over an exact one, given scales', 5, worst)


def _longest_wait(setup: Setup, preset: str, height: int, background: bool) -> float:
    """Wall milliseconds, from a log with a row for each item, and with a decay halfway."""
    game, longest = _game(preset, height), 0.0
    start = _prior(preset, height, True).condition(*_log(game, 10**height))
    agent = pb.HierTS(start, seed=0, background=background, refit_every=setup.history // 4)
    game.warm_up(agent, 300)
    for i in range(setup.history):
        if i == setup.history // 2:
            agent.decay(0.9)
        before = time.perf_counter()
        action = agent.select()
        between = time.perf_counter()
        agent.update(action, game.reward(action, None))
        longest = max(longest, between - before, time.perf_counter() - between)
    learner_of(agent).wait()
    return 1e3 * longest


def waits(setup: Setup, report: Report) -> None:
    height = 3 if setup.quick else 5
    rows = [
        [preset, *(_longest_wait(setup, preset, height, each) for each in (False, True))]
        for preset in ("gaussian", "clicks")
    ]
    title = f"The longest `select` or `update` at 1e{height} actions, in milliseconds"
    report.table(title, ["", "refits in line", "in the background"], rows)
    report.at_most("longest wait in ms, refits in the background", 50, max(r[-1] for r in rows))


def conditioning(setup: Setup, report: Report) -> None:
    rows = []
    for preset in "gaussian", "clicks":
        for height in (3,) if setup.quick else (3, 4, 5, 6):
            log = _log(_game(preset, height), 10 * 10**height)
            given, ours = (
                setup.time(lambda p=prior, log=log: p.condition(*log), least=1 + 2 * (height < 6))
                for prior in (_prior(preset, height, learns) for learns in (False, True))
            )
            rows.append([f"{preset}, 1e{height}", given / 1e3, ours / 1e3, ours / given])
    title = "Milliseconds to `condition` on 10 rows an action"
    report.table(title, ["", "given", "learned", "ratio"], rows)
    for name, *_, ratio in rows:
        report.at_most(f"`condition` with learned scales over given ones, {name}", 30, ratio)


def wide_clicks(setup: Setup, report: Report) -> None:
    height, n, width = (2, 1000, 3) if setup.quick else (3, 100_000, 20)
    game = Game(_tree(height), 0, width, _SCALE)
    action, context = game.rng.integers(10**height, size=n), game.rng.normal(size=(n, width))
    logit = (game.truth[action] * context).sum(axis=1) / np.sqrt(width) - 3
    prior = pb.compile(pb.presets.clicks(game.tree), actions=game.tree, context_dim=width)
    reward, start = 1.0 * (game.rng.logistic(size=n) < logit), time.perf_counter()
    prior.condition(action, reward, context).mean(context[0])
    seconds = time.perf_counter() - start
    name = f"{n:,} rows on 1e{height} actions, {width} columns"
    report.table(
        "Clicks with numeric context and learned scales", ["", "seconds"], [[name, seconds]]
    )
    report.at_most(f"seconds to fit {name}", 120, seconds)


def run(setup: Setup, report: Report) -> None:
    for part in rounds, waits, conditioning, wide_clicks:
        part(setup, report)
    _prior.cache_clear()
