"""The paper's Figure 3: the gain as the tree deepens.

![TS's regret over that of HierTS and FlatTS, by height](figures/figure3.png)

Binary trees of height `h`, with regret at round 500 over 200 truths. Problem 1 has all variances 1;
in Problem 2 they double with each level above the leaves. The paper's caption says `b = 16` and its
text `b = 2`; this follows the text. Bars are two standard errors.
"""

import matplotlib.pyplot as plt
import numpy as np

import pgm_bandits as pb
from validation.paper.problems import ROUNDS, against_reference, prior_of
from validation.regret import AGENTS, finals, listed, ratio
from validation.report import Setup, judged, reported


def run(setup: Setup):
    runs, heights = setup.size(quick=(40, [3, 7]), full=(200, range(1, 8)))
    measured = {}
    figure, panels = plt.subplots(1, 2, figsize=(8.5, 3.3), layout="constrained")
    for problem, ax in zip((1, 2), panels, strict=True):
        for height in heights:
            prior, seed = prior_of(problem, 2, height), 10 * problem + height
            result = pb.simulate(prior, rounds=ROUNDS, runs=runs, seed=seed, agents=AGENTS)
            measured[problem, 2, height] = finals(result)
            yield reported(f"Problem {problem}, h = {height}", listed(finals(result)))

        by_height = [measured[problem, 2, height] for height in heights]
        gains = {
            name: np.array([ratio(final["TS"], final[name]) for final in by_height])
            for name in ("HierTS", "FlatTS")
        }
        for name, gain in gains.items():
            ax.errorbar(heights, gain[:, 0], 2 * gain[:, 1], marker="o", capsize=2, label=name)
        ax.axhline(1, color="0.7", lw=0.8, zorder=0)
        ax.set(title=f"Problem {problem}", xlabel="height", ylabel="TS's regret / the agent's")
        ax.legend(frameon=False, loc="upper left")
        ax.spines[["top", "right"]].set_visible(False)

        (low, low_error), (high, high_error) = gains["HierTS"][[0, -1]]
        yield judged(
            f"Problem {problem}, TS's regret over HierTS's",
            f"{low:.2f} ± {low_error:.2f} at h = {heights[0]}, {high:.2f} ± {high_error:.2f} at 7",
            "grows, by 3 standard errors",
            high - low > 3 * np.hypot(low_error, high_error),
        )
    setup.save(figure, "figure3")
    yield against_reference(measured, setup)
