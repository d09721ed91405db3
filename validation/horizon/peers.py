"""Other libraries as agents. All see rewards standardised by the problem's own centre and size."""

from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import numpy as np
from scipy import sparse

from validation.horizon.problems import Problem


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


class BayesianBandits(_Peer):
    """UCB on path features, scaled so that its posterior is that of the given scales."""

    def start(self, paths: np.ndarray, level: float, seed: int) -> None:
        from bayesianbandits import NormalRegressor, UpperConfidenceBound

        problem = self.problem
        scales = np.array(problem.scales)[problem.tree.depth[paths]] / problem.size
        rows = np.indices(paths.shape)[0]
        self.rows = sparse.csr_array((scales.ravel(), (rows.ravel(), paths.ravel())))
        self.features = self.rows.tocsc()
        beta = (problem.size / problem.noise) ** 2
        self.model = NormalRegressor(alpha=1.0, beta=beta, sparse=True, random_state=self.rng)
        self.policy = UpperConfidenceBound(level, samples=100)

    def choose(self) -> int:
        samples = self.model.sample_marginal(self.features, size=self.policy.samples)
        return self.policy.select(samples.T[:, None], range(len(self.labels)), self.rng)[0]

    def learn(self, action: int, reward: float) -> None:
        self.model.partial_fit(self.rows[[action]].tocsc(), np.array([reward]))


@dataclass(frozen=True)
class FixedQuantile:
    """bayesianbandits' UCB with unlimited samples, which is cheap as a policy of ours."""

    level: float

    def choose(self, belief, k: int):
        return belief.best(belief.quantile(self.level), k)


def grids(problem: Problem) -> dict[str, tuple[list, int]]:
    """For each peer that is installed: an agent for each setting, and the runs that it gets."""
    square = [f"--squarecb --gamma_scale {gamma}" for gamma in (100, 1000)]
    flat = [("EpsilonGreedy", 0.05), ("EpsilonGreedy", 0.2), ("UCB1", 0.1), ("UCB1", 0.3)]
    peers = {
        "VW ε-greedy": ("vowpalwabbit", VowpalWabbit, ["--epsilon 0.05", "--epsilon 0.2"], 6),
        "SquareCB": ("vowpalwabbit", VowpalWabbit, square, 6),
        "MABWiser": ("mabwiser", Mabwiser, flat, 20),
        "bayesianbandits": ("bayesianbandits", BayesianBandits, [0.68, 0.9], 8),
    }
    return {
        name: ([partial(peer, problem, setting) for setting in settings], runs)
        for name, (module, peer, settings, runs) in peers.items()
        if find_spec(module)
    } | {"exact UCB": ([FixedQuantile(level) for level in (0.68, 0.9, 0.99)], 40)}
