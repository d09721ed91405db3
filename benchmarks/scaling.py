"""How time and memory grow with the rows and with the actions."""

import gc
import multiprocessing
import time
import tracemalloc
from collections.abc import Callable

import numpy as np

import pgm_bandits as pb
from benchmarks.games import compile_prior
from benchmarks.logs import megabytes
from benchmarks.report import Report, Setup

STAGES = ("`Hierarchy.balanced`", "`Hierarchy.from_paths`", "`compile`", "`condition`")


def condition(setup: Setup, report: Report) -> None:
    n, rng, rows = 10**5 if setup.quick else 10**7, np.random.default_rng(0), []
    for height in (3,) if setup.quick else (3, 5, 6):
        prior = compile_prior(pb.Hierarchy.balanced(10, height))
        action, reward = rng.integers(10**height, size=n), rng.normal(size=n)
        floor = setup.time(lambda a=action, r=reward: (np.bincount(a), np.bincount(a, r)))
        ours = setup.time(lambda p=prior, a=action, r=reward: p.condition(a, r))
        rows.append([f"1e{height}", ours / 1000, floor / 1000, ours / floor])
    header = ["actions", "`condition`", "two `np.bincount` calls", "ratio"]
    report.table(f"Conditioning on {n:,} rows, in milliseconds", header, rows)
    worst = max(row[-1] for row in rows)
    report.at_most("`condition` over two `np.bincount` calls, at the worst size", 5, worst)


def _stages(height: int) -> list[Callable[[], object]]:
    size, rng = 10**height, np.random.default_rng(0)
    paths = [(*f"{code:0{height}}"[:-1], f"item-{code}") for code in range(size)]
    action, reward = rng.integers(size, size=size), rng.normal(size=size)
    tree = pb.Hierarchy.balanced(10, height)
    prior = compile_prior(tree)
    return [
        lambda: pb.Hierarchy.balanced(10, height),
        lambda: pb.Hierarchy.from_paths(paths),
        lambda: compile_prior(tree),
        lambda: prior.condition(action, reward),
    ]


def _peak_bytes(stage: Callable[[], object]) -> int:
    tracemalloc.start()
    stage()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _played_agent(height: int) -> pb.HierTS:
    agent = pb.HierTS(compile_prior(pb.Hierarchy.balanced(10, height)), seed=0)
    for reward in np.random.default_rng(0).normal(size=1000):
        agent.update(agent.select(), reward)
    return agent


def _footprint(height: int) -> tuple[float, float, float]:
    """In a new process: wall seconds and peak GB to compile and play, and bytes held per node."""
    start = time.perf_counter()
    _played_agent(height)
    seconds = time.perf_counter() - start
    peak = megabytes("VmHWM") / 1e3  # unlike `ru_maxrss`, it does not start at the parent's
    tracemalloc.start()
    agent = _played_agent(height)
    gc.collect()
    nodes = (10 * len(agent.actions) - 1) // 9
    return seconds, peak, tracemalloc.get_traced_memory()[0] / nodes


def run(setup: Setup, report: Report) -> None:
    heights = (3, 4) if setup.quick else (5, 6)
    small, large = (
        np.array([[setup.time(stage) / 1e3, _peak_bytes(stage) / 1e6] for stage in _stages(height)])
        for height in heights
    )
    growth = large / small
    columns = [table[:, unit] for unit in range(2) for table in (small, large, growth)]
    labels = [[f"{unit}, 1e{height}" for height in heights] + ["ratio"] for unit in ("ms", "MB")]
    rows = zip(STAGES, *columns, strict=True)
    report.table("Ten times the actions", ["", *labels[0], *labels[1]], rows)
    report.at_most("growth in time from 1e5 to 1e6 actions, worst stage", 12, growth[:, 0].max())
    report.at_most("growth in memory from 1e5 to 1e6 actions, worst stage", 12, growth[:, 1].max())

    # A process forked from a small server does not inherit this one's peak.
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        seconds, peak, per_node = pool.apply(_footprint, (heights[-1],))
    header = ["actions", "seconds to compile and play 1,000 rounds", "peak GB", "bytes a node"]
    report.table("A new process", header, [[f"1e{heights[-1]}", seconds, peak, per_node]])
    report.at_most("peak GB to compile and play 1e6 actions", 2, peak)
    report.at_most("bytes a node held by a scalar agent", 200, per_node)
