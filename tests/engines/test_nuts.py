import gc

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pgm_bandits.engines.nuts import NutsEngine
from pgm_bandits.engines.sampling.draws import _padded_size
from pgm_bandits.families.table import NORMAL
from pgm_bandits.gaussian.choice import Choice, leaders
from pgm_bandits.gaussian.random import new_stream
from tests.engines.handmade import NO_CONTEXT, compilations, evidence_of, rows_of, structure_of
from tests.engines.schools import EFFECTS, ORDER, WEAK, K, schools, schools_by_quadrature

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def engine():
    # OTHER keeps every row, so that the data grow.
    return NutsEngine(structure_of(schools, K), seed=0, draws=2000)


@pytest.mark.parametrize(
    "weight", [WEAK, np.full(K, 1e6), np.where(ORDER < 4, 1e6, WEAK)], ids=["weak", "rich", "mixed"]
)
def test_a_funnel_is_fitted_whichever_way_it_points(engine, weight):
    fit = engine.fit(evidence_of(engine.structure, rows_of(ORDER, EFFECTS, weight=weight)))
    (mean, sd), (true_mean, true_sd) = (
        fit.moments(NO_CONTEXT),
        schools_by_quadrature(EFFECTS, weight),
    )
    error = fit.diagnostics.figures["ess"] ** -0.5
    assert fit.diagnostics.problems == ()
    assert error < 0.06
    np.testing.assert_allclose((mean - true_mean) / true_sd, 0, atol=4 * error)
    np.testing.assert_allclose(sd / true_sd, 1, atol=4 * error)
    chains = fit.chains(np.random.default_rng(0))
    assert chains.stats["n_steps"].mean() < 32
    assert chains.stats["diverging"].shape == (4, 500)
    np.testing.assert_allclose(chains.sites["theta"], chains.expected, atol=1e-12)


def test_the_users_float32_code_still_runs(engine):
    engine.fit(evidence_of(engine.structure))
    assert jax.jit(lambda x: x[ORDER])(jnp.ones(K)).dtype == jnp.float32


def play(player, evidence, stream, rounds):
    choices = []
    for _ in range(rounds):
        choices.append(player.top(1, NO_CONTEXT, Choice(), stream).item())
        rows = rows_of(choices[-1:], [0.3 * choices[-1]])
        evidence.add(rows)
        player.observe(evidence, rows)
        if player.is_degenerate() or player.pending >= 8:
            player = player.refit(evidence)
    return player, choices


def test_a_resumed_player_makes_the_same_choices_through_refits(engine):
    evidence, stream = evidence_of(engine.structure), new_stream(0)
    player, _ = play(engine.fit(evidence).player(), evidence, stream, 6)
    twin = engine.resume(evidence.copy(), player.state())
    assert twin.diagnostics() == player.diagnostics()
    twin, twin_choices = play(twin, evidence.copy(), stream.copy(), 20)
    player, choices = play(player, evidence, stream, 20)
    assert choices == twin_choices
    np.testing.assert_array_equal(twin.state()["draws"], player.state()["draws"])


def test_a_refit_catches_up_with_a_flood_of_surprising_rows(engine):
    evidence, rows = evidence_of(engine.structure), rows_of(ORDER, 300 + EFFECTS, weight=1e4)
    player = engine.fit(evidence).player()
    evidence.add(rows)
    player.observe(evidence, rows)
    assert player.is_degenerate()
    player = player.refit(evidence)
    theta = engine.batches.expected(player.state()["draws"], NO_CONTEXT)
    np.testing.assert_allclose(theta.mean(axis=0), 300 + EFFECTS, atol=0.005)
    np.testing.assert_allclose(theta.std(axis=0), 0.01, rtol=0.4)
    assert (player.pending, player.diagnostics().problems) == (0, ())


