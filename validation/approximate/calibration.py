"""Simulation-based calibration of each engine.

Each of 200 replicates draws scales, a 3 × 3 tree and uneven data from the prior, and ranks the
truth among 99 draws, for two leaves, a gap, the log likelihood and each learned scale. A row
shows the least Kolmogorov-Smirnov p-value of the ranks, times their number, and how often 90%
intervals held the truth (± 2 points). A *running* agent plays 20 to 120 rounds, and is judged by
the draws that it chooses with, between refits. NUTS and SVI get Student-t edges and learned scales.
The control is told that the noise is 0.6 of its true size, and must be caught.
"""

import warnings
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import stats
from scipy.special import expit, logit

import pgm_bandits as pb
from validation.approximate import trees
from validation.report import Setup, judged

SHAPE, DRAWS, DF, LEVEL = (3, 3), 99, 4.0, 0.001
COUNTS = np.array([30, 2, 0, 5, 1, 1, 0, 0, 3])
ACTION = np.repeat(np.arange(9), COUNTS)


SPACING = 4  # decisions between a running agent's draws, since a block of them shares its scales


class Witness:
    """A policy that keeps a draw from each belief that it is shown."""

    def __init__(self) -> None:
        self.draws = []

    def choose(self, belief, k):
        self.draws.append(belief.draw())
        return belief.top(k)


class Case(NamedTuple):
    name: str
    method: str
    is_learned: bool = False
    has_clicks: bool = False
    has_heavy_tails: bool = False
    assumed_noise: float = 1.0
    is_running: bool = False

    def model(self, action, context=None, reward=None):
        scale = jnp.full(2, 0.7)
        if self.is_learned:
            scale = numpyro.sample("scale", dist.HalfNormal(1.0).expand([2]).to_event(1))
        value = numpyro.sample("root", dist.Normal(0.0, 1.0))
        for depth, name in enumerate(["group", "theta"]):
            around = jnp.repeat(value, 3), scale[depth]
            edge = dist.StudentT(DF, *around) if self.has_heavy_tails else dist.Normal(*around)
            value = numpyro.sample(name, edge)
        if self.has_clicks:
            numpyro.sample("reward", dist.Bernoulli(logits=value[action]), obs=reward)
        else:
            numpyro.sample("reward", dist.Normal(value[action], self.assumed_noise), obs=reward)

    def simulate(self, rng):
        scale = abs(rng.normal(size=2)) if self.is_learned else np.full(2, 0.7)
        edges = (lambda n: rng.standard_t(DF, n)) if self.has_heavy_tails else rng.standard_normal
        theta = rng.normal() + trees.draw_leaves(SHAPE, [0, *scale], edges)
        return {"theta": theta, "scale": scale}

    def reward(self, mean, rng):
        return rng.binomial(1, expit(mean)) if self.has_clicks else rng.normal(mean)

    def finished(self, prior, theta, rng, seed):
        """A log, and draws of the sites given that."""
        reward = self.reward(theta[ACTION], rng)
        return ACTION, reward, prior.condition(ACTION, reward).sample_sites(DRAWS, seed=seed)

    def running(self, prior, theta, rng, seed):
        agent, log = pb.HierTS(prior, seed=seed), []
        for _ in range(rng.integers(20, 121)):
            log.append((action := agent.select(), self.reward(theta[action], rng)))
            agent.update(*log[-1])
        agent.policy = witness = Witness()
        for _ in range(SPACING * DRAWS):
            agent.select()
        draws = np.array(witness.draws[::SPACING])
        action, reward = map(np.array, zip(*log, strict=True))
        return action, reward, {"theta": logit(draws) if self.has_clicks else draws}

    def quantities(self, sites, action, reward) -> dict[str, np.ndarray]:
        theta = sites["theta"]
        mean = theta[..., action]
        fit = reward * mean - np.logaddexp(0, mean) if self.has_clicks else -((reward - mean) ** 2)
        found = {
            "first leaf": theta[..., 0],
            "seventh leaf": theta[..., 6],
            "gap": theta[..., 1] - theta[..., 2],
            "log likelihood": fit.sum(axis=-1),
        }
        if self.is_learned and not self.is_running:
            found |= {"group scale": sites["scale"][..., 0], "leaf scale": sites["scale"][..., 1]}
        return found


CONTROL = Case("Control", "exact", assumed_noise=0.6)
QUICK = [Case('`"exact"`', "exact"), Case('`"ep"`, fixed scales', "ep", has_clicks=True), CONTROL]
SLOW = [
    Case('`"ep"`, learned scales', "ep", is_learned=True, has_clicks=True),
    Case('`"marginal"`', "marginal", is_learned=True),
    Case('`"ep"`, learned, running', "ep", is_learned=True, has_clicks=True, is_running=True),
    Case('`"marginal"`, running', "marginal", is_learned=True, is_running=True),
    Case('`"nuts"`', "nuts", is_learned=True, has_heavy_tails=True),
    Case('`"svi"`', "svi", is_learned=True, has_heavy_tails=True),
]


def ranks(case: Case, replicates: int) -> dict[str, np.ndarray]:
    """Each quantity's ranks, spread to be uniform on (0, 1) if the engine is calibrated."""
    draws = 1000 if case.method in ("nuts", "svi") else None
    prior = pb.compile(case.model, actions=9, method=case.method, draws=draws)
    rng, found = np.random.default_rng(0), {}
    for replicate in range(replicates):
        truth, fit = case.simulate(rng), case.running if case.is_running else case.finished
        with warnings.catch_warnings(action="ignore", category=pb.ApproximationWarning):
            *log, sites = fit(prior, truth["theta"], rng, replicate)
        true = case.quantities(truth, *log)
        for name, values in case.quantities(sites, *log).items():
            rank = (values < true[name]).sum() + rng.random()
            found.setdefault(name, []).append(rank / (DRAWS + 1))
    return {name: np.array(values) for name, values in found.items()}


def run(setup: Setup):
    for case in setup.size(quick=QUICK, full=QUICK[:2] + SLOW + QUICK[2:]):
        found = ranks(case, setup.size(quick=100, full=200))
        p_values = {name: stats.kstest(r, "uniform").pvalue for name, r in found.items()}
        covered = {name: np.mean(abs(r - 0.5) < 0.45) for name, r in found.items()}
        p, least = min(1.0, len(found) * min(p_values.values())), min(covered, key=covered.get)
        measured = (
            f"p = {p:.2g}; 90% intervals cover from {covered[least]:.0%} ({least}) "
            f"to {max(covered.values()):.0%}"
        )
        if case is CONTROL:
            yield judged(case.name, measured, f"p < {LEVEL}", p < LEVEL)
        else:
            yield judged(case.name, measured, f"p ≥ {LEVEL}", p >= LEVEL)
