"""Amounts on real tables.

Each table's actions return one of their own real rewards. *Coverage* is how often 90% intervals
hold an action's true mean after 20,000 uniform rows, over 20 logs: of all actions, and of the tenth
that look best. *Regret* is as a share of a random choice's, with the horizon given, over 60 runs of
5,000 rounds and 30 of 20,000. Both presets are centred on the table, as `fit` would centre them.
How far a horizon cools the draws of amounts was chosen with these three tables in view.
"""

from functools import partial

import numpy as np

import pgm_bandits as pb
from validation.horizon.problems import Problem, from_table, prior_of
from validation.regret import mean_and_error
from validation.report import Setup, as_goal, at_most, judged, reported, skipped


def amounts_prior(problem: Problem) -> pb.Posterior:
    y = np.concatenate(list(problem.environment(None).rows.values()))
    model = pb.presets.amounts(
        problem.tree, base_rate=min(np.mean(y > 0), 0.99), size=y[y > 0].mean()
    )
    return pb.compile(model, actions=problem.tree)


def coverage(prior: pb.Posterior, problem: Problem, logs: int) -> np.ndarray:
    """Of all actions and of the best tenth, and the share of intervals that reach below zero."""
    world, found = problem.environment(None), []
    for seed in range(logs):
        rng = np.random.default_rng(seed)
        action = rng.choice(problem.tree.actions, 20_000)
        posterior = prior.condition(action, [world.reward(a, None, rng) for a in action])
        low, high = np.quantile(posterior.sample(2000, seed=0), [0.05, 0.95], axis=0)
        holds = (low <= world.means) & (world.means <= high)
        best = np.argsort(-posterior.mean())[: len(holds) // 10]
        found.append([holds.mean(), holds[best].mean(), np.mean(low < 0)])
    return np.mean(found, axis=0)


def regret(prior: pb.Posterior, problem: Problem, rounds: int, runs: int) -> tuple[float, float]:
    agent, means = partial(pb.HierTS, horizon=rounds), problem.environment(None).means
    result = pb.simulate(
        prior,
        rounds=rounds,
        runs=runs,
        seed=0,
        agents=agent,
        environment=problem.environment,
        workers=1,
    )
    return mean_and_error(result.regret[:, -1] / rounds / (means.max() - means.mean()))


def run(setup: Setup):
    if (folder := setup.dataset("amounts")) is None:
        yield skipped("Amounts", "needs --data")
        return
    ratios = []
    for problem in map(from_table, sorted(folder.glob("*.csv"))[: setup.size(quick=1, full=None)]):
        priors = amounts_prior(problem), prior_of(problem, "learned")
        ours, theirs = (coverage(prior, problem, setup.size(quick=3, full=20)) for prior in priors)
        shown = "{:.0%} and {:.0%}, {:.0%} below 0".format
        measured = f"{shown(*ours)} (Gaussian: {shown(*theirs)})"
        passed = min(ours[:2]) >= 0.84 and not ours[2]
        yield judged(f"Coverage, {problem.name}", measured, "≥ 84%, none below 0", passed)
        parts = []
        for rounds, runs in setup.size(quick=[(500, 2)], full=[(5000, 60), (20_000, 30)]):
            (mean, error), (other, its_error) = (regret(x, problem, rounds, runs) for x in priors)
            parts.append(f"{mean:.2f}±{error:.2f} against {other:.2f}±{its_error:.2f}")
            ratios.append(mean / other)
        yield reported(f"Regret, {problem.name}", "; ".join(parts))
    if not setup.quick:
        mean = float(np.exp(np.log(ratios).mean()))
        yield as_goal(at_most("Regret over the Gaussian preset's", mean, 0.8))
