"""Playing from a mixture: one Gaussian, at one draw of the scales, serves a block of decisions.

The draws follow the golden ratio through the mixture's quantiles, so a few blocks cover it evenly.
Blocks and refits are spaced by counted work, so that each costs less than the rounds between.
A Markov chain has no stock of draws, and takes a sweep for each block. Its blocks are far shorter,
since only a sweep can learn that an action is an outlier.
"""

import math
from dataclasses import replace
from functools import partial
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, Ints, Stream, nest, unnest
from pgm_bandits.engines.chances.leaning import Leaning, pays_to_lean
from pgm_bandits.engines.mixtures.chains import RUNNING_SWEEPS
from pgm_bandits.engines.mixtures.component import Builder
from pgm_bandits.engines.mixtures.mixture import Fitted, Mixture
from pgm_bandits.engines.protocol import Diagnostics, Learned, Outlook, Player
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Row, Rows
from pgm_bandits.families.links import IDENTITY, LOG, LOGIT
from pgm_bandits.gaussian.choice import Choice, leaders
from pgm_bandits.gaussian.random import next_seed
from pgm_bandits.gaussian.scalar.tree import ScalarTree

if TYPE_CHECKING:
    from pgm_bandits.engines.mixtures.engine import MixtureEngine

_GOLDEN = (math.sqrt(5) - 1) / 2
_PATIENCE = 2.0  # the work of the rounds in a block, over that of its Gaussian
_CHAIN_PATIENCE = 0.2  # the same, with a sweep's work included
_DEAR = 8e6  # work at which a refit waits for the rows to double, rather than to grow by a quarter


