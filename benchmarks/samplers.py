"""NUTS and SVI on large catalogues: a finished fit of three rows an action, and a round of play."""

import time
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb
from benchmarks.report import Report, Setup, cpu_seconds
from pgm_bandits.posterior.posterior import inference_of

DF, SCALE = 4.0, 0.5


def heavy_nodes(tree: pb.Hierarchy, height: int) -> Callable[..., None]:
    """Student-t edges, with a learned scale at each depth."""

    def model(action, context=None, reward=None):
        scale = numpyro.sample("scale", dist.HalfNormal(1.0).expand([height]).to_event(1))
        value = numpyro.sample("root", dist.Normal(0.0, 1.0))
        for depth in range(height):
            edge = dist.StudentT(DF, jnp.repeat(value, 10), scale[depth])
            value = numpyro.sample(f"depth {depth}", edge)
        numpyro.sample("reward", dist.Normal(value[action], 1.0), obs=reward)

    return model


def plain_nodes(tree: pb.Hierarchy, height: int) -> Callable[..., None]:
    """Gaussian edges of a given scale, which the default guide can hold."""

    def model(action, context=None, reward=None):
        theta = pb.tree_normal("theta", tree, scale=SCALE)
        numpyro.sample("reward", dist.Normal(theta[action], 1.0), obs=reward)

    return model


def _measure(method: str, make: Callable[..., Callable], height: int, rounds: int) -> list:
    """The fit's seconds with compiling, its effective draws, and a round's milliseconds."""
    rng, tree, truth = np.random.default_rng(0), pb.Hierarchy.balanced(10, height), np.zeros(1)
    for _ in range(height):
        truth = truth.repeat(10) + SCALE * rng.standard_t(DF, 10 * len(truth))
    action = rng.integers(len(truth), size=3 * len(truth))
    prior, start = pb.compile(make(tree, height), actions=tree, method=method), time.process_time()
    posterior = prior.condition(action, rng.normal(truth[action]))
    figures, seconds = inference_of(posterior).fit.diagnostics.figures, time.process_time() - start
    agent = pb.HierTS(posterior, seed=0, horizon=10_000)

    def play(rounds: int) -> None:
        for _ in range(rounds):
            agent.update(chosen := agent.select(), rng.normal(truth[chosen]))

    play(1)
    per_round = 1e3 * cpu_seconds(lambda: play(rounds)) / rounds
    source = "chains" if "ess" in figures else "the guide"
    return [source, seconds, figures.get("ess", figures["draws"]), per_round]


def run(setup: Setup, report: Report) -> None:
    heights, rounds = ((1,), 5) if setup.quick else ((3, 4), 100)
    cases = [("nuts", heavy_nodes), ("svi", heavy_nodes), ("svi", plain_nodes)]
    found = {
        (method, make.__name__, 10**height): _measure(method, make, height, rounds)
        for method, make in cases[: 1 if setup.quick else None]
        for height in heights
        if (method, make, height) != ("svi", heavy_nodes, 4)  # which is NUTS from the start
    }
    header = ["engine, model, actions", "draws from", "fit, s", "effective draws", "round, ms"]
    rows = ([f"{a}, {b}, {size:,}", *row] for (a, b, size), row in found.items())
    report.table("NUTS and SVI", header, rows)
    if not setup.quick:
        small, large = (found["nuts", "heavy_nodes", size] for size in (1000, 10_000))
        # In theory a transition's steps grow as the fourth root of the size: 18 times in all.
        growth = (large[1] / large[2]) / (small[1] / small[2])
        report.at_most("NUTS's time for an effective draw, from 1e3 to 1e4 actions", 25, growth)
