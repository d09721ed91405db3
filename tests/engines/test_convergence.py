"""R-hat, against ArviZ."""

import arviz as az
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgm_bandits.engines.sampling.convergence import diagnose


def judged(draws):
    return diagnose(draws, {"diverging": np.zeros(draws.shape[:2], bool)})


def by_arviz(draws):
    return max(1.0, *(float(az.rhat(draws[..., i])) for i in range(draws.shape[2])))


def test_a_chain_with_a_tenth_of_the_spread_is_caught():
    draws = np.random.default_rng(0).normal(size=(4, 1000, 2))
    draws[0, :, 1] /= 10
    found = judged(draws)
    assert found.figures["r_hat"] == pytest.approx(by_arviz(draws), abs=1e-4)
    assert "R-hat is 1.3" in found.problems[0]


@given(st.integers(2, 4), st.floats(0, 2), st.floats(-3, 3), st.floats(0, 2), st.integers(0, 2**32))
def test_r_hat_is_that_of_arviz(chains, shift, log_spread, drift, seed):
    draws = np.random.default_rng(seed).standard_t(3, size=(chains, 200, 3))
    draws[0, :, 0] += shift
    draws[1, :, 1] *= np.exp(log_spread)
    draws[:, :, 2] += np.linspace(0, drift, 200)
    # The two draws beside the median tie once folded, and ArviZ averages their ranks.
    assert judged(draws).figures["r_hat"] == pytest.approx(by_arviz(draws), rel=3e-3)
