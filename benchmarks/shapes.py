"""Awkward shapes: the automatic choice of pass against the full pass, and that against its floor.

The full pass cannot be asked for through the public API, so this section reaches inside.
"""

import csv
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numba
import numpy as np

import pgm_bandits as pb
from benchmarks.games import Game, compile_prior
from benchmarks.report import Report, Setup
from benchmarks.rounds import time_rounds
from pgm_bandits.gaussian import planner
from pgm_bandits.gaussian.random import normal
from pgm_bandits.gaussian.scalar import tree as scalar

TAXONOMY = Path("google_taxonomy", "taxonomy.csv")


@numba.njit
def _floor(nodes: int) -> float:
    """One normal draw for each node, and nothing else."""
    total = 0.0
    for node in range(nodes):
        total += normal(np.uint64(1), node)
    return total


def _taxonomy(path: Path) -> pb.Hierarchy:
    paths: dict[str, tuple] = {"": ()}
    leaves: list[tuple] = []
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            paths[row["id"]] = (*paths[row["parent_id"]], row["name"])
            if row["is_leaf"] == "1":
                leaves.append((*paths[row["parent_id"]], len(leaves)))
    return pb.Hierarchy.from_paths(leaves)


def _trees(setup: Setup) -> Iterator[tuple[str, pb.Hierarchy, str]]:
    """A name, a tree, and the data that it has before play."""
    height = 4 if setup.quick else 6
    yield "branching 10", pb.Hierarchy.balanced(10, height), "none"
    yield "one flat family", pb.Hierarchy.balanced(10**height, 1), "none"
    yield "binary, 8 deep", pb.Hierarchy.balanced(2, 8), "none"
    yield "binary, 12 deep", pb.Hierarchy.balanced(2, 12), "none"
    if not setup.quick:
        yield "binary, 20 deep", pb.Hierarchy.balanced(2, 20), "none"
    if setup.data:
        yield "Google's product taxonomy", _taxonomy(setup.data / TAXONOMY), "none"
    tree = pb.Hierarchy.balanced(10, height - 1)
    yield "1,000 rewards on every leaf", tree, "plenty"
    yield "the same, all leaves equally good", tree, "level"
    spine = [("spine",) * depth + (depth,) for depth in range(300 if setup.quick else 1000)]
    yield "a chain with a leaf at each depth", pb.Hierarchy.from_paths(spine), "none"


def _both_passes(setup: Setup, agent: pb.HierTS) -> np.ndarray:
    """`select` as it is, and by a twin that has only the full pass. They take turns."""
    with mock.patch.object(planner, "_LEAST_ACTIONS", np.inf):
        twin = pb.HierTS(agent.posterior, seed=0)
        with mock.patch.object(scalar, "lazy_pass", side_effect=RuntimeError("not the full pass")):
            twin.select()
    return np.mean([[setup.time(one.select) for one in (agent, twin)] for _ in range(3)], axis=0)


def run(setup: Setup, report: Report) -> None:
    rows, worst = [], 0.0
    for name, tree, data in _trees(setup):
        game, prior = Game(tree, 0, scale=0.0 if data == "level" else 1.0), compile_prior(tree)
        size = len(game.truth)
        if data != "none":
            means = game.truth + game.rng.normal(size=size) / np.sqrt(1000)
            prior = prior.condition(np.arange(size), means, weight=np.full(size, 1000.0))
        agent = game.warm_up(pb.HierTS(prior, seed=0), setup.history)
        whole = time_rounds(setup, game, agent)
        automatic, full = _both_passes(setup, agent)
        floor = setup.time(lambda tree=tree: _floor(len(tree.parent)))
        rows.append([name, f"{size:,}", whole, automatic, full, floor])
        worst = max(worst, automatic / full)
    header = ["shape", "actions", "round", "`select`", "`select` by full pass", "a normal per node"]
    report.table("Other shapes, in microseconds", header, rows)
    report.at_most("`select` over the full pass, on the worst shape", 1.2, worst)
