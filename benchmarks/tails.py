"""Heavy tails: effective draws a second against NUTS, and rounds against Gaussian ones."""

import time

import numpy as np

import pgm_bandits as pb
from benchmarks.games import ClickGame, Game
from benchmarks.report import Report, Setup, cpu_seconds
from benchmarks.samplers import DF, SCALE, heavy_nodes
from validation.approximate.reference import PlainNuts, worst_ess


def _truth(height: int, rng: np.random.Generator) -> np.ndarray:
    truth = np.zeros(1)
    for _ in range(height):
        truth = truth.repeat(10) + SCALE * rng.standard_t(DF, 10 * len(truth))
    return truth


def _log(height: int) -> tuple[np.ndarray, np.ndarray]:
    truth = _truth(height, rng := np.random.default_rng(0))
    action = rng.integers(len(truth), size=3 * len(truth))
    return action, rng.normal(truth[action])


def effective_draws(setup: Setup, report: Report) -> None:
    """Of the worst among the shared scales and the actions. Warm-up counts, and compiling not."""
    height = 1 if setup.quick else 3
    tree, log, rows = pb.Hierarchy.balanced(10, height), _log(height), []
    model, sites = heavy_nodes(tree, height), ["scale", f"depth {height - 1}"]

    def row(name: str, seconds: float, draws) -> list:
        ess = min(worst_ess(np.asarray(draws[site])) for site in sites)
        return [name, seconds, ess, ess / seconds]

    for method, repeats in ("gibbs", 10), ("nuts", 1):
        prior = pb.compile(model, actions=tree, method=method)
        draws = prior.condition(*log).to_arviz().posterior
        seconds = setup.time(lambda prior=prior: prior.condition(*log), least=repeats) / 1e6
        rows.append(row(f'`"{method}"`', seconds, draws))
    plain = PlainNuts(model, sites, chains=4, warm_up=500, draws=1000)
    found = plain.run(action=log[0], reward=log[1])
    rows.append(row("NumPyro's NUTS", found.seconds, found.sites))
    title = f"Student-t steps on 1e{height} actions, with 3 rows an action"
    report.table(title, ["", "fit, s", "effective draws", "a second"], rows)
    for name, *_, speed in rows[1:]:
        report.at_least(f'effective draws a second, `"gibbs"` over {name}', 50, rows[0][-1] / speed)


def _round(setup: Setup, prior: pb.Posterior, tree: pb.Hierarchy, preset: str) -> float:
    """Microseconds, with every sweep and refit."""
    seconds, height = 0.0, int(tree.depth[-1])
    for seed in (seeds := setup.seeds[:3]):
        game = (ClickGame if preset == "clicks" else Game)(tree, seed, scale=SCALE)
        truth = _truth(height, np.random.default_rng(0))  # that of the log
        game.truth = 1 / (1 + 19 * np.exp(-truth)) if preset == "clicks" else truth
        game.warm_up(pb.HierTS(prior, seed=seed), 300)  # loads the kernels
        agent = pb.HierTS(prior, seed=seed)
        seconds += cpu_seconds(lambda g=game, a=agent: g.warm_up(a, setup.history))
    return 1e6 * seconds / setup.history / len(seeds)


def rounds(setup: Setup, report: Report) -> None:
    rows = []
    for height in (2,) if setup.quick else (3, 5):
        tree = pb.Hierarchy.balanced(10, height)
        for preset, has_log in ("gaussian", False), ("gaussian", True), ("clicks", False):
            times, fit = [], None
            for tails in None, DF:
                prior = pb.compile(getattr(pb.presets, preset)(tree, tails=tails), actions=tree)
                if has_log:
                    start = time.process_time()
                    prior, fit = prior.condition(*_log(height)), time.process_time() - start
                times.append(_round(setup, prior, tree, preset))
            name = f"{preset}, 1e{height}" + ", after 3 rows an action" * has_log
            rows.append([name, *times, times[1] / times[0], fit])
    header = ["", "Gaussian steps", "`tails=4`", "ratio", "its fit, s"]
    report.table("Microseconds a round with heavy tails", header, rows)
    for name, _, _, ratio, _ in rows:
        report.at_most(f"a round with heavy tails over one without, {name}", 20, ratio)


def run(setup: Setup, report: Report) -> None:
    effective_draws(setup, report)
    rounds(setup, report)
