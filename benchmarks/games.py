"""The problem that every player faces: all variances 1, and a truth drawn from the prior."""

import itertools
from collections.abc import Callable

import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.special import expit

import pgm_bandits as pb

_TAPE = 1 << 15  # rounds of noise and context, drawn ahead so that they cost the players nothing


def compile_prior(tree: pb.Hierarchy, d: int | None = None) -> pb.Posterior:
    def model(action, context=None, reward=None):
        if d is None:
            mean = pb.tree_normal("theta", tree, scale=1.0)[action]
        else:
            mean = (pb.tree_normal("theta", tree, cov=np.eye(d))[action] * context).sum(axis=1)
        numpyro.sample("reward", dist.Normal(mean, 1.0), obs=reward)

    return pb.compile(model, actions=tree, context_dim=d, method="exact")


class Game:
    """One truth on a tree whose labels are its codes, and the rows played against it."""

    def __init__(self, tree: pb.Hierarchy, seed: int, d: int | None = None, scale: float = 1.0):
        self.tree, self.d, self.rng = tree, d, np.random.default_rng(seed)
        theta = scale * self.rng.normal(size=(len(tree.parent), d or 1))
        starts = np.flatnonzero(np.diff(tree.depth)) + 1
        for start, stop in itertools.pairwise([*starts, len(theta)]):
            theta[start:stop] += theta[tree.parent[start:stop]]
        self.truth = theta[tree.leaves] if d else theta[tree.leaves, 0]
        self._noise = itertools.cycle(self.rng.normal(size=_TAPE).tolist())
        self._contexts = itertools.cycle(self.rng.normal(size=(_TAPE, d or 1)) / np.sqrt(d or 1))
        self.rows: list[tuple] = []

    def context(self) -> np.ndarray | None:
        return next(self._contexts) if self.d else None

    def reward(self, action: int, context: np.ndarray | None) -> float:
        mean = self.truth.item(action) if context is None else float(self.truth[action] @ context)
        return mean + next(self._noise)

    def round(self, player) -> Callable[[], tuple]:
        """A function that has ``player`` choose, then learn."""

        def play() -> tuple:
            context = self.context()
            action = player.select(context)
            reward = self.reward(action, context)
            player.update(action, reward, context)
            return action, reward, context

        return play

    def warm_up(self, agent: pb.HierTS, rounds: int) -> pb.HierTS:
        play = self.round(agent)
        self.rows = [play() for _ in range(rounds)]
        return agent

    def history(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The actions, rewards and contexts of the warm-up."""
        action, reward, context = map(np.array, zip(*self.rows, strict=True))
        return action, reward, context if self.d else None


class ClickGame(Game):
    """The same tree in logits, around a click rate of 5%."""

    def __init__(self, tree: pb.Hierarchy, seed: int, scale: float) -> None:
        super().__init__(tree, seed, scale=scale)
        self.truth = expit(self.truth + np.log(0.05 / 0.95))
        self._noise = itertools.cycle(self.rng.random(_TAPE).tolist())

    def reward(self, action: int, context: None) -> float:
        return float(next(self._noise) < self.truth.item(action))


class CountGame(Game):
    """The same tree in log rates, where the best action has five events a round."""

    def __init__(self, tree: pb.Hierarchy, seed: int, scale: float) -> None:
        super().__init__(tree, seed, scale=scale)
        self.truth = 5 * np.exp(self.truth - self.truth.max())

    def reward(self, action: int, context: None) -> float:
        return float(self.rng.poisson(self.truth.item(action)))
