"""The paper's two synthetic problems, and the reference table of their regrets."""

from functools import cache

import numpy as np
import pandas as pd

import pgm_bandits as pb
from validation.regret import AGENTS, gaussian_prior, mean_and_error
from validation.report import Row, Setup, at_most, skipped

ROUNDS = 500
Key = tuple[int, int, int]  # problem, branching, height


@cache
def prior_of(problem: int, branching: int, height: int) -> pb.Posterior:
    """Problem 1 has all variances 1. In Problem 2 they double with each level above the leaves."""
    variances = float(problem) ** np.arange(height, -1, -1)
    return gaussian_prior(pb.Hierarchy.balanced(branching, height), scale=np.sqrt(variances))


def against_reference(measured: dict[Key, dict[str, np.ndarray]], setup: Setup) -> Row:
    """Compare final regrets, by problem and agent, with an independent sampler's."""
    name = f"Largest gap from the reference table, of {len(measured) * len(AGENTS)} regrets"
    if setup.reference is None:
        return skipped(name, "needs --reference")
    table = pd.read_csv(setup.reference).query(f"rounds == {ROUNDS}")
    table = table.set_index(["problem", "branching", "height", "agent"])
    gaps = []
    for key, by_agent in measured.items():
        for agent in AGENTS:
            theirs, (mean, error) = table.loc[(*key, agent)], mean_and_error(by_agent[agent])
            gaps.append(abs(mean - theirs.regret) / np.hypot(error, theirs.standard_error))
    return at_most(name, np.max(gaps), 4, " combined standard errors")
