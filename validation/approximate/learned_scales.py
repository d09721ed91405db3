"""What it costs to learn the scales.

The tree is 10 × 10, and each of 300 runs draws its truth with scales of 0.5 at every depth. One
agent is given those. The other is the preset's default, which learns them (and, for real rewards,
the noise of 1) as it plays. The figure is the ratio of their regrets after 2,000 rounds.
"""

import pgm_bandits as pb
from validation.approximate import trees
from validation.regret import finals, listed, playing, ratio
from validation.report import Setup, as_goal, judged, skipped


def run(setup: Setup):
    if setup.quick:
        yield skipped("Regret with learned scales", "needs a full run")
        return
    tree = trees.hierarchy((10, 10))
    for preset, known in (pb.presets.gaussian, {"noise": 1.0}), (pb.presets.clicks, {}):
        true = pb.compile(preset(tree, scales=0.5, **known), actions=tree)
        learning = pb.compile(preset(tree), actions=tree)
        agents = {"learned": playing(learning), "true": pb.HierTS}
        final = finals(pb.simulate(true, agents=agents, rounds=2000, runs=300, seed=0, workers=1))
        value, error = ratio(final["learned"], final["true"])
        row = judged(
            f'`presets.{preset.__name__}`, `"{learning.method}"`',
            f"{value:.2f} ± {error:.2f} ({listed(final)})",
            "≤ 1.15",
            value <= 1.15,
        )
        yield as_goal(row)
