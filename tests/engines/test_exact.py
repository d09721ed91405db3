"""The exact engine, from a NumPyro model through the public API, against the two oracles."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pgm_bandits as pb
from tests.examples import T_COVARIANCE, T, centred_t, normal_on, prior
from validation.oracles import Problem, appendix_a, dense, random_problem

EPS = np.finfo(float).eps


def compiled(problem):
    """The problem as a user's model. Its actions are labelled by their nodes."""
    edges = [(int(above), node) for node, above in enumerate(problem.parent) if above >= 0]
    tree, d = pb.Hierarchy.from_edges(edges), len(problem.mean)
    order = [path[-1] if path else 0 for path in tree.nodes]

    def model(action, context=None, reward=None):
        theta = pb.tree_normal("theta", tree, loc=problem.mean, scale_tril=problem.factor[order])
        mean = theta[action, 0] if d == 1 else (theta[action] * context).sum(-1)
        numpyro.sample("reward", dist.Normal(mean, problem.noise), obs=reward)

    return pb.compile(model, actions=tree, context_dim=None if d == 1 else d, method="exact")


def rows_of(problem):
    context = problem.context if len(problem.mean) > 1 else None
    return problem.leaves[problem.action], problem.reward, context


@pytest.mark.parametrize("d", [1, 3, 10])
@settings(max_examples=6)
@given(seed=st.integers(0, 2**32), singular=st.booleans(), heaviest=st.sampled_from([1, 1e6]))
def test_moments_and_evidence_match_dense_conditioning(d, seed, singular, heaviest):
    rng = np.random.default_rng(seed)
    problem = random_problem(rng, nodes=int(rng.integers(2, 9)), d=d, rows=9, singular=singular)
    problem.factor[0] += np.eye(d)  # so that the reward depends on some latent, and on each column
    problem = replace(problem, weight=heaviest ** rng.random(9))
    posterior = compiled(problem).condition(*rows_of(problem), weight=problem.weight)

    x = problem.context[0]
    joint = dense(problem, digits=40, onto=x[None])
    mean, covariance = joint.along([1.0], list(posterior.actions))
    sd, at = np.sqrt(np.diag(covariance)), x if d > 1 else None
    k = 1 + problem.weight.sum() * np.square(problem.factor).sum() / problem.noise**2
    assert (np.abs(posterior.mean(at) - mean) <= 1000 * EPS * np.sqrt(k) * sd).all()
    np.testing.assert_allclose(posterior.std(at), sd, rtol=1e-12)
    assert posterior.log_evidence() == pytest.approx(joint.log_evidence, rel=1e-8)


@pytest.mark.parametrize("d", [1, 3])
def test_online_play_matches_appendix_a(d):
    problem = random_problem(np.random.default_rng(d), nodes=7, d=d, rows=400)
    problem = replace(problem, action=np.arange(400) % len(problem.leaves))
    agent, (actions, rewards, contexts) = pb.HierTS(compiled(problem)), rows_of(problem)
    for i in range(400):
        agent.update(actions[i], rewards[i], None if d == 1 else contexts[i])
    x, leaves = problem.context[0], list(agent.actions)
    paper = appendix_a(problem)
    running = agent._state.learner.player.moments(x if d > 1 else np.empty(0))[1] ** 2
    variance = np.einsum("i,aij,j->a", x, paper.cov[leaves], x)
    np.testing.assert_allclose(running, variance, rtol=1e-9)
    np.testing.assert_allclose(agent.posterior.mean(x if d > 1 else None), paper.mean[leaves] @ x)


def test_an_offset_of_a_billion_costs_no_precision():
    def model(action, context=None, reward=None):
        theta = pb.tree_normal("theta", T, loc=1e9)
        numpyro.sample("reward", dist.Normal(theta[action], 1.0), obs=reward)

    rng = np.random.default_rng(0)
    actions, rewards = rng.integers(3, size=10**6), 1e9 + rng.normal(size=10**6)
    far = pb.compile(model, actions=3).condition(actions, rewards)
    near = pb.compile(normal_on(T), actions=3).condition(actions, rewards - 1e9)
    np.testing.assert_allclose(far.mean() - 1e9, near.mean(), atol=2 * np.spacing(1e9))
    assert far.log_evidence() == pytest.approx(near.log_evidence(), rel=1e-12)


