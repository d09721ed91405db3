"""A copy of the target agent that answers the log's requests, so that the caller's is untouched."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from pgm_bandits.agent.hierts import HierTS, state_of
from pgm_bandits.agent.limits import even_slates, length
from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.errors import RowError
from pgm_bandits.gaussian.choice import Choice
from pgm_bandits.gaussian.random import next_seed
from pgm_bandits.policies import Thompson
from pgm_bandits.posterior.posterior import Posterior

_MOST_BLOCKS = 16  # draws of the scales behind the answers to one request


class StandIn:
    """It chooses as the agent would: by its policy, or by the method that a subclass overrides."""

    def __init__(
        self, target: HierTS | Posterior, k: int, rules: dict[str, Any], seed: int
    ) -> None:
        """``rules`` are the ``exclude``, ``values`` and ``max_per`` of every request."""
        self.agent = agent = deepcopy(target) if isinstance(target, HierTS) else HierTS(target)
        self._state = state_of(agent)
        self._rules = {name: rule for name, rule in rules.items() if rule is not None}
        self._state.learner.background = False
        self._state.reseed(seed)
        self._state.learner.turn_to(None)
        self.compiled, self.n_actions = self._state.learner.compiled, len(agent.actions)
        self.evidence = self._state.learner.evidence
        self._method = _overridden(agent, k)
        self.is_batched = self._method is None and type(agent.policy) is Thompson
        self._chooser = replace(self._state.chooser, floor=0.0)
        self._everything = self._state.requests.choice(
            available=None, under=None, ignore_unknown=False, **rules
        )
        self.has_limits = bool(self._everything.limits) and k > 1
        # Under limits the floor is not even in every place, so its slates are drawn with the rest.
        self._drawn_floor = agent.floor * self.has_limits
        self.floor = 0.0 if self._method else agent.floor - self._drawn_floor  # `slates` lacks it

    def worth(self, logged: Ints) -> Floats | None:
        """Each action's value, if there are any. Those that were logged must have one too."""
        if "values" not in self._rules:
            return None
        return self._state.requests.values_of(logged, self._rules["values"])

    def choice(self, menu: Ints | None, row: int) -> Choice:
        """What the agent may choose of a row's available actions."""
        if menu is None:
            return self._everything
        codes = np.setdiff1d(menu, self._everything.filter()[0], assume_unique=True)
        if not len(codes):
            raise RowError(row, "every available action is excluded or retired")
        return self._everything._replace(available=codes, exclude=None)

    def slates(self, contexts: Floats, n: int, k: int, choice: Choice) -> Ints:
        """``n`` independent slates, ``(n, k)``, or shorter if fewer actions are allowed."""
        k, learner = length(k, choice, self.n_actions), self._state.learner
        if self._method:
            request = self._request(contexts[:k], choice)
            return np.array([self._ask(self._method, k, *request) for _ in range(n)])
        parts, left = [], n
        while left:
            learner.current()
            size = int(min(left, max(learner.left, -(-n // _MOST_BLOCKS))))
            learner.current(size)
            parts.append(
                self._chooser.slates(learner, contexts[:k], size, k, choice, self._state.stream)
            )
            left -= size
        slates, stream = np.concatenate(parts), self._state.stream
        if self._drawn_floor:
            is_even = np.random.default_rng(next_seed(stream)).random(n) < self._drawn_floor
            slates[is_even] = even_slates(int(is_even.sum()), k, choice, self.n_actions, stream)
        return slates

    def serve(self, contexts: Floats, k: int, choice: Choice) -> Ints:
        """One slate as a user would get it, floor and all."""
        k = length(k, choice, self.n_actions)
        return self._ask(self._method or "rank", k, *self._request(contexts[:k], choice))

    def learn(self, action: int, reward: float, context: Floats) -> None:
        self.agent.update(self.agent.actions[action], reward, self._decoded(context[None]))

    def _decoded(self, contexts: Floats) -> Any:
        decoded = self.compiled.structure.context.decode(contexts)
        if len(contexts) > 1 or decoded is None:
            return decoded
        return {name: x[0] for name, x in decoded.items()} if type(decoded) is dict else decoded[0]

    def _request(self, contexts: Floats, choice: Choice) -> tuple[Any, dict[str, Any]]:
        """Only the keywords that are needed, since an override may not take the others."""
        options = dict(self._rules)
        if choice.available is not None:
            options.pop("exclude", None)
            options["available"] = [self.agent.actions[code] for code in choice.available]
        return self._decoded(contexts), options

    def _ask(self, method: str, k: int, context: Any, options: dict[str, Any]) -> Ints:
        given = () if context is None else (context,)
        if method == "select":
            chosen = [self.agent.select(*given, **options)]
        elif method == "rank":
            chosen = self.agent.rank(k, *given, **options)
        elif method == "decide":
            chosen = self.agent.decide(*given, k=k, **options).actions
        else:
            rows = [[context]] if given else []
            chosen = self.agent.select_many(1, *rows, **options)
        if len(chosen) != k:
            raise ValueError(f"{type(self.agent).__name__}.{method} gave {chosen!r} for {k} places")
        return np.array([self.compiled.labels.code(label) for label in chosen])


def _overridden(agent: HierTS, k: int) -> str | None:
    """The choosing method that is the agent's own, if any."""
    own = [
        name
        for name in ("select", "rank", "decide", "select_many")
        if getattr(getattr(agent, name), "__func__", None) is not getattr(HierTS, name)
    ]
    usable = [name for name in own if k == 1 or name in ("rank", "decide")]
    if own and not usable:
        raise ValueError(
            f"{type(agent).__name__} overrides {own[0]}, which fills one position, and the log has "
            f"{k}; override rank too, or write the rule as a policy= that serves both"
        )
    return usable[0] if usable else None
