"""The demo's problem: find New York's most punctual flight. The data's credit is in data/."""

from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import pgm_bandits as pb
from pgm_bandits.base.arrays import Floats

LEVELS = ["part_of_day", "carrier", "origin", "dest"]
LEAST_FLIGHTS = 20  # in each half-year; with fewer, an option's share of on-time flights is luck


@dataclass(frozen=True)
class Flights:
    """The options, what January to June says of their spread, and the truth of July to December."""

    tree: pb.Hierarchy
    base_rate: float
    scales: list[float]
    rates: dict[Any, float]

    @classmethod
    def load(cls) -> "Flights":
        with files("pgm_bandits.studies").joinpath("data/flights.csv").open("rb") as file:
            table = pd.read_csv(file)
        table = table[table[["flights_h1", "flights_h2"]].min(axis=1) >= LEAST_FLIGHTS]
        tree = pb.Hierarchy.from_frame(table, LEVELS, join="/")
        earlier = (table.on_time_h1 / table.flights_h1).set_axis(table.set_index(LEVELS).index)
        later = table.on_time_h2 / table.flights_h2
        rates = dict(zip(tree.actions, later, strict=True))
        return cls(tree, float(earlier.mean()), sibling_spreads(earlier), rates)

    def model(self, action: Any, context: Any = None, reward: Any = None) -> None:
        """A Gaussian tree on the rates, with the noise of a coin that lands at the base rate."""
        rate = pb.tree_normal("rate", self.tree, loc=self.base_rate, scale=self.scales)
        noise = np.sqrt(self.base_rate * (1 - self.base_rate))
        numpyro.sample("reward", dist.Normal(rate[action], noise), obs=reward)

    def environment(self, rng: np.random.Generator) -> "_Airport":
        return _Airport(self.rates, np.array(list(self.rates.values())))


@dataclass(frozen=True)
class _Airport:
    """Each reward is whether one random flight of the chosen option was on time."""

    rates: dict[Any, float]
    in_order: Floats

    def expected(self, context: None) -> Floats:
        return self.in_order

    def reward(self, action: str, context: None, rng: np.random.Generator) -> float:
        return float(rng.random() < self.rates[action])


def sibling_spreads(rates: pd.Series) -> list[float]:
    """The pooled sd of siblings at each depth. The root, which has none, borrows the next one's."""
    spreads: list[float] = []
    for depth in range(rates.index.nlevels - 1, 0, -1):
        families = rates.groupby(level=list(range(depth)))
        squares = ((rates - families.transform("mean")) ** 2).sum()
        spreads.insert(0, float(np.sqrt(squares / (len(rates) - families.ngroups))))
        rates = families.mean()
    return [float(rates.std())] * 2 + spreads
