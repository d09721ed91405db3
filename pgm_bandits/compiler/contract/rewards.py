"""The reward's family, and the predictor behind its mean, logit or log rate."""

from collections.abc import Callable

import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import numpyro.distributions as dist

from pgm_bandits.compiler.contract.checker import Checked, is_reward
from pgm_bandits.compiler.contract.recorder import Site
from pgm_bandits.compiler.graph import ops
from pgm_bandits.compiler.graph.evaluate import evaluate
from pgm_bandits.compiler.graph.jaxprs import apply
from pgm_bandits.compiler.graph.nodes import Data, Node, Obstacle, ancestry, with_fixed
from pgm_bandits.modelling.structure import Family, Reward

# What an operation makes of ``trials * x`` ("times") or ``log(trials) + x`` ("plus").
_FORMS: dict[tuple[str | None, str], str] = {
    ("times", "mul"): "times",
    ("times", "div"): "times",
    ("times", "log"): "plus",
    ("plus", "add"): "plus",
    ("plus", "sub"): "plus",
    ("plus", "exp"): "times",
}


def describe_reward(checked: Checked) -> tuple[Reward, str | None]:
    """The reward, and why its family is `Family.OTHER` if it is."""
    site = checked.many.sites[checked.reward]
    family, reason = Family.OTHER, None
    try:
        family = _family(site, checked)
    except Obstacle as obstacle:
        reason = str(obstacle)
    limits = checked.few.sites[site.name].terms
    reward = Reward(
        site=site.name,
        distribution=name_of(site),
        family=family,
        uses_trials=any(Data.TRIALS in node.sources for node in checked.few.density),
        likelihood_sites=checked.likelihood,
        lower=_limit(limits.get("lower_bound"), np.min, -np.inf),
        upper=_limit(limits.get("upper_bound"), np.max, np.inf),
        integer=site.is_discrete,
    )
    return reward, reason


def name_of(site: Site) -> str:
    return site.distribution.__name__.removesuffix("Logits").removesuffix("Probs")


def _limit(bound: Node | None, widest: Callable[..., float], default: float) -> float:
    return default if bound is None or bound.sources else float(widest(evaluate([bound], {})[0]))


def _family(site: Site, checked: Checked) -> Family:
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

    if site.distribution is dist.Poisson:
        if Data.TRIALS in terms["rate"].sources and not _is_proportional(terms["rate"]):
            raise Obstacle(f"{where} is Poisson with a rate that is not proportional to trials.")
        return Family.POISSON
    if (count := terms.pop("total_count", None)) is not None:
        count = ops.beneath_reshapes(count)
        is_one = count.op == "constant" and (count.value == 1).all()
        if not is_one and count.value is not Data.TRIALS:
            raise Obstacle(f"{where} is Binomial with a count other than trials.")
    if any(Data.TRIALS in node.sources for node in terms.values()):
        raise Obstacle(f"{where} is {name_of(site)} with parameters that depend on trials.")
    return Family.NORMAL if site.distribution is dist.Normal else Family.BINOMIAL


def _is_rounded(site: Site) -> bool:
    return not site.is_discrete and any(node.dtype.kind == "i" for node in ancestry([site.value]))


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


def linear_predictor(site: Site) -> Node | None:
    """A pooling reward's mean, logit or log rate for one trial, if the model spells one out."""
    if "rate" in site.terms:
        (rate,) = with_fixed([site.terms["rate"]], {Data.TRIALS: 1.0})
        return _unlinked(rate, _exponent, jnp.log, {"mul": jnp.add, "div": jnp.subtract})
    if "probs" in site.terms:
        return _unlinked(site.terms["probs"], _logit, jax.scipy.special.logit, {})
    return site.terms.get("loc", site.terms.get("logits"))  # type: ignore[no-any-return]


def _exponent(node: Node) -> Node | None:
    return node.inputs[0] if node.op == "exp" else None


def _logit(node: Node) -> Node | None:
    """``x``, if the node is ``sigmoid(x)`` or ``1 / (1 + exp(-x))``."""

    def is_one(part: Node) -> bool:
        return part.op == "constant" and part.size == 1 and bool(part.value == 1)

    if node.op == "div" and is_one(node.inputs[0]) and node.inputs[1].op == "add":
        one, power = sorted(node.inputs[1].inputs, key=is_one, reverse=True)
        if is_one(one) and power.op == "exp" and power.shape == node.shape:
            return apply(jnp.negative, power.inputs[0])  # type: ignore[no-any-return]
    return node.inputs[0] if node.op == "logistic" else None


def _unlinked(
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


def likely_predictor(site: Site, gaussian: set[str]) -> Node | None:
    """For any other reward, the last value per row that is linear in Gaussian sites, if any."""
    nodes = ancestry(site.parameters[:-1])  # the last is the density
    linear = {node for node in nodes if node.op == "input" and node.value in gaussian}
    for node in nodes:
        if any(node.inputs[position] in linear for position in ops.linear_operands(node)):
            linear.add(node)
    by_row = [node for node in linear if len(node.shape) == 1 and node.row_axes]
    by_row = [node for node in by_row if not node.sources & {Data.REWARD, Data.TRIALS}]
    return max(by_row, key=lambda node: (len(node.sources), node.serial), default=None)
