"""Estimates from the logs of `decide`.

A fixed agent, with 200 rewards behind it, makes 100 logs of 1,000 decisions among 100 click rates.
IPS then values the uniform policy, and `evaluate` gives its 95% interval.
"""

import warnings

import numpy as np

import pgm_bandits as pb
from validation.regret import gaussian_prior, mean_and_error
from validation.report import Setup, at_least, at_most, judged


def estimates(agent: pb.HierTS, rates: np.ndarray, logs: int, rng: np.random.Generator):
    """For each log: the estimate, whether its interval covers, and whether `evaluate` warned."""
    found, uniform = [], np.full(len(rates), 1 / len(rates))
    for _ in range(logs):
        action, chance = np.array([agent.decide() for _ in range(1000)])[:, :, 0].T
        action = action.astype(int)
        reward = (rng.random(len(action)) < rates[action]).astype(float)
        with warnings.catch_warnings(action="ignore"):
            result = pb.evaluate(uniform, action, reward, chance)
        value, low, high, _ = result.ips
        found.append((value, low <= rates.mean() <= high, bool(result.warnings)))
    return np.array(found).T


def run(setup: Setup):
    rng, logs = np.random.default_rng(0), setup.size(quick=10, full=100)
    rates, tried = rng.beta(2, 6, 100), rng.integers(100, size=200)
    prior = gaussian_prior(pb.Hierarchy.balanced(10, 2), loc=0.25, scale=0.1, noise=0.43)
    posterior = prior.condition(tried, (rng.random(200) < rates[tried]).astype(float))

    values, covers, _ = estimates(pb.HierTS(posterior, seed=0, floor=0.2), rates, logs, rng)
    mean, error = mean_and_error(values)
    truth, is_unbiased = f"{rates.mean():.4f}", abs(mean - rates.mean()) < 3 * error
    yield judged("Floor 0.2: mean", f"{mean:.4f}±{error:.4f}", f"{truth}, within 3 se", is_unbiased)
    yield at_least("Floor 0.2: coverage", covers.mean(), 0.95 - 3 * np.sqrt(0.0475 / logs))

    values, covers, warned = estimates(pb.HierTS(posterior, seed=0), rates, logs, rng)
    name = f"No floor (mean {values.mean():.3f}): share that miss with no warning"
    yield at_most(name, np.mean((covers == 0) & (warned == 0)), 0.05)
