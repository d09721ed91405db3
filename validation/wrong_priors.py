"""Where the tree does not help: a wrong tree and wrong scales.

![Regret with a wrong tree, and with scales off by ten](figures/wrong_priors.png)

The truths are drawn from Problem 2 with branching 8 and height 2; the regret is at round 500, over
the same 200 truths for every agent. FlatTS has the right scales. The wrong tree deals the actions
into categories at random. A *learned* agent gives each scale a half-Cauchy prior whose median is
the value in the wrong prior, runs on the `"marginal"` engine, and plays the first 20 truths.
"""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb
from validation.paper.problems import ROUNDS, prior_of
from validation.regret import finals, first_is_lowest, gaussian_prior, listed, playing
from validation.report import Setup, reported

SCALES = np.sqrt([4.0, 2.0, 1.0])


def learning_prior(tree: pb.Hierarchy, guess, *, loc=0.0, noise=1.0) -> pb.Posterior:
    def model(action, context=None, reward=None):
        scale = numpyro.sample("scale", dist.HalfCauchy(np.array(guess)))
        theta = pb.tree_normal("theta", tree, loc=loc, scale=scale)
        numpyro.sample("reward", dist.Normal(theta[action], noise), obs=reward)

    return pb.compile(model, actions=tree, method="marginal")


def run(setup: Setup):
    right = pb.Hierarchy.balanced(8, 2)
    categories = np.random.default_rng(0).permutation(64) // 8
    wrong = pb.Hierarchy.from_paths(zip(categories, right.actions, strict=True))
    cases = {
        "Wrong tree": (wrong, SCALES),
        "Scales × 10": (right, SCALES * 10),
        "Scales ÷ 10": (right, SCALES / 10),
    }
    play = partial(pb.simulate, prior_of(2, 8, 2), rounds=ROUNDS, seed=0)
    runs = setup.size(quick=10, full=200)
    baselines = play(runs=runs, agents={"right prior": pb.HierTS, "FlatTS": pb.FlatTS})
    yield reported("For comparison", listed(finals(baselines)))

    figure, panels = plt.subplots(1, 3, figsize=(10.5, 3.3), layout="constrained", sharey=True)
    for (name, (tree, scales)), ax in zip(cases.items(), panels, strict=True):
        fixed = play(runs=runs, agents=playing(gaussian_prior(tree, scale=scales))).regret
        curves = baselines.regrets | {"wrong prior": fixed}
        final = {"right prior": baselines.regret[:, -1], "wrong prior": fixed[:, -1]}
        margin = setup.size(quick=0, full=3)
        yield first_is_lowest(name, final, margin)
        if not setup.quick:
            learner = playing(learning_prior(tree, scales))
            learned = curves["wrong prior, learned"] = play(runs=20, agents=learner).regret
            final = {"learned": learned[:, -1]} | {key: each[:20] for key, each in final.items()}
            yield reported(f"{name}, on the first 20 truths", listed(final))
        pb.plot_regret(curves, ax=ax).set_title(name)
    setup.save(figure, "wrong_priors")
