"""The warnings for a noise that the data cannot tell, and for a rate far from the prior."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import pgm_bandits as pb
from pgm_bandits import presets
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.posterior.misfits import misfits
from tests.examples import T, evidence_of

NOISE = "the noise is learned as next to nothing"


def said(model, kind, action, reward, context=None, weight=1.0, trials=1.0):
    n = len(action)
    context = np.empty((n, 0)) if context is None else context
    reward, weight, trials = (np.full(n, column, float) for column in (reward, weight, trials))
    evidence = evidence_of(kind, 3, context.shape[1])
    evidence.add(Rows(np.array(action), reward, context, weight, trials))
    return " ".join(misfits(SimpleNamespace(recipe=model.recipe), evidence))


@pytest.mark.parametrize(
    ("action", "reward", "weight", "warns"),
    [
        ([0, 1, 2], [2.5, 2.6, 2.4], 1000, True),
        ([0, 0, 0, 1, 1, 2], [0.1, 0.1, 0.1, 0.7, 0.7, 0.3], 1, True),
        ([0, 0, 0], [0, 0, 0], 1, True),
        ([0, 1, 2], [2.5, 2.6, 2.4], 1, False),  # the noise keeps its prior
        ([0, 0, 1], [4, 4, 5], 1, False),
        ([0, 0, 0, 1, 1], [1, 1, 1, 2, 2], 0.5, False),
        ([0, 0, 1], [4, 5, 4], 1000, False),  # counts of each rating
        ([0, 0, 1, 1], 1e9 + np.array([0, 0.01, 1, 1]), 1000, False),
    ],
)
def test_a_learned_noise_needs_rewards_that_vary(action, reward, weight, warns):
    assert (NOISE in said(presets.gaussian(T), "moments", action, reward, weight=weight)) == warns
    assert NOISE not in said(presets.gaussian(T, noise=1), "moments", action, reward, weight=weight)


@given(st.integers(1, 3), st.integers(1, 8), st.integers(0, 2**32))
def test_with_context_they_must_vary_about_each_line(width, each, seed):
    rng, model = np.random.default_rng(seed), presets.gaussian(T)
    action = np.repeat(np.arange(3), each)
    context = rng.normal(size=(len(action), width))
    on_lines = action + (rng.normal(size=(3, width))[action] * context).sum(axis=1)
    noisy = on_lines + 1e-3 * rng.normal(size=len(action))
    assert NOISE in said(model, "regression", action, on_lines, context, 100)
    assert (NOISE in said(model, "regression", action, noisy, context, 100)) == (each <= width + 1)
    assert NOISE not in said(model, "regression", action, noisy, context)


def test_two_clicks_in_a_thousand_are_far_from_a_root_held_at_five_percent():
    prior = pb.compile(presets.clicks(T, scales=0.3), actions=T)
    with pytest.warns(pb.ApproximationWarning, match="0.002, far outside.*one scale per depth"):
        prior.condition("a1", 2, trials=1000)
    for scales in ([2.5, 0.3, 0.3], None):
        assert not said(presets.clicks(T, scales=scales), "binomial", [0], 2, trials=1000)


@pytest.mark.parametrize("scale", [0.0, 0.1, 0.3, 1.0])
@pytest.mark.parametrize("trials", [10, 1000, 10**5])
@pytest.mark.parametrize("kind", ["binomial", "poisson"])
def test_a_rate_warns_when_the_prior_would_hardly_ever_give_it(kind, trials, scale):
    z = np.linspace(-8, 8, 4001)
    shift, mass = np.sqrt(3) * scale * z, special.softmax(-(z**2) / 2)
    if kind == "binomial":
        model = presets.clicks(T, scales=scale)
        law = stats.binom(trials, special.expit(special.logit(0.05) + shift))
    else:
        model = presets.counts(T, base_rate=0.05, scales=scale)
        law = stats.poisson(trials * 0.05 * np.exp(shift))
    for events in {0, *np.geomspace(1, trials, 25).astype(int)}:
        tail = min(mass @ law.cdf(events), mass @ law.sf(events - 1))
        if not 1e-5 < tail < 2e-3:
            assert bool(said(model, kind, [0], events, trials=trials)) == (tail < 1e-5), events


def test_rates_weighted_by_their_counts_are_refused():
    log = pd.DataFrame({"sku": ["a1", "a2"], "rate": [0.3, 0.2], "n": [10, 10]})
    columns = {"action": "sku", "reward": "rate", "weight": "n"}
    preset = pb.compile(presets.gaussian(T), actions=T)
    for start in preset, pb.from_formula("rate ~ (1 | sku)", log, action="sku"):
        for learn in start.condition_frame, pb.HierTS(start).update_frame:
            with pytest.raises(ValueError, match="with trials="):
                learn(log, **columns)
    told = pb.from_formula("rate ~ (1 | sku)", log, action="sku", priors={"noise": 0.43})
    assert told.condition_frame(log, **columns).best().p_best.max() < 0.7
