"""The proof that a predictor is affine in the Gaussian sites, given the unknown scales."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import jax
import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.compiler.contract.checker import Checked
from pgm_bandits.compiler.contract.recorder import IMPLIED, Kind
from pgm_bandits.compiler.contract.rewards import Reading, describe_reward, name_of
from pgm_bandits.compiler.contract.rowwise import same_program
from pgm_bandits.compiler.contract.tracing import Problem, Trace
from pgm_bandits.compiler.graph import budget
from pgm_bandits.compiler.graph.evaluate import Shapes, batched, bind, evaluate, folded, unpacked
from pgm_bandits.compiler.graph.jaxprs import apply
from pgm_bandits.compiler.graph.nodes import DATA, Node, Obstacle, constant, with_fixed
from pgm_bandits.compiler.linear import design
from pgm_bandits.compiler.linear.features import Features
from pgm_bandits.compiler.linear.linearity import nonlinear_sites, without_zeros


@dataclass(frozen=True)
class Affine:
    """A predictor that is affine in the ``linear`` sites, given the ``unknown`` ones."""

    problem: Problem
    checked: Checked
    predictor: Node
    linear: Shapes
    unknown: Shapes
    reasons: Mapping[str, str]  # why each unknown site is not among the linear ones
    offset: Node
    known_noise: Node
    unknown_noise: Node
    own: tuple[Node, ...]  # the family's own parameters

    @cached_property
    def sites(self) -> dict[str, Node]:
        return _data_free_sites(self.checked)

    @cached_property
    def tails(self) -> list[str]:
        """The unknown sites that hold the local scales of heavy tails."""
        return [name for name in self.unknown if self.checked.few.sites[name].is_local]

    @cached_property
    def log_priors(self) -> dict[str, Node]:
        """The terms of the density of each unknown site's input. A Gaussian's is standard."""
        return {
            name: self.checked.few.sites[name].log_prior
            or apply(jax.scipy.stats.norm.logpdf, Node("input", shape, np.dtype(float), value=name))
            for name, shape in self.unknown.items()
        }

    def site_of(self, column: int) -> str:
        edges = np.cumsum([math.prod(shape) for shape in self.linear.values()])
        return list(self.linear)[np.searchsorted(edges, column, "right")]

    def common_fields(self, features: Features) -> dict[str, Any]:
        """The fields of a `Latent` that are the same for a tree and for terms."""
        sizes = self.problem.n_actions, self.problem.context.width
        own = [] if self.unknown else [x.ravel() for x in evaluate(self.own, {})]
        return {
            "own": np.concatenate([np.empty(0), *own]),
            "design": design.build_design(features, self.offset, self.known_noise, *sizes),
            "column_sites": tuple(self.linear.items()),
            "site_values": site_function(self.sites, self.linear, self.unknown),
        }


def prove_affine(problem: Problem, checked: Checked, reading: Reading) -> Affine:
    """Raise `Obstacle` unless every site that is not Gaussian and linear is a mere scale."""
    # A heavy-tailed site may be an effect or a scale. Take each for an effect until it is not.
    heavy = frozenset(site.name for site in checked.many.samples if site.is_heavy)
    blamed: dict[str, str] = {}
    while True:
        if heavy != problem.heavy:
            problem = replace(problem, heavy=heavy)
            many = problem.trace(checked.many.rows, mark_rows=True)
            checked = replace(checked, few=problem.trace(checked.few.rows), many=many)
            reading = cast(Reading, describe_reward(checked)[1])
        predictor, reasons = cast(Node, reading.predictor), _unknown_sites(checked.many, reading)
        blamed |= {name: reasons[name] for name in heavy & reasons.keys()}
        if (heavy := heavy.intersection(predictor.sources).difference(reasons)) == problem.heavy:
            break
    trace, n_actions, reasons = checked.many, problem.n_actions, reasons | blamed
    linear = {name: shape for name, shape in trace.inputs.items() if name not in reasons}
    unknown = {name: shape for name, shape in trace.inputs.items() if name in reasons}

    budget.check_arrays([predictor], n_actions)
    offset = without_zeros(*with_fixed([predictor], dict.fromkeys(linear, 0.0)))
    if name := design.sites_in_offset(offset, unknown, n_actions, problem.context.width):
        fix = ' With a Normal prior there, the model may get a faster engine than "nuts".'
        is_free = trace.sites[name].kind is Kind.FREE and name not in blamed
        raise Obstacle(
            f"Site {name!r} {reasons[name]}, and is more than a scale: it moves the mean."
            + fix * is_free
        )
    (offset,) = with_fixed([offset], dict.fromkeys(unknown, 0.0))
    noises = design.split_noise(reading.noise or constant(1.0))
    return Affine(
        problem, checked, predictor, linear, unknown, reasons, offset, *noises, reading.own
    )


def _unknown_sites(trace: Trace, reading: Reading) -> dict[str, str]:
    """The latent sites that cannot be integrated out, each with the reason."""
    assert reading.predictor is not None
    free = [site for site in trace.samples if site.kind is Kind.FREE]
    others = {x: f"sets the prior of site {site.name!r}" for site in free for x in site.parameters}
    others |= {reading.noise: "sets the reward's noise"} if reading.noise else {}
    others |= dict.fromkeys(reading.own, "sets a parameter of the reward")
    reasons = {site.name: f"is {name_of(site)}, not Gaussian" for site in free}
    gaussian = trace.inputs.keys() - reasons.keys()
    return reasons | nonlinear_sites(reading.predictor, others, gaussian)


def site_function(
    nodes: Mapping[str, Node], linear: Shapes, unknown: Shapes
) -> Callable[[Floats, Floats], dict[str, Floats]]:
    """``(eps, u) ->`` the values of these nodes, for each draw."""
    # Only indices are worked out: a table of scales takes less room than a scale for each node.
    names, outputs = list(nodes), folded(list(nodes.values()), kinds="i")
    run = batched(
        lambda eps, u: evaluate(outputs, unpacked(eps, linear) | unpacked(u, unknown), None, bind)
    )

    def sites(eps: Floats, u: Floats) -> dict[str, Floats]:
        u = np.asarray(u, float) if unknown else np.zeros((len(eps), 0))
        values = run(np.asarray(eps, float), u)
        return {
            n: v.astype(float, copy=False) if v.dtype.kind == "f" else v
            for n, v in zip(names, values, strict=True)
        }

    return sites


def _data_free_sites(checked: Checked) -> dict[str, Node]:
    """The sites whose values depend on neither the data nor the number of rows."""
    few, many = checked.few.sites, checked.many.sites

    def are_fixed(names: list[str]) -> bool:
        ours, theirs = ([sites[name].value for name in names] for sites in (few, many))
        has_rows = any(node.row_axes for node in theirs)
        return not has_rows and same_program(ours, theirs, checked.few.rows)

    names = [name for name in few if name in many and not few[name].value.sources & DATA]
    names = [name for name in names if not name.endswith(IMPLIED)]
    if not are_fixed(names):
        names = [name for name in names if few[name].has_input or are_fixed([name])]
    return {name: few[name].value for name in names}
