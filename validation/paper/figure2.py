"""The paper's Figure 2: regret as the tree widens.

![Regret of four agents for three branching factors](figures/figure2.png)

Problem 2 (node variances 4, 2 and 1 from the root down, noise 1) on trees of height 2 and branching
`b`. The regret is at round 500, over 400 truths drawn from the prior. Zooming measures distance
along the `K` lowest eigenvectors of the tree's Laplacian. The paper gives no scale for that
distance, so it is multiplied by 1, 4 and 16, on the first 100 truths, and the best is shown.
"""

import matplotlib.pyplot as plt

import pgm_bandits as pb
from validation.paper.problems import ROUNDS, against_reference, prior_of
from validation.paper.zooming import Zooming, laplacian_distances
from validation.regret import AGENTS, finals, first_is_lowest
from validation.report import Setup


def best_zooming(branching: int, runs: int):
    tree = pb.Hierarchy.balanced(branching, 2)
    distances = laplacian_distances(tree.parent, tree.leaves)

    def scaled(factor):
        return lambda _, seed: Zooming(factor * distances, horizon=ROUNDS, noise=1.0, seed=seed)

    agents = {f"Zooming (×{factor})": scaled(factor) for factor in (1, 4, 16)}
    prior = prior_of(2, branching, 2)
    result = pb.simulate(prior, rounds=ROUNDS, runs=runs, seed=branching, agents=agents)
    return min(result.regrets.items(), key=lambda item: item[1][:, -1].mean())


def run(setup: Setup):
    runs, measured = setup.size(quick=40, full=400), {}
    figure, panels = plt.subplots(1, 3, figsize=(10.5, 3.3), layout="constrained")
    for branching, ax in zip((4, 8, 16), panels, strict=True):
        prior = prior_of(2, branching, 2)
        result = pb.simulate(prior, rounds=ROUNDS, runs=runs, seed=branching, agents=AGENTS)
        name, zooming = best_zooming(branching, setup.size(quick=3, full=100))
        final = measured[2, branching, 2] = finals(result) | {name: zooming[:, -1]}
        margin = setup.size(quick=0, full=3)
        yield first_is_lowest(f"b = {branching}", final, margin)
        pb.plot_regret(result.regrets | {name: zooming}, ax=ax).set_title(f"b = {branching}")
        ax.get_legend().remove()
    figure.legend(panels[0].lines, [*AGENTS, "Zooming"], loc="outside right center", frameon=False)
    setup.save(figure, "figure2")
    yield against_reference(measured, setup)
