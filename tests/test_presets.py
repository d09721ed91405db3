import numpy as np
import pytest

import pgm_bandits as pb
from pgm_bandits import presets
from tests.examples import T

TREE = pb.Hierarchy.balanced(3, 2)
pytestmark = pytest.mark.filterwarnings("error::pgm_bandits.ApproximationWarning")


@pytest.mark.parametrize("context_dim", [None, 2])
@pytest.mark.parametrize(
    ("preset", "settings", "method"),
    [
        (presets.gaussian, {"scales": [1, 0.5, 0], "noise": 2}, "exact"),
        (presets.gaussian, {}, "marginal"),
        (presets.clicks, {"scales": 0.5}, "ep"),
        (presets.clicks, {}, "ep"),
        (presets.counts, {}, "ep"),
    ],
)
def test_each_preset_gets_its_engine(preset, settings, method, context_dim):
    assert (
        pb.compile(preset(TREE, **settings), actions=TREE, context_dim=context_dim).method == method
    )


@pytest.mark.parametrize("is_learned", [False, True])
def test_cents_and_millions_give_the_same_decisions(is_learned):
    def choices(unit, centre):
        given = {} if is_learned else {"scales": unit, "noise": unit}
        model = presets.gaussian(TREE, centre=centre * unit, size=unit, **given)
        agent, rng = pb.HierTS(pb.compile(model, actions=TREE), seed=0), np.random.default_rng(0)
        for _ in range(60):
            yield (action := agent.select())
            agent.update(action, unit * (centre + action / 9 + rng.normal()))

    assert list(choices(0.01, 3)) == list(choices(1e6, 3))


def test_a_preset_made_for_another_tree_is_refused():
    reordered = pb.Hierarchy.from_paths([("A", "a1"), ("B", "b1"), ("A", "a2")])
    for actions in (reordered, reordered.actions, 4):
        with pytest.raises(ValueError, match="pass the same Hierarchy to both"):
            pb.compile(presets.clicks(T, scales=1), actions=actions)


def test_one_impression_without_a_rare_click_is_no_surprise():
    agent = pb.HierTS(pb.compile(presets.clicks(T, base_rate=0.001, scales=0.3), actions=T))
    agent.update("a1", 0)
    with pytest.warns(pb.ApproximationWarning, match="base_rate=0.001"):
        agent.update(["a1"] * 10, [900] * 10, trials=[1000] * 10)


def test_the_default_click_prior_serves_rare_and_common_clicks():
    prior, trials = pb.compile(presets.clicks(TREE), actions=TREE), np.full(9, 20_000)
    for rate in (0.001, 0.75):
        posterior = prior.condition(range(9), rate * trials, trials=trials)
        np.testing.assert_allclose(posterior.mean(), rate, rtol=0.02)


@pytest.mark.parametrize(
    ("model", "rows", "options", "setting"),
    [
        (presets.gaussian(T, scales=1, noise=1), ("a1", 5000.0), {}, "centre=0 and size=1"),
        (
            presets.gaussian(T, scales=1, noise=1),
            (T.actions, [0, 1e-5, 0]),
            {"weight": [20] * 3},
            "size=1",
        ),
        (presets.clicks(T, scales=0.3), ("a1", 990), {"trials": 1000}, "base_rate=0.05"),
        (presets.counts(T, scales=0.3), ("a1", 500), {}, "base_rate=1"),
        (presets.clicks(T, scales=0.3), ("a1", 0, [2000.0]), {}, "context_size="),
    ],
)
def test_data_far_outside_the_prior_name_the_setting(model, rows, options, setting):
    prior = pb.compile(model, actions=T, context_dim=1 if len(rows) == 3 else None)
    for take in (prior.condition, pb.HierTS(prior).update):
        with pytest.warns(pb.ApproximationWarning, match=setting):
            take(*rows, **options)


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        (presets.gaussian, {"size": 0}, "size must be"),
        (presets.gaussian, {"centre": np.nan}, "centre must be"),
        (presets.gaussian, {"scales": [1, 1]}, r"one per depth \(3\)"),
        (presets.clicks, {"base_rate": 5}, "between 0 and 1"),
        (presets.counts, {"context_size": [1, 0]}, "context_size must be"),
    ],
)
def test_bad_settings(preset, settings, message):
    with pytest.raises(ValueError, match=message):
        preset(T, **settings)
