import numpy as np
import pytest

from pgm_bandits.engines.mixtures.importance import importance_sample
from pgm_bandits.engines.mixtures.mixture import effective_size
from pgm_bandits.engines.mixtures.peak import find_peak

H = 9
SDS = np.geomspace(0.1, 3, H)


def sample(density, size, is_costly=False):
    peak, rng = find_peak(density, np.zeros(H)), np.random.default_rng(0)
    return importance_sample(density, peak, np.ones(H, bool), size, 0, 0, rng, is_costly)


def half_normals(u):
    return (u - np.log(SDS * np.sqrt(np.pi / 2)) - (np.exp(u) / SDS) ** 2 / 2).sum(axis=1)


def narrow(u):
    return -(((u - np.log(SDS)) / 0.01) ** 2).sum(axis=1) / 2


def test_many_wide_scales_keep_a_third_of_their_draws():
    found = sample(half_normals, 400)
    assert effective_size(found.weight) > 400 / 3
    assert found.log_mass == pytest.approx(0, abs=0.15)
    np.testing.assert_allclose(found.weight @ np.exp(found.u), SDS * np.sqrt(2 / np.pi), rtol=0.15)


def test_only_a_costly_density_that_is_nearly_normal_gets_fewer_draws():
    found = sample(narrow, 256, is_costly=True)
    assert len(found.u) < 100 and len(sample(narrow, 256).u) == 256
    assert len(sample(half_normals, 256, is_costly=True).u) > 200
    np.testing.assert_allclose(found.weight @ found.u, np.log(SDS), atol=0.0015)


def test_no_draw_in_a_thin_tail_keeps_much_weight():
    """A little of the mass lies where the Laplace approximation seldom goes."""

    def density(u):
        near, far = (-((u - centre) ** 2).sum(axis=1) / 2 for centre in (0, np.array([4, -4])))
        return np.logaddexp(near, far + np.log(0.02))

    peak, is_log = find_peak(density, np.zeros(2)), np.zeros(2, bool)
    rngs = map(np.random.default_rng, range(200))
    heaviest = [importance_sample(density, peak, is_log, 256, 64, 24, x).weight.max() for x in rngs]
    assert max(heaviest) <= 8 / 256
