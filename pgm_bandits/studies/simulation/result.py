"""What a simulation measured."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats


@dataclass(frozen=True, repr=False, eq=False)
class Simulation:
    """The result of `simulate`.

    Attributes
    ----------
    regrets
        Each agent's cumulative regret by name, ``(runs, rounds)``. A row is one run, and has the
        same truth for every agent.
    """

    regrets: dict[str, Floats]

    @property
    def regret(self) -> Floats:
        """The first agent's cumulative regret, ``(runs, rounds)``."""
        return next(iter(self.regrets.values()))

    def summary(self) -> Any:
        """A pandas frame with a row per agent, at the last round.

        ``regret`` is the mean over runs, and ``excess`` is that less the first agent's. Each has a
        standard error; that of ``excess`` is paired by run, and so is the one to judge it by.
        """
        import pandas as pd

        final = pd.DataFrame({name: regret[:, -1] for name, regret in self.regrets.items()})
        excess = final.sub(self.regret[:, -1], axis=0)
        columns = {"regret": final.mean(), "regret_se": final.sem()}
        columns |= {"excess": excess.mean(), "excess_se": excess.sem()}
        return pd.DataFrame(columns).rename_axis("agent")

    def __repr__(self) -> str:
        runs, rounds = self.regret.shape
        means = (f"{name}: {np.mean(regret[:, -1]):.4g}" for name, regret in self.regrets.items())
        return f"Simulation(runs={runs}, rounds={rounds}, regret={{{', '.join(means)}}})"