def test_gains_offsets_and_noise_per_action():
    price, base, noise = np.array([2.0, -1, 0]), np.array([1.0, 0, 5]), np.array([1.0, 0.5, 2])

    def model(action, context=None, reward=None):
        mean = base + price * pb.tree_normal("theta", T)
        numpyro.sample("reward", dist.Normal(mean[action], jnp.asarray(noise)[action]), obs=reward)

    y = np.array([3.0, -1, 4])
    posterior = pb.compile(model, actions=T, method="exact").condition(T.actions, y)
    covariance = T_COVARIANCE * np.outer(price, price)
    total = covariance + np.diag(noise**2)
    np.testing.assert_allclose(
        posterior.mean(), base + covariance @ np.linalg.solve(total, y - base)
    )
    assert posterior.log_evidence() == pytest.approx(
        stats.multivariate_normal(base, total).logpdf(y)
    )


def test_a_weight_of_two_is_the_row_twice():
    once = prior("exact-context").condition("a1", 4.0, [0.5], weight=2)
    twice = prior("exact-context").condition(["a1", "a1"], [4.0, 4.0], [[0.5], [0.5]])
    assert once.log_evidence() == pytest.approx(twice.log_evidence(), rel=1e-12)
    np.testing.assert_allclose(once.std([2.0]), twice.std([2.0]), rtol=1e-12)


def test_sites_that_the_canonical_tree_merges_are_drawn_apart():
    # Without a hierarchy, B and its only child b1 are one node.
    posterior = pb.compile(centred_t, actions=T.actions).condition(["a1", "b1"], [4.0, -2.0])
    sites, n = posterior.sample_sites(40_000, seed=0), 40_000
    draws = np.column_stack([sites["root"], sites["group"], sites["item"]])
    joint = dense(Problem.scalar(T.parent, T.leaves, 1.0, [0, 2], [4.0, -2.0]))
    mean, covariance = joint.along([1.0], np.arange(6))
    sd = np.sqrt(np.diag(covariance))
    assert (np.abs(draws.mean(0) - mean) < 4 * sd / np.sqrt(n)).all()
    assert (np.abs(np.cov(draws.T) - covariance) < 4 * np.outer(sd, sd) * np.sqrt(2 / n)).all()
    assert set(posterior.summary().path) == {
        (), ("group[0]",), ("group[0]", "a1"), ("group[0]", "a2"), ("b1",),
    }  # fmt: skip


def test_vector_sites_with_a_singular_covariance():
    problem = random_problem(np.random.default_rng(5), nodes=7, d=3, rows=12, singular=True)
    problem.factor[0] += np.eye(3)
    posterior, n = compiled(problem).condition(*rows_of(problem)), 20_000
    theta, joint = posterior.sample_sites(n, seed=0)["theta"], dense(problem)
    leaves = list(posterior.actions)
    sd = np.sqrt(np.einsum("aiai->ai", joint.cov)[leaves])
    assert (np.abs(theta.mean(0) - joint.mean[leaves]) < 4.5 * sd / np.sqrt(n)).all()
    np.testing.assert_allclose(theta.std(0), sd, rtol=4.5 / np.sqrt(2 * n))


def test_arviz_labels_the_sites_that_run_over_actions():
    def model(action, context=None, reward=None):
        unrelated = numpyro.sample("unrelated", dist.Normal().expand([3]))
        slope = numpyro.sample("slope", dist.Normal(unrelated.sum()).expand([3]))
        numpyro.sample("reward", dist.Normal(slope[action] * context[:, 0]), obs=reward)

    draws = pb.compile(model, actions=T, context_dim=1).to_arviz().posterior
    assert tuple(draws["slope"].coords["action"].values) == T.actions
    assert "action" not in draws["unrelated"].dims


def test_ties_are_broken_uniformly():
    agent = pb.HierTS(pb.compile(normal_on(T, scale=[1.0, 0.0, 0.0]), actions=T), seed=0)
    choices = [agent.select() for _ in range(3000)]
    assert stats.chisquare([choices.count(action) for action in T.actions]).pvalue > 1e-3


def test_a_chain_ten_thousand_deep_and_a_single_action():
    chain = pb.Hierarchy.from_edges([(i, i + 1) for i in range(9_999)])
    agent = pb.HierTS(pb.compile(normal_on(chain), actions=chain), seed=0)
    agent.update(agent.select(), 1.0)
    assert agent.posterior.mean() == pytest.approx([10_000 / 10_001])
    alone = pb.Hierarchy.from_paths([("only",)])
    assert pb.HierTS(pb.compile(normal_on(alone), actions=alone)).rank(2) == ["only"]


def test_huge_requests_are_refused():
    with pytest.raises(ValueError, match="ask for at most"):
        prior().sample(10**9)
    with pytest.raises(ValueError, match="ask for at most"):
        prior().sample_sites(10**9)
    with pytest.raises(ValueError, match="split the request"):
        pb.HierTS(prior()).select_many(10**10)
