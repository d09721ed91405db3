import re
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pgm_bandits as pb
from pgm_bandits.studies.simulation import parallel, transport
from validation.regret import gaussian_prior

TREE = pb.Hierarchy.from_paths([("A", "a1"), ("A", "a2"), ("B", "b1")])


@pytest.fixture(scope="module")
def prior():
    return gaussian_prior(TREE, noise=2.0)


@pytest.fixture(scope="module")
def contextual():
    return gaussian_prior(TREE, cov=np.eye(2), context_dim=2)


class Stubborn:
    """Always plays one action, and keeps a log of what it is asked and told."""

    def __init__(self, action="a1"):
        self.action, self.log = action, []

    def __call__(self, prior, seed):
        return self

    def select(self, *context):
        self.log.append(("select", *context))
        return self.action

    def update(self, *row):
        self.log.append(row)

    @property
    def rewards(self):
        return np.array([row[1] for row in self.log if row[0] != "select"])


def test_regret_is_cumulative_and_rewards_have_the_models_noise(prior):
    agent = Stubborn("b1")
    truth = pd.Series({"b1": 1.0, "a1": 4.0, "a2": 0.0})
    result = pb.simulate(prior, rounds=2000, runs=2, seed=0, agents=agent, truth=truth)
    np.testing.assert_array_equal(result.regret, [3.0 * np.arange(1, 2001)] * 2)
    assert agent.rewards.mean() == pytest.approx(1.0, abs=4 * 2 / np.sqrt(4000))
    assert agent.rewards.std() == pytest.approx(2.0, abs=4 * 2 / np.sqrt(8000))


def test_truths_follow_the_prior_and_are_the_same_for_every_agent(prior):
    agents = {label: Stubborn(label) for label in TREE.actions}
    regrets = pb.simulate(prior, rounds=1, runs=600, seed=0, agents=agents).regrets
    assert np.all(np.min(list(regrets.values()), axis=0) == 0)
    for other, variance in (("a2", 2), ("b1", 4)):
        gap = regrets["a1"] - regrets[other]
        assert gap.var() == pytest.approx(variance, rel=4 * np.sqrt(2 / 600))


def test_thompson_sampling_learns_and_the_summary_is_paired(prior):
    result = pb.simulate(prior, rounds=300, runs=30, seed=0, agents=[pb.HierTS, Stubborn()])
    summary, gap = result.summary(), (result.regrets["Stubborn"] - result.regret)[:, -1]
    assert summary.excess["Stubborn"] == pytest.approx(gap.mean())
    assert summary.excess_se["Stubborn"] == pytest.approx(gap.std(ddof=1) / np.sqrt(30))
    assert summary.excess["Stubborn"] > 3 * summary.excess_se["Stubborn"]


@given(st.integers(0, 2**40), st.integers(1, 4))
def test_a_run_depends_on_the_seed_alone(prior, seed, runs):
    alone = pb.simulate(prior, rounds=10, runs=runs, seed=seed)
    among = pb.simulate(prior, rounds=15, runs=5, seed=seed, agents=[Stubborn(), pb.HierTS])
    np.testing.assert_array_equal(among.regrets["HierTS"][:runs, :10], alone.regret)


@pytest.mark.slow
def test_workers_change_nothing(contextual):
    learned = contextual.condition("a1", 2.0, [1.0, 0.5])
    options = {"rounds": 30, "runs": 5, "seed": 1, "delay": lambda rng: rng.integers(3)}
    options["agents"] = {"flat": pb.FlatTS, "warm": lambda _, seed: pb.HierTS(learned, seed=seed)}
    here = pb.simulate(contextual, workers=1, **options)
    spread = pb.simulate(contextual, workers=2, **options)
    for name, regret in here.regrets.items():
        np.testing.assert_array_equal(spread.regrets[name], regret)


def test_a_copied_posterior_keeps_its_sites(prior):
    posterior = prior.condition("a1", 4.0)
    copy = transport.loads(transport.dumps(posterior))
    np.testing.assert_equal(copy.sample_sites(2, seed=0), posterior.sample_sites(2, seed=0))


def test_a_model_that_is_compiled_again_must_not_have_changed():
    settings = {"scale": 1.0}

    def model(action, context=None, reward=None):
        theta = pb.tree_normal("theta", TREE, scale=settings["scale"])
        numpyro.sample("reward", dist.Normal(theta[action] * context[:, 0] ** 2), obs=reward)

    prior = pb.compile(model, actions=TREE, context_dim=1)
    np.testing.assert_allclose(transport.loads(transport.dumps(prior)).std([2.0]), 4 * np.sqrt(3))
    settings["scale"] = 2.0
    with pytest.raises(ValueError, match="changed since it was compiled"):
        transport.loads(transport.dumps(prior))


