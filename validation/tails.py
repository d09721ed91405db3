"""What heavy tails earn on real tables.

Each figure is over that of the same preset with Gaussian steps, ± a paired standard error, so under
1 is a gain. *Error* is the root mean square error of the actions' means after 10 uniform rows an
action, over 5 logs. *Regret* is with the horizon given, over 40 runs of 1,000 rounds and 10 of
10,000. Tails would become the presets' default if the geometric mean of regret were below 1 by two
standard errors, and no table lost by as much.
"""

from functools import partial

import numpy as np

import pgm_bandits as pb
from validation.horizon.problems import Problem, real_problems
from validation.regret import ratio
from validation.report import Setup, reported

TAILS = (4, "horseshoe")


def prior_of(problem: Problem, tails) -> pb.Posterior:
    if problem.is_clicks:
        model = pb.presets.clicks(problem.tree, base_rate=problem.centre, tails=tails)
    else:
        units = {"centre": problem.centre, "size": problem.size}
        model = pb.presets.gaussian(problem.tree, tails=tails, **units)
    return pb.compile(model, actions=problem.tree)


def errors(prior: pb.Posterior, problem: Problem, logs: int) -> np.ndarray:
    found = []
    for rng in map(np.random.default_rng, range(logs)):
        world, labels = problem.environment(rng), problem.tree.actions
        action = [labels[i] for i in rng.integers(len(labels), size=10 * len(labels))]
        posterior = prior.condition(action, [world.reward(a, None, rng) for a in action])
        found.append(np.sqrt(np.mean((posterior.mean() - world.expected(None)) ** 2)))
    return np.array(found)


def regrets(prior: pb.Posterior, problem: Problem, rounds: int, runs: int) -> np.ndarray:
    result = pb.simulate(
        prior,
        rounds=rounds,
        runs=runs,
        seed=0,
        agents=partial(pb.HierTS, horizon=rounds),
        environment=problem.environment,
        workers=1,
    )
    return result.regret[:, -1]


def run(setup: Setup):
    games = setup.size(quick=[(200, 2)], full=[(1000, 40), (10_000, 10)])
    ratios = {tails: [] for tails in setup.size(quick=TAILS[:1], full=TAILS)}
    for problem in real_problems(setup):

        def measure(tails, problem=problem):
            prior = prior_of(problem, tails)
            error = errors(prior, problem, setup.size(quick=2, full=5))
            return [error, *(regrets(prior, problem, *game) for game in games)]

        plain = measure(None)
        for tails, found in ratios.items():
            error, *regret = map(ratio, measure(tails), plain)
            found += regret
            shown = ["{:.2f}±{:.2f}".format(*each) for each in (error, *regret)]
            text = f"error {shown[0]}; regret {', '.join(shown[1:])}"
            yield reported(f"{problem.name}, `tails={tails!r}`", text)
    for tails, found in ratios.items():
        values, spreads = np.transpose(found)
        mean, error = np.exp(np.log(values).mean()), np.linalg.norm(spreads / values) / len(values)
        name = f"Geometric mean of regret, `tails={tails!r}`"
        yield reported(name, f"{mean:.2f}±{mean * error:.2f}")
