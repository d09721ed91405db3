"""From a model to its verdict."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pgm_bandits.base.float64 import float64
from pgm_bandits.compiler.contract import rewards
from pgm_bandits.compiler.contract.checker import Checked, check_contract
from pgm_bandits.compiler.contract.ranges import check_indices, check_means, check_scales
from pgm_bandits.compiler.contract.recorder import IMPLIED, Kind
from pgm_bandits.compiler.contract.rowwise import loops_over_rows
from pgm_bandits.compiler.contract.signature import with_keywords
from pgm_bandits.compiler.contract.tracing import Problem, data_probe, every_action
from pgm_bandits.compiler.crosscheck import cross_check
from pgm_bandits.compiler.graph.nodes import DATA, Data, NotATree, Obstacle, ancestry, categories_of
from pgm_bandits.compiler.linear.affine import Affine, prove_affine
from pgm_bandits.compiler.terms import build_terms, category_term
from pgm_bandits.compiler.tree.proof import build_tree, prove_nested
from pgm_bandits.families.table import NORMAL
from pgm_bandits.modelling.contexts import ContextSpec
from pgm_bandits.modelling.hierarchy import Hierarchy
from pgm_bandits.modelling.structure import (
    GaussianTerms,
    GaussianTree,
    Reward,
    Structure,
    Verdict,
)


class _Finding(NamedTuple):
    verdict: Verdict
    obstacle: str | None
    latent: GaussianTree | GaussianTerms | None = None
    not_a_tree: str | None = None


def analyse(
    model: Callable[..., Any],
    n_actions: int,
    context: ContextSpec,
    hierarchy: Hierarchy | None = None,
) -> Structure:
    """Find the structure of a model.

    Raises
    ------
    ModelError
        If the model breaks the contract, or is too large as written.
    """
    problem = Problem(with_keywords(model, context), n_actions, context)
    with float64():
        checked = check_contract(problem)
        doubt = _check_ranges(problem, checked)
        reward, reading = rewards.describe_reward(checked)
        try:
            _check_sites(checked, doubt)
            found = _classify(problem, checked, reward, reading, hierarchy)
        except Obstacle as obstacle:
            found = _Finding(Verdict.GENERAL, str(obstacle))
    return Structure(
        n_actions, context, reward=reward, model=problem.model, advice=_advice(checked),
        **found._asdict(),
    )  # fmt: skip


def _advice(checked: Checked) -> str | None:
    """A pitfall in the way that the model is written, and the way around it."""
    for site in checked.many.samples:
        if not site.is_proper:
            return (
                f"The prior of site {site.name!r} is improper or has no sampler, so there is "
                "nothing to draw from until the rewards pin it down. Give it a wide, proper one, "
                "such as a Normal."
            )
    for node in ancestry(checked.many.density):
        if node.label == "one_hot" and Data.CONTEXT in node.sources and not categories_of(node):
            return (
                "The model passes a number of the context to one_hot, which gives all zeros for a "
                'code out of range. Name a category, as in compile(..., context={"kind": ["a", '
                '"b", None]}), and unknown values are caught.'
            )
    return None


def _check_ranges(problem: Problem, checked: Checked) -> str | None:
    trace, data = checked.many, every_action(problem)
    if checked.unproved and loops_over_rows(checked.few.density, checked.few.rows):
        trace, data = checked.few, data_probe(problem, checked.few)  # the first and last are there
    elif checked.unproved:
        trace = problem.trace(len(data[Data.ACTION]))
    check_indices(trace, data)
    doubt = check_scales(trace, data, checked.reward)
    check_means(trace, data, checked.reward)
    return doubt


def _check_sites(checked: Checked, doubt: str | None) -> None:
    """Raise `Obstacle` unless the density is just the latent sites' priors and the reward's."""
    trace = checked.many
    if trace.obstacles:
        raise Obstacle(trace.obstacles[0])
    for site in trace.samples:
        if site.name != checked.reward and not site.has_input:
            how = (
                "a second observed site or factor" if site.kind is Kind.OBSERVED else "substituted"
            )
            raise Obstacle(f"Site {site.name!r} is {how}.")
        if site.has_input and any(node.sources & DATA for node in (site.value, *site.parameters)):
            raise Obstacle(f"The prior of site {site.name!r} is not proved free of the data.")
    for node in ancestry(trace.density):
        if node.op.startswith("random_") or "callback" in node.op:
            raise Obstacle(
                f"The model calls {node.op}, for random numbers or Python code that no site "
                "declares. Make constants outside the model."
            )
    if obstacle := checked.unproved or doubt:
        raise Obstacle(obstacle)


def _classify(
    problem: Problem,
    checked: Checked,
    reward: Reward,
    reading: rewards.Reading | str,
    hierarchy: Hierarchy | None,
) -> _Finding:
    site = checked.many.sites[reward.site]
    not_normal = f"The reward, site {site.name!r}, is {reward.distribution}, not Normal."
    if isinstance(reading, str):
        raise Obstacle(reading)
    if reading.predictor is None:
        raise Obstacle(f"{not_normal[:-1]}, and its link is not the sigmoid or the exponential.")

    affine = prove_affine(problem, checked, reading)
    latent, not_a_tree = _arrange(affine, hierarchy)
    cross_check(affine, reading, latent)
    if affine.tails:
        heavy = affine.checked.few.sites[affine.tails[0].removesuffix(IMPLIED)]
        how = f"is {rewards.name_of(heavy)}" if heavy.is_heavy else "holds a scale for each node"
        why = f"Site {heavy.name!r} {how}, so the tails are heavy."
        verdicts = Verdict.HEAVY_TAILS, Verdict.NOT_A_TREE_HEAVY_TAILS
    elif reward.family is not NORMAL:
        why, verdicts = not_normal, (Verdict.OTHER_REWARD, Verdict.NOT_A_TREE_OTHER_REWARD)
    elif affine.unknown:
        name = next(iter(affine.unknown))
        why = f"Site {name!r} is an unknown scale: it {affine.reasons[name]}."
        verdicts = Verdict.UNKNOWN_SCALES, Verdict.NOT_A_TREE_UNKNOWN_SCALES
    else:
        why, verdicts = "", (Verdict.EXACT, Verdict.NOT_A_TREE)
    return _Finding(verdicts[bool(not_a_tree)], why or None, latent, not_a_tree)


def _arrange(
    affine: Affine, hierarchy: Hierarchy | None
) -> tuple[GaussianTree | GaussianTerms, str | None]:
    """A tree if the loadings nest. Otherwise their terms, and the reason."""
    if not all(affine.checked.few.sites[name].is_proper for name in affine.unknown):
        raise Obstacle("The prior of the unknown scales is improper, or has no sampler.")
    if (why := category_term(affine)) is None:
        try:
            return build_tree(affine, prove_nested(affine), hierarchy), None
        except NotATree as obstacle:
            why = str(obstacle)
    try:
        return build_terms(affine), why
    except Obstacle as obstacle:
        raise Obstacle(f"{why} {obstacle}") from None
