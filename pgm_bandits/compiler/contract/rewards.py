"""The reward's family, and the predictor behind its mean, logit or log rate."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pgm_bandits.compiler.contract import distributions, links
from pgm_bandits.compiler.contract.checker import Checked, is_reward
from pgm_bandits.compiler.contract.recorder import Site
from pgm_bandits.compiler.graph import ops
from pgm_bandits.compiler.graph.evaluate import evaluate
from pgm_bandits.compiler.graph.nodes import DATA, Data, Node, Obstacle, ancestry, with_fixed
from pgm_bandits.families.family import Family, Spelling
from pgm_bandits.families.table import NORMAL, OTHER
from pgm_bandits.modelling.structure import Reward


class Reading(NamedTuple):
    """A reward as one of a family's spellings."""

    family: Family
    spelling: Spelling
    predictor: Node | None  # for one trial; None if the model does not spell out the link
    own: tuple[Node, ...] = ()  # the family's own parameters, which all rows share
    noise: Node | None = None  # in their place, for a Gaussian reward


def describe_reward(checked: Checked) -> tuple[Reward, Reading | str]:
    """The reward, and how it reads, or else why its family is `OTHER`."""
    site = checked.many.sites[checked.reward]
    reading: Reading | str
    try:
        reading = _read(site, checked)
    except Obstacle as obstacle:
        reading = str(obstacle)
    limits = checked.few.sites[site.name].terms
    reward = Reward(
        site=site.name,
        distribution=name_of(site),
        family=OTHER if isinstance(reading, str) else reading.family,
        uses_trials=any(Data.TRIALS in node.sources for node in checked.few.density),
        likelihood_sites=checked.likelihood,
        lower=_limit(limits.get("lower_bound"), np.min, -np.inf),
        upper=_limit(limits.get("upper_bound"), np.max, np.inf),
        integer=site.is_discrete,
    )
    return reward, reading


def name_of(site: Site) -> str:
    return site.distribution.__name__.removesuffix("Logits").removesuffix("Probs")


def _limit(bound: Node | None, widest: Callable[..., float], default: float) -> float:
    return default if bound is None or bound.sources else float(widest(evaluate([bound], {})[0]))


def _read(site: Site, checked: Checked) -> Reading:
    terms = {key: node for key, node in site.terms.items() if not key.endswith("_bound")}
    where = f"The reward, site {site.name!r},"
    if checked.unproved:
        raise Obstacle(checked.unproved)
    if others := [name for name in checked.likelihood if name != site.name]:
        raise Obstacle(f"Site {others[0]!r} is a second observed site or factor.")
    if site.is_reweighted:
        raise Obstacle(f"{where} is masked or scaled.")
    if not terms:
        raise Obstacle(f"{where} is {name_of(site)}, not Normal.")
    if not is_reward(site.value) or _is_rounded(site):
        raise Obstacle(f"{where} observes a value that is not proved to be the reward itself.")
    if any(Data.REWARD in node.sources for node in terms.values()):
        raise Obstacle(f"{where} has parameters that depend on the reward.")

    readings = [_spelled(site, *pair) for pair in distributions.spellings_of(site.distribution)]
    return next((each for each in readings if each.predictor), readings[0])


def _spelled(site: Site, family: Family, spelling: Spelling) -> Reading:
    """Raises `Obstacle` if the site's rows are not the family's, whatever its link."""
    terms, where = site.terms, f"The reward, site {site.name!r}, is {name_of(site)} with"
    mean, own = terms[spelling.predictor], [terms[name] for name in spelling.own]
    if spelling.total:
        count = ops.beneath_reshapes(terms[spelling.total])
        is_one = count.op == "constant" and (count.value == 1).all()
        if not is_one and count.value is not Data.TRIALS:
            raise Obstacle(f"{where} a count other than trials.")
    if spelling.over and spelling.through == "odds":
        if (shares := links.shares(mean, terms[spelling.over])) is None:
            raise Obstacle(f"{where} parameters that are not written as c * p and c * (1 - p).")
        mean, own = shares[0], [shares[1], *own]
    elif spelling.over:
        mean = links.ratio(mean, terms[spelling.over])
    if family.trials == "exposure" and Data.TRIALS in mean.sources:
        if not links.is_proportional(mean):
            raise Obstacle(f"{where} a rate that is not proportional to trials.")
        (mean,) = with_fixed([mean], {Data.TRIALS: 1.0})
    if any(Data.TRIALS in node.sources for node in (mean, *own)):
        raise Obstacle(f"{where} parameters that depend on trials.")
    predictor = links.unlinked(mean, spelling.through)
    if family is NORMAL:
        return Reading(family, spelling, predictor, noise=own[0])
    shared = tuple(map(ops.beneath_reshapes, own))
    if any(node.sources & DATA or node.row_axes for node in shared):
        raise Obstacle(f"{where} more than one parameter that differs from row to row.")
    return Reading(family, spelling, predictor, shared)


def _is_rounded(site: Site) -> bool:
    return not site.is_discrete and any(node.dtype.kind == "i" for node in ancestry([site.value]))
