"""An agent on a model that reads categories by name."""

from functools import cache

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import pgm_bandits as pb
from tests.examples import T

LOG = (
    ["a1", "a2", "b1", "a1", "b1"],
    [2.0, 0.5, -1.0, 3.0, 0.0],
    {"country": ["de", "fr", "fr", "it", "de"], "age": [0.1, 0.5, -1.0, 2.0, 0.0]},
)
VISITOR = {"country": "fr", "age": 1.0}


@cache
def prior(*countries):
    def model(action, context, reward=None):
        local = numpyro.sample("local", dist.Normal().expand([3, len(countries)]))
        slope = numpyro.sample("slope", dist.Normal())
        mean = pb.tree_normal("theta", T)[action] + local[action, context["country"]]
        numpyro.sample("reward", dist.Normal(mean + slope * context["age"]), obs=reward)

    return pb.compile(model, actions=T, context={"country": countries, "age": float})


def test_an_unseen_level_is_an_error_unless_none_takes_it():
    with pytest.raises(ValueError, match=r"row 3.*'country' has no level 'it'.*list None"):
        prior("de", "fr").condition(*LOG)
    with pytest.raises(ValueError, match="'age'"):
        pb.HierTS(prior("de", "fr")).select({"country": "de"})
    taken, named = (prior("de", "fr", last).condition(*LOG) for last in (None, "it"))
    for missing in "es", None, np.nan:
        found = taken.mean({"country": missing, "age": 1, "unused": "x"})
        np.testing.assert_allclose(found, named.mean({"country": "it", "age": 1}))


def test_migration_carries_levels_by_label():
    agent = pb.HierTS(prior("de", "fr", "it").condition(*LOG))
    with pytest.raises(ValueError, match=r"lacks the level 'it'.*drop=True"):
        agent.migrate(prior("de", "fr"))
    agent.migrate(new := prior("es", "it", "fr", "de"))
    np.testing.assert_allclose(agent.posterior.mean(VISITOR), new.condition(*LOG).mean(VISITOR))
    agent.migrate(prior("de", "fr"), drop=True)
    wanted = new.condition(*LOG, weight=[1, 1, 1, 0, 1])
    np.testing.assert_allclose(agent.posterior.mean(VISITOR), wanted.mean(VISITOR))


def test_a_slate_fills_each_place_with_the_best_that_is_left_for_it():
    cells = {"country": ["de"] * 3 + ["fr"] * 3, "age": np.zeros(6)}
    known = prior("de", "fr").condition(T.actions * 2, [3, 2, 1, 3, 1, 2], cells, weight=[1e4] * 6)
    agent = pb.HierTS(known, seed=0)
    assert agent.rank(2, {"country": ["de", "fr"], "age": 0}) == ["a1", "b1"]
    assert agent.rank(2, {"country": ["fr", "de"], "age": 0}) == ["a1", "a2"]


def test_what_needs_a_tree_says_so():
    for call in pb.FlatTS, lambda start: pb.regret_bound(start, 100):
        with pytest.raises(ValueError, match="tree"):
            call(prior("de", "fr"))
