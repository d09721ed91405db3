"""Gaussian models that read categories: NumPyro's own density agrees, and no trap is exact."""

import re
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import pgm_bandits as pb
from pgm_bandits.compiler import terms
from pgm_bandits.modelling.structure import Verdict
from tests.compiler.oracle import GROUP, G, K, analyse, dense_evidence, leaves, normal, observe

FIELDS = {"slot": ["top", "side", "foot"], "country": ["de", "fr", "it", None], "age": float}
PRICE = np.linspace(-1, 2, K)
OTHER_GROUP = (GROUP + np.arange(K)) % G


def log(n=60):
    """Actions, the context as the model gets it, the same as a user gives it, and rewards."""
    rng = np.random.default_rng(0)
    codes = {"slot": rng.integers(3, size=n), "country": rng.integers(4, size=n)}
    named = {name: [FIELDS[name][code] for code in codes[name]] for name in codes}
    age = {"age": rng.normal(size=n)}
    return rng.integers(K, size=n), codes | age, named | age, rng.normal(size=n)


def model_of(mean, noise=lambda a, c: 1.0):
    def model(action, context, reward=None):
        observe(mean(action, context), reward, noise(action, context))

    return model


def slots():
    return normal("b", shape=(3,))


def twice(a, c):
    b = normal("b", shape=(4,))
    return b[c["slot"]] - b[c["country"]] + b[a % 4]


def two_categories(a, c):
    group = normal("group", shape=(G,))
    return (group[GROUP] + group[OTHER_GROUP])[a] / 2 + c["age"]


GAUSSIAN = {
    "lookup": lambda a, c: leaves()[a] + slots()[c["slot"]],
    "by_group": lambda a, c: normal("g", shape=(G, 4))[jnp.array(GROUP)[a], c["country"]],
    "two_fields": lambda a, c: leaves()[a] + normal("g", shape=(3, 4))[c["slot"], c["country"]],
    "flattened": lambda a, c: normal("g", shape=(12,))[4 * c["slot"] + c["country"]],
    "features": lambda a, c: leaves()[a] + normal("b") * jnp.array(PRICE)[a] * c["age"],
    "slope_by_level": lambda a, c: leaves()[a] + slots()[c["slot"]] * c["age"],
    "curved_slope": lambda a, c: slots()[c["slot"]] * jnp.tanh(c["age"]),
    "one_hot": lambda a, c: leaves()[a] + jax.nn.one_hot(c["slot"], 3) @ slots(),
    "switch": lambda a, c: jnp.where(c["country"] == 1, leaves()[a], normal("b")),
    "discount": lambda a, c: leaves()[a] / (1 + c["slot"]),
    "code_as_number": lambda a, c: leaves()[a] + normal("b") * c["slot"] ** 2,
    "level_means": lambda a, c: leaves()[a] + normal("b", jnp.array([1.0, 0, -2]))[c["slot"]],
    "known_shift": lambda a, c: leaves()[a] + jnp.array([0.5, 0, -1, 9])[c["country"]],
    "one_pair": lambda a, c: leaves()[a] + normal("b") * ((a == 7) & (c["country"] == 2)),
    "shifted_by_action": lambda a, c: slots()[(c["slot"] + a) % 3],
    "cumulative": lambda a, c: leaves()[a] + jnp.cumsum(slots())[c["slot"]],
    "one_site_twice": twice,
    "two_categories": two_categories,
}


def assert_exact(model):
    action, codes, named, reward = log()
    posterior = pb.compile(model, actions=K, context=FIELDS).condition(action, reward, named)
    assert posterior.method == "exact", posterior.explain()
    wanted = dense_evidence(model, action, codes, reward)
    assert posterior.log_evidence() == pytest.approx(wanted, rel=1e-9)


@pytest.mark.parametrize("name", GAUSSIAN)
def test_any_gaussian_graph_is_exact(name):
    assert_exact(model_of(GAUSSIAN[name]))


def test_a_known_noise_may_differ_by_level():
    assert_exact(model_of(GAUSSIAN["lookup"], lambda a, c: jnp.array([1.0, 2, 3])[c["slot"]]))


def test_effects_that_sum_to_zero():
    def mean(a, c):
        return numpyro.sample("b", dist.ZeroSumNormal(2.0, (3,)))[c["slot"]]

    action, codes, named, reward = log()
    found = pb.compile(model_of(mean), actions=K, context=FIELDS).condition(action, reward, named)
    covariance = 4 * ((codes["slot"][:, None] == codes["slot"]) - 1 / 3) + np.eye(len(action))
    wanted = stats.multivariate_normal(cov=covariance).logpdf(reward)
    assert found.log_evidence() == pytest.approx(wanted)


