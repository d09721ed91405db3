"""Where the tree does not help: a wrong tree and wrong scales.

![Regret with a wrong tree, and with scales off by ten](figures/wrong_priors.png)

The truths are drawn from Problem 2 with branching 8 and height 2; the regret is at round 500, over
the same 40 truths for every agent. The wrong tree deals the actions into categories at random. An
agent that *learns* its scales gives each a half-Cauchy prior whose median is the value that its
fixed counterpart uses, right or wrong, and runs on the `"marginal"` engine.
"""

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb
from validation.paper.problems import ROUNDS, prior_of
from validation.regret import finals, gaussian_prior, lead, listed, playing
from validation.report import Setup, judged, reported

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
        "Right tree and scales": (right, SCALES),
        "Wrong tree": (wrong, SCALES),
        "Scales × 10": (right, SCALES * 10),
        "Scales ÷ 10": (right, SCALES / 10),
    }
    truth, options = prior_of(2, 8, 2), {"rounds": ROUNDS, "seed": 0}
    options["runs"] = setup.size(quick=10, full=40)
    baselines = pb.simulate(truth, agents=[pb.HierTS, pb.FlatTS], **options)
    flat = {"FlatTS, right scales": baselines.regrets["FlatTS"]}
    yield reported("For comparison", listed(finals(baselines)))

    figure, panels = plt.subplots(1, 4, figsize=(12, 3.1), layout="constrained", sharey=True)
    for (name, (tree, scales)), ax in zip(cases.items(), panels, strict=True):
        agents = {"fixed": playing(gaussian_prior(tree, scale=scales))}
        if not setup.quick:
            agents["learned"] = playing(learning_prior(tree, scales))
        result = pb.simulate(truth, agents=agents, **options)
        final = finals(result)
        if name.startswith("Scales") and not setup.quick:
            helps = lead(final["learned"], final["fixed"]) > 2
            yield judged(name, listed(final), "learning lowers it, by 2 standard errors", helps)
        else:
            yield reported(name, listed(final))
        pb.plot_regret(result.regrets | flat, ax=ax).set_title(name)
    panels[0].set_ylim(0, 1.1 * max(line.get_ydata().max() for ax in panels for line in ax.lines))
    setup.save(figure, "wrong_priors")
