"""No trap is called exact, and each refusal gives its own reason."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from numpyro.distributions.transforms import AffineTransform
from numpyro.infer.reparam import LocScaleReparam
from scipy import stats

import pgm_bandits as pb
from pgm_bandits.compiler.tree import proof as tree
from pgm_bandits.families.table import NORMAL
from pgm_bandits.modelling.structure import Verdict
from tests.compiler.oracle import (
    GROUP,
    G,
    K,
    analyse,
    dense_evidence,
    leaves,
    normal,
    observe,
    rows,
)

TABLE = np.linspace(1, 2, K)


def through(function):
    return lambda action, reward: observe(function(normal("theta", shape=(K,)))[action], reward)


def drawn_from(fn):
    return lambda action, reward: observe(numpyro.sample("theta", fn())[action], reward)


def plain(action, reward):
    observe(leaves()[action], reward)


def followed_by(extra):
    return lambda action, reward: (plain(action, reward), extra(action, reward))


class Impostor(dist.Normal):
    def log_prob(self, value):
        return dist.Laplace(self.loc, self.scale).log_prob(value)


class Secretive(dist.HalfNormal):
    def log_prob(self, value):
        return super().log_prob(value) - value * self.secret**2


def own_attribute(action, reward):
    theta, fn = normal("theta", shape=(K,)), Secretive()
    fn.secret = theta[0]
    observe(theta[action], reward, numpyro.sample("noise", fn))


def patched():
    fn = dist.Normal(TABLE)
    fn.log_prob = dist.Laplace(TABLE).log_prob
    return fn


def affine(step):
    return dist.TransformedDistribution(dist.Normal(), step)


def hidden_site(action, reward):
    with handlers.block(), handlers.seed(rng_seed=0):
        shift = normal("shift")
    observe(leaves()[action] + shift, reward)


def with_scan(action, reward):
    _, walk = scan(lambda x, _: (normal("x", x),) * 2, 0.0, None, length=K)
    observe(walk[action], reward)


def masked_rows(action, reward):
    theta = leaves()
    with handlers.mask(mask=reward > 0):
        observe(theta[action], reward)


def late_offset(action, reward):
    tau = numpyro.sample("tau", dist.HalfCauchy(1.0))
    observe(normal("theta", jax.nn.relu(tau - 40), tau, (K,))[action], reward)


def swapped_by_a_scale(action, reward):
    tau = numpyro.sample("tau", dist.HalfCauchy(1.0))
    theta = leaves()
    observe(jnp.where(tau > 40, theta[::-1], theta)[action], reward)


def noise_from_the_mean(action, reward):
    mean = normal("theta", shape=(K,))[action]
    observe(mean, reward, 1 + mean**2)


def scale_prior_from_a_node(action, reward):
    theta = normal("theta", shape=(K,))
    observe(theta[action], reward, numpyro.sample("noise", dist.LogNormal(theta[0])))


def tiny_row_count(action, reward):
    observe(normal("theta", 0, 1 + 1e-15 * len(action), (K,))[action], reward)


def row_covariance(action, reward):
    fn = dist.MultivariateNormal(leaves()[action], scale_tril=np.eye(len(action)))
    numpyro.sample("reward", fn, obs=reward)


def python_loop(action, reward):
    theta = leaves()
    observe(jnp.stack([theta[a] for a in action]), reward)


def callback(x):
    return jax.pure_callback(np.negative, jax.ShapeDtypeStruct(x.shape, x.dtype), x)


@jax.custom_jvp
def lying(x):
    return x**3


lying.defjvps(lambda tangent, *_: tangent)

GENERAL = {
    "clip": (through(lambda z: jnp.clip(z, -50, 50)), "'theta' passes through clip"),
    "abs": (through(jnp.abs), "'theta' passes through abs"),
    "relu": (through(lambda z: jax.nn.relu(z + 100)), "'theta' passes through relu"),
    "where": (through(lambda z: jnp.where(z > 99, 0, z)), "'theta' passes through gt"),
    "cond": (through(lambda z: jax.lax.cond(z[0] > 99, abs, jnp.negative, z)), "'theta' passes"),
    "nan_to_num": (through(jnp.nan_to_num), "'theta' passes through"),
    "int": (through(lambda z: z.astype(int) * 1.0), "'theta' passes through a cast to int"),
    "half": (through(lambda z: z.astype(jnp.float16) * 1), "a cast to float16"),
    "square": (through(lambda z: z + 1e-12 * z * z), "'theta' is multiplied by a Gaussian"),
    "ratio": (through(lambda z: (z + 1) / normal("b", 100)), "'b' passes through div"),
    "sort": (through(jnp.sort), "'theta' passes through sort"),
    "custom_jvp": (through(lying), "'theta' passes through integer_pow"),
    "callback": (through(callback), "calls pure_callback"),
    "apply": (through(lambda z: z.at[np.array([8])].apply(jnp.sin)), "through scatter-apply"),
    "narrow_domain": (
        drawn_from(lambda: affine(AffineTransform(TABLE, 1.0, dist.constraints.positive))),
        "'theta' is TransformedDistribution",
    ),
    "patched": (drawn_from(patched), "'theta' is Normal, not Gaussian"),
    "own_attribute": (own_attribute, "'theta' sets the prior of site 'noise'"),
    "set_twice": (through(lambda z: z.at[np.zeros(2, int)].set(z[1:3])), "writes twice"),
    "scan": (with_scan, "scan"),
    "hidden_site": (hidden_site, "random numbers"),
    "scale": (handlers.scale(plain, 2.0), "'mu' is under a scale handler"),
    "mask": (masked_rows, "'reward' is masked"),
    "flat_prior": (drawn_from(lambda: dist.Normal(TABLE).mask(False)), "'theta' is masked"),
    "factor": (followed_by(lambda a, r: numpyro.factor("f", -(normal("b") ** 4))), "'f' is a sec"),
    "row_factor": (followed_by(lambda a, r: numpyro.factor("f", r.sum())), "'f' is a second"),
    "twice": (
        followed_by(lambda a, r: numpyro.sample("again", dist.Normal(normal("b")), obs=r)),
        "'again' is a second observed site",
    ),
    "condition": (handlers.condition(plain, {"mu": 1.0}), "'mu' is a second observed site"),
    "substitute": (handlers.substitute(plain, {"mu": 1.0}), "'mu' is substituted"),
    "param": (through(lambda z: z * numpyro.param("w", 1.0)), "'w' uses numpyro.param"),
    "bare_reparam": (handlers.reparam(plain, {"theta": LocScaleReparam()}), "numpyro.param"),
    "truncated": (drawn_from(lambda: dist.TruncatedNormal(TABLE, low=-99)), "'theta' is .*Trunc"),
    "folded": (drawn_from(lambda: dist.FoldedDistribution(dist.Normal(TABLE))), "is Folded"),
    "log_normal": (drawn_from(lambda: dist.LogNormal(TABLE)), "'theta' is LogNormal"),
    "subclass": (drawn_from(lambda: Impostor(TABLE)), "'theta' is Impostor, not Gaussian"),
    "logistic": (drawn_from(lambda: dist.Logistic(TABLE)), "'theta' is Logistic"),
    "late_offset": (late_offset, "'tau' is HalfCauchy.*moves the mean"),
    "swapped_by_a_scale": (swapped_by_a_scale, "latent condition"),
    "noise_from_the_mean": (noise_from_the_mean, "'theta' sets the reward's noise"),
    "scale_prior_from_a_node": (scale_prior_from_a_node, "'theta' sets the prior of site 'noise'"),
    "signed_scale": (through(lambda z: z + normal("b", 0, normal("s", 9))), "'b' is negative for"),
    "noise_from_the_reward": (
        lambda action, reward: observe(leaves()[action], reward, 1 + reward**2),
        "depend on the reward",
    ),
    "clipped_reward": (
        lambda action, reward: observe(leaves()[action], jnp.clip(reward, -99, 99)),
        "not proved to be the reward itself",
    ),
    "noise_from_trials": (
        lambda action, reward, trials: observe(leaves()[action], reward, trials**-0.5),
        "depend on trials",
    ),
    "row_covariance": (row_covariance, "treats each row on its own"),
    "tiny_row_count": (tiny_row_count, "change with the number of rows"),
    "python_loop": (python_loop, "treats each row on its own"),
    "reversed_twice": (
        lambda action, reward: observe(leaves()[action[::-1]][::-1], reward),
        "cannot prove that (rev|flip) treats each row",
    ),
}


@pytest.mark.parametrize("name", GENERAL)
def test_general_models_say_what_stood_in_the_way(name):
    model, reason = GENERAL[name]
    structure = analyse(model, K, None)
    assert (structure.verdict, structure.tree) == (Verdict.GENERAL, None)
    assert re.search(reason, structure.obstacle), structure.obstacle


def crossed(action, reward):
    rows, columns = normal("row", shape=(4,)), normal("column", 0, 1e-12, (3,))
    observe(rows[action // 3] + columns[action % 3], reward)


def group_covariate(action, reward):
    group = normal("group", normal("a") + normal("b") * TABLE[:G])
    observe(group[GROUP][action], reward)


KERNEL = np.exp(-(np.abs(TABLE[:, None] - TABLE) ** 1.5))
NOT_A_TREE = {
    "crossed": (crossed, "sites 'column', 'row' are crossed"),
    "group_covariate": (group_covariate, "'b' has different coefficients"),
    "covariate_first": (
        lambda action, reward: observe((normal("b") * TABLE + normal("a"))[action], reward),
        "'b' has different",
    ),
    "zero_sum": (drawn_from(lambda: dist.ZeroSumNormal(1.0, (K,))), "'theta' has different"),
    "minus_the_mean": (through(lambda z: z - z.mean()), "'theta' has different"),
    "process": (drawn_from(lambda: dist.MultivariateNormal(0, KERNEL)), "'theta' has different"),
    "nearly": (
        through(lambda z: z + normal("a") + normal("b") * (1 + 1e-8 * TABLE)),
        "'b' has different",
    ),
}


@pytest.mark.parametrize("name", NOT_A_TREE)
def test_gaussian_models_that_are_not_trees(name):
    model, reason = NOT_A_TREE[name]
    structure = analyse(model, K, None)
    assert (structure.verdict, structure.tree) == (Verdict.NOT_A_TREE, None)
    assert structure.reward.family is NORMAL
    assert re.search(reason, structure.not_a_tree), structure.not_a_tree
    if name != "crossed":  # whose scale of 1e-12 is too much for the dense oracle
        data, prior = rows(), pb.compile(model, actions=K)
        found = prior.condition(data[0], data[2]).log_evidence()
        if name == "zero_sum":  # which has no density for the dense oracle to take
            covariance = (np.eye(K) - 1 / K)[np.ix_(data[0], data[0])] + np.eye(len(data[0]))
            wanted = stats.multivariate_normal(cov=covariance).logpdf(data[2])
        else:
            wanted = dense_evidence(model, *data)
        assert found == pytest.approx(wanted, rel=1e-9)


CONTEXTUAL = {
    "index": (lambda a, x: normal("t", shape=(K, 2))[a, (x[:, 0] > 9) * 1], "name a category"),
    "mixed": (lambda a, x: leaves()[a] * jnp.maximum(x[:, 0] * a, 1), "numbers alone"),
    "squared": (lambda a, x: leaves()[a] * (m := x[:, 0] + a) * m, "numbers alone"),
    "centres": (lambda a, x: normal("b") * (x[:, 0] - a), "'b' has different"),
    "one_each": (lambda a, x: normal("b") * jnp.where(a < 3, x[:, 0], x[:, 1]), "'b' has differ"),
    "far_apart": (
        lambda a, x: normal("b") * jnp.where(a < 3, jnp.minimum(x[:, 0], 1e6), x[:, 0]),
        "'b' has different",
    ),
}


@pytest.mark.parametrize("name", CONTEXTUAL)
def test_features_that_differ_by_action_are_not_a_tree(name):
    mean, reason = CONTEXTUAL[name]

    def model(action, context, reward):
        observe(mean(action, context), reward)

    structure = analyse(model, K, 2)
    is_linear = "'b'" in reason
    assert structure.verdict is (Verdict.NOT_A_TREE if is_linear else Verdict.GENERAL)
    assert re.search(reason, structure.not_a_tree or structure.obstacle)
    if is_linear:
        action, context, reward = rows(p=2)
        found = pb.compile(model, actions=K, context_dim=2).condition(action, reward, context)
        wanted = dense_evidence(model, action, context, reward)
        assert found.log_evidence() == pytest.approx(wanted, rel=1e-9)


def test_the_cross_check_stops_a_wrong_tree(monkeypatch):
    find = tree.loadings
    monkeypatch.setattr(tree, "loadings", lambda *given: [1.01 * w for w in find(*given)])
    structure = analyse(plain, K, None)
    assert structure.verdict is Verdict.GENERAL
    assert "does not reproduce the loc" in structure.obstacle


def test_a_truncated_reward_is_blamed_and_not_its_noise():
    def model(action, reward):
        fn = dist.TruncatedNormal(leaves()[action], numpyro.sample("s", dist.HalfNormal()), low=0)
        numpyro.sample("reward", fn, obs=reward)

    structure = analyse(model, K, None)
    assert (structure.verdict, structure.tree) == (Verdict.GENERAL, None)
    assert "Truncated" in structure.obstacle
