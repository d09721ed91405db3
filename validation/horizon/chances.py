"""Estimates from the logs of `decide`.

A fixed agent, with 200 rewards behind it, makes 100 logs of 1,000 decisions among 100 click rates.
IPS then values the uniform policy, and the agent itself, and `evaluate` gives 95% intervals. The
last rows repeat that for the agent alone, among 100,000 rates.
"""

import warnings

import numpy as np

import pgm_bandits as pb
from validation.regret import gaussian_prior, mean_and_error
from validation.report import Setup, at_least, judged, reported


def estimates(agent: pb.HierTS, target, rates: np.ndarray, logs: int, rng: np.random.Generator):
    """For each log: the estimate, which is NaN if it is withheld, and its bounds."""
    found = []
    for seed in range(logs):
        action, chance = np.array([agent.decide() for _ in range(1000)])[:, :, 0].T
        action = action.astype(int)
        reward = (rng.random(len(action)) < rates[action]).astype(float)
        with warnings.catch_warnings(action="ignore"):
            found.append(pb.evaluate(target, action, reward, chance, seed=seed).ips[:3])
    return np.array(found).T


def checks(name: str, found: np.ndarray, truth: float, is_supported: bool = True):
    values, low, high = found
    coverage, given = np.mean((low <= truth) & (truth <= high)), values[~np.isnan(values)]
    yield at_least(f"{name}: coverage", coverage, 0.95 - 3 * np.sqrt(0.0475 / len(values)))
    if is_supported:
        mean, error = mean_and_error(given)
        is_right = abs(mean - truth) < 3 * error and len(given) >= 0.9 * len(values)
        measured = f"{mean:.4f}±{error:.4f}, in {len(given)} logs"
        yield judged(f"{name}: mean", measured, f"{truth:.4f}, within 3 se", is_right)
    else:
        yield reported(f"{name}: logs that give a point", f"{len(given)}")


def world(height: int, rng: np.random.Generator):
    rates, tried = rng.beta(2, 6, 10**height), rng.integers(10**height, size=200)
    prior = gaussian_prior(pb.Hierarchy.balanced(10, height), loc=0.25, scale=0.1, noise=0.43)
    return rates, prior.condition(tried, (rng.random(200) < rates[tried]).astype(float))


def run(setup: Setup):
    rng, logs = np.random.default_rng(0), setup.size(quick=10, full=100)
    rates, posterior = small = world(2, rng)
    for floor in (0.2, 0.0):
        agent = pb.HierTS(posterior, seed=0, floor=floor)
        found = estimates(agent, np.full(100, 0.01), rates, logs, rng)
        yield from checks(f"Uniform, floor {floor:g}", found, rates.mean(), bool(floor))
    for rates, posterior in (small, world(setup.size(quick=3, full=5), rng)):
        agent = pb.HierTS(posterior, seed=0)
        truth = agent.propensities(draws=400_000) @ rates
        found = estimates(agent, agent, rates, logs, rng)
        yield from checks(f"Itself, floor 0, {len(rates):,} rates", found, truth)
