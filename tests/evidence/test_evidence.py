import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgm_bandits.evidence.kinds import KINDS
from pgm_bandits.evidence.rows import Rows

K = 4


def random_rows(rng, kind, n):
    width = 2 if kind in ("regression", "rows") else 0
    is_count = kind in ("binomial", "poisson")
    trials = rng.integers(1, 4, n).astype(float) if is_count else np.ones(n)
    reward = np.floor(rng.random(n) * (trials + 1)) if is_count else rng.normal(3, 2, n)
    weight = rng.choice([0.1, 1.0, 30.0], n)
    return Rows(rng.integers(K - 1, size=n), reward, rng.normal(size=(n, width)), weight, trials)


def likelihood_terms(rows, kind):
    """By action, the sums that the likelihood depends on."""
    if kind in ("binomial", "poisson"):
        terms = np.column_stack([rows.reward, rows.trials])
    else:
        v = np.column_stack([np.ones(rows.size), rows.context, rows.reward])
        terms = v[:, :, None] * v[:, None, :]
    return np.tensordot((rows.action == np.arange(K)[:, None]) * rows.weight, terms, 1)


@pytest.mark.parametrize("kind", KINDS)
@given(seed=st.integers(0, 2**32), n=st.integers(0, 25))
def test_any_split_order_decay_and_round_trip_keeps_the_likelihood(kind, seed, n):
    rng = np.random.default_rng(seed)
    rows = random_rows(rng, kind, n)
    first, second, restored = (KINDS[kind](K, rows.context.shape[1]) for _ in range(3))
    ours, theirs = np.split(rng.permutation(n), [rng.integers(n + 1)])
    for i in ours:
        first.add_one(rows.row(i))
    second.add(rows.take(theirs)._replace(action=K - 1 - rows.action[theirs]))
    first.merge(second, recode=np.arange(K)[::-1])
    first.decay(0.25)
    restored.restore(first.state())

    wanted = 0.25 * likelihood_terms(rows, kind)
    np.testing.assert_allclose(likelihood_terms(restored.rows(), kind), wanted, atol=1e-10)
    counts = np.bincount(rows.action, rows.weight * rows.trials, K)
    np.testing.assert_allclose(restored.counts(), 0.25 * counts)
    assert restored.size == n


def test_moments_follow_a_change_of_level_after_decay():
    evidence, nothing = KINDS["moments"](1, 0), np.empty((3, 0))
    evidence.add(Rows(np.zeros(3, int), np.full(3, 1e9), nothing, np.ones(3), np.ones(3)))
    evidence.decay(1e-40)
    evidence.add(Rows(np.zeros(3, int), np.array([0.1, 0.2, 0.3]), nothing, np.ones(3), np.ones(3)))
    np.testing.assert_allclose(np.ravel(evidence.centred(np.array([0]), 0.0)), [3, 0.2, 0.02])
