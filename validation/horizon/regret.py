"""What a horizon earns.

Regret with `horizon=rounds` is given as a share of plain HierTS's, ± a standard error, at 1,000 and
10,000 rounds. With *given* scales the model is Gaussian, and they come from the table's moments
(100 and 30 runs; 8 at 100,000). *Learned* is a preset's default (60, 30 and 4 runs). *Batches* hold
100 rewards. The rule was chosen with the five real tables in view, and the starred problems were
held out.
"""

from functools import partial

import numpy as np

import pgm_bandits as pb
from validation.horizon.problems import Problem, prior_of, real_problems, synthetic
from validation.regret import ratio
from validation.report import Row, Setup, as_goal, at_most, judged, skipped

# The kinds of play: the scales, the size of a batch, and the runs by the number of rounds.
KINDS = {
    "given": ("given", 1, {1000: 100, 10_000: 30, 100_000: 8}),
    "learned": ("learned", 1, {1000: 60, 10_000: 30, 100_000: 4}),
    "batches": ("given", 100, {1000: 100, 10_000: 30}),
}
MOST_RATIO = 1.15


class Batched:
    def __init__(self, size: int, horizon: int | None, prior: pb.Posterior, seed: int) -> None:
        self.agent, self.size = pb.HierTS(prior, seed=seed, horizon=horizon), size
        self.waiting, self.rows = [], []

    def select(self):
        self.waiting = self.waiting or self.agent.select_many(self.size)
        return self.waiting.pop()

    def update(self, *row) -> None:
        self.rows.append(row)
        if not self.waiting:
            self.agent.update(*map(list, zip(*self.rows, strict=True)))
            self.rows = []


def regret_ratio(
    problem: Problem, kind: str, rounds: int, more: float, is_told: bool = True
) -> tuple[float, float]:
    scales, batch, runs = KINDS[kind]
    agents = {
        horizon: partial(pb.HierTS, horizon=horizon)
        if batch == 1
        else partial(Batched, batch, horizon)
        for horizon in (rounds if is_told else "auto", None)
    }
    result = pb.simulate(
        prior_of(problem, scales),
        rounds=rounds,
        runs=max(2, int(more * runs[rounds])),
        seed=0,
        agents=agents,
        environment=problem.environment,
        workers=1,
    )
    return ratio(*(regret[:, -1] for regret in result.regrets.values()))


def row_of(name: str, ratios: dict[str, list[tuple[float, float]]]) -> Row:
    text = "; ".join(
        f"{kind} " + ", ".join(f"{value:.2f}±{error:.2f}" for value, error in found)
        for kind, found in ratios.items()
    ).strip()
    worst = max(value - 2 * error for found in ratios.values() for value, error in found)
    return judged(name, text, f"≤{MOST_RATIO}+2se", worst <= MOST_RATIO)


def synthetic_problems() -> list[tuple[Problem, list[str]]]:
    both, late = ["given", "learned"], ["given", "batches"]
    return [
        (synthetic("Problem 1, 16²", 16, [1, 1, 1]), ["given"]),
        (synthetic("Problem 2, 8²", 8, [4, 2, 1]), list(KINDS)),
        (synthetic("Problem 2, 2⁷", 2, [128, 64, 32, 16, 8, 4, 2, 1]), ["given"]),
        (synthetic("Ten actions", 10, [1, 1], noise=3), both),
        (synthetic("Student-t, 32²", 32, [1, 1, 1], heavy=True), both),
        (synthetic("Student-t, 32², noise 4", 32, [1, 1, 1], noise=4, heavy=True), ["given"]),
        (synthetic("Student-t, 12³*", 12, [1, 0.5, 0.5, 1], noise=2, heavy=True), late),
        (synthetic("Gaussian, 20³*", 20, [1, 0.3, 0.3, 1], noise=4), late),
    ]


def run(setup: Setup):
    lengths, more = setup.size(quick=([1000], 0.04), full=([1000, 10_000], 1))
    problems, logs = real_problems(setup), {kind: [] for kind in KINDS if kind != "batches"}
    for problem in problems:
        ratios = {}
        for kind in setup.size(quick=["given", "batches"], full=KINDS):
            longest = [100_000] * (problem.name == "home_runs" and 100_000 in KINDS[kind][2])
            ratios[kind] = [regret_ratio(problem, kind, n, more) for n in lengths + longest]
            logs.get(kind, []).extend(np.log([value for value, _ in ratios[kind]]))
        yield row_of(problem.name + " (and 100,000)" * (problem.name == "home_runs"), ratios)
    for kind, values in logs.items():
        name = f"Geometric mean, {kind}"
        if len(problems) == 1:
            yield skipped(name, "needs --data, at full size")
        else:
            yield as_goal(at_most(name, float(np.exp(np.mean(values))), 0.45))

    for problem, kinds in synthetic_problems()[: setup.size(quick=1, full=None)]:
        ratios = {kind: [regret_ratio(problem, kind, n, more) for n in lengths] for kind in kinds}
        yield row_of(problem.name, ratios)