def test_only_long_jobs_go_to_workers(monkeypatch):
    def played_here(seconds):
        ticks = iter(np.cumsum(np.column_stack([np.zeros(len(seconds)), seconds])))
        monkeypatch.setattr(parallel, "time", SimpleNamespace(perf_counter=lambda: next(ticks)))
        return parallel._play_while_short(lambda *_: 0.0, np.empty((len(seconds), 1)), None)

    assert played_here([15.0] + [0.01] * 999) == 1000
    assert played_here([15.0] + [0.2] * 999) == 4
    assert played_here([100.0] * 4) == 1


def test_what_cannot_be_copied_stays_here_unless_workers_are_demanded(prior, monkeypatch):
    agent = Stubborn()
    agent.lock = threading.Lock()
    with pytest.raises(ValueError, match="pass workers=1"):
        pb.simulate(prior, rounds=2, runs=4, agents=agent, workers=2)
    monkeypatch.setattr(parallel, "WORTH_WORKERS_SECONDS", 0.0)
    pb.simulate(prior, rounds=2, runs=4, agents=agent)
    assert len(agent.rewards) == 8


def test_a_delayed_reward_arrives_with_its_own_context(contextual):
    agent, counter = Stubborn(), iter(range(9))
    pb.simulate(
        contextual,
        rounds=4,
        runs=1,
        agents=agent,
        delay=2,
        contexts=lambda rng: [next(counter), 1],
        truth=lambda x: [10 * x[0], 0, 0],
        noise=0.0,
    )
    assert [(*row[:-1], row[-1][0]) for row in agent.log] == [
        *[("select", 0), ("select", 1), ("select", 2), ("a1", 0.0, 0)],
        *[("select", 3), ("a1", 10.0, 1)],
    ]


def test_contexts_come_from_the_table_or_the_unit_sphere(contextual):
    from_table, default = Stubborn(), Stubborn()
    pb.simulate(contextual, rounds=50, runs=1, seed=0, agents=from_table, contexts=[[1, 2], [3, 4]])
    pb.simulate(contextual, rounds=50, runs=1, seed=0, agents=default)
    assert {tuple(row[-1]) for row in from_table.log} == {(1, 2), (3, 4)}
    np.testing.assert_allclose([np.linalg.norm(row[-1]) for row in default.log], 1)


def test_an_environment_may_drift(prior):
    class Rising:
        t = 0

        def expected(self, context):
            self.t += 1
            return [0, self.t, 0]

        def reward(self, action, context, rng):
            return {"a1": 7.0}[action]

    agent = Stubborn()
    result = pb.simulate(prior, rounds=3, runs=2, agents=agent, environment=lambda rng: Rising())
    assert result.regret.tolist() == [[1, 3, 6]] * 2 and set(agent.rewards) == {7.0}


def test_another_models_truth_is_matched_by_label(prior):
    tree = pb.Hierarchy.from_paths([("b1",), ("a1",), ("a2",)])
    truth = gaussian_prior(tree, noise=1e-6).condition(["a1", "a2", "b1"], [1.0, 5.0, 2.0])
    agent = Stubborn()
    result = pb.simulate(prior, rounds=1, runs=1, seed=0, agents=agent, truth=truth)
    np.testing.assert_allclose([result.regret[0, 0], agent.rewards[0]], [4, 1], atol=1e-4)


