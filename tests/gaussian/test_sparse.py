"""The sparse solver against dense conditioning, on random designs."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

import pgm_bandits as pb
from pgm_bandits.families.links import IDENTITY
from pgm_bandits.gaussian.choice import ANY, Choice, Values
from pgm_bandits.gaussian.protocol import Potentials
from pgm_bandits.gaussian.random import new_stream
from pgm_bandits.gaussian.sparse.graph import SparseGraph, exact_batch
from pgm_bandits.gaussian.sparse.lines import Lines
from pgm_bandits.gaussian.sparse.threads import threads_for
from pgm_bandits.modelling.structure import GaussianTerms, PlainDesign

SIZES = (3, 0)  # a category, and a number
ONE = np.ones(1)


class Design:
    """Terms that group the actions at random, and that may read the category or share columns."""

    def __init__(self, seed, n_actions, n_columns, n_terms):
        self.rng = rng = np.random.default_rng(seed)
        spans, codes = rng.choice([1, 3], n_terms), np.arange(n_actions)
        classes = [rng.permutation(n_actions)]
        for _ in spans[1:]:  # either unions of the last term's classes, or cutting across them
            coarser = rng.integers(rng.integers(1, n_actions + 1), size=n_actions)
            chosen = coarser[classes[-1] if rng.random() < 0.6 else codes]
            classes.append(np.unique(chosen, return_inverse=True)[1])
        own = n_actions * (rng.random() < 0.6)  # the first term's columns, if it has its own
        spans[0] = 1 if own else spans[0]
        start = np.cumsum([0, *(np.max(classes, axis=1) + 1) * spans])
        first = np.cumsum([0, *[1] * own, *rng.integers(3, size=start[-1] - own)])
        self.terms = GaussianTerms(
            n_columns=own + n_columns,
            start=start,
            group_of=np.where([c.any() for c in classes], np.arange(n_terms), -1),
            groups=np.array(classes) * spans[:, None],
            gain_of=rng.choice([-1, -1, 0], n_terms),
            gains=rng.normal(size=(1, n_actions)),
            stride=np.c_[spans > 1, 0 * spans],
            first=first,
            column=np.r_[:own, own + rng.integers(n_columns, size=first[-1] - own)],
            feature=np.append(np.full(own, seed % 2), rng.integers(2, size=first[-1] - own)),
            loading=rng.normal(size=first[-1]),
            design=PlainDesign(np.array([[1.0, 0, 0], [0, 0, 1]]), np.zeros((1, 3)), ONE),
            column_sites=(),
        )
        self.lines, self.n_actions = Lines(self.terms, n_actions, SIZES), n_actions

    def rows(self, n):
        rng = self.rng
        context = np.c_[rng.integers(3, size=n), rng.normal(size=n)]
        action = rng.integers(self.n_actions, size=n)
        return Potentials(action, context, rng.exponential(size=n), rng.normal(size=n))

    def matrix(self, action, context):
        terms, matrix = self.terms, np.zeros((len(action), self.terms.n_columns))
        for row, a, (level, x) in zip(matrix, action, context, strict=True):
            for t, start in enumerate(terms.start[:-1]):
                line = start + terms.groups[t, a] + terms.stride[t, 0] * int(level)
                gain = terms.gains[0, a] if terms.gain_of[t] == 0 else 1
                for z in range(terms.first[line], terms.first[line + 1]):
                    row[terms.column[z]] += gain * terms.loading[z] * x ** terms.feature[z]
        return matrix

    def posterior(self, rows):
        """The columns' mean and covariance, and the log evidence."""
        matrix, precision, target = self.matrix(*rows[:2]), *rows[2:]
        covariance = np.linalg.inv(np.eye(matrix.shape[1]) + matrix.T * precision @ matrix)
        shift = matrix.T @ (precision * target)
        twice = (
            np.linalg.slogdet(covariance)[1] + shift @ covariance @ shift - precision @ target**2
        )
        return covariance @ shift, covariance, twice / 2

    def gaussian(self, rows):
        return SparseGraph(self.lines, ONE, rows)

    def everything(self, context):
        return self.matrix(np.arange(self.n_actions), np.tile(context, (self.n_actions, 1)))


