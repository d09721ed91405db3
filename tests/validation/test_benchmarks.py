"""The benchmarks compare like with like, and report a miss as a miss. Nothing here is timed."""

import numpy as np
import pytest

import pgm_bandits as pb
from benchmarks.games import Game, compile_prior
from benchmarks.graphs import Regression, Shop
from benchmarks.peers import BayesianBandits
from benchmarks.report import Report


@pytest.mark.parametrize("d", [None, 3])
def test_the_sparse_regression_peer_has_our_posterior(d):
    tree = pb.Hierarchy.balanced(3, 2)
    game = Game(tree, 0, d)
    agent = game.warm_up(pb.HierTS(compile_prior(tree, d), seed=0), 30)
    peer = BayesianBandits(game)
    agent.update(*game.round(peer)())
    peer.select(context := game.context())
    np.testing.assert_allclose(peer.everything @ peer.model.coef_, agent.posterior.mean(context))


def test_the_peer_has_our_posterior_with_crossed_effects_too():
    shop = Shop(100)
    agent = pb.HierTS(shop.prior(), seed=0)
    peer = Regression(shop, [shop.play(agent) for _ in range(200)])
    agent.update(*(row := shop.play(peer)))
    wanted = peer.everything[id(row[2])] @ peer.model.coef_
    np.testing.assert_allclose(agent.posterior.mean(row[2]), wanted, atol=1e-9)


def test_targets_are_met_missed_or_not_measured(capsys):
    report = Report()
    report.at_least("a", 1000, 1234.5)
    report.at_most("b", 5, 5.01)
    report.at_least("c", 1, None)
    report.print_targets()
    assert capsys.readouterr().out.splitlines()[-3:] == [
        "| a | ≥ 1,000 | 1,230 | met |",
        "| b | ≤ 5 | 5.01 | **missed** |",
        "| c | ≥ 1 |  | not measured |",
    ]
