import re

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import handlers

from pgm_bandits import Hierarchy, ModelError, tree_normal

TREE = Hierarchy.from_paths([("a", "b", "c", "d", 0), (1,), ("a", 2), ("a", "b", 3), ("e", 4)])
M, D = len(TREE.nodes), 6
RNG = np.random.default_rng(0)
BY_DEPTH, BY_NODE = np.array([2.0, 0.0, 0.5, 1.0, 3.0, 0.1]), RNG.uniform(size=M)
FEATURES = RNG.uniform(size=(D, 3))
LOW_RANK = RNG.normal(size=(M, 3, 2))
SINGULAR = LOW_RANK @ LOW_RANK.mT
TRIL = np.tril(RNG.normal(size=(D, 3, 3)))
EYE = np.tile(np.eye(3), (M, 1, 1))
CASES = {
    "one scale": ({"loc": 3.0, "scale": 2.0}, np.full((M, 1, 1), 4.0)),
    "by depth": ({"scale": list(BY_DEPTH)}, BY_DEPTH[TREE.depth, None, None] ** 2),
    "by node": ({"scale": 2, "node_scale": BY_NODE}, 4 * BY_NODE[:, None, None] ** 2),
    "vector loc": (
        {"loc": [1, 2, 3], "scale": BY_DEPTH},
        EYE * BY_DEPTH[TREE.depth, None, None] ** 2,
    ),
    "by feature": ({"scale": FEATURES}, EYE * FEATURES[TREE.depth, None] ** 2),
    "one row": ({"scale": FEATURES[:1]}, EYE * FEATURES[0] ** 2),
    "singular": ({"cov": SINGULAR[0]}, EYE @ SINGULAR[0]),
    "cov by node": ({"cov": SINGULAR}, SINGULAR),
    "factors": ({"scale_tril": TRIL, "scale": 2.0}, 4 * (TRIL @ TRIL.mT)[TREE.depth]),
}


def sites(z, tree=TREE, **options):
    model = handlers.substitute(lambda: tree_normal("theta", tree, **options), {"theta_z": z})
    return {name: site["value"] for name, site in handlers.trace(model).get_trace().items()}


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_mean_and_covariance_sum_along_paths(case, traced):
    options, node_cov = CASES[case]
    d = node_cov.shape[-1]
    shape = (M, d) if d > 1 else (M,)

    def moments(options):
        def leaves(z):
            return sites(z, **(options if traced else CASES[case][0]))["theta"]

        return leaves(jnp.zeros(shape)), jax.jacfwd(leaves)(jnp.zeros(shape))

    with jax.enable_x64(True):
        mean, loading = map(np.array, jax.jit(moments)(jax.tree.map(np.array, options)))
    on_path = [[TREE.nodes[leaf][: len(n)] == n for n in TREE.nodes] for leaf in TREE.leaves]
    expected = np.einsum("am,bm,mij->aibj", on_path, on_path, node_cov).reshape(5 * d, 5 * d)
    loading = loading.reshape(5 * d, M * d)
    np.testing.assert_allclose(loading @ loading.T, expected, atol=1e-11)
    np.testing.assert_array_equal(mean, np.broadcast_to(options.get("loc", 0.0), mean.shape))


def test_a_deep_chain_takes_few_gathers():
    chain = Hierarchy.balanced(1, 10_000)
    values = sites(jnp.ones(10_001), chain)
    np.testing.assert_array_equal(values["theta_nodes"], np.arange(1, 10_002))
    assert str(jax.make_jaxpr(lambda z: sites(z, chain))(jnp.ones(10_001))).count("gather[") <= 15


def test_one_process_may_use_both_precisions():
    def leaves(z):
        return sites(z, scale=BY_DEPTH, cov=SINGULAR)["theta"]

    single, z = jax.jit(leaves), RNG.normal(size=(M, 3))
    before = np.array(single(z.copy()))
    with jax.enable_x64(True):
        double = np.array(jax.jit(leaves)(z.copy()))
    assert (before.dtype, double.dtype) == (np.float32, np.float64)
    np.testing.assert_allclose(before, double, atol=1e-4)
    np.testing.assert_array_equal(single(z.copy()), before)


def test_a_sampled_covariance_has_a_gradient_at_the_identity():
    def first(variance):
        return sites(jnp.ones((1, 2)), Hierarchy.balanced(1, 0), cov=variance * jnp.eye(2))["theta"]

    np.testing.assert_allclose(jax.jit(jax.jacrev(first))(1.0), 0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": [1.0, 1.0]}, "one entry per depth with the root's first: (6,)"),
        ({"scale": -1.0}, "must not be negative"),
        ({"scale": np.nan}, "scale must be finite"),
        ({"scale": "wide"}, "must be a number or an array"),
        ({"node_scale": np.ones(5)}, f"per node with the root's first: ({M},)"),
        ({"loc": np.zeros(2), "cov": np.eye(3)}, "agree on the number of features"),
        ({"cov": np.ones((2, 3, 3))}, "one square matrix"),
        ({"cov": [[1.0, 2.0], [2.0, 1.0]]}, "positive semi-definite"),
        ({"cov": [[1.0, 0.5], [0.0, 1.0]]}, "symmetric"),
        ({"cov": jnp.array([[0.0, 1.0], [1.0, 0.0]])}, "positive semi-definite"),
        ({"cov": np.eye(2), "scale_tril": np.eye(2)}, "not both"),
    ],
)
def test_errors_name_their_cause(options, message):
    with pytest.raises(ModelError, match=re.escape(message)):
        tree_normal("theta", TREE, **options)


def test_a_plate_is_refused():
    plate = pytest.raises(ModelError, match="outside any plate")
    with plate, handlers.seed(rng_seed=0), numpyro.plate("actions", 5):
        tree_normal("theta", TREE)
