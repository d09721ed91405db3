"""Small models, and the comparison with `condition` that most tests end in."""

from functools import cache

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import pgm_bandits as pb
from pgm_bandits.agent.hierts import learner_of
from pgm_bandits.agent.migration import carry
from pgm_bandits.cli.app import main
from pgm_bandits.posterior.binding import with_clock
from pgm_bandits.posterior.inference import Inference
from pgm_bandits.posterior.posterior import inference_of
from pgm_bandits.service.schema import tables_of

PATHS = [("audio", "hp-1"), ("audio", "hp-2"), ("video", "tv-1"), ("video", "=tv,'2\"")]
TREE = pb.Hierarchy.from_paths(PATHS)
AISLES = [
    *[("PRODUCE", "FRUIT", "a"), ("PRODUCE", "FRUIT", "b"), ("PRODUCE", "VEG", "c")],
    *[(7, "FRUIT", "d"), (7, "ICE", "e"), ("S > XL", "f")],
]
TABLES = tables_of(None)
AT_ONCE = {"window": 0, "default_reward": 1}
SILENT = {"default_reward": "none"}  # which a state with no log cannot tell

on_both = pytest.mark.parametrize("database", ["sqlite", "postgresql"], indirect=True)


def gaussian(tree=TREE, **options):
    return pb.compile(pb.presets.gaussian(tree, scales=1.0, noise=1.0), actions=tree, **options)


def segments(slots=("top", "side")):
    def model(action, context, reward=None):
        item = pb.tree_normal("item", TREE, loc=0.0, scale=1.0)
        country = numpyro.sample("country", dist.Normal().expand([3]))
        slot = numpyro.sample("slot", dist.Normal().expand([2]))
        mean = item[action] + country[context["country"]] + slot[context["slot"]]
        numpyro.sample("reward", dist.Normal(mean, 1.0), obs=reward)

    fields = {"country": ["de", "fr", None], "slot": slots}
    return pb.compile(model, actions=TREE, context=fields)


def formula():
    log = pd.DataFrame({"sku": ["a", "b", "c"] * 2, "country": ["de", "fr"] * 3})
    log = log.assign(price=[1.0, 2, 3, 4, 5, 7], click=[0, 1, 0, 0, 0, 1])
    return pb.from_formula("click ~ price + (1 | sku) + (1 | country)", log, action="sku")


PRIORS = {
    "formula": cache(formula),
    "gaussian": cache(gaussian),
    "slopes": cache(lambda: gaussian(context_dim=2)),
    "numbered": cache(lambda: gaussian(pb.Hierarchy.balanced(2, 2))),
    "aisles": cache(lambda: gaussian(pb.Hierarchy.from_paths(AISLES))),
    "segments": cache(segments),
    "amounts": cache(lambda: pb.compile(pb.presets.amounts(TREE, scales=0.5), actions=TREE)),
    "clicks": cache(lambda: pb.compile(pb.presets.clicks(TREE), actions=TREE)),
}


def unclocked(posterior):
    """The same rows, in the same model without a clock."""
    timed = inference_of(posterior)
    if not timed.compiled.structure.clock:
        return posterior
    still = with_clock(timed.compiled, None)
    return pb.Posterior(Inference(still, carry(timed.evidence, timed.compiled, still, drop=False)))


def assert_same(found, wanted, context=None, rtol=1e-9):
    found, wanted = (unclocked(x).summary(context)[["n", "mean", "std"]] for x in (found, wanted))
    np.testing.assert_allclose(found, wanted, rtol, 1e-12)


def counted(learner):
    """The weight of all that a replica or an agent has learned."""
    agent = learner if isinstance(learner, pb.HierTS) else learner._keeper.sync().agent
    return learner_of(agent).evidence.counts().sum()


def run(*arguments):
    """A command's exit code."""
    with pytest.raises(SystemExit) as stop:
        main([*map(str, arguments)])
    return stop.value.code
