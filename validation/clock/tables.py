"""The real tables whose rates drift, and a game on one of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

import pgm_bandits as pb

COUNTS = "wins", "trials"
BATCHES = 10  # in a period


@dataclass(frozen=True, eq=False)
class Table:
    """``wins`` and ``trials`` are ``(periods, actions)``."""

    name: str
    tree: pb.Hierarchy
    wins: np.ndarray
    trials: np.ndarray

    @classmethod
    def read(cls, path: Path) -> "Table":
        table = pd.read_csv(path)
        levels = list(table.columns[:-3])
        tree = pb.Hierarchy.from_frame(table[levels].drop_duplicates(), levels, join="/")
        table["action"] = table.groupby(levels, sort=False).ngroup()
        wins, trials = (table.pivot(index="period", columns="action", values=x) for x in COUNTS)
        return cls(path.stem, tree, wins.to_numpy(), trials.to_numpy())

    @cached_property
    def rates(self) -> np.ndarray:
        return self.wins / self.trials

    def prior(self, period: int | None) -> pb.Posterior:
        model = pb.presets.clicks(self.tree, base_rate=self.rates.mean())
        return pb.compile(model, actions=self.tree, period=period)

    def conditioned(self, prior: pb.Posterior, end: int, has_clock: bool = True) -> pb.Posterior:
        """On the periods before ``end``."""
        time = np.repeat(np.arange(end), len(self.tree.actions)) if has_clock else None
        wins, trials = self.wins[:end].ravel(), self.trials[:end].ravel()
        return prior.condition(list(self.tree.actions) * end, wins, trials=trials, time=time)


class Ours:
    """An agent of ours, as `regret` plays one. ``decay`` is applied after each period."""

    def __init__(self, prior: pb.Posterior, seed: int, decay: float = 1.0, **options) -> None:
        self._agent, self._decay = pb.HierTS(prior, seed=seed, **options), decay
        self._has_clock, self._period = "Clock" in prior.explain(), 0
        self._codes = {label: code for code, label in enumerate(prior.actions)}

    def _time(self, period: int) -> int | None:
        if period > self._period and self._decay < 1:
            self._agent.decay(self._decay)
        self._period = period
        return period if self._has_clock else None

    def choose(self, n: int, period: int) -> list[int]:
        return [self._codes[x] for x in self._agent.select_many(n, time=self._time(period))]

    def learn(self, codes: np.ndarray, wins: np.ndarray, trials: np.ndarray, period: int) -> None:
        labels = [self._agent.actions[code] for code in codes]
        self._agent.update(labels, wins, trials=trials, time=self._time(period))


class Forgetting:
    """bayesianbandits' logistic model on each action's path, with steps of the sd ``scale``."""

    def __init__(self, table: Table, rate: float, scale: float, seed: int) -> None:
        from bayesianbandits import BayesianGLM, StabilizedForgetting

        tree, self._rule, self._period = table.tree, StabilizedForgetting(rate), 0
        self._paths, node = np.zeros((len(tree.leaves), len(tree.parent))), tree.leaves
        while node.any():
            self._paths[np.arange(len(node)), node], node = scale, tree.parent[node].clip(0)
        self._paths[:, 0] = 3.0
        self._model = BayesianGLM(random_state=np.random.default_rng(seed))

    def choose(self, n: int, period: int) -> np.ndarray:
        if period > self._period:
            self._model.decay(self._rule)
        self._period = period
        return self._model.sample(self._paths, size=n).argmax(axis=1)

    def learn(self, codes: np.ndarray, wins: np.ndarray, trials: np.ndarray, period: int) -> None:
        self._model.partial_fit(self._paths[codes], wins / trials, sample_weight=trials)


def regret(table: Table, make: Callable, per_period: int, seed: int) -> float:
    """From each period's best, as a share of a random choice's."""
    rng, agent, lost = np.random.default_rng(seed), make(seed), 0.0
    for period, rates in enumerate(table.rates):
        for _ in range(BATCHES):
            codes, trials = np.unique(
                agent.choose(per_period // BATCHES, period), return_counts=True
            )
            agent.learn(codes, rng.binomial(trials, rates[codes]), trials, period)
            lost += trials @ (rates.max() - rates[codes])
    return lost / per_period / (table.rates.max(axis=1) - table.rates.mean(axis=1)).sum()
