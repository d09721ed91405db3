import numba
import numpy as np
from scipy import special, stats

from pgm_bandits.gaussian.random import (
    _FLOOR,
    _WIDTH,
    new_stream,
    next_key,
    next_seed,
    normal,
    uniform,
)
from pgm_bandits.gaussian.scores import ceiling, score


@numba.njit
def fill(stream, draws):
    for row in draws:
        key = next_key(stream)
        for i in range(len(row)):
            row[i] = normal(key, i)


@numba.njit
def tabulate(p, scores, ceilings):
    for i in range(len(p)):
        scores[i], ceilings[i] = score(p[i]), ceiling(p[i])


def test_the_stream_is_numpys_sfc64():
    stream, reference = new_stream(7), np.random.Generator(np.random.SFC64(7))
    assert [uniform(stream) for _ in range(50)] == reference.random(50).tolist()
    assert next_seed(stream) == int(reference.bit_generator.random_raw()) >> 1


def test_normals_are_right_out_to_their_tails_and_independent():
    draws = np.empty((200_000, 30))
    fill(new_stream(0), draws)
    tail = np.geomspace(3e-6, 1e-3, 12)
    edges = np.concatenate([[0], tail, np.linspace(0, 1, 500)[1:-1], 1 - tail[::-1], [1]])
    counts = np.diff(np.searchsorted(np.sort(draws, axis=None), stats.norm.ppf(edges)))
    assert stats.chisquare(counts, np.diff(edges) * draws.size).pvalue > 1e-3
    correlations = np.corrcoef(draws.T)[np.triu_indices(30, 1)]
    assert stats.kstest(correlations * np.sqrt(len(draws)), "norm").pvalue > 1e-3


def test_the_ziggurats_top_layer_has_the_area_of_the_others():
    areas = _WIDTH[:-1] * np.diff(_FLOOR)
    np.testing.assert_allclose(areas, areas[0], rtol=1e-9)


def test_scores_are_exact_and_under_their_ceilings():
    edges = np.outer(2.0 ** np.arange(-70, 0), 1 + np.arange(32) / 32).ravel()
    tail = np.geomspace(1e-15, 0.5, 10_000)
    p = np.concatenate([tail, tail**5, 1 - tail, edges, np.nextafter(edges, 0)])
    scores, ceilings = np.empty((2, len(p)))
    tabulate(p, scores, ceilings)
    np.testing.assert_allclose(scores, -special.ndtri(p), rtol=1e-13, atol=1e-15)
    assert (ceilings >= scores).all()
    assert (ceilings - scores)[(p > 1e-18) & (p < 0.1)].max() < 0.02
