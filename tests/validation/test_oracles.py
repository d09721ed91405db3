"""The oracles against worked values, SciPy and each other, before anything relies on them."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from validation.oracles import Problem, appendix_a, dense, random_problem

ONE_REWARD = Problem.scalar([-1, 0, 0, 1, 1, 2], [3, 4, 5], 1.0, [0], [4.0])


@pytest.mark.parametrize("digits", [None, 40])
def test_a_worked_example(digits):
    joint, marginals = dense(ONE_REWARD, digits=digits), appendix_a(ONE_REWARD, digits=digits)
    mean, cov = joint.along([1.0], ONE_REWARD.leaves)
    np.testing.assert_allclose([mean, marginals.mean[3:, 0]], [[3, 2, 1]] * 2)
    np.testing.assert_allclose([np.diag(cov), marginals.cov[3:, 0, 0]], [[0.75, 2, 2.75]] * 2)
    assert joint.log_evidence == pytest.approx(multivariate_normal(0, 4).logpdf(4))


@given(st.integers(0, 10**6), st.integers(1, 12), st.sampled_from([1, 3]))
def test_the_two_oracles_agree(seed, nodes, d):
    problem = random_problem(np.random.default_rng(seed), nodes=nodes, d=d, rows=40)
    enough = np.bincount(problem.action)[problem.action] >= 2 * d
    rows = {key: getattr(problem, key)[enough] for key in ("action", "context", "reward")}
    problem = replace(problem, **rows)
    joint, marginals = dense(problem), appendix_a(problem)
    np.testing.assert_allclose(marginals.mean, joint.mean, atol=1e-9)
    np.testing.assert_allclose(marginals.cov, np.einsum("aiaj->aij", joint.cov), atol=1e-9)


@pytest.mark.parametrize("digits", [None, 30])
def test_a_weight_of_two_is_the_row_twice(digits):
    problem = random_problem(np.random.default_rng(1), nodes=5, d=2, rows=4, singular=True)
    rows = {key: getattr(problem, key).repeat(2, 0) for key in ("action", "context", "reward")}
    weighted, twice = (
        dense(replace(problem, weight=2.0), digits=digits),
        dense(replace(problem, **rows)),
    )
    for ours, theirs in zip(weighted, twice, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-11)


def test_extra_digits_survive_what_float64_does_not():
    problem = replace(ONE_REWARD, weight=1e20)
    assert dense(problem).cov[3, 0, 3, 0] != pytest.approx(1e-20, rel=0.1, abs=0)
    assert dense(problem, digits=60).cov[3, 0, 3, 0] == pytest.approx(1e-20, rel=1e-12, abs=0)


def test_appendix_a_refuses_a_missing_inverse():
    with pytest.raises(np.linalg.LinAlgError, match="Gram matrix"):
        appendix_a(random_problem(np.random.default_rng(0), d=3, rows=2))


def test_no_rows_give_the_prior():
    prior = Problem.scalar([-1, 0, 0], [1, 2], [2.0, 1.0, 0.0], [], [], mean=5.0)
    for digits in (None, 30):
        joint = dense(prior, digits=digits)
        np.testing.assert_allclose(np.vstack(joint.along([1.0], [1, 2])), [[5, 5], [5, 4], [4, 4]])
        assert joint.log_evidence == 0