def test_many_refits_compile_nothing_and_keep_nothing(engine, monkeypatch):
    monkeypatch.setattr(engine, "online_draws", 40)
    rng = np.random.default_rng(0)
    evidence = evidence_of(engine.structure, rows_of(ORDER, EFFECTS))
    player = engine.fit(evidence).player()

    def refit(player, times):
        for action in rng.integers(K, size=times):
            evidence.add(rows := rows_of([action], [EFFECTS[action] + rng.normal()]))
            player.observe(evidence, rows)
            player = player.refit(evidence)
        gc.collect()
        return player

    player = refit(player, 2)
    arrays, objects = len(jax.live_arrays()), len(gc.get_objects())
    with compilations() as compiled:
        player = refit(player, 25)
    assert compiled == []
    assert len(jax.live_arrays()) <= arrays
    assert len(gc.get_objects()) < objects + 20


def test_compilations_grow_with_the_logarithm_of_the_rows():
    sizes = {rows: _padded_size(rows) for rows in range(1, 10**6, 97)}
    assert len(set(sizes.values())) == 11
    assert all(rows <= size < max(2 * rows, 4097) for rows, size in sizes.items())


def test_rewards_count_between_refits():
    def line(action, context, reward):
        slope = numpyro.sample("slope", dist.Normal(0.0, 1.0).expand([2]))
        numpyro.sample("reward", dist.Normal(slope[action] * context[:, 0], 1.0), obs=reward)

    engine = NutsEngine(structure_of(line, 2, NORMAL, context_dim=1), seed=0, draws=20_000)
    evidence, rows = evidence_of(engine.structure), rows_of([0], [1.5], context=[[1.0]])
    fit = engine.fit(evidence)
    player = fit.player()
    evidence.add(rows)
    player.observe(evidence, rows)
    assert (player.pending, player.is_degenerate()) == (1, False)
    chance = stats.norm.cdf(0.75 / np.sqrt(1.5))
    error = np.sqrt(0.25 / 1000 + 0.25 / player.diagnostics().figures["effective_draws"])
    same, varied = np.ones((1000, 1)), -np.linspace(1, 2, 1000)[:, None]
    assert 1 - player.top_many(1, same, Choice(), new_stream(0)).mean() == pytest.approx(
        chance, abs=4 * error
    )
    assert player.top_many(1, varied, Choice(), new_stream(0)).mean() == pytest.approx(
        chance, abs=4 * error
    )

    rng = np.random.default_rng(0)
    world, context = fit.world(rng), np.array([5.0])
    rewards = [world.reward(1, context, rng) for _ in range(400)]
    assert np.mean(rewards) == pytest.approx(world.expected(context)[1], abs=4 / 20)
    assert np.std(rewards) == pytest.approx(1, abs=4 / np.sqrt(800))


def test_a_reward_that_no_draw_allows_asks_for_a_refit_and_play_goes_on():
    def box(action, reward):
        centre = numpyro.sample("centre", dist.Normal(0.0, 1.0).expand([2]))[action]
        numpyro.sample("reward", dist.Uniform(centre - 1, centre + 1), obs=reward)

    engine = NutsEngine(structure_of(box, 2), seed=0, draws=100)
    evidence = evidence_of(engine.structure)
    player = engine.fit(evidence).player()
    player.observe(evidence, rows_of([0], [50.0]))
    assert player.is_degenerate()
    assert set(player.top_many(1, np.empty((50, 0)), Choice(), new_stream(0)).flat) == {0, 1}


@given(st.lists(st.sampled_from([0.0, 1.0, 2.0, np.nan]), min_size=2, max_size=8), st.data())
def test_the_top_actions_are_allowed_distinct_and_in_order(values, data):
    values, codes = np.array(values), np.arange(len(values))
    allowed = np.array(sorted(data.draw(st.sets(st.sampled_from(codes.tolist()), min_size=1))))
    k = data.draw(st.integers(1, len(allowed)))
    ranked = np.nan_to_num(values, nan=-1)
    for choice in Choice(available=allowed), Choice(exclude=np.setdiff1d(codes, allowed)):
        top = leaders(values, k, choice, new_stream(0))
        assert len(set(top) & set(allowed)) == k
        assert ranked[top].tolist() == sorted(ranked[allowed], reverse=True)[:k]


def test_ties_are_broken_uniformly():
    stream, values = new_stream(0), np.array([1.0, 0.0, 1.0, 1.0])
    counts = np.bincount([leaders(values, 1, Choice(), stream)[0] for _ in range(900)])
    np.testing.assert_allclose(counts, [300, 0, 300, 300], atol=4 * np.sqrt(200))
