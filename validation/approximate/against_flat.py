"""Regret of approximate HierTS against flat Thompson sampling.

Both trees are 10 × 10, and each run draws its truth from the prior. *Clicks* have a base rate of 5%
and scales of 0.3, 1 and 0.3 logits; the flat agent is Beta-Bernoulli, with its prior fitted to the
true leaves' distribution (5,000 rounds, 40 runs). *Student-t* edges have 4 degrees of freedom,
scales of 0.5, 1 and 0.3, and noise of 1; the flat agent keeps each action's exact posterior, under
its true marginal prior, on a grid (300 rounds, 8 runs). The lead is in paired standard errors.
"""

import numpy as np

import pgm_bandits as pb
from validation.approximate import student_tree, trees
from validation.approximate.flat_agents import BetaBernoulli, GridPosterior
from validation.regret import finals, lead, playing, plus_minus
from validation.report import Setup, judged


def compare(prior, agents, flat, **size):
    """Compiling is the main cost of a worker, so all runs stay in this process."""
    final = finals(pb.simulate(prior, agents={**agents, "flat": flat}, seed=0, workers=1, **size))
    for name in agents:
        ahead = lead(final[name], final["flat"])
        measured = f"{plus_minus(final[name])} against {plus_minus(final['flat'])}"
        yield judged(name, f"{measured}; lead {ahead:.1f}", "lead ≥ 2", ahead >= 2)


def run(setup: Setup):
    tree = trees.hierarchy((10, 10))
    prior = pb.compile(pb.presets.clicks(tree, scales=[0.3, 1.0, 0.3]), actions=tree)
    rates = prior.sample(2000, seed=0).ravel()
    yield from compare(
        prior,
        {'Clicks, `"ep"`': pb.HierTS},
        lambda _, seed: BetaBernoulli(100, rates, seed),
        **setup.size(quick={"rounds": 2000, "runs": 16}, full={"rounds": 5000, "runs": 40}),
    )
    if setup.quick:
        return
    rng = np.random.default_rng(0)
    values = np.concatenate([student_tree.draw_truth(rng) for _ in range(20_000)])
    nuts, svi = (pb.compile(student_tree.model, actions=100, method=m) for m in ("nuts", "svi"))
    yield from compare(
        nuts,
        {'Student-t, `"nuts"`': pb.HierTS, 'Student-t, `"svi"`': playing(svi)},
        lambda _, seed: GridPosterior(100, values, seed),
        rounds=300,
        runs=8,
    )
