"""Against other libraries.

Regret after 1,000 rounds, ± a standard error, with given scales and standardised rewards. Each
peer has 2 to 4 settings, and plays a table at the one that did best on the other four. Ours has
`horizon=1000` and 200 runs. Vowpal Wabbit (VW) has 3 runs and MABWiser 6. The posterior of
bayesianbandits is the same as ours, so its UCB, a quantile of 100 draws, is played as a policy of
ours for 100 runs. A test holds that policy to the library's own.
"""

from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import numpy as np
from scipy.special import ndtri

import pgm_bandits as pb
from validation.horizon.problems import Problem, prior_of, real_problems
from validation.regret import mean_and_error
from validation.report import Setup, as_goal, judged

_SAMPLES = 100


class _Peer:
    """It lists the actions in a random order, since some break ties by position."""

    def __init__(self, problem: Problem, setting, prior, seed: int) -> None:
        self.problem, self.rng, tree = problem, np.random.default_rng(seed), problem.tree
        order = self.rng.permutation(len(tree.leaves))
        self.labels, paths = [tree.actions[i] for i in order], [tree.leaves[order]]
        while paths[-1][0]:
            paths.append(tree.parent[paths[-1]])
        self.start(np.stack(paths, axis=1), setting, seed)

    def select(self):
        self.last = self.choose()
        return self.labels[self.last]

    def update(self, action, reward: float) -> None:
        self.learn(self.last, (reward - self.problem.centre) / self.problem.size)


class VowpalWabbit(_Peer):
    """An action's features are the nodes on its path."""

    def start(self, paths: np.ndarray, options: str, seed: int) -> None:
        from vowpalwabbit import Workspace

        self.workspace = Workspace(f"--cb_explore_adf {options} --quiet")
        self.lines = ["|a " + " ".join(f"n{node}" for node in path) for path in paths]
        self.examples = self.workspace.parse(self.lines)  # parsing them is most of a round's cost

    def choose(self) -> int:
        self.chances = np.array(self.workspace.predict(self.examples))
        return int(self.rng.choice(len(self.chances), p=self.chances / self.chances.sum()))

    def learn(self, action: int, reward: float) -> None:
        examples = self.examples.copy()
        line = f"0:{-reward}:{self.chances[action]} {self.lines[action]}"
        (examples[action],) = self.workspace.parse([line])
        self.workspace.learn(examples)


class Mabwiser(_Peer):
    def start(self, paths: np.ndarray, setting: tuple[str, float], seed: int) -> None:
        from mabwiser.mab import MAB, LearningPolicy

        policy = getattr(LearningPolicy, setting[0])(setting[1])
        self.bandit = MAB(list(range(len(paths))), policy, seed=seed)
        self.bandit.fit([0], [0.0])
        self.tried, self.is_ucb = {0}, setting[0] == "UCB1"

    def choose(self) -> int:
        return self.bandit.predict()

    def learn(self, action: int, reward: float) -> None:
        """`partial_fit`, less its joblib task for each arm that the row leaves unchanged."""
        policy, row = self.bandit._imp, (np.array([action]), np.array([reward]))  # noqa: SLF001
        self.tried.add(action)
        if self.is_ucb:
            policy.total_count += 1
        for arm in self.tried if self.is_ucb else [action]:
            policy._fit_arm(arm, *row)  # noqa: SLF001


@dataclass(frozen=True)
class SampledQuantile:
    """bayesianbandits' UCB. The quantile of its draws is an order statistic, drawn directly."""

    level: float

    def scores(self, mean: np.ndarray, sd: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        rank = 1 + self.level * (_SAMPLES - 1)
        return mean + sd * ndtri(rng.beta(rank, _SAMPLES + 1 - rank, len(mean)))

    def choose(self, belief, k: int):
        return belief.best(self.scores(belief.mean(), belief.std(), belief.rng), k)


def grids(problem: Problem) -> dict[str, tuple[list, int]]:
    """For ours and each peer that is installed: an agent for each setting, and its runs."""
    options = ["--epsilon 0.05", "--squarecb --gamma_scale 1000"]
    flat = [("EpsilonGreedy", 0.05), ("EpsilonGreedy", 0.2), ("UCB1", 0.1), ("UCB1", 0.3)]
    peers = {
        "VW": ("vowpalwabbit", VowpalWabbit, options, 3),
        "MABWiser": ("mabwiser", Mabwiser, flat, 6),
    }
    return {
        "ours": ([partial(pb.HierTS, horizon=1000)], 200),
        "bayesianbandits": ([SampledQuantile(level) for level in (0.68, 0.9)], 100),
    } | {
        name: ([partial(peer, problem, setting) for setting in settings], runs)
        for name, (module, peer, settings, runs) in peers.items()
        if find_spec(module)
    }


def regrets(problem: Problem, agents: list, runs: int, rounds: int) -> list[tuple[float, float]]:
    options = {"rounds": rounds, "runs": runs, "environment": problem.environment, "workers": 1}
    results = (pb.simulate(prior_of(problem, "given"), seed=1, agents=x, **options) for x in agents)
    return [mean_and_error(each.regret[:, -1]) for each in results]


def run(setup: Setup):
    problems, rounds = real_problems(setup), setup.size(quick=50, full=1000)
    found: dict[str, list] = {}  # by peer: (tables, settings, mean and error)
    for problem in problems:
        for name, (agents, runs) in [*grids(problem).items()][: setup.size(quick=2, full=None)]:
            found.setdefault(name, []).append(
                regrets(problem, agents, setup.size(quick=2, full=runs), rounds)
            )
    for i, problem in enumerate(problems):
        picked = {}
        for name, table in found.items():
            elsewhere = np.log(np.delete(table, i, axis=0)[..., 0]).sum(axis=0)
            picked[name] = table[i][elsewhere.argmin()]
        text = ", ".join(f"{name} {mean:,.0f}±{se:,.0f}" for name, (mean, se) in picked.items())
        (ours, error), *others = picked.values()
        is_beaten = any(ours - mean > 2 * np.hypot(error, se) for mean, se in others)
        yield as_goal(judged(problem.name, text, "none lower by 2 errors", not is_beaten))
