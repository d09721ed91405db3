"""The contract that every engine relies on.

A breach raises `ModelError` only on evidence: values at which the model misbehaves. A model that
behaves, but is not proved to, merely gets an obstacle.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pgm_bandits.base.errors import ModelError
from pgm_bandits.compiler.contract.recorder import Kind, Site
from pgm_bandits.compiler.contract.rowwise import loops_over_rows, prove_rowwise, same_program
from pgm_bandits.compiler.contract.tracing import (
    FEW,
    Problem,
    Trace,
    agree,
    data_probe,
    latent_probe,
)
from pgm_bandits.compiler.graph import budget, ops
from pgm_bandits.compiler.graph.evaluate import evaluate
from pgm_bandits.compiler.graph.nodes import DATA, Data, Node, Obstacle, ancestry

# Row counts for the long trace. They are primes, so no other axis is likely to pass for the rows.
_MANY = (1_048_583, 1_048_589, 1_048_601)
_SOME = (37, 41, 43)
_ROW_COUNT = "depends on the number of rows, as through len(action)"


@dataclass(frozen=True)
class Checked:
    """A model that keeps the contract."""

    few: Trace
    many: Trace  # with its row axes marked
    reward: str
    likelihood: tuple[str, ...]
    unproved: str | None  # None if ``many`` is proved to serve any number of independent rows


def check_contract(problem: Problem) -> Checked:
    """Trace the model in several ways, and compare the results."""
    few = problem.trace(FEW)
    budget.check_arrays(few.density, problem.n_actions)
    checker = _Checker(problem, few)
    reward = checker.reward_site()
    checker.check_prior_ignores_data()
    checker.check_context_is_used()
    alone = checker.check_rows_alone()
    checker.check_with_concrete_data()
    checker.check_without_reward(reward)

    many = _long_trace(problem, few)
    unproved = None
    try:
        prove_rowwise(many.density)
        if not same_program(few.density, many.density, FEW):
            raise Obstacle("The model's operations change with the number of rows.")
    except Obstacle as obstacle:
        checker.check_many_rows(many, alone)
        unproved = str(obstacle)
    return Checked(few, many, reward, checker.likelihood, unproved)


def _long_trace(problem: Problem, few: Trace) -> Trace:
    sizes = {size for node in ancestry(few.density) for size in node.shape}
    if not loops_over_rows(few.density, FEW):
        try:
            return problem.trace(min(_MANY, key=sizes.__contains__), mark_rows=True)
        except ModelError as error:
            if not isinstance(error.__cause__, MemoryError):  # as from np.eye(len(action))
                raise
    return problem.trace(min(_SOME, key=sizes.__contains__), mark_rows=True)


def is_reward(value: Node) -> bool:
    """Whether an observed value is provably the reward argument, element for element."""
    source = ops.beneath_reshapes(value)
    return source.op == "input" and source.value is Data.REWARD and source.size == value.size


class _Checker:
    """Compares other runs of a model with its trace on a few abstract rows."""

    def __init__(self, problem: Problem, few: Trace) -> None:
        self.problem, self.few = problem, few
        self.likelihood = _likelihood_sites(few)
        self.prior = [site for site in few.samples if site.name not in self.likelihood]
        self.latents = latent_probe(few.inputs)
        self.probes = [data_probe(problem, few), data_probe(problem, few, wide=True)]
        self.scores = self._scores(few, self.probes)

    def reward_site(self) -> str:
        sites = [self.few.sites[name] for name in self.likelihood]
        candidates = [site for site in sites if Data.REWARD in site.value.sources]
        for site in sorted(candidates, key=lambda site: not is_reward(site.value)):
            (value,) = evaluate([site.value], self.latents | self.probes[0])
            if not agree(value.ravel(), self.probes[0][Data.REWARD]):
                continue
            if site.log_prob.shape.count(FEW) > 1:
                raise ModelError(
                    f"Site {site.name!r} scores every reward against every row: for {FEW} rows its "
                    f"density has shape {site.log_prob.shape}. A parameter of shape (n, 1) has met "
                    "one of shape (n,); drop the last axis, as in context[:, 0]."
                )
            return site.name
        if len(candidates) == FEW and all(site.value.size == 1 for site in candidates):
            raise ModelError(
                "The model has an observed site for each row. Replace the loop by one site, as in "
                'numpyro.sample("reward", dist.Normal(theta[action], 1.0), obs=reward).'
            )
        if candidates:
            raise ModelError(
                f"Site {candidates[0].name!r} observes a function of the reward, not the reward. "
                "Pass obs=reward, and transform the rewards before you hand them over, or use a "
                "distribution such as LogNormal."
            )
        raise ModelError(
            "The model has no observed reward. End it with a line such as "
            'numpyro.sample("reward", dist.Normal(theta[action], 1.0), obs=reward).'
        )

    def check_prior_ignores_data(self) -> None:
        for site in self.prior:
            nodes = [node for node in site.parameters if node.sources & DATA]
            first, second = (evaluate(nodes, self.latents | probe) for probe in self.probes)
            if not all(map(agree, first, second)):
                used = [d.value for d in Data if any(d in node.sources for node in nodes)]
                raise ModelError(
                    f"The prior of site {site.name!r} depends on the data ({', '.join(used)}). "
                    "Rows arrive in batches of any size, so give the prior constants, and fold "
                    "any latent value that belongs to one row into the reward's distribution."
                )

    def check_context_is_used(self) -> None:
        is_used = any(Data.CONTEXT in node.sources for node in self.few.density)
        if (spec := self.problem.context).width and not is_used:
            keyword, given = (
                ("context", list(spec.names)) if spec.names else ("context_dim", spec.width)
            )
            raise ModelError(
                f"{keyword} is {given}, but the model's reward ignores the context. "
                f"Use the context argument in the model, or leave {keyword} out."
            )

    def check_rows_alone(self) -> list[np.ndarray]:
        """Each row must score the same alone. Returns those scores, by site, for one probe."""
        single = self.problem.trace(1)
        self._check_same_names(single, _ROW_COUNT)
        self._check_same_sites(self.prior, single, _ROW_COUNT)
        rows = [
            {key: column[i : i + 1] for key, column in probe.items()}
            for probe in self.probes
            for i in range(FEW)
        ]
        sums = np.array([[part.sum() for part in row] for row in self._scores(single, rows)])
        by_probe = [list(part.T) for part in np.split(sums, len(self.probes))]
        for together, alone in zip(self.scores, by_probe, strict=True):
            self._check_independent(together, alone)
        return by_probe[0]

    def check_many_rows(self, many: Trace, alone: list[np.ndarray]) -> None:
        self._check_same_names(many, _ROW_COUNT)
        self._check_same_sites(self.prior, many, _ROW_COUNT)
        if budget.fits(many.density, None):
            picks = np.arange(many.rows) % FEW
            (scores,) = self._scores(many, [{k: v[picks] for k, v in self.probes[0].items()}])
            self._check_independent(scores, [part[picks] for part in alone])

    def check_with_concrete_data(self) -> None:
        how = "changes when the data are concrete arrays, as through try/except or a type check"
        concrete = self.problem.trace(FEW, concrete=self.probes[0])
        self._check_same_names(concrete, how)
        self._check_same_sites(self.few.samples, concrete, how)

    def check_without_reward(self, reward: str) -> None:
        try:
            other = self.problem.trace(FEW, withhold=reward)
        except ModelError:  # a model may need its reward: the engines always pass one
            return
        sites = [site for site in self.prior if site.name in other.sites]
        if reward in other.sites:  # whose density, the last parameter, needs the reward
            ours, theirs = (trace.sites[reward] for trace in (self.few, other))
            other.sites[reward] = replace(theirs, parameters=theirs.parameters[:-1])
            sites.append(replace(ours, parameters=ours.parameters[:-1]))
        self._check_same_sites(sites, other, "changes when reward is None")

    def _scores(self, trace: Trace, batches: list[dict[Any, Any]]) -> list[list[np.ndarray]]:
        """For each batch of rows, the log density of each likelihood site."""
        outputs = [trace.sites[name].log_prob for name in self.likelihood]
        reads = {x for node in ancestry(outputs) if node.sources & DATA for x in node.inputs}
        shared = [node for node in reads if not node.sources & DATA]
        known = self.latents | dict(zip(shared, evaluate(shared, self.latents), strict=True))
        return [evaluate(outputs, known | batch) for batch in batches]

    def _check_independent(self, together: list[np.ndarray], alone: list[np.ndarray]) -> None:
        for name, joint, parts in zip(self.likelihood, together, alone, strict=True):
            is_by_row = joint.size == parts.size
            if not (agree(joint.ravel(), parts) if is_by_row else agree(joint.sum(), parts.sum())):
                self._check_pure()
                raise ModelError(
                    f"The rows of site {name!r} depend on each other, or on their number or order: "
                    "a row scores differently alone than in a batch. Compute means, scalings, lags "
                    "and times outside the model, and pass them as constants or context."
                )

    def _check_same_names(self, other: Trace, how: str) -> None:
        if names := {s.name for s in self.few.samples} ^ {s.name for s in other.samples}:
            raise self._breach(min(names), how)

    def _check_same_sites(self, sites: Iterable[Site], other: Trace, how: str) -> None:
        if (name := _first_difference(sites, other, self.latents | self.probes[0])) is not None:
            raise self._breach(name, how)

    def _breach(self, name: str, how: str) -> ModelError:
        self._check_pure()
        return ModelError(
            f"Site {name!r} {how}. The model must state one prior and one reward distribution, "
            "whatever batch of rows it is called with, so no latent site may have a value per row."
        )

    def _check_pure(self) -> None:
        again = self.problem.trace(FEW)
        name = _first_difference(self.few.samples, again, self.latents | self.probes[0])
        if name is not None:
            raise ModelError(
                f"The model is not pure: site {name!r} changes from one call to the next. Move "
                "random numbers, clocks and counters out of the model."
            )


def _likelihood_sites(trace: Trace) -> tuple[str, ...]:
    observed = [site for site in trace.samples if site.kind is Kind.OBSERVED]
    return tuple(site.name for site in observed if site.log_prob.sources & DATA)


def _first_difference(sites: Iterable[Site], other: Trace, given: Mapping[Any, Any]) -> str | None:
    """The first of these sites whose distribution is not the same in the other trace."""

    def outline(site: Site) -> tuple[Any, ...]:
        shapes = [node.shape for node in site.parameters]
        return site.kind, site.distribution.__name__, site.input_shape, shapes

    names: list[str] = []
    ours: list[Node] = []
    theirs: list[Node] = []
    for site in sites:
        twin = other.sites.get(site.name)
        if twin is None or outline(site) != outline(twin):
            return site.name
        names += [site.name] * len(site.parameters)
        ours += site.parameters
        theirs += twin.parameters
    if same_program(ours, theirs, other.rows):
        return None
    picks = np.arange(other.rows) % FEW
    extra = latent_probe({name: shape for name, shape in other.inputs.items() if name not in given})
    their_inputs = {**given, **extra} | {key: given[key][picks] for key in Data}
    values = zip(names, evaluate(ours, given), evaluate(theirs, their_inputs), strict=True)
    return next((name for name, a, b in values if not agree(a, b)), None)
