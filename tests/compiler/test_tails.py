"""Heavy tails are Gaussian given local scales, and near misses are not taken for them."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.distributions.transforms import AffineTransform
from numpyro.infer.reparam import LocScaleReparam
from scipy import special, stats

import pgm_bandits as pb
from pgm_bandits.modelling.structure import Verdict
from tests.compiler.oracle import (
    GROUP,
    G,
    K,
    analyse,
    dense_evidence,
    leaves,
    moments,
    normal,
    observe,
    rows,
    tree_evidence,
)

TABLE = np.linspace(1, 2, K)
ONE = pb.Hierarchy.from_paths([("only",), ("other",)])


def sample(name, fn, shape=(K,)):
    return numpyro.sample(name, fn.expand(shape))


def of(theta, noise=lambda: jnp.ones(K)):
    return lambda action, reward: observe(theta()[action], reward, noise()[action])


def student(loc=0.5):
    return sample("theta", dist.StudentT(3.0, loc, 2.0))


def shifted():
    return sample("theta", dist.TransformedDistribution(dist.Laplace(), AffineTransform(0.5, 2.0)))


def vector():
    fn = dist.MultivariateStudentT(3.0, np.full(2, 0.5), 2 * np.eye(2))
    return sample("theta", fn, (K // 2,)).ravel()


def on_a_tree(tails):
    def theta():
        nodes = pb.tree_normal("theta", ONE, loc=0.5, scale=[0.0, 2.0], tails=tails)
        return jnp.concatenate([nodes, jnp.zeros(K - 2)])

    return theta


def horseshoe_density(x):
    """In closed form, for a scale of 2 around 0.5."""
    half_square = ((x - 0.5) / 2) ** 2 / 2
    return np.exp(half_square) * special.exp1(half_square) / np.sqrt(2 * np.pi**3) / 2


T3, LAPLACE = stats.t(3, 0.5, 2).pdf, stats.laplace(0.5, 2).pdf
MIXTURES = {
    "student": (student, T3),
    "by_hand": (lambda: 0.5 + 2 * sample("z", dist.StudentT(3.0)), T3),
    "reparam": (handlers.reparam(student, {"theta": LocScaleReparam(0, ("df",))}), T3),
    "cauchy": (lambda: sample("theta", dist.Cauchy(0.5, 2.0)), stats.cauchy(0.5, 2).pdf),
    "laplace": (lambda: sample("theta", dist.Laplace(0.5, 2.0)), LAPLACE),
    "transformed": (shifted, LAPLACE),
    "vector": (vector, T3),
    "tails=3": (on_a_tree(3), T3),
    "tails=laplace": (on_a_tree("laplace"), LAPLACE),
    "tails=horseshoe": (on_a_tree("horseshoe"), horseshoe_density),
}


@pytest.mark.parametrize("name", MIXTURES)
def test_integrating_a_local_scale_out_gives_the_models_density(name):
    theta, density = MIXTURES[name]
    structure = analyse(of(theta), K)
    assert structure.verdict is Verdict.HEAVY_TAILS and "tails are heavy" in structure.obstacle
    tree, v, x = structure.tree, np.linspace(-40, 40, 801), np.array([0.9, 3.0, -9.0])
    n_local = tree.scales.parts.n_local
    assert (
        n_local == len(tree.scales.is_log) == {"vector": K // 2}.get(name, 2 if "=" in name else K)
    )
    log_prior, factors = tree.scales.law.evaluate(np.tile(v[:, None], n_local))
    row = np.zeros(1, int), np.zeros((1, 0))
    mean, variance = np.transpose(
        [[x.item() for x in moments(tree, *row, tree.loading_at(each))] for each in factors]
    )
    found = stats.norm.pdf(x[:, None], mean, np.sqrt(variance)) @ np.exp(log_prior / n_local) / 10
    np.testing.assert_allclose(found, density(x), rtol=1e-6)


def scale(name="tau"):
    return sample(name, dist.HalfNormal(1.0), ())


def regularised():
    local = scale() * sample("local", dist.HalfCauchy(1.0))
    return normal("theta", 0, local / jnp.sqrt(1 + local**2 / 4)) + normal("mu")


def by_precision():
    precision = sample("local", dist.Gamma(2 + scale(), 2.0))
    return normal("theta", normal("group", shape=(G,))[GROUP], TABLE / jnp.sqrt(precision))


WRITTEN_OUT = {
    "centred": of(lambda: normal("theta", 1, sample("local", dist.HalfCauchy(scale())))),
    "regularised": of(regularised),
    "by_precision": of(by_precision),
    "shuffled": of(lambda: normal("theta", 0, sample("local", dist.HalfCauchy(1.0))[GROUP * 2])),
    "noises": of(leaves, lambda: sample("local", dist.LogNormal(0.0, scale()))),
}


@pytest.mark.parametrize("name", WRITTEN_OUT)
def test_local_scales_that_are_written_out_have_numpyros_density(name):
    structure, data = analyse(model := WRITTEN_OUT[name], K), rows()
    tree = structure.tree
    assert (structure.verdict, tree.scales.parts.n_local) == (Verdict.UNKNOWN_SCALES, K)
    u = np.random.default_rng(1).normal(0, 0.5, len(tree.scales.is_log))
    ends = np.cumsum(list(tree.scales.sizes.values()))
    parts = zip(tree.scales.sizes, np.split(np.exp(u), ends[:-1]), strict=True)
    expected = dense_evidence(model, *data, {site: x.squeeze() for site, x in parts}) + u.sum()
    assert tree_evidence(tree, *data, u) == pytest.approx(expected, rel=1e-10)


def local():
    return sample("local", dist.HalfNormal(1.0))


def twice():
    both = local()
    return normal("a", 0, both) + normal("b", 0, jnp.sqrt(both))


def in_one_use():
    z = normal("z", shape=(K,))
    return local() * z + z[::-1]


def chained():
    first = sample("first", dist.HalfNormal(1.0))
    return normal("theta", 0, sample("local", dist.HalfNormal(first)))


NOT_LOCAL = {
    "normalised": lambda: normal("theta", 0, (x := local()) / x.sum()),
    "neighbours": lambda: normal("theta", 0, (x := local()) * jnp.roll(x, 1)),
    "summed": lambda: normal("theta", 0, (x := local()) + x[::-1]),
    "simplex": lambda: normal(
        "theta", 0, numpyro.sample("local", dist.Dirichlet(np.ones(K + 1)))[:K]
    ),
    "sets_a_shared_prior": lambda: (
        normal("theta", 0, x := local()) + normal("mu", 0, sample("tau", dist.HalfNormal(x[0]), ()))
    ),
    "twice": twice,
    "in_one_use": in_one_use,
    "chained": chained,
}


@pytest.mark.parametrize("name", NOT_LOCAL)
def test_scales_that_act_together_are_not_local(name):
    scales = analyse(of(NOT_LOCAL[name]), K).scales
    assert len(scales.is_log) >= K and scales.parts.n_local == 0


class Impostor(dist.StudentT):
    def log_prob(self, value):
        return dist.Gumbel(self.loc, self.scale).log_prob(value)


def patched(wrap):
    fn = wrap(dist.StudentT(3.0, TABLE))
    fn.log_prob = lambda value: dist.Gumbel(TABLE).log_prob(value).sum()
    return numpyro.sample("theta", fn)


NEAR_MISSES = {
    "subclass": (lambda: sample("theta", Impostor(3.0)), "'theta' is Impostor"),
    "patched": (lambda: patched(lambda fn: fn), "'theta' is StudentT, not Gaussian"),
    "patched_outside": (lambda: patched(lambda fn: fn.to_event(1)), "'theta' is Independent"),
    "truncated": (lambda: sample("theta", dist.TruncatedCauchy(low=-99.0)), "Truncated"),
    "asymmetric": (lambda: sample("theta", dist.AsymmetricLaplace(0, 1, 1.01)), "Asymmetric"),
    "soft": (lambda: sample("theta", dist.SoftLaplace(0.0, 1.0)), "'theta' is SoftLaplace"),
    "masked": (lambda: numpyro.sample("theta", dist.Laplace(TABLE).mask(False)), "is masked"),
    "clipped": (lambda: jnp.clip(student(), -99, 99), "'theta' passes through clip"),
    "product": (lambda: student() * sample("b", dist.Laplace(1.0), ()), "is multiplied by a Gau"),
    "mean_from_its_scale": (lambda: student(scale()), "'tau' is HalfNormal.*moves the mean"),
    "df_from_a_node": (
        lambda: sample("theta", dist.StudentT(2 + (mu := normal("mu")) ** 2, mu)),
        "'mu' .*moves the mean",
    ),
    "no_tape": (lambda: jax.scipy.special.erf(scale()) * student(0.0), "must enter plainly.*erf"),
    "two_for_each": (
        lambda: (sample("local", dist.HalfNormal(), (3, K)) * student(0.0))[0],
        "must enter plainly.*two local",
    ),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_are_general(name):
    theta, reason = NEAR_MISSES[name]
    structure = analyse(of(theta), K)
    assert (structure.verdict, structure.latent) == (Verdict.GENERAL, None)
    assert re.search(reason, structure.obstacle), structure.obstacle


def test_a_heavy_tailed_prior_on_a_scale_is_no_heavy_tail():
    def theta():
        tau = jnp.abs(sample("tau", dist.Cauchy(), ())) * jnp.exp(sample("b", dist.Laplace(), ()))
        return normal("theta", 0, tau, (K,))

    structure = analyse(of(theta), K)
    assert (structure.verdict, structure.scales.sizes) == (
        Verdict.UNKNOWN_SCALES,
        {"tau": 1, "b": 1},
    )


@pytest.mark.parametrize("method", ["exact", "marginal", "ep"])
@pytest.mark.parametrize("reward_of", [dist.Normal, dist.BernoulliLogits])
def test_no_other_engine_claims_heavy_tails(method, reward_of):
    def model(action, reward):
        numpyro.sample(
            "reward", reward_of(sample("theta", dist.Laplace(), (2,))[action]), obs=reward
        )

    with pytest.raises(ValueError, match=r"heavy tails.*'theta' is Laplace"):
        pb.compile(model, actions=2, method=method)


@pytest.mark.parametrize("tails", [0, -1.0, np.inf, np.nan, True, "student", [3, 4]])
def test_bad_tails_are_named(tails):
    with pytest.raises(ValueError, match="tails must be the degrees of freedom"):
        pb.presets.clicks(ONE, tails=tails)
    with pytest.raises(pb.ModelError, match=r"tree_normal\('theta'\), tails must be"):
        pb.tree_normal("theta", ONE, tails=tails)
