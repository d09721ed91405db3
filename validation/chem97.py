"""Where the tree does not help: Chem97.

The actions are 2,410 schools in 131 authorities, and a reward is a random pupil's chemistry score.
lme4 puts the variance at 0.15 between authorities and 2.75 between schools, so the tree's top level
says almost nothing. There are 6 runs. HierTS and FlatTS are given lme4's
variances. *Swapped* is given them the wrong way round, and so trusts the authorities. *Learned*
starts from half-Cauchy priors around the swapped values, on the `"marginal"` engine.

The tree gains almost nothing over FlatTS, and learning recovers no regret here, because the wrong
prior is the best of the four. With this many actions for the horizon, Thompson sampling under the
fitted prior spends most of its rounds exploring, while the swapped prior settles early.
"""

import numpy as np
import pandas as pd

import pgm_bandits as pb
from validation.exact.against_lme4 import ml_fit
from validation.regret import gaussian_prior, listed, playing
from validation.report import Setup, reported, skipped
from validation.wrong_priors import learning_prior


class Schools:
    """The environment, in which a reward is one of the school's own scores."""

    def __init__(self, table: pd.DataFrame, schools) -> None:
        self.scores = {school: rows.to_numpy() for school, rows in table.groupby("school").score}
        self.means = np.array([self.scores[school].mean() for school in schools])

    def expected(self, context):
        return self.means

    def reward(self, school, context, rng):
        return float(self.scores[school][rng.integers(len(self.scores[school]))])


def run(setup: Setup):
    folder = setup.dataset("lme4")
    if folder is None:
        yield skipped("Regret on Chem97", "needs lme4/ under --data")
        return
    table, fit = pd.read_csv(folder / "chem97.csv"), ml_fit(folder, "chem97")
    tree = pb.Hierarchy.from_frame(table[["lea", "school"]].drop_duplicates(), ["lea", "school"])
    lea, school = (np.sqrt(fit["level_cov"][level][0][0]) for level in ("lea", "school"))
    known = {"loc": fit["fixed_effects"][0], "noise": np.sqrt(fit["residual_variance"])}
    swapped = [1.0, school, lea]
    agents = {
        "HierTS": pb.HierTS,
        "FlatTS": pb.FlatTS,
        "swapped": playing(gaussian_prior(tree, scale=swapped, **known)),
    }
    if not setup.quick:
        agents["learned"] = playing(learning_prior(tree, swapped, **known))
    schools = Schools(table, tree.actions)
    rounds = setup.size(quick=2_000, full=20_000)
    result = pb.simulate(
        gaussian_prior(tree, scale=[1.0, lea, school], **known),
        rounds=rounds,
        runs=setup.size(quick=2, full=6),
        seed=0,
        agents=agents,
        environment=lambda rng: schools,
    )
    for end in (rounds // 10, rounds):
        regrets = {name: regret[:, end - 1] for name, regret in result.regrets.items()}
        yield reported(f"Regret at round {end:,}", listed(regrets))