designs = st.builds(
    Design, st.integers(0, 2**32), st.integers(1, 40), st.integers(1, 120), st.integers(1, 5)
)


def part(rows, which):
    return Potentials._make(column[which] for column in rows)


@given(designs, st.integers(0, 150))
def test_a_batch_has_the_dense_marginals_and_evidence(design, n):
    rows = design.rows(n)
    (mean, covariance, log_evidence), matrix = design.posterior(rows), design.matrix(*rows[:2])
    found = exact_batch(design.lines, *rows[:2]).marginals(ONE, *rows[2:])
    np.testing.assert_allclose(found[0], matrix @ mean, atol=1e-9)
    np.testing.assert_allclose(found[1], (matrix @ covariance * matrix).sum(axis=1), atol=1e-9)
    assert found[2] == pytest.approx(log_evidence, abs=1e-9)


@given(designs, st.integers(0, 80), st.integers(0, 80))
def test_rows_rotated_into_a_batch_give_the_dense_joint_law(design, before, after):
    rows, at = design.rows(before + after), np.array([1.0, 0.7])
    gaussian = design.gaussian(part(rows, slice(before)))
    gaussian.add(part(rows, slice(before, None)))
    (mean, covariance, log_evidence), matrix = design.posterior(rows), design.everything(at)
    assert gaussian.log_evidence() == pytest.approx(log_evidence, abs=1e-9)
    wanted = matrix @ mean, (matrix @ covariance * matrix).sum(axis=1)
    np.testing.assert_allclose(gaussian.moments(at), wanted, atol=1e-9)
    # A draw is affine in its noise, so unit vectors show its whole law.
    draws = gaussian.draw(np.eye(len(mean) + 1, len(mean), -1))
    columns = gaussian.columns(draws, None)
    root = columns[1:] - columns[0]
    np.testing.assert_allclose(columns[0], mean, atol=1e-9)
    np.testing.assert_allclose(root.T @ root, covariance, atol=1e-9)
    np.testing.assert_allclose(gaussian.values(draws, at), columns @ matrix.T, atol=1e-9)


@pytest.mark.parametrize(
    "choice",
    [ANY, Choice(available=np.array([3, 8, 20])), Choice(exclude=np.arange(9), temperature=0.5)],
    ids=["any", "few", "cool"],
)
@pytest.mark.parametrize("seed", range(5))
def test_choices_follow_the_joint_posterior(seed, choice, n=40_000):
    design, at = Design(seed, 30, 80, 5), np.array([2.0, -0.4])
    rows, allowed = design.rows(40), choice.codes(30)
    mean, covariance, _ = design.posterior(rows)
    eps = design.rng.multivariate_normal(mean, choice.temperature**2 * covariance, n)
    values = eps @ design.everything(at)[allowed].T + 1e-9 * design.rng.random((n, len(allowed)))
    gaussian = design.gaussian(part(rows, slice(20)))
    gaussian.add(part(rows, slice(20, None)))
    chosen = gaussian.top_many(1, np.tile(at, (n, 1)), choice, new_stream(0))[:, 0]
    ours, theirs = (np.bincount(x, minlength=30) for x in (chosen, allowed[values.argmax(axis=1)]))
    assert (np.abs(ours - theirs) <= 4 * np.sqrt(ours + theirs)).all()