def test_a_tree_stays_a_tree_and_explain_names_what_is_not():
    tree = analyse(model_of(lambda a, c: leaves()[a] * c["age"]), K, FIELDS)
    assert tree.verdict is Verdict.EXACT
    text = pb.compile(model_of(GAUSSIAN["lookup"]), actions=K, context=FIELDS).explain()
    assert "The effect of site 'b' differs by the context's 'slot'" in " ".join(text.split())


def bent_for_one_level(a, c):
    theta = leaves()[a]
    return jnp.where(c["country"] == 2, jnp.abs(theta), theta)


def bent_for_one_pair(a, c):
    theta = leaves()[a]
    return theta + theta**2 * ((a == 5) & (c["slot"] == 1))


TRAPS = {
    "bent_for_one_level": (bent_for_one_level, "abs"),
    "bent_for_one_pair": (bent_for_one_pair, "integer_pow|square"),
    "product": (lambda a, c: leaves()[a] * slots()[c["slot"]], "Gaussian|multiplie"),
    "latent_index": (lambda a, c: slots()[(leaves()[a] > 99) * c["slot"]], "gt"),
    "binned_number": (lambda a, c: slots()[c["slot"] * (c["age"] > 99)], "name a category"),
    "level_as_power": (lambda a, c: leaves()[a] ** (1 + (c["country"] == 2)), "pow"),
    "previous_row": (lambda a, c: slots()[jnp.roll(c["slot"], 1)], "row"),
    "share_of_the_batch": (lambda a, c: normal("b") * (c["slot"] - c["slot"].mean()), "row"),
    "skewed_levels": (
        lambda a, c: numpyro.sample("b", dist.Gumbel(jnp.zeros(3)))[c["slot"]],
        "Gumbel",
    ),
}


@pytest.mark.parametrize("name", TRAPS)
def test_traps_are_refused_or_fall_back(name):
    mean, reason = TRAPS[name]
    try:
        structure = analyse(model_of(mean), K, FIELDS)
    except pb.ModelError as error:
        assert reason == "row" and "row" in str(error)
    else:
        assert (structure.verdict, structure.latent) == (Verdict.GENERAL, None)
        assert re.search(reason, structure.obstacle), structure.obstacle


@pytest.mark.parametrize(
    "mean",
    [
        lambda a, c: slots()[c["country"]],
        lambda a, c: normal("g", shape=(K + 1,))[a + c["slot"]],
        lambda a, c: leaves()[a] + jnp.array([1.0, 2, 3])[c["country"]],
    ],
    ids=["short", "short_for_one_pair", "short_constants"],
)
def test_a_table_too_short_for_the_levels_is_an_error(mean):
    """JAX would clamp the index in silence, and two levels would share an effect."""
    with pytest.raises(pb.ModelError, match=r"index|range"):
        analyse(model_of(mean), K, FIELDS)


def test_the_cross_check_stops_wrong_terms(monkeypatch):
    find = terms.loadings
    monkeypatch.setattr(terms, "loadings", lambda *given: [1.01 * w for w in find(*given)])
    structure = analyse(model_of(GAUSSIAN["lookup"]), K, FIELDS)
    assert structure.verdict is Verdict.GENERAL and "does not reproduce" in structure.obstacle


def test_compiling_never_crosses_the_actions_with_all_the_levels():
    n, fields = 20_000, {name: range(1000) for name in "xyz"}

    def mean(a, c):
        return normal("item", shape=(n,))[a] + sum(normal(f, shape=(1000,))[c[f]] for f in "xyz")

    tracemalloc.start()
    structure = analyse(model_of(mean), n, fields)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(structure.latent.loading) == n + 3000 and peak < 4 * n * 1000


def test_a_factor_that_would_fill_in_is_refused_before_it_is_built():
    n, rng = 30_000, np.random.default_rng(0)

    def mean(a, c):
        return normal("item", shape=(n,))[a] + normal("user", shape=(n,))[c["user"]]

    prior = pb.compile(model_of(mean), actions=n, context={"user": range(n)})
    action, user = rng.integers(n, size=(2, 10 * n))
    with pytest.raises(ValueError, match=r"would fill in to .* pool its rare levels"):
        prior.condition(action, np.zeros(10 * n), {"user": user})
