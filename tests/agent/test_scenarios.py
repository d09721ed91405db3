"""Things that go wrong in other bandit libraries, each with its right value on the tree T."""

import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer.reparam import LocScaleReparam

import pgm_bandits as pb
from tests.examples import PATHS, T, centred_t, normal_on, play, prior

CHANCES = np.array([0.694, 0.203, 0.103])


@pytest.fixture
def agent():
    return pb.HierTS(prior().condition("a1", 4.0), seed=0)


def assert_shares(choices, chances):
    shares = np.array([choices.count(action) for action in T.actions]) / len(choices)
    error = np.sqrt(np.multiply(chances, np.subtract(1, chances)) / len(choices))
    assert (np.abs(shares - chances) <= 4 * error + 5e-4).all(), shares


def assert_is_t_after_one_reward(posterior):
    np.testing.assert_allclose(posterior.mean(), [3, 2, 1], rtol=1e-12)
    np.testing.assert_allclose(posterior.std() ** 2, [0.75, 2, 2.75], rtol=1e-12)


def test_selection_follows_the_joint_posterior(agent):
    assert_shares([agent.select() for _ in range(20_000)], CHANCES)


def test_only_some_items_can_be_shown(agent):
    for options in ({"available": ["a2", "b1"]}, {"exclude": ["a1"]}):
        assert_shares([agent.select(**options) for _ in range(10_000)], [0, 0.697, 0.303])
    for options in ({"available": []}, {"exclude": T.actions}):
        with pytest.raises(ValueError, match="no action is available"):
            agent.select(**options)


def test_expectations_are_not_draws(agent):
    twin = pb.HierTS(prior().condition("a1", 4.0), seed=0)
    for _ in range(2):
        assert_is_t_after_one_reward(agent.posterior)
    agent.propensities()
    assert [agent.select() for _ in range(50)] == [twin.select() for _ in range(50)]


def test_a_batch_of_requests_has_independent_draws(agent):
    assert_shares(agent.select_many(200), CHANCES)
    choices = np.array(agent.select_many(20_000))
    repeats, chance = np.mean(choices[::2] == choices[1::2]), CHANCES @ CHANCES
    assert abs(repeats - chance) < 4 * np.sqrt(chance * (1 - chance) / 10_000)


def test_a_slate_is_ordered_by_one_joint_draw(agent):
    slates = [agent.rank(2) for _ in range(10_000)]
    assert all(len(set(slate)) == 2 for slate in slates)
    assert_shares([slate[0] for slate in slates], CHANCES)
    assert_shares([next(a for a in slate if a != "a1") for slate in slates], [0, 0.697, 0.303])
    assert sorted(agent.rank(9)) == list(T.actions)


def test_context_is_never_ignored(agent):
    with pytest.raises(ValueError, match="compiled without one"):
        agent.select([1.0])
    with pytest.raises(ValueError, match="compiled without one"):
        agent.update("a1", 1.0, np.ones(1))
    with pytest.raises(ValueError, match="needs a context"):
        pb.HierTS(prior("exact-context")).select()
    with pytest.raises(ValueError, match="needs a context"):
        pb.HierTS(prior("exact-context")).update("a1", 1.0)


def test_rewards_do_not_vanish(agent):
    with pytest.raises(ValueError, match="row 1: unknown action 'B1'; did you mean 'b1'"):
        agent.update(["a1", "B1"], [1.0, 1.0])
    assert_is_t_after_one_reward(agent.posterior)
    numbered = pb.HierTS(pb.compile(normal_on(T), actions=3))
    with pytest.raises(ValueError, match=r"unknown action '1'; did you mean 1\?"):
        numbered.update("1", 1.0)


def test_rewards_are_not_assumed_binary_and_are_checked(agent):
    np.testing.assert_allclose(prior().condition("a1", -4).mean(), [-3, -2, -1])
    with pytest.raises(ValueError, match="row 1: reward must be finite"):
        agent.update(["a1", "a2"], [0.0, np.nan])
    with pytest.raises(ValueError, match="row 0: the reward counts successes"):
        pb.HierTS(prior("ep")).update("a1", 2)


def test_an_empty_batch_does_nothing(agent):
    agent.update([], [])
    assert_is_t_after_one_reward(agent.posterior)
    contextual = pb.HierTS(prior("exact-context"))
    contextual.update([], [])
    contextual.update([], [], [])
    assert "none yet" in contextual.explain()


