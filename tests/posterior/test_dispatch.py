import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import pgm_bandits as pb
from tests.examples import T_COVARIANCE, T, clicks, normal_learned, outliers, prior


@pytest.mark.parametrize(
    ("model", "blames"),
    [(normal_learned, "'scale'"), (clicks, "Bernoulli"), (outliers, "StudentT")],
)
def test_forcing_exact_names_the_obstacle(model, blames):
    with pytest.raises(pb.NotExactError, match=blames):
        pb.compile(model, actions=T, method="exact")


def test_only_the_fall_to_nuts_warns_and_only_once():
    def skewed(action, reward=None):
        numpyro.sample("reward", dist.Gumbel(pb.tree_normal("theta", T)[action]), obs=reward)

    with pytest.warns(pb.ApproximationWarning, match="falls back to NUTS.*Gumbel") as caught:
        for model in (normal_learned, clicks, outliers, skewed):
            pb.compile(model, actions=T)
        pb.compile(skewed, actions=T, method="nuts")
    assert [warning.filename for warning in caught] == [__file__]


def test_a_horseshoe_goes_to_gibbs_unless_marginal_is_asked_for():
    def horseshoe(action, context=None, reward=None):
        with numpyro.plate("actions", 20):
            local = numpyro.sample("local", dist.HalfCauchy(1.0))
            theta = numpyro.sample("theta", dist.Normal(0, local))
        numpyro.sample("reward", dist.Normal(theta[action], 1), obs=reward)

    best, asked = (pb.compile(horseshoe, actions=20, method=m) for m in ("auto", "marginal"))
    assert (best.method, asked.method) == ("gibbs", "marginal")
    assert "'local' holds 20 local scales" in best.explain() and "MCMC" in asked.explain()


@pytest.mark.parametrize(("baseline", "shared"), [(pb.TS, 0.0), (pb.FlatTS, 1.0)])
def test_baselines_keep_the_marginals_and_share_less(baseline, shared):
    covariance = np.where(np.eye(3), T_COVARIANCE, shared)
    agent = baseline(prior(), seed=0)
    np.testing.assert_allclose(agent.posterior.std() ** 2, 3)
    agent.update("a1", 4.0)
    np.testing.assert_allclose(agent.posterior.mean(), covariance[0])
    agent.migrate(prior())
    np.testing.assert_allclose(agent.posterior.mean(), covariance[0])
    assert baseline.__name__ in agent.explain()


@pytest.mark.parametrize("case", ["exact-context", "ep", "ep-learned", "marginal"])
def test_baselines_of_other_trees(case, tmp_path):
    x = [2.0] if "context" in case else None
    agent = pb.FlatTS(prior(case), seed=0)
    np.testing.assert_allclose(agent.posterior.std(x), prior(case).std(x), rtol=1e-9)
    agent.update("a1", 1, x)
    mean = agent.posterior.mean(x)
    assert mean[0] > mean[1] == pytest.approx(mean[2])
    agent.save(tmp_path / "flat")
    loaded = pb.HierTS.load(tmp_path / "flat", model=prior(case)._compiled.structure.model)
    np.testing.assert_allclose(loaded.posterior.mean(x), mean)


def test_a_baseline_needs_a_tree():
    with pytest.raises(ValueError, match="derived from a tree"):
        pb.TS(prior("nuts"))


def test_an_improper_prior_is_named_and_so_is_the_change_that_gives_a_fast_engine():
    def model(action, context=None, reward=None):
        mu = numpyro.sample("mu", dist.ImproperUniform(dist.constraints.real, (), ()))
        theta = numpyro.sample("theta", dist.Normal(mu, 1).expand([3]))
        numpyro.sample("reward", dist.Normal(theta[action], 1), obs=reward)

    with pytest.warns(pb.ApproximationWarning, match="'mu'.*Normal prior there.*faster engine"):
        start = pb.compile(model, actions=3, draws=64)
    with pytest.warns(pb.ApproximationWarning, match="^The prior of site 'mu' is improper"):
        assert "'mu' is improper" in start.explain()
