"""Unknown scales: a weighted mixture of trees, and how it is kept current between refits."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, Ints, Stream, nest
from pgm_bandits.engines.mixtures.components import Component
from pgm_bandits.engines.protocol import Choice, Diagnostics, Player
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Row, Rows
from pgm_bandits.gaussian.random import next_seed, uniform

_LONGEST_REPLAY = 1_000  # a longer batch is left to a refit, which is then the cheaper way
_LEAST_EFFECTIVE_SHARE = 1 / 3


@dataclass(frozen=True)
class Mixture:
    """``S`` weighted values of the unknown scales. With fixed scales, ``S`` is 1 and ``H`` 0."""

    u: Floats  # (S, H)
    weight: Floats  # (S,), summing to 1
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    sites: list[Arrays] | None = None  # EP's sites for each value
    stats: Arrays = field(default_factory=dict)  # a Markov chain's, each (chain, draw)
    log_evidence: float | None = None

    def thin(self, n: int) -> tuple[Ints, Floats]:
        """At most ``n`` components that stand for the whole, and their weights."""
        if len(self.weight) <= n:
            return np.arange(len(self.weight)), self.weight
        # Systematic resampling along the scales' overall size spreads the choice over its range.
        order = np.argsort(self.u.sum(axis=1), kind="stable")
        picks = np.searchsorted(np.cumsum(self.weight[order]), (np.arange(n) + 0.5) / n)
        chosen, times = np.unique(order[picks], return_counts=True)
        return chosen, times / n


def normalise(log_weight: Floats) -> Floats:
    weight = np.exp(log_weight - log_weight.max())
    return weight / weight.sum()


def effective_size(weight: Floats) -> float:
    return float(weight.sum() ** 2 / (weight**2).sum())


class MixturePlayer(Player):
    """A few trees, each learning from every reward, and weighted by how well they predicted it.

    ``source`` is the mixture that they were thinned from, and where the next refit starts.
    """

    def __init__(
        self,
        source: Mixture,
        chosen: Ints,
        weight: Floats,
        components: list[Component],
        refresh: Callable[[Evidence, Mixture], Player],
    ) -> None:
        self._source = Mixture(source.u, source.weight, source.diagnostics)
        self._chosen = chosen
        self._first_weight = weight
        self._components = components
        self._refresh = refresh
        self._skipped_rows = False
        self._reweight(np.zeros(len(components)))

    def _reweight(self, log_likelihood: Floats) -> None:
        self._log_likelihood = log_likelihood
        self._weight = normalise(np.log(self._first_weight) + log_likelihood)
        self._edges = np.cumsum(self._weight)[:-1]

    def _pick(self, stream: Stream) -> Component:
        return self._components[self._edges.searchsorted(uniform(stream))]

    def best(self, context: Floats, choice: Choice, stream: Stream) -> int:
        return self._pick(stream).best(context, choice, stream)

    def top(self, k: int, context: Floats, choice: Choice, stream: Stream) -> Ints:
        return self._pick(stream).top(k, context, choice, stream)

    def best_many(self, contexts: Floats, choice: Choice, stream: Stream) -> Ints:
        rng = np.random.default_rng(next_seed(stream))
        picks = self._edges.searchsorted(rng.random(len(contexts)))
        winners = np.empty(len(contexts), np.int64)
        for pick in np.unique(picks):
            requests = picks == pick
            winners[requests] = self._components[pick].best_many(contexts[requests], choice, stream)
        return winners

    def observe_one(self, evidence: Evidence, row: Row) -> None:
        predictions = [component.log_predictive(row) for component in self._components]
        for component in self._components:
            component.observe_one(evidence, row)
        self._reweight(self._log_likelihood + predictions)
        self.pending += 1

    def observe(self, evidence: Evidence, rows: Rows) -> None:
        # The chance of a batch is the ratio of each tree's evidence after and before it, but that
        # costs a pass over the tree. For a short batch, treating its rows as independent errs
        # only in the weights, and only until the next refit.
        if rows.size > _LONGEST_REPLAY:
            self._skipped_rows = True
        else:
            batch = [rows.row(i) for i in range(rows.size)]
            predictions = [sum(map(each.log_predictive, batch)) for each in self._components]
            self._reweight(self._log_likelihood + predictions)
        for component in self._components:
            component.observe(evidence, rows)
        self.pending += rows.size

    def _effective_share(self) -> float:
        """1 just after a refit, and less as the weights pile up on a few trees."""
        return float(1 / (self._weight**2 / self._first_weight).sum())

    def is_degenerate(self) -> bool:
        return (
            self._skipped_rows
            or self._effective_share() < _LEAST_EFFECTIVE_SHARE
            or self._components[0].is_degenerate()
        )

    def refit(self, evidence: Evidence) -> Player:
        return self._refresh(evidence, self._source)

    def diagnostics(self) -> Diagnostics:
        fitted = self._source.diagnostics
        running = {"trees": len(self._components), "effective_trees": effective_size(self._weight)}
        return Diagnostics(fitted.figures | running, fitted.problems)

    def state(self) -> Arrays:
        state = {
            "u": self._source.u,
            "weight": self._source.weight,
            "chosen": self._chosen,
            "first_weight": self._first_weight,
            "log_likelihood": self._log_likelihood,
            "pending": np.array(self.pending),
            "skipped_rows": np.array(self._skipped_rows),
            **self._source.diagnostics.state(),
        }
        for i, component in enumerate(self._components):
            state |= nest(f"tree{i}", component.state())
        return state

    def restore(self, state: Arrays) -> None:
        self.pending = int(state["pending"])
        self._skipped_rows = bool(state["skipped_rows"])
        self._reweight(state["log_likelihood"])
