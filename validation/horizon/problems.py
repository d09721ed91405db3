"""Bandit problems, real and synthetic, each with given scales and with learned ones."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import pgm_bandits as pb
from pgm_bandits.studies.flights import Flights, sibling_spreads
from validation.report import Setup


@dataclass(frozen=True, eq=False)
class Problem:
    name: str
    tree: pb.Hierarchy
    environment: Callable  # as `simulate` takes it
    centre: float
    scales: list[float]  # by depth, from the root
    noise: float
    is_clicks: bool = False

    @property
    def size(self) -> float:
        """The sd of the rewards of random actions."""
        return float(np.hypot(self.noise, np.linalg.norm(self.scales[1:])))


@cache
def prior_of(problem: Problem, scales: str) -> pb.Posterior:
    """Given scales make a Gaussian tree, whatever the rewards. Learned ones are a preset's."""
    tree, centre = problem.tree, problem.centre
    if scales == "given":
        model = pb.presets.gaussian(tree, centre=centre, scales=problem.scales, noise=problem.noise)
    elif problem.is_clicks:
        model = pb.presets.clicks(tree, base_rate=centre)
    else:
        model = pb.presets.gaussian(tree, centre=centre, size=problem.size)
    return pb.compile(model, actions=tree)


class _Table:
    """An action's reward is one of its own rows."""

    def __init__(self, table: pd.DataFrame, tree: pb.Hierarchy, levels: list[str]) -> None:
        rewards, counts = table.reward.to_numpy(float), table["count"].to_numpy()
        groups = table.groupby(levels, sort=False).indices.values()
        rows = [np.repeat(rewards[each], counts[each]) for each in sorted(groups, key=min)]
        self.rows = dict(zip(tree.actions, rows, strict=True))
        self.means = np.array([each.mean() for each in rows])

    def expected(self, context):
        return self.means

    def reward(self, action, context, rng) -> float:
        rows = self.rows[action]
        return rows.item(int(rng.random() * len(rows)))


def from_table(path: Path) -> Problem:
    """A column for each level, then ``reward`` and its ``count``. The scales are by moments."""
    table = pd.read_csv(path)
    levels = list(table.columns[:-2])
    paths = table[levels].drop_duplicates()
    tree = pb.Hierarchy.from_frame(paths, levels, join="/")
    world = _Table(table, tree, levels)
    scales = sibling_spreads(pd.Series(world.means, pd.MultiIndex.from_frame(paths)))
    noise = float(np.sqrt(np.mean([rows.var() for rows in world.rows.values()])))
    is_clicks = bool(table.reward.isin([0, 1]).all())
    centre = float(world.means.mean())
    return Problem(path.stem, tree, lambda rng: world, centre, scales, noise, is_clicks)


def flights() -> Problem:
    data = Flights.load()
    noise = float(np.sqrt(data.base_rate * (1 - data.base_rate)))
    return Problem("flights", data.tree, data.environment, data.base_rate, data.scales, noise, True)


class _Drawn:
    """Gaussian rewards around a truth that is drawn node by node."""

    def __init__(self, tree: pb.Hierarchy, steps: np.ndarray, noise: float) -> None:
        for depth in range(1, tree.depth[-1] + 1):
            steps[tree.depth == depth] += steps[tree.parent[tree.depth == depth]]
        self.means, self.noise = steps[tree.leaves], noise

    def expected(self, context):
        return self.means

    def reward(self, action, context, rng) -> float:
        return self.means.item(action) + self.noise * rng.standard_normal()


def synthetic(name: str, branching: int, variances: list[float], noise=1.0, heavy=False) -> Problem:
    """``heavy`` draws from Student's t with 3 degrees of freedom, at the same variances."""
    tree, scales = pb.Hierarchy.balanced(branching, len(variances) - 1), np.sqrt(variances)

    def environment(rng: np.random.Generator) -> _Drawn:
        n = len(tree.parent)
        steps = rng.standard_t(3, n) / np.sqrt(3) if heavy else rng.standard_normal(n)
        return _Drawn(tree, steps * scales[tree.depth], noise)

    return Problem(name, tree, environment, 0.0, scales.tolist(), noise)


def real_problems(setup: Setup) -> list[Problem]:
    folder = None if setup.quick else setup.dataset("problems")
    return [*map(from_table, sorted(folder.glob("*.csv")) if folder else []), flights()]
