"""Late rows, old rows and stray rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pgm_bandits as pb
from pgm_bandits.agent.hierts import learner_of
from pgm_bandits.posterior.posterior import inference_of

TREE = pb.Hierarchy.from_paths([("x", "a"), ("x", "b"), ("y", "c")])


@pytest.fixture(scope="module")
def prior():
    return pb.compile(pb.presets.clicks(TREE, base_rate=0.05), actions=TREE, period="1d", draws=64)


def totals(days, start="2024-01-01", rates=(0.03, 0.06, 0.04), seed=0):
    date = np.repeat(pd.date_range(start, periods=days), 3)
    clicks = np.random.default_rng(seed).binomial(2000, np.tile(rates, days))
    return pd.DataFrame({"item": [*"abc"] * days, "clicks": clicks, "n": 2000, "date": date})


COLUMNS = {"action": "item", "reward": "clicks", "trials": "n", "time": "date"}


def table(evidence):
    cells = evidence.observed()
    return sorted(map(tuple, np.c_[*evidence.keys(cells), evidence.table[cells, :2]].tolist()))


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 12))
def test_any_order_and_split_gives_the_same_evidence(prior, seed, pieces):
    compiled, rng = inference_of(prior).compiled, np.random.default_rng(seed)
    time = 1.7e9 + 86_400 * rng.integers(rng.choice([70, 400, 3000]), size=600)
    rows = compiled.checks.rows(
        rng.choice([*"abc"], 600), rng.random(600) < 0.3, None, None, None, time
    )
    whole, parted = compiled.new_evidence(), compiled.new_evidence()
    whole.add(rows)
    for part in np.array_split(rng.permutation(600), pieces):
        if rng.random() < 0.5:
            parted.add(rows.take(part))
        else:
            (other := compiled.new_evidence()).add(rows.take(part))
            parted.merge(compiled.folded(other))
        parted = compiled.folded(parted)
    assert table(parted) == table(compiled.folded(whole))
    assert parted.counts().sum() == 600


def test_a_split_gives_the_same_posterior(prior):
    log = totals(90).sample(frac=1, random_state=0)
    whole = prior.condition_frame(log, **COLUMNS)
    parted = prior.condition_frame(log[100:], **COLUMNS).condition_frame(log[:100], **COLUMNS)
    np.testing.assert_allclose(parted.mean(), whole.mean(), rtol=1e-6)


def test_a_state_stops_growing(prior, tmp_path):
    sizes = []
    for days in 320, 3200:
        pb.HierTS(prior.condition_frame(totals(days), **COLUMNS)).save(tmp_path / "state.npz")
        sizes.append(learner_of(pb.HierTS.load(tmp_path / "state.npz")).evidence.n_cells)
    assert sizes == [3 * (64 + 6 + 1)] * 2


@pytest.mark.parametrize("background", [False, True])
def test_a_running_agent_pools_old_periods_and_can_revise_them(prior, background):
    agent, log = pb.HierTS(prior, seed=0, background=background), totals(100)
    for day in range(0, 300, 30):
        agent.update_frame(log[day : day + 30], **COLUMNS)
        agent.select()
    learner_of(agent).wait()
    assert learner_of(agent).evidence.n_cells <= 3 * (64 + 2)
    agent.update("a", 0, time="2024-01-02")
    agent.revise("a", 0, 1, time="2024-01-02")
    summary = agent.posterior.summary().set_index("label")
    assert summary.n["a"] == 200_001
    assert summary.observed["a"] * 200_001 == pytest.approx(log.clicks[::3].sum() + 1)


@pytest.mark.parametrize("stray", ["1970-01-01", "2099-01-01", "2025-02-01"])
def test_one_stray_row_changes_little(prior, stray):
    before = prior.condition_frame(totals(30), **COLUMNS)
    after = before.condition("a", 60, trials=2000, time=stray)
    assert "2024-01-30" in after.explain()
    assert np.abs((after.mean() - before.mean()) / before.std()).max() < 0.5
    np.testing.assert_allclose(after.std(), before.std(), rtol=0.3)


def test_what_lasts_outlasts_a_gap_of_a_year(prior):
    later = totals(1, "2025-02-01").assign(clicks=[1, 1, 1], n=20)
    posterior = prior.condition_frame(pd.concat([totals(30), later]), **COLUMNS)
    assert posterior.best(time="2025-02-02").iloc[0][["label", "p_best"]].tolist() == [
        "b",
        pytest.approx(1, abs=0.02),
    ]
    assert "2025-02-01" in posterior.condition_frame(totals(1, "2025-02-01"), **COLUMNS).explain()
