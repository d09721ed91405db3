"""A horizon that nobody knows.

Regret with `horizon="auto"`, as `fit` plays by default, is given as a share of plain HierTS's, at
1,000 rounds (60 runs) and 10,000 (30 runs). The presets learn their scales.
"""

import numpy as np

from validation.horizon.problems import real_problems
from validation.horizon.regret import regret_ratio, row_of
from validation.report import Setup, as_goal, at_most


def run(setup: Setup):
    lengths, more = setup.size(quick=([1000], 0.04), full=([1000, 10_000], 1))
    found = []
    for problem in real_problems(setup):
        ratios = [regret_ratio(problem, "learned", n, more, is_told=False) for n in lengths]
        found.append([value for value, _ in ratios])
        yield row_of(problem.name, {"": ratios})
    if len(found) > 1:
        for rounds, mean in zip(lengths, np.exp(np.log(found).mean(axis=0)), strict=True):
            yield as_goal(at_most(f"Geometric mean, {rounds:,} rounds", mean, 0.45))
