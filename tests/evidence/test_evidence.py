import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgm_bandits.evidence.rows import Rows
from tests.examples import KINDS, evidence_of

K = 4


def random_rows(rng, kind, n):
    width = 2 if kind == "regression" else rng.choice([0, 2])
    is_count = kind in ("binomial", "poisson")
    trials = rng.integers(1, 4, n).astype(float) if is_count else np.ones(n)
    reward = np.floor(rng.random(n) * (trials + 1)) if is_count else rng.normal(3, 2, n)
    weight = rng.choice([0.1, 1.0, 30.0], n)
    return Rows(
        rng.integers(K - 1, size=n),
        reward,
        rng.choice([-1.5, 0.0, 2.0], (n, width)),
        weight,
        trials,
    )


def likelihood_terms(rows, kind):
    """By action, the sums that the likelihood depends on."""
    if kind in ("binomial", "poisson"):
        terms = np.column_stack([rows.reward, rows.trials]) * (4 + rows.context.sum(1)[:, None])
    else:
        v = np.column_stack([np.ones(rows.size), rows.context, rows.reward])
        terms = v[:, :, None] * v[:, None, :]
    return np.tensordot((rows.action == np.arange(K)[:, None]) * rows.weight, terms, 1)


@pytest.mark.parametrize("kind", KINDS)
@given(seed=st.integers(0, 2**32), n=st.integers(0, 25))
def test_any_split_order_decay_and_round_trip_keeps_the_likelihood(kind, seed, n):
    rng = np.random.default_rng(seed)
    rows = random_rows(rng, kind, n)
    first, second, restored = (evidence_of(kind, K, rows.context.shape[1]) for _ in range(3))
    ours, theirs = np.split(rng.permutation(n), [rng.integers(n + 1)])
    for i in ours:
        first.add_one(rows.row(i))
    second.add(rows.take(theirs)._replace(action=K - 1 - rows.action[theirs]))
    first.merge(second, lambda action, context: (K - 1 - action, context))
    first.decay(0.25)
    restored.restore(first.state())

    wanted = 0.25 * likelihood_terms(rows, kind)
    np.testing.assert_allclose(likelihood_terms(restored.rows(), kind), wanted, atol=1e-10)
    counts = np.bincount(rows.action, rows.weight * rows.trials, K)
    np.testing.assert_allclose(restored.counts(), 0.25 * counts)
    assert restored.size == n


def test_moments_follow_a_change_of_level_after_decay():
    evidence, nothing = evidence_of("moments", 1, 0), np.empty((3, 0))
    evidence.add(Rows(np.zeros(3, int), np.full(3, 1e9), nothing, np.ones(3), np.ones(3)))
    evidence.decay(1e-40)
    evidence.add(Rows(np.zeros(3, int), np.array([0.1, 0.2, 0.3]), nothing, np.ones(3), np.ones(3)))
    np.testing.assert_allclose(np.ravel(evidence.centred(np.array([0]), 0.0)), [3, 0.2, 0.02])


@pytest.mark.parametrize("kind", KINDS)
@given(seed=st.integers(0, 2**32), n=st.integers(1, 25))
def test_revisions_give_the_evidence_of_the_final_rows(kind, seed, n):
    rng = np.random.default_rng(seed)
    rows = random_rows(rng, kind, n)
    revised, wanted = (evidence_of(kind, K, rows.context.shape[1]) for _ in range(2))
    revised.add(rows)
    revised.decay(0.3)
    rows = rows._replace(weight=0.3 * rows.weight, reward=rows.reward.copy())
    for which in rng.random((3, n)) < 0.5:
        new = rng.normal(size=n) if kind in ("moments", "regression") else rng.random(n).round()
        revised.revise(rows.take(which), new[which])
        rows.reward[which] = new[which]
    wanted.add(rows)
    ours, theirs = (likelihood_terms(each.rows(), kind) for each in (revised, wanted))
    np.testing.assert_allclose(ours, theirs, atol=1e-6)
    assert revised.size == n
    if kind in ("binomial", "poisson"):
        assert revised.lines().log_constant(None) == pytest.approx(
            wanted.lines().log_constant(None), abs=1e-9
        )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "change", [{"reward": 9.0}, {"weight": 5.0}, {"action": 3}, {"context": 7.0}]
)
def test_an_impossible_revision_changes_nothing(kind, change):
    evidence, ones = evidence_of(kind, K, 1), np.ones(3)
    rows = Rows(np.zeros(3, int), np.array([0.0, 1, 1]), np.ones((3, 1)), ones, ones)
    evidence.add(rows)
    before, bad = likelihood_terms(evidence.rows(), kind), Rows._make(x[:2].copy() for x in rows)
    for name, value in change.items():
        getattr(bad, name)[1] = value
    with pytest.raises(ValueError, match=r"row 1: .* nothing to revise"):
        evidence.revise(bad, np.array([1.0, 0.0]))
    np.testing.assert_array_equal(likelihood_terms(evidence.rows(), kind), before)


@pytest.mark.parametrize("kind", ["moments", "binomial", "poisson", "rows"])
def test_equal_cells_are_pooled(kind):
    rng, n, evidence = np.random.default_rng(0), 200_000, evidence_of(kind, K, 2)
    context = rng.integers(2, size=(n, 2)) * rng.choice([-1.0, 1.0], (n, 2))  # with 0 and -0
    evidence.add(Rows(rng.integers(K, size=n), np.ones(n), context, np.ones(n), np.ones(n)))
    assert len(evidence.state()["table"]) == evidence.n_cells == K * 9
    assert evidence.counts().sum() == n
