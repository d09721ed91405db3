import numba
import numpy as np
import pytest
from scipy import special, stats

from pgm_bandits.gaussian.random import exponential, new_stream, next_seed, normal, uniform
from pgm_bandits.gaussian.scores import ceiling, score


@numba.njit
def fill(stream, normals, exponentials):
    for i in range(len(normals)):
        normals[i], exponentials[i] = normal(stream), exponential(stream)


@numba.njit
def tabulate(e, folded, scores, ceilings):
    for i in range(len(e)):
        scores[i], ceilings[i] = score(e[i], folded), ceiling(e[i], folded)


def test_the_stream_is_numpys_sfc64():
    stream, reference = new_stream(7), np.random.Generator(np.random.SFC64(7))
    assert [uniform(stream) for _ in range(50)] == reference.random(50).tolist()
    assert next_seed(stream) == int(reference.bit_generator.random_raw()) >> 1


def test_the_ziggurats_are_right_out_to_their_tails():
    draws = np.empty((2, 4_000_000))
    fill(new_stream(0), *draws)
    tail = np.geomspace(5e-6, 1e-3, 12)
    edges = np.concatenate([[0], tail, np.linspace(0, 1, 500)[1:-1], 1 - tail[::-1], [1]])
    for sample, law in zip(draws, (stats.norm, stats.expon), strict=True):
        counts = np.diff(np.searchsorted(np.sort(sample), law.ppf(edges)))
        assert stats.chisquare(counts, np.diff(edges) * len(sample)).pvalue > 1e-3


@pytest.mark.parametrize("folded", [False, True])
def test_scores_are_exact_and_under_their_ceilings(folded):
    edges = np.outer(2.0 ** np.arange(-70, 7), 1 + np.arange(32) / 32).ravel()
    e = np.concatenate([np.geomspace(1e-40, 500, 20_000), edges, np.nextafter(edges, 0)])
    scores, ceilings = np.empty((2, len(e)))
    tabulate(e, folded, scores, ceilings)
    expected = -special.ndtri(-np.expm1(-e) / 2) if folded else special.ndtri_exp(-e)
    np.testing.assert_allclose(scores, expected, rtol=1e-13, atol=1e-15)
    assert (ceilings >= scores).all()
    assert (ceilings - scores)[(e > 1e-18) & (e < 0.1)].max() < 0.02
