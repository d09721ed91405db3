"""From a model to its verdict."""

from collections.abc import Callable
from typing import Any

from pgm_bandits.base.float64 import float64
from pgm_bandits.compiler.contract import rewards
from pgm_bandits.compiler.contract.checker import Checked, check_contract
from pgm_bandits.compiler.contract.probes import data_probe, every_action
from pgm_bandits.compiler.contract.ranges import check_indices, check_means, check_scales
from pgm_bandits.compiler.contract.recorder import Kind
from pgm_bandits.compiler.contract.rowwise import loops_over_rows
from pgm_bandits.compiler.contract.signature import with_keywords
from pgm_bandits.compiler.contract.tracing import Problem
from pgm_bandits.compiler.graph.nodes import DATA, Data, NotATree, Obstacle, ancestry
from pgm_bandits.compiler.tree.proof import build_tree, prove_tree
from pgm_bandits.modelling.hierarchy import Hierarchy
from pgm_bandits.modelling.structure import Family, GaussianTree, Reward, Structure, Verdict


def analyse(
    model: Callable[..., Any],
    n_actions: int,
    context_dim: int | None,
    hierarchy: Hierarchy | None = None,
) -> Structure:
    """Find the structure of a model.

    Raises
    ------
    ModelError
        If the model breaks the contract, or is too large as written.
    """
    problem = Problem(with_keywords(model), n_actions, context_dim)
    with float64():
        checked = check_contract(problem)
        doubt = _check_ranges(problem, checked)
        reward, why_other = rewards.describe_reward(checked)
        tree = None
        try:
            _check_sites(checked, doubt)
            verdict, obstacle, tree = _classify(problem, checked, reward, why_other, hierarchy)
        except Obstacle as found:
            is_gaussian = isinstance(found, NotATree) and reward.family is Family.NORMAL
            verdict, obstacle = Verdict.NOT_A_TREE if is_gaussian else Verdict.GENERAL, str(found)
    return Structure(n_actions, context_dim, verdict, obstacle, reward, tree, problem.model)


def _check_ranges(problem: Problem, checked: Checked) -> str | None:
    trace, data = checked.many, every_action(problem)
    if checked.unproved and loops_over_rows(checked.few.density, checked.few.rows):
        trace, data = checked.few, data_probe(problem, checked.few)  # the first and last are there
    elif checked.unproved:
        trace = problem.trace(problem.n_actions)
    check_indices(trace, data[Data.ACTION])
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
    why_other: str | None,
    hierarchy: Hierarchy | None,
) -> tuple[Verdict, str | None, GaussianTree | None]:
    site = checked.many.sites[reward.site]
    not_normal = f"The reward, site {site.name!r}, is {reward.distribution}, not Normal."
    predictor = None if why_other else rewards.linear_predictor(site)
    if predictor is None:
        # No engine here can use the tree, so the proof only chooses the words.
        obstacle = (
            why_other or f"{not_normal[:-1]}, and its link is not the sigmoid or the exponential."
        )
        gaussian = {s.name for s in checked.many.samples if s.kind is Kind.GAUSSIAN}
        predictor = rewards.likely_predictor(site, gaussian)
        if predictor is None or "scale" in site.terms:
            raise Obstacle(obstacle)
        prove_tree(problem, checked, predictor, None)
        return Verdict.OTHER_REWARD, obstacle, None

    noise = site.terms.get("scale")
    proof = prove_tree(problem, checked, predictor, noise)
    tree = build_tree(problem, checked, proof, noise, hierarchy)
    if reward.family is not Family.NORMAL:
        return Verdict.OTHER_REWARD, not_normal, tree
    if not proof.unknown:
        return Verdict.EXACT, None, tree
    name = next(iter(proof.unknown))
    return (
        Verdict.UNKNOWN_SCALES,
        f"Site {name!r} is an unknown scale: it {proof.reasons[name]}.",
        tree,
    )
