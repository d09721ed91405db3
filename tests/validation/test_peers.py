import numpy as np
import pytest
from bayesianbandits import UpperConfidenceBound

from validation.horizon.peers import SampledQuantile


@pytest.mark.parametrize("level", [0.68, 0.9])
def test_the_stand_in_chooses_as_bayesianbandits_ucb_does(level):
    rng, mean, sd, n = (
        np.random.default_rng(0),
        np.array([0.0, 0.3, 0.45]),
        np.array([1, 0.6, 0.1]),
        4000,
    )
    samples = rng.normal(mean[:, None, None], sd[:, None, None], (3, n, 100))
    theirs = UpperConfidenceBound(level, samples=100).select(samples, range(3), rng)
    ours = [SampledQuantile(level).scores(mean, sd, rng).argmax() for _ in range(n)]
    gap = (np.bincount(ours, minlength=3) - np.bincount(theirs, minlength=3)) / n
    assert np.abs(gap).max() < 3.5 * np.sqrt(0.5 / n)
