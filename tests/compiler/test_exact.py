"""Every spelling of a Gaussian tree gives the same prior, and NumPyro's own density agrees."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.distributions.transforms import AffineTransform
from numpyro.infer.reparam import LocScaleReparam, TransformReparam

from pgm_bandits.modelling.structure import PlainDesign, Verdict
from tests.compiler.oracle import (
    DEPARTMENT,
    GROUP,
    D,
    G,
    K,
    analyse,
    dense_evidence,
    leaves,
    moments,
    normal,
    observe,
    reference_covariance,
    rows,
    tree_evidence,
)

PRICE = np.array([1.5, -2.0, 0.5, 3.0, 1.0, 0.7, -0.1, 4.0, 2.0, 1.1, 0.9, 6.0])
COV = np.array([[1.0, 0.6], [0.6, 2.0]])


def exact(model, p=None, n_actions=K):
    structure = analyse(model, n_actions, p)
    assert (structure.verdict, structure.obstacle) == (Verdict.EXACT, None)
    return structure


def plates():
    mu = normal("mu", 0.3, 1.5)
    with numpyro.plate("departments", D):
        department = normal("department", mu, 0.8)
    with numpyro.plate("groups", G):
        group = normal("group", department[DEPARTMENT], 0.6)
    with numpyro.plate("actions", K):
        return normal("theta", jnp.take(group, GROUP), 0.4)


def events():
    mu = numpyro.sample("mu", dist.Normal(0.3, 1.5).expand([1]).to_event())
    department = numpyro.sample("department", dist.Normal(mu[0], 0.8), sample_shape=(D,))
    group = numpyro.sample("group", dist.Normal(department[DEPARTMENT], 0.6).to_event(1))
    return numpyro.sample("theta", dist.Normal(group[GROUP], np.full(K, 0.4)).to_event(1))


def loops():
    mu = normal("mu", 0.3, 1.5)
    departments = [normal(f"department{i}", mu, 0.8) for i in range(D)]
    groups = [normal(f"group{i}", departments[j], 0.6) for i, j in enumerate(DEPARTMENT)]
    return jnp.stack([normal(f"theta{i}", groups[j], 0.4) for i, j in enumerate(GROUP)])


def unpacking():
    first, second = normal("department", normal("mu", 0.3, 1.5), 0.8, (D,))
    group = normal("group", jnp.array([first, first, second, second, second]), 0.6)
    parts = jnp.split(group, [2])
    return normal("theta", jnp.repeat(jnp.concatenate(parts), np.bincount(GROUP)), 0.4)


def by_hand():
    department = 0.3 + 1.5 * normal("mu") + 0.8 * normal("department", shape=(D,))
    group = numpyro.deterministic("groups", department[DEPARTMENT] - 0.6 * normal("g", shape=(G,)))
    numpyro.deterministic("unused", jnp.tanh(group))
    return group[GROUP] + normal("z", shape=(K,)) / 2.5


def additive():
    effects = normal("department", 0, 0.8, (D,))[DEPARTMENT[GROUP]] + normal("a", 0, 0.4, (K,))
    return normal("mu", 0.3, 1.5) + effects + normal("group", 0, 0.6, (G,))[GROUP]


def reparameterised(centred):
    config = {name: LocScaleReparam(centred) for name in ("mu", "department", "group", "theta")}
    return handlers.reparam(leaves, config)


def transformed():
    def shifted(name, loc, scale):
        base = dist.Normal(jnp.zeros(jnp.shape(loc)), 1.0)
        return numpyro.sample(name, dist.TransformedDistribution(base, AffineTransform(loc, scale)))

    department = shifted("department", jnp.full(D, shifted("mu", 0.3, 1.5)), 0.8)
    with handlers.reparam(config={"group": TransformReparam()}):
        return shifted("theta", shifted("group", department[DEPARTMENT], 0.6)[GROUP], 0.4)


def one_array():
    nodes = jnp.zeros(1 + D + G + K).at[0].set(normal("mu", 0.3, 1.5))
    nodes = nodes.at[1:3].set(normal("department", nodes[0], 0.8, (D,)))
    nodes = nodes.at[np.arange(3, 8)].set(normal("group", nodes[1 + DEPARTMENT], 0.6))
    return nodes.at[8:].add(normal("theta", nodes[3 + GROUP], 0.4))[-K:]


def indicator_matrices():
    department = normal("department", normal("mu", 0.3, 1.5), 0.8, (D,))
    group = normal("group", jax.nn.one_hot(DEPARTMENT, D) @ department, 0.6)
    return normal("theta", jnp.einsum("g,kg->k", group, np.eye(G)[GROUP]), 0.4)


def padded_and_wrapped():
    @jax.jit
    def shuffled(x):
        return jnp.flip(jnp.pad(jnp.roll(x, 3), (1, 2))[1:-2])

    return jax.lax.stop_gradient(jnp.roll(shuffled(leaves())[::-1], -3)).astype(jnp.float32)


SPELLINGS = [
    leaves,
    plates,
    events,
    loops,
    unpacking,
    by_hand,
    additive,
    reparameterised(0),
    reparameterised(0.5),
    transformed,
    one_array,
    indicator_matrices,
    padded_and_wrapped,
]


def assert_is_reference(tree):
    mean, covariance = moments(tree, np.arange(K), np.zeros((K, 0)))
    np.testing.assert_allclose(mean, 0.3, rtol=1e-7)
    np.testing.assert_allclose(covariance, reference_covariance(), rtol=1e-13)
    np.testing.assert_array_equal(tree.parent, [-1, 0, 0, *(1 + DEPARTMENT), *(3 + GROUP)])
    np.testing.assert_array_equal(tree.leaf, 8 + np.arange(K))
    assert tree.parent.dtype == tree.leaf.dtype == tree.column_node.dtype == np.int32
    assert tree.gain.shape == tree.design.action_noise.shape == (1,)
    assert tree.design.offset_map.shape == tree.design.feature_map.shape == (1, 1)


@pytest.mark.parametrize("prior", SPELLINGS)
def test_spellings_of_the_prior(prior):
    assert_is_reference(exact(lambda action, reward: observe(prior()[action], reward)).tree)


LOOKUPS = {
    "take": lambda theta, action: jnp.take(theta, action),
    "vmap": lambda theta, action: jax.vmap(lambda a: theta[a])(action),
    "one_hot": lambda theta, action: jax.nn.one_hot(action, K) @ theta,
    "mask_and_sum": lambda theta, action: ((action[:, None] == jnp.arange(K)) * theta).sum(1),
    "tiled": lambda theta, a: jnp.tile(theta, (len(a), 1))[jnp.arange(len(a)), a],
    "numpy_ones": lambda theta, a: (np.ones((len(a), 1)) * theta)[np.arange(len(a)), a],
    "two_tables": lambda theta, a: jnp.where(a < 5, theta[:5][a], theta[5:][a - 5]),
    "divmod": lambda theta, action: theta.reshape(4, 3)[action // 3, action % 3],
}


@pytest.mark.parametrize("name", LOOKUPS)
@pytest.mark.filterwarnings("error")
def test_spellings_of_the_lookup(name):
    def model(action, reward):
        mean = LOOKUPS[name](leaves(), action)
        with numpyro.plate("rows", len(action)):
            observe(mean, reward)

    assert_is_reference(exact(model).tree)


def vectors():
    def node(name, loc, scale):
        return numpyro.sample(name, dist.MultivariateNormal(loc, scale * COV))

    with numpyro.plate("groups", G):
        group = numpyro.sample(
            "group", dist.MultivariateNormal(node("mu", np.array([1.0, -1]), 2), None, COV)
        )
    return node("theta", group[GROUP], 0.3)


def nested_plates(action, context, reward):
    mu = normal("mu")
    with numpyro.plate("groups", 4, dim=-2):
        group = normal("group", mu, 0.5)
        with numpyro.plate("items", 3, dim=-1):
            theta = normal("theta", group, 0.2)
    observe(theta.ravel()[action], reward)


def per_edge(action, context, reward):
    group = normal("group", PRICE[:G] * normal("mu", 1.0), 0.6)
    observe(normal("theta", PRICE[::-1] * group[GROUP] + PRICE, 0.4)[action], reward)


def column_rows(action, context, reward):
    fn = dist.Normal(leaves()[action][:, None], 0.5).to_event(2)
    numpyro.sample("y", fn, obs=None if reward is None else reward[:, None])


def row_model(mean, noise=lambda action, context: 1.0):
    def model(action, context, reward):
        observe(mean(action, context), reward, noise(action, context))

    return model


def scores(pick):
    return row_model(lambda a, x: pick(x @ vectors().T, a))


def at(table, action):
    return jnp.asarray(table)[action]


def walk(a, x):
    return numpyro.sample("walk", dist.GaussianRandomWalk(0.5, K))[a]


def interactions(a, x):
    return leaves()[a] * x[:, 0] * x[:, 1] + normal("b") / (1 + x[:, 1] ** 2) + normal("c")


def level_by_level(a, x):
    effects = normal("group", shape=(G, 2))[at(GROUP, a)], normal("item", shape=(K, 2))[a]
    return sum((effect * jnp.tanh(x)).sum(-1) for effect in effects)


def intercept_column(a, x):
    design = jnp.concatenate([jnp.ones((len(a), 1)), (x - 50) / np.array([2, 4])], axis=1)
    return jnp.einsum("nd,nd->n", design, normal("theta", normal("mu", 1, 1, (3,)), 1, (K, 3))[a])


def interpolated(a, x):
    curve = jnp.interp(x[:, 0], np.array([-1.0, 0, 2]), np.array([1.0, 3, 2]))
    return leaves()[a] * curve + normal("b") * jnp.polyval(PRICE[:3], x[:, 1])


def looked_up(a, x):
    kind = jnp.clip(x.at[:, 0].add(1.0)[:, 0].astype(int), 0, 2)
    return leaves()[a] * at(PRICE, kind) + normal("b") * jnp.sqrt(x[:, 1] + 9)


# name: (model, context_dim, d, whether the design is plain)
MODELS = {
    "nested_plates": (nested_plates, None, 1, True),
    "per_edge": (per_edge, None, 1, True),
    "column_rows": (column_rows, None, 1, True),
    "price": (row_model(lambda a, x: at(PRICE, a) * leaves()[a]), None, 1, True),
    "a_zero_price": (row_model(lambda a, x: a * leaves()[a]), None, 1, True),
    "forest": (row_model(lambda a, x: normal("g", shape=(G,))[at(GROUP, a)]), None, 1, True),
    "walk": (row_model(walk), None, 1, True),
    "cumsum": (row_model(lambda a, x: normal("z", 1, 1, (K,)).cumsum()[a]), None, 1, True),
    "action_noise": (row_model(lambda a, x: leaves()[a], lambda a, x: 1 + a / 3), None, 1, True),
    "vectors": (row_model(lambda a, x: (vectors()[a] * x).sum(-1)), 2, 2, True),
    "scores": (scores(lambda s, a: s[jnp.arange(len(a)), a]), 2, 2, True),
    "along": (scores(lambda s, a: jnp.take_along_axis(s, a[:, None], 1)[:, 0]), 2, 2, True),
    "transposed": (scores(lambda s, a: s.T[a, jnp.arange(len(a))]), 2, 2, True),
    "loops_inside": (row_model(interpolated), 2, 2, False),
    "two_trees": (row_model(lambda a, x: leaves()[a] + leaves("b")[a] * x[:, 1]), 2, 2, True),
    "shared_slope": (row_model(lambda a, x: leaves()[a] + x @ normal("b", 1, 2, (3,))), 3, 4, True),
    "intercept_column": (row_model(intercept_column), 2, 3, True),
    "known_slope": (row_model(lambda a, x: leaves()[a] + at(PRICE, a) * x[:, 0]), 1, 1, True),
    "priced_slope": (row_model(lambda a, x: (at(PRICE, a) * x[:, 0]) * leaves()[a]), 1, 1, True),
    "redundant": (
        row_model(lambda a, x: (x @ PRICE.reshape(2, 6)) @ normal("b", 0, 1, (6,))),
        2,
        2,
        True,
    ),
    "lookup": (row_model(looked_up), 2, 2, False),
    "interactions": (row_model(interactions), 2, 3, False),
    "level_by_level": (row_model(level_by_level), 2, 2, False),
    "softmax": (row_model(lambda a, x: (jax.nn.softmax(x) * vectors()[a]).sum(-1)), 2, 2, False),
    "switch": (row_model(lambda a, x: jnp.where(x[:, 0] > 0, *vectors()[a].T)), 1, 2, False),
    "curved_offset": (row_model(lambda a, x: leaves()[a] + jnp.sin(a * x[:, 0])), 1, 1, False),
    "context_noise": (
        row_model(lambda a, x: leaves()[a], lambda a, x: jnp.exp(x[:, 0]) + a),
        1,
        1,
        False,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_the_evidence_is_numpyros(name):
    model, p, d, is_plain = MODELS[name]
    tree = exact(model, p).tree
    assert (tree.loading.shape[1], isinstance(tree.design, PlainDesign)) == (d, is_plain)
    data = rows(p=p or 0)
    assert tree_evidence(tree, *data) == pytest.approx(dense_evidence(model, *data), rel=1e-10)
    context = data[1][0]
    expected = tree.design.offset(np.arange(K), np.tile(context, (K, 1)))
    np.testing.assert_allclose(np.broadcast_to(tree.design.offsets(context), K), expected)


def test_a_lone_action_and_a_model_without_latents():
    lone = exact(lambda action, reward: observe(normal("mu", 2, 3), reward), n_actions=1).tree
    assert (lone.parent.tolist(), lone.leaf.tolist()) == ([-1, 0], [1])
    np.testing.assert_allclose(moments(lone, np.zeros(1, int), np.zeros((1, 0)))[1], 9)
    known = exact(lambda action, reward: observe(at(PRICE, action), reward)).tree
    assert known.loading.shape == (0, 1)
    np.testing.assert_array_equal(known.design.offsets(np.zeros(0)), PRICE)


def test_zero_scales_leave_their_columns_unplaced():
    scales = (0.0, 0.8, 0.0, 0.4)
    tree = exact(lambda action, reward: observe(leaves(scales=scales)[action], reward)).tree
    assert (tree.column_node == -1).sum() == 1 + G
    covariance = moments(tree, np.arange(K), np.zeros((K, 0)))[1]
    np.testing.assert_allclose(covariance, reference_covariance(scales))


def test_a_large_intercept_costs_the_slope_no_digits():
    model = row_model(lambda a, x: leaves(loc=1e9)[a] + 0.1 * x[:, 0])
    np.testing.assert_allclose(exact(model, 1).tree.design.offset_map, [[1e9, 0.1]], rtol=1e-14)


def test_features_need_not_be_defined_for_every_context():
    tree = exact(row_model(lambda a, x: leaves()[a] + normal("b") * jnp.log(x[:, 0] - 5)), 1).tree
    context = np.array([[5 + np.e]])
    np.testing.assert_allclose(tree.design.features(context), [[1, 1]])
    np.testing.assert_allclose(tree.design.offsets(context[0]), [0.3])


def guarded(a, x):
    return jnp.where(x[:, 0] > 0, leaves()[a] * jnp.log(x[:, 0]), 0.0)


def two_sided(a, x):
    x, (left, right) = x[:, 0], vectors()[a].T
    return jnp.where(x < 0, left * jnp.sqrt(-x), right * jnp.log(x))


@pytest.mark.parametrize("mean", [guarded, two_sided])
def test_a_feature_may_be_undefined_where_it_is_not_chosen(mean):
    model, (action, context, reward) = row_model(mean), rows(p=1)
    tree = exact(model, 1).tree
    # NumPyro's gradient is NaN here, so the oracle gets the same model with guarded operands.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jnp, "log", lambda x: jax.lax.log(jnp.abs(x) * 1.0))
        patch.setattr(jnp, "sqrt", lambda x: jax.lax.sqrt(jnp.abs(x) * 1.0))
        expected = dense_evidence(model, action, 10 * context, reward)
    assert tree_evidence(tree, action, 10 * context, reward) == pytest.approx(expected, rel=1e-10)


def padded_paths(action, context, reward):
    paths = np.column_stack([GROUP, np.where(np.arange(K) % 2, G + np.arange(K), 99)])
    effects = normal("z", shape=(G + K,)).at[paths].get(mode="fill", fill_value=0.5)
    observe(effects.sum(1)[action], reward)


def plate_index(action, context, reward):
    theta = leaves()
    with numpyro.plate("rows", len(action)) as i:
        observe(theta[action[i]] * context[i][:, 0], reward[i])


def filled_table(action, context, reward):
    price = at(np.where(PRICE < 0, np.nan, PRICE), action)
    offset = jnp.where(jnp.isnan(price), 0.0, jnp.sqrt(price + context[:, 0] ** 2))
    observe(leaves()[action] + offset, reward)


@pytest.mark.parametrize(("model", "p"), [(padded_paths, 0), (plate_index, 2), (filled_table, 1)])
def test_lookups_that_only_look_wrong(model, p):
    tree, data = exact(model, p or None).tree, rows(p=p)
    assert tree_evidence(tree, *data) == pytest.approx(dense_evidence(model, *data), rel=1e-10)


def test_sites_are_the_models_own():
    def model(action, reward):
        observe(numpyro.deterministic("mean", by_hand()[action]), reward)
        numpyro.deterministic("zeros", jnp.zeros(len(action)))
        numpyro.deterministic("rows", len(action))

    tree = exact(model).tree
    assert tree.column_sites == (("mu", ()), ("department", (D,)), ("g", (G,)), ("z", (K,)))
    eps = np.random.default_rng(0).normal(size=(3, 20))
    sites = tree.site_values(eps, np.zeros((3, 0)))
    assert list(sites) == ["mu", "department", "g", "groups", "unused", "z"]
    groups = 0.3 + 1.5 * eps[:, :1] + 0.8 * eps[:, 1:3][:, DEPARTMENT] - 0.6 * eps[:, 3:8]
    np.testing.assert_allclose(sites["unused"], np.tanh(groups), rtol=1e-12)
    assert all(value.dtype == np.float64 for value in sites.values())


def test_the_model_runs_in_single_precision_before_and_after():
    scale, group = np.full(K, 0.1), GROUP.copy()

    def model(action, reward=None):
        observe(normal("theta", normal("group", shape=(G,))[group], scale)[action], reward)

    def draw(key):
        return handlers.trace(handlers.seed(model, key)).get_trace(np.arange(K))["reward"]["value"]

    key, jitted = jax.random.key(0), jax.jit(draw)
    before = jitted(key)
    tree = exact(model).tree
    tree.site_values(np.zeros((1, G + K)), np.zeros((1, 0)))
    after = jax.jit(lambda key: draw(key))(key)
    assert before.dtype == after.dtype == np.float32
    np.testing.assert_array_equal(before, after)
    assert (tree.loading[G:] == 0.1).all()
    scale[:], group[:] = 5, 0  # constants were copied
    theta = tree.site_values(np.arange(G + K)[None] * 1.0, np.zeros((1, 0)))["theta"][0]
    np.testing.assert_allclose(theta, GROUP + 0.1 * np.arange(G, G + K), rtol=1e-14)


def test_only_accepted_keywords_are_passed_on():
    def model(action, reward, size, noise=2.0):
        observe(normal("theta", shape=(size,))[action], reward, noise)

    wrapped = exact(functools.partial(model, size=K)).model
    data = {"action": np.arange(2), "context": None, "reward": np.ones(2), "trials": np.ones(2)}
    assert handlers.trace(handlers.seed(wrapped, 0)).get_trace(**data)["reward"]["is_observed"]


def test_a_traced_design_compiles_for_few_row_counts():
    design, compiled = exact(MODELS["level_by_level"][0], 2).tree.design, []

    def listener(event, duration, **_):
        compiled.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        for n in range(33, 65):
            context = np.full((n, 2), n / 100)
            np.testing.assert_allclose(design.features(context), np.tanh(context))
    finally:
        jax.monitoring.clear_event_listeners()
    assert len(compiled) == 1