@pytest.mark.parametrize("request_of", ["plain", "cool", "many", "values"])
def test_skipped_blocks_leave_the_law_of_a_slate(request_of, size=300, n=30_000):
    """Most own columns are untouched, and wide enough to decide who wins."""
    design, at = Design(3, size, 20, 3), np.array([1.0, 2.5])
    assert design.lines.plan.own_column.shape == (1, size)
    worth = design.rng.choice([-1.0, 0.8, 1.0], size)
    choice = {
        "plain": ANY,
        "cool": Choice(exclude=np.arange(60, 130), temperature=0.5),
        "many": Choice(available=np.arange(0, size, 3)),
        "values": Choice(values=Values(worth, IDENTITY)),
    }[request_of]
    rows, allowed = design.rows(60), choice.codes(size)
    mean, covariance, _ = design.posterior(rows)
    eps = design.rng.multivariate_normal(mean, choice.temperature**2 * covariance, n)
    values = (eps @ design.everything(at).T * (worth if choice.values else 1))[:, allowed]
    wanted = allowed[np.argsort(-values, axis=1)[:, :3]]
    chosen = design.gaussian(rows).top_many(3, np.tile(at, (n, 1)), choice, new_stream(0))
    for place in range(3):
        ours, theirs = (np.bincount(x[:, place], minlength=size) for x in (chosen, wanted))
        assert (np.abs(ours - theirs) <= 4.5 * np.sqrt(ours + theirs)).all()


def test_an_action_may_have_several_own_columns_and_an_offset(size=200, n=30_000):
    rng = np.random.default_rng(0)
    offset, width = jnp.array(rng.normal(size=size)), jnp.array(rng.uniform(0.2, 1, size))

    def model(action, context, reward=None):
        level, slope = numpyro.sample("own", dist.Normal().expand([2, size]))
        shared = numpyro.sample("shared", dist.Normal().expand([2, 7]))
        mean = (offset + width * level)[action] + slope[action] * context[:, 0]
        mean += shared[0, action % 7] + shared[1, action % 5]
        numpyro.sample("reward", dist.Normal(mean, 1.0), obs=reward)

    prior = pb.compile(model, actions=size, context_dim=1)
    # A context of 0 touches one of an action's own columns, and not the other.
    posterior = prior.condition(range(40), rng.normal(size=40), rng.integers(2, size=(40, 1)))
    assert len(posterior._inference.compiled.engine.solver.lines.plan.own_column) == 2
    chosen = pb.HierTS(posterior, seed=0).select_many(n, np.full((n, 1), 0.8))
    wanted = posterior.sample(n, [0.8], seed=0).argmax(axis=1)
    ours, theirs = (np.bincount(x, minlength=size) for x in (chosen, wanted))
    assert (np.abs(ours - theirs) <= 4.5 * np.sqrt(ours + theirs)).all()


def test_ties_at_infinity_reach_every_block():
    design, at = Design(3, 150, 20, 3), np.ones((2000, 2))
    graph = design.gaussian(design.rows(5))
    chosen = graph.best(1, at, at, np.full((2000, 1), np.inf), ANY, new_stream(0))
    assert len(np.unique(chosen)) == 150


def test_sharp_rows_keep_their_digits():
    """Normal equations would lose them, so such rows are rotated in one by one."""
    design = Design(0, 10, 30, 4)
    rows = design.rows(8)._replace(precision=np.full(8, 1e18))
    matrix = design.matrix(*rows[:2])
    n = matrix.shape[1]
    rows = rows._replace(target=matrix @ design.rng.normal(size=n))
    asked, inverse = design.everything(np.ones(2)), np.linalg.pinv(matrix)
    mean, variance = design.gaussian(rows).moments(np.ones(2))
    np.testing.assert_allclose(mean, asked @ inverse @ rows.target, atol=1e-5)
    np.testing.assert_allclose(
        variance, (asked @ (np.eye(n) - inverse @ matrix) * asked).sum(1), atol=1e-5
    )


def test_lapack_gets_its_threads_back():
    def counts():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before = counts()
        with threads_for(10), threads_for(10):
            assert counts() == {1}
        with threads_for(10_000):
            assert counts() == before
