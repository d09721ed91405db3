"""The paper's regret bounds.

![The bounds of Theorems 4 and 5 above the measured regret](figures/bounds.png)

`regret_bound` with `δ = 1/n`, against HierTS's mean regret over 100 truths on a tree of branching 4
and height 2. The contextual problem has 3 features, identity covariances and contexts on the unit
sphere. The bounds hold, and they are loose.
"""

import matplotlib.pyplot as plt
import numpy as np

import pgm_bandits as pb
from validation.paper.problems import ROUNDS, prior_of
from validation.regret import gaussian_prior, plus_minus
from validation.report import Setup, judged


def run(setup: Setup):
    contextual = gaussian_prior(pb.Hierarchy.balanced(4, 2), cov=np.eye(3), context_dim=3)
    priors = {
        "Theorem 4, Problem 1": prior_of(1, 4, 2),
        "Theorem 4, Problem 2": prior_of(2, 4, 2),
        "Theorem 5, d = 3": contextual,
    }
    rounds = np.arange(1, ROUNDS + 1)
    figure, panels = plt.subplots(1, 3, figsize=(10.5, 3.1), layout="constrained", sharey=True)
    for (name, prior), ax in zip(priors.items(), panels, strict=True):
        regret = pb.simulate(
            prior, rounds=ROUNDS, runs=setup.size(quick=10, full=100), seed=0
        ).regret
        bound = pb.regret_bound(prior, rounds)
        measured = f"regret {plus_minus(regret[:, -1])}, bound {bound[-1]:,.0f} at round {ROUNDS}"
        holds = bool(np.all(regret.mean(axis=0) < bound))
        yield judged(name, measured, "under the bound at every round", holds)
        pb.plot_regret({"HierTS": regret}, ax=ax)
        ax.plot(rounds, bound, "k--")
        ax.legend(ax.lines, ["HierTS", "bound"], frameon=False, loc="lower right")
        ax.set(title=name, ylim=(1, 1e4), yscale="log")
    setup.save(figure, "bounds")
