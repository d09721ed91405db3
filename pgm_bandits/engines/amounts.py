"""The "ep" engine for amounts: two independent fits, one of the chance and one of the size.

The expected reward is their product, so its moments follow from theirs, and a draw is the product
of two draws. The fit of ``engines/mixtures`` does all the rest, once for each part.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, Ints, unnest
from pgm_bandits.engines.amounts_player import (
    AmountsPlayer,
    both_diagnostics,
    both_named,
    product,
    views,
)
from pgm_bandits.engines.answers import Part, Replicas
from pgm_bandits.engines.ep import EpEngine
from pgm_bandits.engines.newcomers import Newcomer
from pgm_bandits.engines.protocol import Chains, Diagnostics, Engine, Fit, Learned, Player, World
from pgm_bandits.evidence.orders import Orders, Scatter
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.families import amounts
from pgm_bandits.families.table import named
from pgm_bandits.modelling.structure import Structure

_SIZES = amounts.Sizes()


class AmountsEngine(Engine):
    """The structure is that of the chance. The size has the same, around the usual order."""

    def __init__(
        self, structure: Structure, seed: int, draws: int | None = None, part: Any = EpEngine
    ) -> None:
        super().__init__(structure, seed, draws)
        self.name = part.name
        latent, reward = structure.latent, structure.reward
        assert latent is not None
        design: Any = latent.design
        plain = design.matrices or design.plain
        shift = math.log(reward.order) - plain.offset_map.item(0)
        plain = replace(
            plain, offset_map=plain.offset_map + shift * np.eye(1, plain.offset_map.shape[1])
        )
        sizes = replace(latent, design=plain if design.matrices else replace(design, plain=plain))
        self.parts = (
            part(replace(structure, reward=replace(reward, family=named("binomial"))), seed, draws),
            part(
                replace(structure, reward=replace(reward, family=_SIZES), latent=sizes),
                seed + 1,
                draws,
            ),
        )

    def describe(self, found: Diagnostics) -> str:
        return f"{self.parts[0].describe(found)}, once for the chance and once for the size"

    def fit(self, evidence: Any) -> "AmountsFit":
        return AmountsFit(self, evidence, evidence.scatter(self.structure.reward.order))

    def refresh(self, evidence: Any, state: Arrays) -> "AmountsFit":
        return AmountsFit(self, evidence, Scatter(float(state["relative"]), state["lump"]), state)

    def resume(self, evidence: Any, state: Arrays) -> Player:
        scatter = Scatter(float(state["relative"]), state["lump"])
        parts = zip(self.parts, views(evidence, scatter), ("rate", "size"), strict=True)
        rate, size = [engine.resume(view, unnest(name, state)) for engine, view, name in parts]
        return AmountsPlayer(
            rate, size, scatter, self.structure.reward.order, bool(state["is_outrun"])
        )

    def fingerprint(self) -> Floats:
        return np.append(self.parts[0].fingerprint(), self.structure.reward.order)


class AmountsFit(Fit):
    """The product of two mixtures."""

    def __init__(
        self, engine: AmountsEngine, evidence: Orders, scatter: Scatter, state: Arrays | None = None
    ) -> None:
        self._engine, self._scatter, self._shape = engine, scatter, 1 / scatter.relative
        parts = zip(engine.parts, views(evidence, scatter), ("rate", "size"), strict=True)
        self._fits = self._rate, self._size = tuple(
            part.refresh(view, unnest(name, state)) if state else part.fit(view)
            for part, view, name in parts
        )
        self.size = 2 * self._rate.size
        self.diagnostics = both_diagnostics(self._rate.diagnostics, self._size.diagnostics, scatter)

    def moments(self, context: Floats) -> tuple[Floats, Floats]:
        return product(*(fit.moments(context) for fit in self._fits))

    def node_moments(self, context: Floats) -> tuple[Floats, Floats] | None:
        rate, size = (fit.node_moments(context) for fit in self._fits)
        return rate and size and product(rate, size)

    def row_moments(self, action: Ints, context: Floats) -> tuple[Floats, Floats]:
        return product(*(fit.row_moments(action, context) for fit in self._fits))

    def newcomer_moments(
        self, newcomer: Newcomer, context: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        return product(*(fit.newcomer_moments(newcomer, context, rng) for fit in self._fits))

    def factors(self, context: Floats) -> dict[str, Floats]:
        rate, size = (fit.factors(context) for fit in self._fits)
        parts = {"rate": self._rate.moments(context)[0], "size": self._size.moments(context)[0]}
        return parts | {name: rate[name] * size[name] for name in rate}

    def sample(self, n: int, context: Floats, rng: np.random.Generator) -> Floats:
        return self._rate.sample(n, context, rng) * self._size.sample(n, context, rng)

    def parts(self, n: int, context: Floats, rng: np.random.Generator) -> Iterator[Part]:
        def blocks() -> Iterator[Floats]:
            sizes = (x for part in self._size.parts(n, context, rng) for x in part.blocks)
            held = np.empty((0, self._engine.structure.n_actions))
            for block in (x for part in self._rate.parts(n, context, rng) for x in part.blocks):
                while len(held) < len(block):
                    held = np.concatenate([held, next(sizes)])
                yield block * held[: len(block)]
                held = held[len(block) :]

        yield Part(1.0, lambda: self.moments(context)[0], blocks())

    def replicas(
        self, rows: Rows, n: int, rng: np.random.Generator, scored: bool = False
    ) -> Iterator[Replicas]:
        rate, size = (
            rng.permutation(
                np.concatenate([x.expected for x in fit.replicas(_single(rows), n, rng)])
            )
            for fit in self._fits
        )
        yield self._replicas(rate, size, rows, rng, scored)

    def _replicas(
        self, rate: Floats, size: Floats, rows: Rows, rng: np.random.Generator, scored: bool
    ) -> Replicas:
        given = rate, size, self._shape
        density = amounts.log_density(*given, rows.reward, rows.trials) if scored else None
        return Replicas(rate * size, amounts.simulated(*given, rows.trials, rng), density)

    def sample_sites(self, n: int, rng: np.random.Generator) -> dict[str, Floats]:
        return both_named(*(fit.sample_sites(n, rng) for fit in self._fits))

    def chains(self, rng: np.random.Generator, rows: Rows | None = None) -> Chains:
        rate, size = (fit.chains(rng, rows and _single(rows)) for fit in self._fits)
        expected = replicas = None
        if rate.expected is not None and size.expected is not None:
            expected = rate.expected * size.expected
        if rows and rate.replicas and size.replicas:
            replicas = self._replicas(
                rate.replicas.expected, size.replicas.expected, rows, rng, True
            )
        return Chains(both_named(rate.sites, size.sites), expected, {}, replicas)

    def world(self, rng: np.random.Generator) -> World:
        (rate, _, drifts), (size, _, _) = (fit.world(rng) for fit in self._fits)

        def reward(action: int, context: Floats, rng: np.random.Generator) -> float:
            given = rate(context)[action], size(context)[action], self._shape
            return float(amounts.simulated(*given, 1.0, rng))

        return World(lambda context: rate(context) * size(context), reward, drifts)

    def player(self, phase: float = 0.5) -> Player:
        players = self._rate.player(phase), self._size.player(7 * phase % 1)
        return AmountsPlayer(*players, self._scatter, self._engine.structure.reward.order)

    def learned(self) -> Learned:
        return both_named(self._rate.learned(), self._size.learned())


def _single(rows: Rows) -> Rows:
    """The same actions and contexts, with a reward that either part can take."""
    ones = np.ones(rows.size)
    return rows._replace(reward=ones, trials=ones)
