from math import log, pi, sqrt

import numpy as np
import pytest

import pgm_bandits as pb
from validation.regret import gaussian_prior

TREE = pb.Hierarchy.from_paths([("A", "a1"), ("A", "a2"), ("b",)])


def theorem(n, root, middle, deep, noise, d=1, delta=None):
    """The theorems written out for TREE, from its variances by depth."""
    delta, c = delta or 1 / n, 1 + max(root, middle, deep) / noise

    def w(variance, precision):
        return variance and variance / log(1 + variance / noise) * log(1 + variance * precision)

    leaves = 2 * w(deep, n / noise / d) + w(middle, n / noise / d)
    g = leaves + c * w(middle, 2 / deep) + c**2 * w(root, 2 / middle)
    tail = sqrt(2 / pi * (root + middle + deep)) * 3 * n * delta
    return sqrt(2 * d * n * g * log(1 / delta)) + tail


@pytest.mark.parametrize("root", [9.0, 0.0])
def test_theorem_4(root):
    prior = gaussian_prior(TREE, loc=5.0, scale=[sqrt(root), 2.0, 0.5], noise=1.5)
    expected = [theorem(n, root, 4, 0.25, 2.25) for n in (1, 10, 500)]
    np.testing.assert_allclose(pb.regret_bound(prior, [1, 10, 500]), expected)
    assert pb.regret_bound(prior, 9, delta=0.5) == pytest.approx(
        theorem(9, root, 4, 0.25, 2.25, delta=0.5)
    )
    with pytest.raises(ValueError, match="holds evidence"):
        pb.regret_bound(prior.condition("b", 1.0), 10)
    with pytest.raises(ValueError, match="rounds must be"):
        pb.regret_bound(prior, 0)


def test_theorem_5_with_longer_contexts():
    prior = gaussian_prior(TREE, scale=[3.0, 2.0, 0.5], cov=np.eye(3), context_dim=3)
    assert pb.regret_bound(prior, 50) == pytest.approx(theorem(50, 9, 4, 0.25, 1, d=3))
    assert pb.regret_bound(prior, 50, context_norm=2) == pytest.approx(theorem(50, 36, 16, 1, 1, 3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov": np.diag([1.0, 2.0]), "context_dim": 2}, "multiples of the identity"),
        ({"scale": [1.0, 1.0, 0.0]}, "positive variance"),
    ],
)
def test_priors_outside_the_theorems_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        pb.regret_bound(gaussian_prior(TREE, **options), 10)


def test_other_rewards_are_refused():
    prior = pb.compile(pb.presets.clicks(TREE, scales=1.0), actions=TREE)
    with pytest.raises(ValueError, match="the method is 'ep'"):
        pb.regret_bound(prior, 10)
