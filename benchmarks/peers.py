"""The other players. Each starts from a game's history, and has ``select`` and ``update``."""

from importlib.metadata import version
from importlib.util import find_spec

import numpy as np
from scipy import sparse

from benchmarks.games import Game


def _paths(game: Game) -> np.ndarray:
    """Each action's nodes in a balanced tree, ``(K, height + 1)``, with the root last."""
    columns = [game.tree.leaves]
    while columns[-1][0]:
        columns.append(game.tree.parent[columns[-1]])
    return np.stack(columns, axis=1)


class FlatNumPy:
    """Gaussian Thompson sampling with independent actions: no hierarchy at all."""

    def __init__(self, game: Game) -> None:
        action, reward, _ = game.history()
        size = len(game.truth)
        self.precision = 1 / (1 + game.tree.depth[-1]) + np.bincount(action, minlength=size)
        self.total = np.bincount(action, reward, minlength=size)
        self.mean, self.sd = self.total / self.precision, self.precision**-0.5
        self.rng, self.draw = game.rng, np.empty(size)

    def select(self, context: None) -> int:
        draw = self.rng.standard_normal(out=self.draw)
        draw *= self.sd
        draw += self.mean
        return int(draw.argmax())

    def update(self, action: int, reward: float, context: None) -> None:
        precision = self.precision[action] = self.precision[action] + 1
        total = self.total[action] = self.total[action] + reward
        self.mean[action], self.sd[action] = total / precision, precision**-0.5


class BayesianBandits:
    """Its sparse ``NormalRegressor`` on path features, which has the tree's exact posterior."""

    def __init__(self, game: Game) -> None:
        from bayesianbandits import NormalRegressor

        self.d = d = game.d or 1
        paths = _paths(game)[:, ::-1]
        self.columns = (d * paths[:, :, None] + np.arange(d)).reshape(len(paths), -1)
        self.columns, self.width = self.columns.astype(np.int32), d * len(game.tree.parent)
        self.model = NormalRegressor(alpha=1.0, beta=1.0, sparse=True, random_state=game.rng)
        action, reward, context = game.history()
        self.model.fit(self._features(action, context), reward)
        # Every action's features have one pattern, so a round only writes their values.
        self.everything = self._features(np.arange(len(paths)), None)
        self.entry = np.repeat(np.arange(self.width) % d, np.diff(self.everything.indptr))

    def _features(self, action: np.ndarray, context: np.ndarray | None) -> sparse.csc_array:
        columns = self.columns[action]
        n, per_row = columns.shape
        values = np.ones((n, per_row)) if context is None else np.tile(context, per_row // self.d)
        starts = np.arange(0, columns.size + 1, per_row, dtype=np.int32)
        return sparse.csr_array((values.ravel(), columns.ravel(), starts), (n, self.width)).tocsc()

    def select(self, context: np.ndarray | None) -> int:
        if context is not None:
            self.everything.data[:] = context[self.entry]
        return int(self.model.sample(self.everything).argmax())

    def update(self, action: int, reward: float, context: np.ndarray | None) -> None:
        self.model.partial_fit(self._features(np.array([action]), context), np.array([reward]))

    @staticmethod
    def name() -> str | None:
        if not find_spec("bayesianbandits"):
            return None
        from bayesianbandits._sparse_bayesian_linear_regression import solver

        return f"bayesianbandits {version('bayesianbandits')}, {solver.name}"


class VowpalWabbit:
    """SquareCB, with an action's path as its features."""

    def __init__(self, game: Game) -> None:
        from vowpalwabbit import Workspace

        self.workspace, self.rng = Workspace("--cb_explore_adf --squarecb --quiet"), game.rng
        self.lines = ["|a " + " ".join(f"n{node}" for node in path) for path in _paths(game)]
        self.chance = 1.0
        for action, reward, _ in game.rows:  # each on its own, or this would take many minutes
            self.workspace.learn([f"0:{-reward}:1 {self.lines[action]}"])

    def select(self, context: None) -> int:
        chances = np.array(self.workspace.predict(self.lines))
        action = int(self.rng.choice(len(chances), p=chances / chances.sum()))
        self.chance = chances[action]
        return action

    def update(self, action: int, reward: float, context: None) -> None:
        lines = self.lines.copy()
        lines[action] = f"0:{-reward}:{self.chance} {lines[action]}"
        self.workspace.learn(lines)

    @staticmethod
    def name() -> str | None:
        return find_spec("vowpalwabbit") and f"Vowpal Wabbit {version('vowpalwabbit')}, SquareCB"
