"""Two large groups, solved a side at a time, against their one exact factor."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest

import pgm_bandits as pb
from pgm_bandits.agent.hierts import learner_of
from pgm_bandits.gaussian.protocol import Potentials
from pgm_bandits.gaussian.sparse import solver
from pgm_bandits.gaussian.sparse.crossed_graph import CrossedGraph
from pgm_bandits.gaussian.sparse.graph import SparseGraph, exact_batch
from pgm_bandits.posterior.posterior import inference_of

FORMULA = "y ~ segment + x + (1 | dept/sku) + (1 | user) + (1 | user:dept)"
COLUMNS = {"action": "sku", "reward": "y"}


@pytest.fixture(autouse=True)
def nothing_is_cheap(monkeypatch):
    monkeypatch.setattr(solver, "CHEAP_WORK", 0)
    monkeypatch.setattr(solver, "CHEAP_ROW_WORK", 0)


@pytest.fixture(scope="module")
def log():
    """Each user is in one segment, whose effect the users' own therefore blur."""
    rng = np.random.default_rng(0)
    user, sku, x = np.arange(2400) % 300, rng.integers(90, size=2400), rng.normal(size=2400)
    y = rng.normal(size=90)[sku] + rng.normal(size=300)[user] + x + rng.normal(size=2400)
    y += rng.normal(0, 0.5, (300, 3))[user, sku % 3]
    segment = np.array(["new", "old"])[user % 2]
    return pd.DataFrame(
        {"user": user, "segment": segment, "dept": sku % 3, "sku": sku, "x": x, "y": y}
    )


@pytest.fixture(scope="module")
def prior(log):
    return pb.from_formula(FORMULA, log, action="sku", family="gaussian")


@pytest.fixture(scope="module")
def posterior(prior, log):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(solver, "CHEAP_WORK", 0), patch.setattr(solver, "CHEAP_ROW_WORK", 0)
        return prior.condition_frame(log, **COLUMNS)


@pytest.mark.parametrize("precision", [0.05, 1.0])
def test_means_are_exact_and_the_rest_is_close(prior, log, precision):
    compiled = inference_of(prior).compiled
    rows = compiled.checks.rows(log["sku"], log["y"], log, None, None)
    potentials = Potentials(rows.action, rows.context, precision * rows.weight, rows.reward)
    ours, lines = compiled.engine.solver, compiled.engine.solver.lines
    batches, gaps = (ours.batch(*potentials[:2]), exact_batch(lines, *potentials[:2])), []
    for u in -1.0, -0.5:
        factors = compiled.engine.factors(np.full(len(compiled.structure.scales.is_log), u))
        found, wanted = (batch.marginals(factors, *potentials[2:]) for batch in batches)
        np.testing.assert_allclose(found[0], wanted[0], atol=1e-3)
        np.testing.assert_allclose(found[1] ** 0.5, wanted[1] ** 0.5, rtol=0.08)
        gaps.append(found[2] - wanted[2])
    assert np.abs(gaps).max() < 3 and np.ptp(gaps) < 1.5

    graphs = ours.gaussian(factors, potentials), SparseGraph(lines, factors, potentials)
    assert type(graphs[0]) is CrossedGraph
    size = len(lines.place)
    (mean, *root), (exact_mean, *exact_root) = (x.draw(np.eye(size + 1, size, -1)) for x in graphs)
    np.testing.assert_allclose(mean, exact_mean, atol=2e-3)
    root, exact_root = root - mean, exact_root - exact_mean
    # Each column, and the differences between the last few, which hold the segments'.
    for seen in np.eye(size), np.diff(np.eye(size)[:, -8:]):
        sds = [np.linalg.norm(each @ seen, axis=0) for each in (root, exact_root)]
        np.testing.assert_allclose(*sds, rtol=0.08)


def test_it_says_that_it_is_approximate_and_is_never_called_exact(posterior, prior, log):
    assert "variances are approximate" in " ".join(posterior.explain().split())
    assert "crossed, so" not in prior.explain()
    fixed = dict.fromkeys(["sd(1|sku)", "sd(1|user)", "noise"], 1.0)
    exact = pb.from_formula("y ~ (1 | sku) + (1 | user)", log, action="sku", priors=fixed)
    exact = exact.condition_frame(log, **COLUMNS)
    assert exact.is_exact and type(inference_of(exact).fit.player().gaussian) is SparseGraph


def test_a_new_visitor_starts_as_the_average_and_learns_with_no_refit(posterior, tmp_path):
    agent, at = pb.HierTS(posterior, seed=0), {"user": "zed", "segment": "new", "x": 0.0}
    learner = learner_of(agent)

    def running():
        return learner.player.moments(learner.compiled.checks.context(at))

    before, wanted = running(), posterior.predict(context=at | {"user": None})
    np.testing.assert_allclose(before[0], wanted["mean"], atol=0.1)
    np.testing.assert_allclose(before[1], wanted["std"], rtol=0.15)
    liked = np.arange(0, 18, 3)
    for sku in liked.tolist():
        agent.update(sku, before[0][sku] + 4, at)
    assert (
        learner.player.pending >= len(liked) - 1 and type(learner.player.gaussian) is CrossedGraph
    )
    after = agent.posterior.predict(context=at)["mean"]
    assert (after - before[0])[::3].min() > 3 and np.abs(running()[0] - after).max() < 0.35
    agent.save(tmp_path / "shop")
    twins = deepcopy(agent), pb.HierTS.load(tmp_path / "shop")
    assert all(sum(x % 3 == 0 for x in twin.select_many(100, at)) > 40 for twin in twins)
