"""Evidence that decay has faded, or that once held an absurd reward."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pgm_bandits as pb
from pgm_bandits.evidence.moments import Moments
from pgm_bandits.evidence.rows import Row
from tests.examples import context_for, prior


@pytest.mark.slow
@pytest.mark.parametrize("factor", [0.3, 0.9])
@pytest.mark.parametrize("preset", ["gaussian", "clicks"])
def test_intervals_hold_in_a_still_world_whatever_the_decay(preset, factor):
    tree, rng = pb.Hierarchy.balanced(20, 2), np.random.default_rng(0)
    truth = np.repeat(rng.normal(0, 0.5, 20), 20) + rng.normal(0, 0.5, 400)
    agent = pb.HierTS(pb.compile(getattr(pb.presets, preset)(tree), actions=tree))
    n, rate = (100, truth) if preset == "gaussian" else (400, 1 / (1 + np.exp(-truth)))
    for _ in range(100):
        shown = rng.integers(400, size=n)
        agent.decay(factor)
        noisy = rng.normal(rate[shown]) if preset == "gaussian" else rng.random(n) < rate[shown]
        agent.update(shown, noisy)
    low, high = np.quantile(agent.posterior.sample(1000, seed=0), [0.05, 0.95], axis=0)
    assert np.mean((low < rate) & (rate < high)) > 0.85


@given(st.lists(st.tuples(st.floats(0.01, 1), st.floats(0.1, 1)), min_size=1, max_size=8))
def test_a_cell_at_full_strength_has_its_effective_number_of_rows(steps):
    evidence, weights = Moments(1, 0), np.empty(0)
    for weight, factor in steps:
        evidence.add_one(Row(0, 1.0, np.empty(0), weight, 1.0))
        evidence.decay(factor)
        weights = factor * np.append(weights, weight)
    (again := Moments(1, 0)).restore(evidence.state())
    effective = weights.sum() ** 2 / (weights**2).sum()
    assert again.at_full_strength().counts() == pytest.approx([effective])


@pytest.mark.filterwarnings("ignore::pgm_bandits.ApproximationWarning")
@pytest.mark.parametrize("absurd", [1e7, 1e9, 1e15, 1e60])
@pytest.mark.parametrize("case", ["exact", "exact-context", "marginal", "ep-counts"])
def test_an_absurd_reward_leaves_no_trace_once_revised(case, absurd, tmp_path):
    at, agents = context_for(case), []
    for first in absurd, 50.0:
        agent = pb.HierTS(prior(case), seed=0)
        agent.update("a1", first, at)
        log = pd.DataFrame({"a": ["a1", "a1", "b1"], "r": [50.0, 52, 47], "x": 0.8})
        agent.update_frame(log, action="a", reward="r", context=None if at is None else ["x"])
        agent.decay(0.7)
        agent.save(tmp_path / "agent.npz")
        agents.append(agent := pb.HierTS.load(tmp_path / "agent.npz"))
        agent.update("a1", 49.0, at)
    revised, clean = agents
    with pytest.raises(ValueError, match="nothing to revise"):
        revised.revise("a2", absurd, 50.0, at, weight=0.7)
    revised.revise("a1", absurd, 50.0, at, weight=0.7)
    ours, theirs = (agent.posterior.summary(at) for agent in agents)
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-6)
    assert revised.posterior.log_evidence() == pytest.approx(clean.posterior.log_evidence())
    assert revised.propensities(at) == pytest.approx(clean.propensities(at), abs=0.05)