class MixturePlayer(Player):
    """``phase``, from 0 to 1, is the quantile of the ``mixture`` that it plays on."""

    def __init__(
        self,
        engine: "MixtureEngine",
        evidence: Evidence,
        mixture: Mixture,
        builder: Builder,
        phase: float,
        pending: int = 0,
    ) -> None:
        self._engine, self._mixture, self._phase, self.pending = engine, mixture, phase, pending
        self._family, self._design = engine.family, engine.latent.design
        self._is_learning = not engine.is_exact
        place = np.cumsum(mixture.weight)[:-1].searchsorted(phase)
        self._component = builder.build(engine.factors(mixture.u[place]))
        self.gaussian = self._component.gaussian
        self._own = self._component.own
        if self._family.link.code is not None:  # the kernels can weigh values themselves
            self.top, self.top_many = self.gaussian.top, self.gaussian.top_many  # type: ignore[method-assign]
        if mixture.chain:
            work = builder.work + mixture.work / RUNNING_SWEEPS
            self.block = math.ceil(_CHAIN_PATIENCE * work / self._round_work())
        elif engine.latent.scales:
            self.block = math.ceil(_PATIENCE * builder.work / self._round_work())

    @classmethod
    def resume(cls, engine: "MixtureEngine", evidence: Evidence, state: Arrays) -> "MixturePlayer":
        found, chain = Diagnostics.from_state(state), unnest("chain", state)
        mixture = Mixture(
            state["u"], state["weight"], found, work=float(state["work"]), chain=chain
        )
        player = cls._resumed(engine, evidence, mixture, state)
        player.block = float(state["block"])
        player._component.restore(state)  # noqa: SLF001
        player.gaussian.restore(unnest("kernel", state))
        return player

    @classmethod
    def _resumed(
        cls, engine: "MixtureEngine", evidence: Evidence, mixture: Mixture, state: Arrays
    ) -> "MixturePlayer":
        builder = engine.builder(evidence, cls.start_in(evidence, state), True)
        return cls(engine, evidence, mixture, builder, float(state["phase"]), int(state["pending"]))

    @staticmethod
    def start_in(evidence: Evidence, state: Arrays) -> Fitted | None:
        """The potentials that a player's `state` holds."""
        potentials = unnest("potentials", state)
        return Fitted(**potentials) if potentials else None

    def state(self) -> Arrays:
        mixture, potentials = self._mixture, self._component.potentials()
        numbers = {"phase": self._phase, "pending": self.pending, "block": self.block}
        return {
            "u": mixture.u,
            "weight": mixture.weight,
            "work": np.array(mixture.work),
            **{name: np.array(number) for name, number in numbers.items()},
            **mixture.diagnostics.state(),
            **nest("chain", mixture.chain),
            **nest("kernel", self.gaussian.state()),
            **nest("potentials", potentials._asdict() if potentials else {}),
            **self._component.state(),
        }

    def top(self, k: int, context: Floats, choice: Choice, stream: Stream) -> Ints:
        if choice.values is None:
            return self.gaussian.top(k, context, choice, stream)
        rng = np.random.default_rng(next_seed(stream))
        return leaders(self.draw(context, choice.temperature, rng), k, choice, stream)[None]

    def top_many(self, k: int, contexts: Floats, choice: Choice, stream: Stream) -> Ints:
        if choice.values is None:
            return self.gaussian.top_many(k, contexts, choice, stream)
        return np.concatenate([self.top(k, context, choice, stream) for context in contexts])

    def decide(
        self, k: int, slate: Ints | None, contexts: Floats, choice: Choice, stream: Stream
    ) -> tuple[Ints, Floats] | None:
        gaussian, n_actions = self.gaussian, self._engine.structure.n_actions
        can_invert = choice.values is None or choice.values.link in (IDENTITY, LOGIT, LOG)
        if isinstance(gaussian, ScalarTree) and can_invert:
            return gaussian.decide(k, slate, choice, stream)
        if not pays_to_lean(k, choice, n_actions):
            return None
        offsets = np.array([np.broadcast_to(self._design.offsets(x), n_actions) for x in contexts])
        expected = partial(self._family.expected, own=self._own)
        leaning = Leaning(gaussian, contexts, offsets, choice, expected, stream)
        return leaning.decide(k, slate)

    def draw(self, context: Floats, temperature: float, rng: np.random.Generator) -> Floats:
        (values,) = self.gaussian.values(self.gaussian.sample(1, rng, temperature), context)
        return self._family.expected(self._design.offsets(context) + values, self._own)

    def _link_moments(self, context: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of each action's ``η``."""
        mean, variance = self.gaussian.moments(context)
        return self._design.offsets(context) + mean, variance

    def moments(self, context: Floats) -> tuple[Floats, Floats]:
        mean, variance = self._link_moments(context)
        mean, variance = self._family.moments(mean, variance, np.zeros(len(mean)), self._own)
        return mean, np.sqrt(variance)

    def quantile(self, level: float, context: Floats) -> Floats:
        mean, variance = self._link_moments(context)
        return self._family.expected(
            mean + NormalDist().inv_cdf(level) * np.sqrt(variance), self._own
        )

    def outlook(self, context: Floats) -> Outlook:
        (mean, variance), family = self._link_moments(context), self._family
        own = self._component.own_of(np.arange(len(mean)), context)
        return Outlook(mean, np.sqrt(variance), family.noise(mean, own), family.link.code)

    def observe(self, evidence: Evidence, rows: Rows) -> None:
        self._component.observe(evidence, rows)
        self.pending += self._is_learning * rows.size

    def observe_one(self, evidence: Evidence, row: Row) -> None:
        self._component.observe_one(evidence, row)
        self.pending += self._is_learning

    def revise(self, evidence: Evidence, rows: Rows, reward: Floats) -> None:
        self._component.revise(evidence, rows, reward)
        self.pending += self._is_learning * rows.size

    def _round_work(self) -> float:
        return self.gaussian.round_work * self._engine.round_factor

    def cadence(self, fitted_rows: int) -> int:
        engine = self._engine
        if engine.is_self_correcting and not engine.latent.scales:
            # The running sweep keeps the potentials current, and a refit passes over the tree.
            return max(100, fitted_rows, engine.structure.n_actions)
        work = self._mixture.work + engine.solver.work
        rows = min(fitted_rows * min(work / _DEAR, 1.0), _PATIENCE * work / self._round_work())
        if self._mixture.chain:  # which follows the rows by itself, so a refit only aims it anew
            return int(max(fitted_rows, RUNNING_SWEEPS * self.block))
        return int(max(4 if engine.latent.scales else 50, fitted_rows / 4, rows))

    def is_degenerate(self) -> bool:
        return self._component.is_outrun

    def _start(self, evidence: Evidence) -> Fitted | None:
        """The potentials from which the next Gaussian's are fitted."""
        return self._component.potentials()

    def refit(self, evidence: Evidence) -> "MixturePlayer":
        engine, phase = self._engine, (self._phase + _GOLDEN) % 1
        mixture = engine.mixture(evidence, replace(self._mixture, potentials=self._start(evidence)))
        builder = engine.builder(evidence, mixture.potentials, not engine.latent.scales)
        return self._next(evidence, mixture.for_play(phase), builder, phase, is_refit=True)

    def redraw(self, evidence: Evidence, phase: float | None = None) -> "MixturePlayer":
        engine, mixture, potentials = self._engine, self._mixture, self._start(evidence)
        phase = (self._phase + _GOLDEN) % 1 if phase is None else phase
        if mixture.chain:
            mixture = engine.advanced(evidence, mixture, potentials, phase)
        builder = engine.builder(evidence, potentials, False)
        return self._next(evidence, mixture, builder, phase, is_refit=False)

    def _next(
        self, evidence: Evidence, mixture: Mixture, builder: Builder, phase: float, is_refit: bool
    ) -> "MixturePlayer":
        pending = 0 if is_refit else self.pending
        return MixturePlayer(self._engine, evidence, mixture, builder, phase, pending)

    def diagnostics(self) -> Diagnostics:
        return self._mixture.diagnostics

    def learned(self) -> Learned:
        return self._mixture.learned(self._engine.latent.scales)
