"""What visitors cost: a fit with households crossed with items, and a decision for one of them."""

import resource
import time

import numpy as np

import pgm_bandits as pb
from benchmarks.report import Report, Setup
from validation.visitors.logs import TREE, VISITORS, Shop, simulated


def _times(setup: Setup, shop: Shop, formula: str) -> tuple[float, float]:
    """Seconds to compile and fit, and microseconds for a decision and its reward."""
    start = time.process_time()
    posterior = shop.fit(formula)
    seconds, agent = time.process_time() - start, pb.HierTS(posterior, seed=0)
    rng, households = np.random.default_rng(0), shop.log["household"].to_numpy()

    def play() -> None:
        household = households.item(rng.integers(len(households)))
        context = None if formula == TREE else {"household": household}
        agent.update(agent.select(context), int(rng.random() < 0.1), context)

    return seconds, setup.time(play, least=setup.history // 5)


def run(setup: Setup, report: Report) -> None:
    n_items, n_households, n_rows = (100, 50, 2000) if setup.quick else (5000, 2354, 300_000)
    shop, rows = simulated(n_items, n_households, n_rows, seed=0), []
    simulated(300, 300, 3000, seed=0).fit(VISITORS)  # imports JAX and loads most kernels
    larger = simulated(n_items, 10 * n_households, 10 * n_rows, seed=0)
    for name, each, formula in [
        ("the tree", shop, TREE),
        ("with households", shop, VISITORS),
        ("ten times the households and rows", larger, VISITORS),
    ]:
        times = _times(setup, each, formula)
        rows.append([name, *times, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20])
    title = f"{n_items:,} items, {n_households:,} households and {n_rows:,} rows"
    report.table(title, ["", "fit, s", "round, µs", "peak so far, GB"], rows)
    tree, crossed, large = rows
    report.at_most("a fit with households over the tree's", 5, crossed[1] / tree[1])
    report.at_most("ten times the households and rows, over that", 15, large[1] / crossed[1])
    report.at_most("its memory, GB", 4, large[3])
    report.at_most("a round for a household over the tree's", 5, crossed[2] / tree[2])
    report.at_most("a round among ten times the households, over that", 1.25, large[2] / crossed[2])
