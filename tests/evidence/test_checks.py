"""Bad input names its cause, and good input is taken in whatever container it comes."""

from decimal import Decimal

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pgm_bandits as pb
from pgm_bandits.modelling.labels import Labels
from tests.examples import T, normal, prior

TWO = ["a1", "a2"]


@pytest.mark.parametrize(
    ("case", "arguments", "options", "message"),
    [
        ("exact", ("a1", np.inf), {}, "row 0: reward must be finite"),
        ("exact", ("a1", 10**400), {}, "row 0: reward is above"),
        ("exact", ("a1", 1e200), {}, "at most 1e"),
        ("exact", (TWO, [1.0, None]), {}, "row 1: reward is None"),
        ("exact", (TWO, [1.0, "2"]), {}, "row 1: reward is '2'"),
        ("exact", (TWO, [1.0, 2j]), {}, "row 1: reward is 2j"),
        ("exact", (TWO, np.ma.array([1, 2], mask=[0, 1])), {}, "row 1: reward must be finite"),
        ("exact", (TWO, 1.0), {}, r"2 rows need \(2,\); nothing is broadcast"),
        ("exact", (TWO, [[1.0], [2.0]]), {}, r"shape \(2, 1\)"),
        ("exact", ("a1", [1.0]), {}, "1 row needs a single number"),
        ("exact", (set(TWO), [1.0, 2.0]), {}, "in the order of the rewards"),
        ("exact", (["a1", None], [1.0, 2.0]), {}, "row 1: unknown action None"),
        ("exact", (0, 1.0), {}, "unknown action 0; the 3 labels begin 'a1'"),
        ("exact", ("A", 1.0), {}, "'A': it is a category"),
        ("exact", (TWO, [1, 2]), {"weight": [1, -1]}, "row 1: weight cannot be negative"),
        ("exact", (TWO, [1, 2]), {"weight": 2}, "nothing is broadcast"),
        ("exact", ("a1", 1), {"trials": 2}, "use weight="),
        ("exact-context", (TWO, [1, 2], [[0.0], [np.nan]]), {}, "row 1: context must be finite"),
        ("exact-context", (TWO, [1, 2], [[0.0], [1.0, 2.0]]), {}, "row 1: context has shape"),
        ("exact-context", ("a1", 1, np.ones(2)), {}, r"needs \(1,\)"),
        ("exact-context", ("a1", 1, np.array([np.inf])), {}, "context must be finite"),
        ("exact-curved", (TWO, [1, 2], [[1.0], [-1.0]]), {}, "row 1: the context must give"),
        ("ep", ("a1", 0.5), {}, "whole number"),
        ("ep", ("a1", -1), {}, "cannot be below 0"),
        ("ep", (TWO, [1, 4]), {"trials": [1, 3]}, "row 1: the reward counts successes"),
        ("ep", ("a1", 1), {"trials": 2.5}, "trials must be a whole number"),
        ("ep-counts", ("a1", 1), {"trials": 0}, "with 0 trials the reward must be 0"),
    ],
)
def test_bad_rows(case, arguments, options, message):
    agent = pb.HierTS(prior(case))
    for take in (agent.update, prior(case).condition):
        with pytest.raises(ValueError, match=message):
            take(*arguments, **options)
    assert "none yet" in agent.explain()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"available": "a1"}, r"such as \['a1'\]"),
        ({"exclude": np.array([True, False, True])}, "not a boolean mask"),
        ({"available": [True, False, True]}, "not a boolean mask"),
        ({"exclude": ["a9"]}, "exclude=: unknown action 'a9'"),
    ],
)
def test_bad_subsets(options, message):
    with pytest.raises(ValueError, match=message):
        pb.HierTS(prior()).select(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"actions": 0}, "at least 1"),
        ({"actions": "abc"}, "actions must be a count"),
        ({"actions": {"a", "b", "c"}}, "code order"),
        ({"actions": ["a", "b", "a"]}, "'a' is listed twice"),
        ({"actions": ["a", None, "b"]}, "action 1 is None"),
        ({"actions": T, "method": "mcmc"}, "method must be one of"),
        ({"actions": T, "method": "ep"}, 'takes method="exact"'),
        ({"actions": T, "context_dim": 0}, "context_dim must be"),
        ({"actions": T, "seed": -1}, "seed must be"),
        ({"actions": T, "guide": print}, 'pass method="svi"'),
    ],
)
def test_bad_arguments_to_compile(options, message):
    with pytest.raises(ValueError, match=message):
        pb.compile(normal, **options)


@pytest.mark.parametrize("container", [list, tuple, np.array, pd.Series, pl.Series])
def test_containers(container):
    agent = pb.HierTS(prior())
    agent.update(container(["a1", "a1"]), container([3, 5]), weight=container([0.5, 0.5]))
    np.testing.assert_allclose(agent.posterior.mean(), [3, 2, 1])
    assert agent.select(available=container(["b1"])) == "b1"


@pytest.mark.parametrize("four", [4, np.float32(4), np.array(4.0), jnp.array(4), Decimal(4)])
def test_scalars(four):
    agent = pb.HierTS(prior())
    agent.update(np.str_("a1"), four)
    np.testing.assert_allclose(agent.posterior.mean(), [3, 2, 1])


def test_a_reward_that_no_latent_value_allows_is_refused_from_rows_and_frames():
    def model(action, context=None, reward=None):
        theta = pb.tree_normal("theta", T)
        numpyro.sample("reward", dist.Weibull(np.e ** theta[action], 2.0), obs=reward)

    agent = pb.HierTS(pb.compile(model, actions=T, method="nuts"))
    with pytest.raises(ValueError, match="row 1"):
        agent.update(TWO, [1.0, 0.0])
    with pytest.raises(ValueError, match="a row of 'a2' with reward 0"):
        agent.update_frame(pd.DataFrame({"a": TWO, "y": [1.0, 0.0]}), action="a", reward="y")
    assert "none yet" in agent.explain()


@given(
    values=st.lists(
        st.integers(-5, 20) | st.integers(-(2**63), 2**63 - 1), min_size=1, unique=True
    ),
    extra=st.integers(-(2**63), 2**63 - 1) | st.integers(-7, 22),
)
def test_integer_labels_in_bulk(values, extra):
    labels = Labels(values)
    np.testing.assert_array_equal(labels.codes(np.array(values * 2)), [*range(len(values))] * 2)
    if extra not in values:
        with pytest.raises(ValueError, match=f"row {len(values)}: unknown action {extra}"):
            labels.codes(np.array([*values, extra]))
