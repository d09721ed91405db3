"""The NumPy rules and the sparse Jacobians, against JAX itself."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from scipy import sparse

from pgm_bandits.base.float64 import float64
from pgm_bandits.compiler.graph.arithmetic import RULES
from pgm_bandits.compiler.graph.evaluate import evaluate
from pgm_bandits.compiler.graph.jaxprs import capture
from pgm_bandits.compiler.graph.nodes import Data, ancestry
from pgm_bandits.compiler.linear.features import find_features
from pgm_bandits.compiler.linear.linearity import nonlinear_sites
from pgm_bandits.compiler.linear.loadings import loadings

SHAPE = (4, 6)
RNG = np.random.default_rng(0)
X, A = RNG.normal(size=(2, *SHAPE))
PICK = np.array([3, 0, 3, 1])

# Each maps arrays of SHAPE to arrays of SHAPE, so that they compose.
LINEAR = [
    lambda x: x[PICK] - x[:, np.array([5, 5, 0, 1, 2, 2])] / A,
    lambda x: jnp.take_along_axis(x, A.argsort(1), 1) * A[:, :1],
    lambda x: x.at[PICK + 2].get(mode="fill", fill_value=0) + x.at[PICK + 2].get(mode="clip"),
    lambda x: x[PICK[:, None], np.arange(6) // 2] + x[jnp.arange(4), PICK][:, None],
    lambda x: x.at[PICK + 1].add(-x * A, mode="drop"),
    lambda x: x.at[1:3, ::2].set(x[2:, :3]).at[np.array([3, 0]), np.array([1, 1])].set(x[0, 0]),
    lambda x: jax.vmap(lambda row, i: row.at[i].add(row[5 - i]))(x, PICK),
    lambda x: lax.dynamic_update_slice(x, lax.dynamic_slice(x, (3, 1), (2, 2)), (0, 9)),
    lambda x: lax.pad(x[:3, :4], x[3, 5], [(-1, 2, 0), (0, -1, 1)]),
    lambda x: x.cumsum(0) + lax.cumsum(x, 1, reverse=True),
    lambda x: x.sum(0) + x.reshape(2, 2, 6).sum((0, 2)).repeat(2)[:, None],
    lambda x: A @ x.T @ A + jnp.einsum("ij,ik->ik", x, A) + jnp.einsum("ij,ik->ij", A, x),
    lambda x: jnp.stack(jnp.unstack(x, axis=1)[::-1], 1) + jnp.flip(x, 0),
    lambda x: jnp.concatenate([A[:, :1], *jnp.split(x, [2, 3], 1)[::2]], 1),
    lambda x: jnp.tile(x[:2, 1::2], (2, 2)) + lax.reshape(x, SHAPE, (1, 0)),
    lambda x: lax.select_n((np.arange(24).reshape(SHAPE) % 3).astype("i4"), x, A, x[::-1]),
    lambda x: jnp.where(A > 0, x[:1].squeeze(0), jnp.tril(x)),
]


def graph_of(function):
    return capture(lambda supply: function(supply("x", SHAPE, float)))


def by_jax(function):
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})(X)


def check_linear(function):
    with float64():
        value, jacobian = by_jax(lambda x: (function(x), jax.jacfwd(function)(x)))
        node = capture(
            lambda supply: function(supply("x", SHAPE, float)).ravel()[
                supply(Data.ACTION, (53,), int)
            ],
            rows=53,
        )
        assert not nonlinear_sites(node, {}, {"x"})
        (ours,) = evaluate([node], {"x": X, Data.ACTION: np.arange(24)}, 24)
        each = sparse.eye_array(24, format="csr")
        (matrix,) = loadings(find_features(node, {"x"}, 0), {"x": SHAPE}, each, {})
    np.testing.assert_allclose(ours, np.ravel(value), rtol=1e-9, atol=1e-10)
    np.testing.assert_allclose(matrix.toarray(), np.reshape(jacobian, (24, 24)), 1e-9, 1e-10)


@pytest.mark.parametrize("function", LINEAR)
def test_each_linear_operation(function):
    check_linear(function)


@settings(max_examples=6)
@given(st.sampled_from(LINEAR), st.sampled_from(LINEAR), st.sampled_from(LINEAR))
def test_compositions(f, g, h):
    check_linear(lambda x: f(g(x)) - 2 * h(x))


def test_the_other_rules():
    def function(x):
        whole, positive = (5 * x).astype(int), jnp.abs(x)
        unary = "ceil cos erf erfc exp expm1 floor is_finite lgamma logistic sign sin square tanh"
        return [
            *(getattr(lax, name)(x) for name in unary.split()),
            *(getattr(lax, name)(positive) for name in ("log", "log1p", "sqrt")),
            *(
                getattr(lax, name)(whole, whole[::-1])
                for name in ("eq", "ne", "ge", "gt", "le", "lt")
            ),
            *(getattr(lax, name)(whole, whole[::-1] | 1) for name in ("div", "rem", "max", "min")),
            ~(x > 0) & (x > -1),
            (x > 0).all(0),
            (x > 1).any(1),
            x.prod(0),
            x**-3,
            positive**A,
            jax.grad(lambda y: (y * y).sum())(x),
        ]

    with float64():
        nodes, expected = graph_of(function), by_jax(function)
        for ours, theirs in zip(evaluate(nodes, {"x": X}), expected, strict=True):
            assert ours.dtype == theirs.dtype
            np.testing.assert_allclose(ours, theirs, rtol=1e-12)
        tested = {node.op for node in ancestry([*nodes, *map(graph_of, LINEAR)])}
    too_new = {"stack", "tile", "unstack"} if jax.__version_info__ < (0, 10, 2) else set()
    assert RULES.keys() - tested <= too_new
