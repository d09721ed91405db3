"""The reward's family, and the predictor behind its mean, logit or log rate.

The predictor is found by undoing the link in the model's graph, so the model must spell it out.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from pgm_bandits.compiler.contract import distributions
from pgm_bandits.compiler.contract.checker import Checked, is_reward
from pgm_bandits.compiler.contract.recorder import Site
from pgm_bandits.compiler.contract.rowwise import same_program
from pgm_bandits.compiler.graph import ops
from pgm_bandits.compiler.graph.evaluate import evaluate
from pgm_bandits.compiler.graph.jaxprs import apply
from pgm_bandits.compiler.graph.nodes import (
    DATA,
    Data,
    Node,
    Obstacle,
    ancestry,
    constant,
    uniform,
    with_fixed,
)
from pgm_bandits.families.family import Family, Spelling
from pgm_bandits.families.table import NORMAL, OTHER
from pgm_bandits.modelling.structure import Reward

_ANY_ROWS = 2**40  # at which to compare two parts of one trace

# What an operation makes of ``trials * x`` ("times") or ``log(trials) + x`` ("plus").
_FORMS: dict[tuple[str | None, str], str] = {
    ("times", "mul"): "times",
    ("times", "div"): "times",
    ("times", "log"): "plus",
    ("plus", "add"): "plus",
    ("plus", "sub"): "plus",
    ("plus", "exp"): "times",
}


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
        if (shares := _shares(mean, terms[spelling.over])) is None:
            raise Obstacle(f"{where} parameters that are not written as c * p and c * (1 - p).")
        mean, own = shares[0], [shares[1], *own]
    elif spelling.over:
        mean = _ratio(mean, terms[spelling.over])
    if family.trials == "exposure" and Data.TRIALS in mean.sources:
        if not _is_proportional(mean):
            raise Obstacle(f"{where} a rate that is not proportional to trials.")
        (mean,) = with_fixed([mean], {Data.TRIALS: 1.0})
    if any(Data.TRIALS in node.sources for node in (mean, *own)):
        raise Obstacle(f"{where} parameters that depend on trials.")
    predictor = _unlinked(mean, spelling.through)
    if family is NORMAL:
        return Reading(family, spelling, predictor, noise=own[0])
    shared = tuple(map(ops.beneath_reshapes, own))
    if any(node.sources & DATA or node.row_axes for node in shared):
        raise Obstacle(f"{where} more than one parameter that differs from row to row.")
    return Reading(family, spelling, predictor, shared)


def _is_rounded(site: Site) -> bool:
    return not site.is_discrete and any(node.dtype.kind == "i" for node in ancestry([site.value]))


def _unlinked(mean: Node, link: str) -> Node | None:
    """``link(mean)``, if the model spells that out."""
    if link == "log":
        return _cancelled(mean, _exponent, jnp.log, {"mul": jnp.add, "div": jnp.subtract})
    if link == "probit":
        return _cancelled(mean, _probit, jax.scipy.special.ndtri, {})
    return mean if link == "identity" else _cancelled(mean, _logit, jax.scipy.special.logit, {})


def _ratio(top: Node, bottom: Node) -> Node:
    """``top / bottom``, less the factors that they share, as ``k / (k / mean)`` is ``mean``."""
    powers, below = factors_of(top, bottom)
    powers.subtract(below)
    return product_of(powers, top)


def _shares(top: Node, bottom: Node) -> tuple[Node, Node] | None:
    """``p`` and ``c``, if the two are ``c p`` and ``c (1 - p)``."""
    ours, theirs = factors_of(top, bottom)
    common = Counter({node: power for node, power in ours.items() if theirs[node] == power})
    p, q = ([(x, n) for x, n in side.items() if x not in common] for side in (ours, theirs))
    match p, q:
        case [(share, 1)], [(rest, 1)] if _is_rest(share, rest):
            return apply(jnp.ravel, share), product_of(common)
    return None


def _is_rest(p: Node, q: Node) -> bool:
    """Whether ``q`` is ``1 - p``, or the sigmoid of minus ``p``'s argument."""
    if q.op == "sub":
        return _is_one(q.inputs[0]) and _is_same(ops.beneath_reshapes(q.inputs[1]), p)
    is_mirror = q.op == p.op == "logistic" and q.inputs[0].op == "neg"
    return is_mirror and _is_same(q.inputs[0].inputs[0], p.inputs[0])


