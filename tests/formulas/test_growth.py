"""A group's levels grow as rows bring them, with the result of a fresh fit."""

import subprocess
import sys
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import pgm_bandits as pb
from pgm_bandits.posterior.posterior import inference_of

DAYS = pd.DataFrame(
    {
        "sku": list("ab") * 5,
        "day": np.repeat([1, 2, 3, 4, 5], 2),
        "c": [30, 70, 70, 30, 40, 60, 60, 40, 70, 30],
        "n": 1000,
    }
)
BY_DAY = {"action": "sku", "reward": "c"}
BY_STORE = {"action": "sku", "reward": "y"}


@pytest.fixture(scope="module")
def four_days():
    prior = pb.from_formula("cbind(c, n-c) ~ (1|sku) + (1|sku:day)", DAYS[:8], action="sku")
    return prior.condition_frame(DAYS[:8], **BY_DAY)


@pytest.mark.parametrize("way", ["update", "frame", "loaded", "condition", "migrate"])
def test_a_new_day_does_not_speak_for_all_days_to_come(four_days, way, tmp_path):
    agent, night = pb.HierTS(four_days), DAYS[8:]
    if way == "loaded":
        agent.save(tmp_path / "agent.npz")
        agent = pb.HierTS.load(tmp_path / "agent.npz")
    if way == "update":
        agent.update(night.sku, night.c, {"day": 5}, trials=night.n)
    elif way == "condition":
        agent = pb.HierTS(four_days.condition(night.sku, night.c, night, trials=night.n))
    else:
        agent.update_frame(night, **BY_DAY)
    if way == "migrate":
        agent.migrate(
            pb.from_formula("cbind(c, n-c) ~ (1|sku) + (1|sku:day)", DAYS[2:6], action="sku")
        )
    best = agent.posterior.best({"day": None}).set_index("label").p_best
    assert best["a"] == pytest.approx(0.575, abs=0.03)
    assert agent.posterior.best({"day": 5}).set_index("label").p_best["a"] > 0.99
    assert agent.propensities({"day": 5})[0] > 0.99


@pytest.fixture(scope="module")
def stores():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"sku": rng.choice(list("abc"), 300), "store": np.arange(300) // 25})
    log["hour"], log["x"] = rng.choice(["am", "pm", "late"], 300), rng.normal(size=300)
    log["y"] = rng.normal(3 * np.sin(log.store) + log.x)
    return log


def test_a_grown_structure_is_the_one_that_the_compiler_finds(stores):
    formula = "y ~ x + (1 + x | store) + (1 | sku:store:hour) + (1 | hour)"
    first = stores.query("store < 3 and hour != 'pm'")
    grown = pb.from_formula(formula, first, action="sku").condition_frame(stores, **BY_STORE)
    compiled = inference_of(grown).compiled
    ours, theirs = compiled.structure.latent, compiled.structure.latent.site_values._latent
    assert ours.column_sites == theirs.column_sites and compiled.structure.context.sizes == (
        0,
        13,
        4,
    )
    for name in "start", "stride", "first", "column", "feature", "loading", "kind":
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name))
    assert grown.sample_sites(2)["1|store"].shape == (2, 13)


@pytest.fixture(scope="module")
def two_stores(stores):
    return pb.from_formula("y ~ (1 | sku) + (1 | store)", stores[:50], action="sku")


@pytest.mark.parametrize("way", ["rows", "background", "dask"])
def test_levels_may_come_one_at_a_time_and_in_any_order(two_stores, stores, way):
    whole = two_stores.condition_frame(stores, **BY_STORE)
    agent = pb.HierTS(two_stores, seed=0, background=way == "background")
    shuffled = stores.sample(frac=1, random_state=0)
    if way == "dask":
        agent.update_frame(dd.from_pandas(shuffled, npartitions=40, sort=False), **BY_STORE)
    for row in () if way == "dask" else shuffled.itertuples():
        agent.update(row.sku, row.y, {"store": row.store})
    for store in 0, 7, 11, None:
        ours, theirs = agent.posterior.mean({"store": store}), whole.mean({"store": store})
        assert np.abs(ours - theirs).max() < 0.1 * whole.std({"store": store}).min()


def test_missing_values_are_a_level_apart(two_stores, stores):
    agent = pb.HierTS(two_stores.condition_frame(stores, **BY_STORE))
    agent.update(["a"] * 40, np.linspace(7, 11, 40), {"store": None})
    posterior = agent.posterior
    assert posterior.mean({"store": np.nan})[0] == pytest.approx(9, abs=0.4)
    assert np.array_equal(posterior.mean({"store": None}), posterior.mean({"store": "to come"}))
    assert posterior.mean({"store": None})[0] < 2


@pytest.mark.parametrize("spelling", [3, 3.0, "3", "3.0", np.float32(3)])
def test_a_level_is_read_alike_however_it_is_spelled(two_stores, spelling):
    posterior = two_stores.condition(["a", "b"] * 10, np.linspace(8, 10, 20), {"store": spelling})
    for asked in 3, "3.00":
        assert posterior.mean({"store": asked})[0] == pytest.approx(9, abs=0.3)


def test_a_bad_row_adds_no_level(two_stores):
    agent = pb.HierTS(two_stores)
    with pytest.raises(ValueError, match="row 1"):
        agent.update(["a", "a"], [1.0, np.nan], {"store": 9})
    with pytest.raises(ValueError, match="nothing to revise"):
        agent.revise("a", 1.0, 2.0, {"store": 9})
    assert "(2 levels)" in agent.explain()


def test_a_summary_counts_the_rows_of_its_own_level(two_stores, stores):
    posterior = two_stores.condition_frame(stores, **BY_STORE)
    one, every = (posterior.summary({"store": store}).iloc[0] for store in (1, None))
    assert (one.n, one.observed) == pytest.approx((25, stores.query("store == 1").y.mean()))
    assert (every.n, every.observed) == pytest.approx((300, stores.y.mean()))


WITHOUT_JAX = """
import sys, numpy as np, pgm_bandits as pb
agent = pb.HierTS.load(sys.argv[1])
kept = agent.posterior.mean({"store": np.nan})[0]
agent.update(["a"] * 20, np.linspace(-6, -4, 20), {"store": "new"})
agent.save(sys.argv[2])
means = (pb.HierTS.load(sys.argv[2]).posterior.mean({"store": x})[0] for x in (np.nan, "new", None))
print(kept, *means, float("jax" in sys.modules))
"""


def test_an_old_file_keeps_its_shared_level_for_missing_values_and_grows_without_jax(tmp_path):
    """Its stores 1 and 2 are near 1 and 3, and 30 rows near 9 went into the shared level."""
    old = Path(__file__).parents[1] / "saved" / "formulas-v2" / "shared-level.npz"
    command = [sys.executable, "-c", WITHOUT_JAX, old, tmp_path / "agent.npz"]
    kept, missing, new, to_come, has_jax = map(float, subprocess.check_output(command).split())
    assert [kept, missing, new] == pytest.approx([9, 9, -5], abs=0.4)
    assert 0 < to_come < 4 and not has_jax
