"""Breaches of the contract raise, under every verdict, with the cause and the fix."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.contrib.control_flow import scan

from pgm_bandits.base.errors import ModelError
from pgm_bandits.compiler.contract import distributions
from pgm_bandits.modelling.structure import Verdict
from tests.compiler.oracle import GROUP, G, K, analyse, normal, observe


def gaussian(loc=0.0, scale=1.0, size=K):
    return normal("theta", loc, scale, (size,))


def general(loc=0.0, scale=1.0, size=K):
    theta = numpyro.sample("theta", dist.StudentT(4, loc, scale).expand([size]))
    numpyro.factor("penalty", -jnp.abs(theta).sum())
    return theta


def concrete_only(reward):
    try:
        return float(jnp.mean(reward))
    except jax.errors.ConcretizationTypeError:
        return 0.0


COUNTER = itertools.count(1)
MISSING = np.where(np.arange(K) == 5, np.nan, 1.0)

# Each takes a prior, the action and the reward, and gives the reward's mean.
BREACHES = {
    "short_table": (lambda prior, a, r: prior(size=K - 1)[a], "out of range: it reaches 11"),
    "take": (lambda prior, a, r: jnp.take(prior(size=K - 1), a), "out of range"),
    "one_hot": (lambda prior, a, r: jax.nn.one_hot(a, 5) @ prior(size=5), "one_hot with 5"),
    "one_based": (lambda prior, a, r: prior(size=G)[GROUP + 1][a], "index arrays, which count"),
    "scalar_index": (lambda prior, a, r: prior()[a] + normal("b", shape=(3,))[7], "reaches 7"),
    "short_map": (lambda prior, a, r: prior()[jnp.asarray(GROUP[:-1])[a]], "out of range"),
    "dropped": (lambda prior, a, r: prior().at[np.array([K])].set(0.0)[a], "out of range"),
    "numpy_table": (lambda prior, a, r: prior()[GROUP[a]], r"jnp.asarray\(table\)\[action\]"),
    "unique": (lambda prior, a, r: prior(size=len(np.unique(a)))[a], "number of actions as a con"),
    "jnp_unique": (lambda prior, a, r: prior(size=len(jnp.unique(a)))[a], "number of actions as"),
    "python_if": (lambda prior, a, r: prior()[a] if a[0] else 0.0, "Use jnp.where"),
    "data_mean": (lambda prior, a, r: prior(r.mean())[a], r"'theta' depends on the data \(reward"),
    "counts": (lambda prior, a, r: prior(0, 1.0 + jnp.bincount(a, length=K))[a], r"data \(action"),
    "row_count": (lambda prior, a, r: prior(0, len(a))[a], "'theta' depends on the number of rows"),
    "large_batch": (lambda prior, a, r: prior(0, 1 + (len(a) > 999))[a], "number of rows"),
    "single_row": (lambda prior, a, r: prior(0, 1 + (len(a) == 1))[a], "number of rows"),
    "large_mean": (lambda prior, a, r: prior()[a] + (len(a) > 999), "depend on each other"),
    "per_row": (lambda prior, a, r: prior(size=len(a)), "no latent site may have a value per row"),
    "centred": (lambda prior, a, r: (m := prior()[a]) - m.mean(), "depend on each other"),
    "decay": (lambda prior, a, r: prior()[a] * 0.9 ** jnp.arange(len(a)), "depend on each other"),
    "lag": (lambda prior, a, r: prior()[a] + jnp.roll(r, 1), "depend on each other"),
    "column": (lambda prior, a, r: prior()[a][:, None], r"shape \(n, 1\) has met"),
    "not_indexed": (lambda prior, a, r: prior(), "one entry per row"),
    "impure": (lambda prior, a, r: prior(next(COUNTER))[a], "not pure: site 'theta'"),
    "impure_mean": (lambda prior, a, r: prior()[a] + next(COUNTER), "not pure: site 'reward'"),
    "key": (lambda prior, a, r: prior()[a] + jax.random.normal(numpyro.prng_key()), "not pure"),
    "try_except": (lambda prior, a, r: prior(concrete_only(r))[a], "data are concrete"),
    "none": (lambda prior, a, r: prior(0, 1 + (r is None))[a], "changes when reward is None"),
    "negative": (lambda prior, a, r: prior(0, -1.0)[a], "'theta'.* (negative|invalid) scale"),
    "nan_loc": (lambda prior, a, r: prior(MISSING)[a], "'theta'.* (NaN|invalid loc)"),
    "nan_offset": (lambda prior, a, r: prior()[a] + jnp.asarray(MISSING)[a], "'reward' .* NaN"),
    "flat": (lambda prior, a, r: prior(0, np.inf)[a], "'theta' .* infinite mean or scale"),
    "series": (lambda prior, a, r: prior()[pd.Series(GROUP)][a], r"np.asarray\(index\)"),
    "list": (lambda prior, a, r: prior()[list(GROUP)][a], r"np.asarray\(index\)"),
    "float_index": (lambda prior, a, r: prior()[a / 2], r"index.astype\(int\)"),
    "same_name": (lambda prior, a, r: prior()[a] + normal("theta"), "Two sites are named 'theta'"),
}


# One of each kind, to show that no check depends on the verdict.
ALSO_GENERAL = "short_table data_mean large_batch centred impure try_except none negative"


@pytest.mark.parametrize(
    ("name", "prior"),
    [(name, gaussian) for name in BREACHES] + [(name, general) for name in ALSO_GENERAL.split()],
)
def test_breaches(name, prior):
    mean, reason = BREACHES[name]
    with pytest.raises(ModelError, match=reason):
        analyse(lambda action, reward: observe(mean(prior, action, reward), reward), K, None)


def discrete(action, reward):
    observe(gaussian()[action] * numpyro.sample("on", dist.Bernoulli(0.5)), reward)


def subsampled(action, reward):
    theta = gaussian()
    with numpyro.plate("rows", len(action), subsample_size=1) as picked:
        observe(theta[action[picked]], reward[picked])


def autoregressive(action, reward):
    theta = gaussian()

    def step(last, row):
        return numpyro.sample("reward", dist.Normal(theta[row[0]] + last), obs=row[1]), None

    scan(step, 0.0, (action, reward))


def scan_with_a_bad_index(action, reward):
    _, walk = scan(lambda x, _: (normal("x", x),) * 2, 0.0, None, length=K - 1)
    observe(walk[action], reward)


def imputed(action, reward):
    numpyro.sample("y", dist.Normal(gaussian()[action]), obs=reward, obs_mask=reward > 0)


def indefinite(action, reward):
    fn = dist.MultivariateNormal(0.0, np.array([[1.0, 2], [2, 1]]))
    observe(numpyro.sample("theta", fn)[action % 2], reward)


def inside_jit(action, reward):
    observe(jax.jit(lambda: gaussian())()[action], reward)


def site_per_row(action, reward):
    theta = gaussian()
    for i in range(len(action)):
        numpyro.sample(f"reward{i}", dist.Normal(theta[action[i]]), obs=reward[i])


def in_the_actions_plate(action, reward):
    with numpyro.plate("actions", K):
        observe(normal("theta")[action], reward)


def noisy(noise):
    return lambda action, reward: observe(gaussian()[action], reward, noise(action))


MODELS = {
    "no_obs": (lambda action, reward: observe(gaussian()[action], None), "no observed reward"),
    "no_click": (
        lambda action, reward: numpyro.sample("y", dist.Bernoulli(logits=gaussian()[action])),
        "pass obs=reward",
    ),
    "factor_only": (
        lambda action, reward: numpyro.factor("f", -((gaussian()[action] - reward) ** 2)),
        "no observed reward",
    ),
    "log": (lambda action, reward: observe(gaussian()[action], jnp.log(reward)), "a function of"),
    "zero_noise": (noisy(lambda a: 0.0), "noise scale of zero"),
    "one_zero_noise": (noisy(lambda a: jnp.abs(a - 8.0)), "noise scale of zero"),
    "negative_noise": (noisy(lambda a: -numpyro.sample("s", dist.HalfNormal())), "negative scale"),
    "bad_parameter": (noisy(lambda a: numpyro.sample("s", dist.Gamma(-1.0))), "'s'.*concentration"),
    "indefinite": (indefinite, "not positive definite"),
    "discrete": (discrete, "'on' is a discrete latent.*Sum it out"),
    "subsampled": (subsampled, "Remove subsample_size"),
    "autoregressive": (autoregressive, "depend on each other"),
    "scan_with_a_bad_index": (scan_with_a_bad_index, "out of range"),
    "imputed": (imputed, "'y_unobserved' depends on the data"),
    "inside_jit": (inside_jit, "outside jax.jit"),
    "site_per_row": (site_per_row, "Replace the loop by one site"),
    "in_the_actions_plate": (in_the_actions_plate, "Put the reward outside"),
    "typo": (lambda action, reward: gaussian().nothing, "raised AttributeError.*nothing"),
    "needs_context": (lambda action, context, reward: context[:, 0], "as context_dim="),
    "not_callable": ("model", "must be a NumPyro function"),
}


@pytest.mark.parametrize("name", MODELS)
def test_models_that_no_engine_could_serve(name):
    model, reason = MODELS[name]
    with pytest.raises(ModelError, match=reason):
        analyse(model, K, None)


@pytest.mark.parametrize(
    ("mean", "reason"),
    [
        (lambda a, x: gaussian()[a], "context_dim is 2, but .* ignores the context"),
        (lambda a, x: gaussian()[a] * x[:, 2], "out of (range|bounds)"),
        (lambda a, x: gaussian()[a] * (x - x.mean(0))[:, 0], "depend on each other"),
        (lambda a, x: gaussian(0, x.std())[a], r"depends on the data \(context"),
        (lambda a, x: gaussian()[a] + jnp.tanh(jnp.asarray(MISSING)[a] * x[:, 0]), "is NaN"),
        (lambda a, x: x @ gaussian(size=3), r"context of shape \(n, 2\)"),
    ],
)
def test_breaches_with_a_context(mean, reason):
    with pytest.raises(ModelError, match=reason):
        analyse(lambda action, context, reward: observe(mean(action, context), reward), K, 2)


def test_another_signature_is_shown_its_wrapper():
    def radon(county, floor, y=None): ...

    with pytest.raises(ModelError) as raised:
        analyse(radon, K, None)
    assert str(raised.value).endswith(
        "    def wrapped(action, context=None, reward=None):\n"
        "        radon(county=..., floor=..., y=...)"
    )


def test_a_negative_index_warns_only_if_it_counts():
    parent = GROUP - 1

    def model(mask):
        def run(action, reward):
            above = jnp.where(mask, normal("group", shape=(G,))[parent], 0.0)
            observe(normal("theta", above)[action], reward)

        return run

    with pytest.warns(UserWarning, match="negative entries") as caught:
        assert analyse(model(True), K, None).verdict is Verdict.EXACT
        analyse(model(parent >= 0), K, None)
    assert len(caught) == 1


def test_a_bug_of_ours_is_not_blamed_on_the_model(monkeypatch):
    monkeypatch.setattr(distributions, "from_noise", None)
    with pytest.raises(TypeError, match="not callable"):
        analyse(noisy(lambda a: 1.0), K, None)


@pytest.mark.parametrize(
    "mean",
    [
        lambda a, size: jax.nn.one_hot(a, size) @ gaussian(size=size),
        lambda a, size: gaussian(size=size).cumsum()[a],
        lambda a, size: ((z := gaussian(size=size)) - z.mean())[a],
    ],
)
def test_quadratic_spellings_are_refused_before_they_are_tried(mean):
    size = 100_000
    with pytest.raises(ModelError, match=r"too large as written.*[Ii]ndex"):
        analyse(lambda action, reward: observe(mean(action, size), reward), size, None)
