"""From a running fit to choices: the policy, its temperature, and the floor under it."""

from dataclasses import dataclass, is_dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgm_bandits.agent.belief import RunningBelief
from pgm_bandits.agent.horizon import Horizon
from pgm_bandits.agent.learner import Learner
from pgm_bandits.agent.limits import after, even_chances, even_slates
from pgm_bandits.agent.slots import filled_at_once
from pgm_bandits.base.arrays import Floats, Ints, Label, Stream
from pgm_bandits.engines.chances.counting import counted
from pgm_bandits.gaussian.choice import Choice
from pgm_bandits.gaussian.random import next_seed, uniform
from pgm_bandits.policies import BayesUCB, Greedy, Policy, Thompson

_FEW_SLATES = 16  # that are quicker to fill one by one
_MOST_BLOCKS = 64  # draws of the scales behind one batch of requests


class Decision(NamedTuple):
    """The result of `HierTS.decide`.

    Attributes
    ----------
    actions
        The ``k`` labels, best first.
    propensities
        ``(k,)``: the chance that each had of being in its place.
    """

    actions: list[Label]
    propensities: Floats


@dataclass(frozen=True)
class Chooser:
    """``contexts`` are a slate's, ``(1, p)`` or one for each of its ``k`` places."""

    policy: Policy = Thompson()  # noqa: RUF009
    horizon: Horizon | None = None
    floor: float = 0.0

    @cached_property
    def is_plain(self) -> bool:
        """Whether this is the paper's algorithm."""
        return type(self.policy) is Thompson and self == Chooser()

    def describe(self, learner: Learner) -> str:
        if self.is_plain:
            return ""
        policy = self.policy
        has_settings = is_dataclass(policy) and policy != Thompson()
        parts = [repr(policy) if has_settings else type(policy).__name__]
        parts += [self.horizon.describe(learner)] if self.horizon else []
        return "; ".join(parts + [f"a floor of {self.floor:g}"] * bool(self.floor))

    def first(self, learner: Learner, context: Floats, choice: Choice, stream: Stream) -> int:
        """`one` for a single action, less the calls that a round of microseconds would notice."""
        if self.floor or type(self.policy) is not Thompson:
            return self.one(learner, context[None], 1, choice, stream).item()
        player = learner.current(1)
        if not self.is_plain:
            choice = self._tempered(learner, context, choice)
        return player.top(1, context, choice, stream).item()

    def one(
        self, learner: Learner, contexts: Floats, k: int, choice: Choice, stream: Stream
    ) -> Ints:
        """One slate, ``(k,)``."""
        learner.current(1)
        if self.floor and uniform(stream) < self.floor:
            return even_slates(1, k, choice, len(learner.compiled.labels), stream)[0]
        return self.slates(learner, contexts, 1, k, choice, stream)[0]

    def many(self, learner: Learner, contexts: Floats, choice: Choice, stream: Stream) -> Ints:
        """One action for each of ``(n, p)`` contexts."""
        codes = np.empty(len(contexts), np.int64)
        start, fewest = 0, -(-len(codes) // _MOST_BLOCKS)
        while start < len(codes):
            learner.current()
            size = int(min(len(codes) - start, max(learner.left, fewest)))
            learner.current(size)
            batch = contexts[start : start + size]
            codes[start : start + size] = self._choose(learner, batch, 1, choice, stream)[:, 0]
            start += size
        if self.floor and len(codes):
            is_even = np.random.default_rng(next_seed(stream)).random(len(codes)) < self.floor
            n_actions = len(learner.compiled.labels)
            codes[is_even] = even_slates(int(is_even.sum()), 1, choice, n_actions, stream)[:, 0]
        return codes

    def chances(
        self, learner: Learner, context: Floats, choice: Choice, draws: int, stream: Stream
    ) -> Floats:
        """Each action's chance of being chosen, ``(K,)``, smoothed by one more draw."""
        n_actions = len(learner.compiled.labels)
        contexts = np.broadcast_to(context, (draws, len(context)))
        winners = replace(self, floor=0.0).many(learner, contexts, choice, stream)
        even = np.zeros(n_actions)
        even[choice.codes(n_actions)] = 1 / choice.count(n_actions)
        own = (np.bincount(winners, minlength=n_actions) + even) / (draws + 1)
        return (1 - self.floor) * own + self.floor * even

    def decide(
        self, learner: Learner, contexts: Floats, k: int, choice: Choice, stream: Stream,
        slate: Ints | None = None,
    ) -> tuple[Ints, Floats]:  # fmt: skip
        """This ``slate``, or one with the law of `one`, and its chances by ``engines/chances``."""
        player, n_actions = learner.current(1), len(learner.compiled.labels)
        found, allowed = None, choice.count(n_actions)
        if is_even := bool(slate is None and self.floor and uniform(stream) < self.floor):
            slate = even_slates(1, k, choice, n_actions, stream)[0]
        if type(self.policy) is Thompson and not (choice.limits and k > 1):
            tempered = self._tempered(learner, contexts[0], choice)
            found = player.decide(k, slate, contexts, tempered, stream)
        slate, chances = found or counted(
            lambda n: self.slates(learner, contexts, n, k, choice, stream),
            slate,
            allowed,
            is_steady=type(self.policy) in (Greedy, BayesUCB),
        )
        even = even_chances(slate, is_even, choice, n_actions, stream) if self.floor else 0.0
        return slate, (1 - self.floor) * chances + self.floor * even

    def slates(
        self, learner: Learner, contexts: Floats, n: int, k: int, choice: Choice, stream: Stream
    ) -> Ints:
        """``n`` independent slates by the policy alone, ``(n, k)``."""
        if len(contexts) == 1 and not (choice.limits and k > 1):
            batch = contexts if n == 1 else np.broadcast_to(contexts, (n, contexts.shape[1]))
            return self._choose(learner, batch, k, choice, stream)
        # Each place takes the best of what is left. They share a stream, and so a joint draw.
        contexts = np.broadcast_to(contexts, (k, contexts.shape[1]))
        if type(self.policy) is Thompson and n > _FEW_SLATES:
            tempered = self._tempered(learner, contexts[0], choice)
            if (filled := filled_at_once(learner, contexts, n, tempered, stream)) is not None:
                return filled
        slates = np.empty((n, k), np.int64)
        for slate in slates:
            shared, left = stream.copy(), self._tempered(learner, contexts[0], choice)
            for place in range(k):
                stream[:] = shared
                slate[place] = self._ask(learner, contexts[place, None], 1, left, stream).item()
                left = after(left, slate[: place + 1])
        return slates

    def _tempered(self, learner: Learner, context: Floats, choice: Choice) -> Choice:
        temperature = self.policy.temperature if type(self.policy) is Thompson else None
        if temperature is None and self.horizon is not None:
            temperature = self.horizon.temperature(learner, context, choice)
        if temperature is None or temperature == 1:
            return choice
        return Choice(choice.available, choice.exclude, temperature, *choice[3:])

    def _choose(
        self, learner: Learner, contexts: Floats, k: int, choice: Choice, stream: Stream
    ) -> Ints:
        return self._ask(learner, contexts, k, self._tempered(learner, contexts[0], choice), stream)

    def _ask(
        self, learner: Learner, contexts: Floats, k: int, choice: Choice, stream: Stream
    ) -> Ints:
        """The policy's ``k`` for each of ``(n, p)`` contexts, ``(n, k)``."""
        if type(self.policy) is Thompson:  # whose `choose` the player can do in one batch
            if len(contexts) == 1:
                return learner.player.top(k, contexts[0], choice, stream)
            return learner.player.top_many(k, contexts, choice, stream)
        slates, belief = [], None
        for i, context in enumerate(contexts):
            if belief is None or (context.size and (context != contexts[i - 1]).any()):
                belief = RunningBelief(learner, context, choice, stream)
            slates.append(belief.ask(self.policy, k))
        return np.array(slates, np.int64)
