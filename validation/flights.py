"""Real data: New York's most punctual flight.

![Regret on the paper's Problem 2 and on the flights](figures/headline.png)

The problem of `pgm-bandits demo`, over 200 runs. The options form the tree part of day > carrier >
origin > destination, and each has at least 20 flights in both halves of 2013. The scales are the
spreads between siblings in January to June. A reward is whether one random flight of July to
December was on time, so the regret counts late arrivals beyond the best option's. The figure's left
panel is the paper's Problem 2 on a binary tree of height 7, over 200 truths.
"""

import matplotlib.pyplot as plt

import pgm_bandits as pb
from pgm_bandits.studies.flights import Flights
from validation.paper.problems import ROUNDS, prior_of
from validation.regret import AGENTS, finals, first_is_lowest
from validation.report import Setup


def run(setup: Setup):
    flights, runs = Flights.load(), setup.size(quick=10, full=200)
    prior = pb.compile(flights.model, actions=flights.tree)
    real = pb.simulate(
        prior, rounds=1000, runs=runs, seed=0, agents=AGENTS, environment=flights.environment
    )
    yield first_is_lowest(f"Regret at round 1,000, {len(prior.actions)} options", finals(real), 3)

    synthetic = pb.simulate(
        prior_of(2, 2, 7), rounds=ROUNDS, runs=setup.size(quick=2, full=200), seed=27, agents=AGENTS
    )
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.3), layout="constrained")
    pb.plot_regret(synthetic, ax=left).set_title("The paper's Problem 2, 128 actions")
    title = f"The most punctual of {len(prior.actions)} New York flights"
    pb.plot_regret(real, ax=right).set(title=title, ylabel="extra late arrivals")
    setup.save(figure, "headline")