def _is_same(a: Node, b: Node) -> bool:
    """Whether two nodes are one expression, perhaps written twice."""
    return a is b or (a.sources == b.sources and same_program([a], [b], _ANY_ROWS))


def factors_of(*terms: Node) -> list[Counter[Node]]:
    """Terms with one value for each row, each as a product of powers of nodes."""
    found, atoms = [Counter[Node]() for _ in terms], list[Node]()
    pending = [(term, 1, powers) for term, powers in zip(terms, found, strict=True)]
    while pending:
        node, power, powers = pending.pop()
        if ops.is_reshape(node) and node.inputs[0].dtype.kind == "f":
            pending.append((node.inputs[0], power, powers))
        elif node.op in ("mul", "div") and node.dtype.kind == "f":
            signs = power, power if node.op == "mul" else -power
            pending += [(x, sign, powers) for x, sign in zip(node.inputs, signs, strict=True)]
        else:
            atoms.append(node)
            powers[next(atom for atom in atoms if _is_same(atom, node))] += power
    return found


def product_of(powers: Mapping[Node, int], like: Node | None = None) -> Node:
    """The inverse of `factors_of`: flat, and at least as long as ``like``."""
    product = constant(np.ones(1)) if like is None else uniform(1, like)
    for node, power in powers.items():
        for _ in range(abs(power)):
            product = apply(
                jnp.multiply if power > 0 else jnp.divide, product, apply(jnp.ravel, node)
            )
    return product


def _is_proportional(rate: Node) -> bool:
    """Whether the rate is ``trials * x`` for some ``x`` that is free of trials."""
    forms: dict[Node, str | None] = {}
    for node in ancestry([rate]):
        users = [i for i, operand in enumerate(node.inputs) if Data.TRIALS in operand.sources]
        if node.op == "input" and node.value is Data.TRIALS:
            forms[node] = "times"
        elif len(users) == 1 and node.dtype in (np.float32, np.float64):
            form = forms.get(node.inputs[users[0]])
            is_inverted = node.op in ("div", "sub") and users == [1]
            if not is_inverted:
                forms[node] = form if ops.is_reshape(node) else _FORMS.get((form, node.op))
    return forms.get(rate) == "times"


def _exponent(node: Node) -> Node | None:
    return node.inputs[0] if node.op == "exp" else None


def _logit(node: Node) -> Node | None:
    """``x``, if the node is ``sigmoid(x)`` or ``1 / (1 + exp(-x))``."""
    if node.op == "div" and _is_one(node.inputs[0]) and node.inputs[1].op == "add":
        one, power = sorted(node.inputs[1].inputs, key=_is_one, reverse=True)
        if _is_one(one) and power.op == "exp" and power.shape == node.shape:
            return apply(jnp.negative, power.inputs[0])  # type: ignore[no-any-return]
    return node.inputs[0] if node.op == "logistic" else None


def _cancelled(
    mean: Node,
    argument: Callable[[Node], Node | None],
    link: Callable[..., jax.Array],
    turns_into: dict[str, Callable[..., jax.Array]],
) -> Node | None:
    """``link(mean)``, with the link cancelled against its inverse even if indexing lies between."""
    linked: dict[Node, Node] = {}

    def link_of(node: Node) -> Node:
        return linked[node] if node in linked else apply(link, node)

    for node in ancestry([mean]):
        moves = node.op in ops.MOVEMENT or node.op == "convert_element_type"
        positions = ops.linear_operands(node) if moves else range(len(node.inputs))
        if (inner := argument(node)) is not None:
            linked[node] = inner
        elif any(node.inputs[position] in linked for position in positions):
            if moves:
                operands = (link_of(x) if i in positions else x for i, x in enumerate(node.inputs))
                linked[node] = node.with_inputs(operands)
            elif node.op in turns_into:
                linked[node] = apply(turns_into[node.op], *map(link_of, node.inputs))
    return linked.get(mean)


def _is_one(node: Node) -> bool:
    return node.op == "constant" and node.size == 1 and bool(node.value == 1)


def _probit(node: Node) -> Node | None:
    """``x``, if the node is the very program that ``ndtr(x)`` traces to."""
    if node.op != "mul" or not any(each.op == "select_n" for each in node.inputs):
        return None
    scaled = [each.inputs[0] for each in ancestry([node]) if each.op == "erf"]
    for x in scaled[-1].inputs if scaled else ():
        if x.shape == node.shape and _is_same(apply(jax.scipy.special.ndtr, x), node):
            return x
    return None