def test_clicks_that_arrive_last_give_the_same_posterior():
    actions, rewards = np.array(["a1"] * 1000), np.repeat([0.0, 1.0], [954, 46])
    at_once = prior("ep").condition(actions, rewards)
    assert at_once.mean()[0] == pytest.approx(0.046, abs=0.002)
    for order in (np.arange(1000), np.random.default_rng(0).permutation(1000)):
        agent = pb.HierTS(prior("ep"), seed=0)
        for row in order:
            agent.update(actions[row], rewards[row])
        np.testing.assert_allclose(agent.posterior.mean(), at_once.mean(), rtol=1e-9)
        assert agent.propensities() == pytest.approx(pb.HierTS(at_once).propensities(), abs=0.03)


def test_a_new_item_starts_from_its_category(agent):
    bigger = pb.Hierarchy.from_paths([*PATHS, ("A", "a3")])
    agent.migrate(pb.compile(normal_on(bigger), actions=bigger))
    np.testing.assert_allclose(agent.posterior.mean(), [3, 2, 1, 2])
    np.testing.assert_allclose(agent.posterior.std() ** 2, [0.75, 2, 2.75, 2])


def test_an_excluded_item_is_still_learned_from():
    agent = pb.HierTS(prior(), seed=0)
    agent.select(exclude=["a1"])
    agent.update("a1", 4.0)
    assert_is_t_after_one_reward(agent.posterior)


def test_decay_ends_at_the_prior(agent):
    for _ in range(10_000):
        agent.decay(0.9)
    np.testing.assert_allclose(agent.posterior.mean(), 0, atol=1e-300)
    np.testing.assert_allclose(agent.posterior.std() ** 2, 3)
    agent.update("a1", 4.0)
    assert_is_t_after_one_reward(agent.posterior)
    assert_shares([agent.select() for _ in range(5000)], CHANCES)


REPLAY = """
import sys, numpy as np, pgm_bandits as pb
agent, rng = pb.HierTS.load(sys.argv[1]), np.random.default_rng(0)
for _ in range(100):
    context = rng.uniform(0.5, 1.5, 1) if agent.posterior.context_dim else None
    print(action := agent.select(context))
    agent.update(action, float(rng.random() < 0.5), context)
assert not {"jax", "numpyro", "arviz", "matplotlib"} & set(sys.modules)
"""


@pytest.mark.parametrize("case", ["exact", "exact-context", "ep", "gibbs"])
@pytest.mark.slow
def test_a_new_process_without_jax_makes_the_same_choices(case, tmp_path):
    agent = pb.HierTS(prior(case), seed=0)
    play(agent, case, 20)
    agent.save(tmp_path / "agent")
    replay = subprocess.check_output([sys.executable, "-c", REPLAY, tmp_path / "agent"], text=True)
    assert replay.split() == play(agent, case, 100)


def test_replicas_get_streams_of_their_own(agent, tmp_path):
    agent.save(tmp_path / "agent")
    first, second, again = (pb.HierTS.load(tmp_path / "agent", seed=s) for s in (1, 2, 1))
    assert second.select_many(50) != first.select_many(50) == again.select_many(50)


def test_propensities_come_from_the_joint_posterior(agent):
    chances = agent.propensities(exclude=["b1"], draws=100_000)
    assert chances[0] == pytest.approx(0.775, abs=4 * np.sqrt(0.775 * 0.225 / 100_000) + 5e-4)
    assert chances[2] == 0 and chances.sum() == pytest.approx(1)
    agent.update(["a1", "a2"], [1000.0, -1000.0])
    assert agent.propensities(draws=99)[1] == pytest.approx(1 / 3 / 100)


def by_hand(action, context=None, reward=None):
    root = numpyro.sample("root", dist.Normal(0, 1))
    group = root + numpyro.sample("group", dist.Normal(0, 1).expand([2]))
    item = group[jnp.array([0, 0, 1])] + numpyro.sample("item", dist.Normal(0, 1).expand([3]))
    numpyro.sample("reward", dist.Normal(item[action], 1), obs=reward)


handled = numpyro.handlers.reparam(
    centred_t, {"group": LocScaleReparam(0), "item": LocScaleReparam(0)}
)


@pytest.mark.parametrize("model", [centred_t, by_hand, handled], ids=["centred", "hand", "handler"])
def test_one_model_three_spellings(model):
    posterior = pb.compile(model, actions=T, method="exact").condition("a1", 4.0)
    assert_is_t_after_one_reward(posterior)
    table = posterior.summary()
    assert list(table.path) == list(T.nodes)
    np.testing.assert_allclose(table["mean"], [1, 2, 1, 3, 2, 1])
    np.testing.assert_allclose(table["std"] ** 2, [0.75, 1, 1.75, 0.75, 2, 2.75])
    np.testing.assert_allclose(table.n, [1, 1, 0, 1, 0, 0])
