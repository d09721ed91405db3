"""What a policy sees of a running fit."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pgm_bandits.agent.learner import Learner
from pgm_bandits.base.arrays import Floats, Ints, Label, Stream
from pgm_bandits.gaussian.choice import Choice, leaders
from pgm_bandits.gaussian.random import next_seed
from pgm_bandits.policies import Policy, checked_temperature


class RunningBelief:
    """A `policies.Belief`. It keeps what it works out, since a policy may be asked many times."""

    def __init__(self, learner: Learner, context: Floats, choice: Choice, stream: Stream) -> None:
        self._learner, self._player = learner, learner.player
        self._context, self._choice, self._stream = context, choice, stream
        self._known: dict[Any, Any] = {}

    def _once(self, key: Any, work_out: Callable[[], Any]) -> Any:
        if key not in self._known:
            self._known[key] = work_out()
        return self._known[key]

    @property
    def actions(self) -> Sequence[Label]:
        return self._learner.compiled.labels.values

    @property
    def allowed(self) -> Ints:
        return self._choice.codes(len(self.actions)).copy()

    @property
    def trials(self) -> float:
        return self._once("trials", lambda: float(self._learner.evidence.counts().sum()))

    @property
    def rng(self) -> np.random.Generator:
        return self._once("rng", lambda: np.random.default_rng(next_seed(self._stream)))

    def _at(self, temperature: float | None) -> Choice:
        if temperature is None:
            return self._choice
        return self._choice._replace(temperature=checked_temperature(temperature))

    def _limited(self, k: int) -> int:
        return min(int(k), self._choice.count(len(self.actions)))

    def _worth(self, expected: Floats, filling: float = -np.inf) -> Floats:
        """A new array, in units of value, with ``filling`` where an action is not allowed."""
        available, exclude, _, values = self._choice[:4]
        worth = expected * (1.0 if values is None else values.by_action)
        if available is not None:
            worth, kept = np.full(len(worth), filling), worth[available]
            worth[available] = kept
        elif exclude is not None:
            worth[exclude] = filling
        return worth

    def top(self, k: int = 1, temperature: float | None = None) -> list[int]:
        choice = self._at(temperature)
        return self._player.top(self._limited(k), self._context, choice, self._stream)[0].tolist()

    def draw(self, temperature: float | None = None) -> Floats:
        temperature = self._at(temperature).temperature
        return self._worth(self._player.draw(self._context, temperature, self.rng))

    def mean(self) -> Floats:
        return self._worth(self._once("moments", lambda: self._player.moments(self._context))[0])

    def std(self) -> Floats:
        _, sd = self._once("moments", lambda: self._player.moments(self._context))
        return np.abs(self._worth(sd, 0.0))

    def quantile(self, level: float) -> Floats:
        if not 0 < level < 1:
            raise ValueError(f"a quantile's level lies between 0 and 1, unlike {level!r}")

        def at(level: float) -> Floats:
            return self._once(level, lambda: self._player.quantile(level, self._context))

        if (values := self._choice.values) is None or values.is_monotone:
            return self._worth(at(level))
        return self._worth(np.where(values.by_action < 0, at(1 - level), at(level)))

    def best(self, scores: Floats, k: int = 1) -> list[int]:
        if (scores := np.asarray(scores, float)).shape != (len(self.actions),):
            raise ValueError(f"scores has shape {scores.shape}, and needs one for each action")
        plain = self._choice._replace(values=None)
        return leaders(scores, self._limited(k), plain, self._stream).tolist()

    def ask(self, policy: Policy, k: int) -> list[int]:
        """The policy's choice, once it is seen to be one that was allowed."""
        self._known.pop("rng", None)
        answer = policy.choose(self, k)
        codes = answer if type(answer) is list else np.ravel(answer).tolist()
        if len(codes) != k or len(set(codes)) != k or not all(map(self._is_allowed, codes)):
            raise ValueError(
                f"{type(policy).__name__}.choose must return {k} distinct positions from "
                f"belief.allowed, but returned {answer!r}"
            )
        return codes

    def _is_allowed(self, code: Any) -> bool:
        if not isinstance(code, int | np.integer) or not 0 <= code < len(self.actions):
            return False
        codes, keep = self._choice.filter()
        place = codes.searchsorted(code) if len(codes) else 0
        return (place < len(codes) and codes[place] == code) == keep