def test_a_click_model_gets_clicks():
    def model(action, context=None, reward=None):
        logits = pb.tree_normal("logit", TREE)[action]
        numpyro.sample("reward", dist.Bernoulli(logits=logits), obs=reward)

    prior, agent = pb.compile(model, actions=TREE), Stubborn()
    pb.simulate(prior, rounds=2500, runs=1, seed=0, agents=agent, truth=[0.2, 0.5, 0.9])
    assert set(agent.rewards) == {0, 1}
    assert agent.rewards.mean() == pytest.approx(0.2, abs=4 * 0.4 / 50)
    with pytest.raises(ValueError, match="probabilities"):
        pb.simulate(prior, rounds=1, runs=1, truth=[0.2, 0.5, 2.0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rounds": 0}, "rounds must be a whole number of at least 1"),
        ({"rounds": 10**9}, "split the runs"),
        ({"delay": -1}, "delay must be"),
        ({"delay": lambda rng: 0.5}, "delay must be"),
        ({"truth": [1.0, 2.0]}, "3 in all"),
        ({"truth": [1.0, np.nan, 2.0]}, "'a2'"),
        ({"truth": {"a1": 1.0, "a2": 2.0}}, "lacks the action 'b1'"),
        ({"noise": 1.0}, "goes with a fixed truth"),
        ({"contexts": np.ones((3, 2))}, "without context_dim"),
        ({"agents": "HierTS"}, "takes factories"),
        ({"agents": pb.policies.Greedy}, "policies such as Greedy()"),
        ({"rounds": 10**8, "runs": 1, "log": True}, "at most 67,108,864"),
        ({"agents": [pb.HierTS, pb.HierTS]}, "same name"),
        ({"agents": Stubborn("c1")}, "unknown action 'c1'"),
        ({"environment": lambda rng: 1}, "needs the methods"),
        ({"environment": lambda rng: 1, "truth": [1, 2, 3]}, "leave out truth"),
    ],
)
def test_errors_name_their_cause(prior, options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        pb.simulate(prior, **{"rounds": 2, "runs": 2} | options)


@pytest.mark.filterwarnings("error::pgm_bandits.ApproximationWarning")
def test_default_contexts_raise_no_warning_about_a_presets_units():
    def regret(**units):
        model = pb.presets.gaussian(TREE, scales=1, noise=1, **units)
        start = pb.compile(model, actions=TREE, context_dim=2)
        return pb.simulate(start, rounds=20, runs=2, seed=0).regret

    in_years = regret(context_centre=[3.5, 1990], context_size=[0.5, 10])
    assert in_years.shape == (2, 20) and in_years.max() < 100


@pytest.fixture(scope="module")
def segmented():
    """No tree: a brand cuts across the categories, and each country has its own favourites."""

    def model(action, context=None, reward=None):
        brand = numpyro.sample("brand", dist.Normal().expand([2]))[np.array([0, 1, 0])][action]
        taste = numpyro.sample("taste", dist.Normal().expand([3, 2]))[action, context["country"]]
        mean = pb.tree_normal("theta", TREE)[action] + brand + taste + 0.01 * context["age"]
        numpyro.sample("reward", dist.Normal(mean, 0.1), obs=reward)

    return pb.compile(model, actions=TREE, context={"country": ["de", None], "age": float})


def test_named_contexts_reach_agents_truths_and_the_log_by_name(segmented):
    visitors = pd.DataFrame({"age": [20, 60], "country": ["de", "fr"], "other": "ignored"})
    play = partial(pb.simulate, segmented, rounds=60, runs=1, seed=0)
    spy = Stubborn()
    result = play(
        agents=[pb.HierTS, spy],
        contexts=visitors,
        truth=lambda visitor: [1, 0, 0] if visitor["country"] == "de" else [0, 0, 1],
        log=True,
    )
    assert {tuple(row[-1].items()) for row in spy.log} == {
        (("country", "de"), ("age", 20.0)),
        (("country", None), ("age", 60.0)),
    }
    assert spy.rewards[spy.rewards < 0.5].std() < 0.2
    late = result.logs["HierTS"].query("round >= 30")
    assert list(late.action) == ["a1" if age == 20 else "b1" for age in late.age]
    assert list(late.country == "de") == list(late.age == 20)
    for same in visitors.to_dict("list"), visitors.to_dict("records"):
        np.testing.assert_array_equal(play(contexts=same).regret, play(contexts=visitors).regret)
    with pytest.raises(ValueError, match="what values 'age' takes"):
        play()


def test_policies_and_partials_name_themselves(prior):
    agents = [pb.policies.Greedy(), pb.policies.Thompson(0.5), partial(pb.HierTS, horizon=20)]
    result = pb.simulate(prior, rounds=20, runs=3, seed=0, agents=agents)
    names = ["Greedy()", "Thompson(temperature=0.5)", "HierTS(horizon=20)"]
    assert list(result.summary().index) == names
    spelled_out = partial(pb.HierTS, policy=pb.policies.Greedy())
    again = pb.simulate(prior, rounds=20, runs=3, seed=0, agents=spelled_out)
    np.testing.assert_array_equal(again.regret, result.regret)


def test_the_log_is_what_was_played_and_feeds_evaluate(prior):
    class Contrary(pb.HierTS):
        def select(self):
            return "a2"

    truth = {"a1": 4.0, "a2": 0.0, "b1": 1.0}
    agents = {"floored": partial(pb.HierTS, floor=0.3), "own": Contrary}
    result = pb.simulate(prior, rounds=1000, runs=2, seed=0, agents=agents, truth=truth, log=True)
    log, own = result.logs["floored"], result.logs["own"]
    played = (4 - log.action.map(truth)).groupby(log.run).cumsum()
    np.testing.assert_allclose(played, result.regret.ravel())
    assert log.propensity.min() == pytest.approx(0.1)
    weighted = (log.action == "b1") * log.reward / log.propensity
    assert weighted.mean() == pytest.approx(1.0, abs=4 * weighted.sem())
    assert set(own.action) == {"a2"} and own.propensity.isna().all()


def test_the_final_recommendation_exploits(prior):
    agents = {"explorer": partial(pb.HierTS, floor=1.0), "own": Stubborn("b1")}
    result = pb.simulate(prior, rounds=100, runs=5, seed=0, agents=agents, truth=[4, 0, 1])
    assert result.regret[:, -1].min() > 150
    assert result.summary().final_regret.to_dict() == {"explorer": 0, "own": 3}
