"""What a simulation measured."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.posterior.compiled import Compiled

LOG_COLUMNS = "run", "round", "action", "propensity", "reward"


@dataclass(frozen=True, repr=False, eq=False)
class Simulation:
    """The result of `simulate`.

    Attributes
    ----------
    regrets
        Each agent's cumulative regret by name, ``(runs, rounds)``. A row is one run, and has the
        same truth for every agent.
    final_regrets
        What each agent's final recommendation loses in one round, ``(runs,)``, under the last
        round's truth and context. A `HierTS` recommends what is best at the centre of its
        posterior, and any other agent its last choice.
    logs
        With ``log=True``, each agent's pandas frame: ``run``, ``round``, ``action``,
        ``propensity``, ``reward``, and the context's fields (``x0``, ``x1``, ... if unnamed).
    """

    regrets: dict[str, Floats]
    final_regrets: dict[str, Floats] = field(default_factory=dict)
    logs: dict[str, Any] = field(default_factory=dict)

    @property
    def regret(self) -> Floats:
        """The first agent's cumulative regret, ``(runs, rounds)``."""
        return next(iter(self.regrets.values()))

    def summary(self) -> Any:
        """A pandas frame with a row per agent, at the last round.

        ``regret`` is the mean over runs, and ``excess`` is that less the first agent's. Each has a
        standard error; that of ``excess`` is paired by run, and so is the one to judge it by.
        ``final_regret`` is the mean of `final_regrets`.
        """
        import pandas as pd

        final = pd.DataFrame({name: regret[:, -1] for name, regret in self.regrets.items()})
        excess = final.sub(self.regret[:, -1], axis=0)
        columns = {"regret": final.mean(), "regret_se": final.sem()}
        columns |= {"excess": excess.mean(), "excess_se": excess.sem()}
        last = pd.DataFrame(self.final_regrets)
        columns |= {"final_regret": last.mean(), "final_regret_se": last.sem()}
        return pd.DataFrame(columns, list(self.regrets)).rename_axis("agent")

    def __repr__(self) -> str:
        runs, rounds = self.regret.shape
        means = (f"{name}: {np.mean(regret[:, -1]):.4g}" for name, regret in self.regrets.items())
        return f"Simulation(runs={runs}, rounds={rounds}, regret={{{', '.join(means)}}})"


def log_frame(rows: Floats, compiled: Compiled) -> Any:
    """From ``(runs, rounds, 3 + p)``: each round's action code, propensity, reward and context."""
    import pandas as pd

    run, turn = np.indices(rows.shape[:2]).reshape(2, -1)
    rows, labels, spec = (
        rows.reshape(len(run), -1),
        compiled.labels.values,
        compiled.structure.context,
    )
    action = [labels[code] for code in rows[:, 0].astype(int).tolist()]
    columns = dict(zip(LOG_COLUMNS, (run, turn, action, rows[:, 1], rows[:, 2]), strict=True))
    if spec.names:
        return pd.DataFrame(columns | spec.decode(rows[:, 3:]))
    return pd.DataFrame(columns | {f"x{j}": values for j, values in enumerate(rows[:, 3:].T)})
