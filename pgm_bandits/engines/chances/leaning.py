"""Thompson sampling's chances for any Gaussian, from whole draws that lean toward the action.

Let ``z`` be the standard score of the action's lead over a few others, taken at random so that what
all actions share drops out. A leaning draw is a plain one, moved along its regression on ``z``
until ``z`` is a draw from ``q``. A hit then counts ``φ(z) / q(z)``. For a scalar tree,
``gaussian/scalar/chances.py`` does the same without drawing all of it.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints, Stream
from pgm_bandits.engines.chances.counting import estimate, longest_run
from pgm_bandits.gaussian.choice import Choice
from pgm_bandits.gaussian.random import next_seed
from pgm_bandits.gaussian.scalar.chances import FEWEST_DRAWS, PILOT, proposal, weight

_OTHERS = 16
_SCORES = np.linspace(-3.0, 7.0, 101)[:, None]  # at which the pilot tries the action
_SHORTEST_LIMIT = 128  # draws in a run, however large the catalogue
_FEW_ACTIONS, _MOST_ACTIONS, _LONGEST_SLATE = 200, 20_000, 10


def pays_to_lean(k: int, choice: Choice, n_actions: int) -> bool:
    """A few actions are quicker to count plainly, and whole draws of too many are slow."""
    is_large = choice.count(n_actions) > _FEW_ACTIONS and n_actions <= _MOST_ACTIONS
    return is_large and k <= _LONGEST_SLATE and choice.temperature > 0


class Leaning:
    """One request. ``contexts`` are ``(1, p)`` or ``(k, p)``, and ``offsets`` have a row for each.

    ``gaussian`` is a vector tree or a sparse graph, and ``expected`` turns its ``η`` into expected
    rewards. Inside, actions are positions among those allowed.
    """

    def __init__(
        self, gaussian: Any, contexts: Floats, offsets: Floats, choice: Choice,
        expected: Callable[[Floats], Floats], stream: Stream,
    ) -> None:  # fmt: skip
        self._gaussian, self._contexts, self._choice = gaussian, contexts, choice
        self._rng = np.random.default_rng(next_seed(stream))
        self._codes, self._expected = choice.codes(offsets.shape[1]), expected
        self._offsets = offsets[:, self._codes]

    def decide(self, k: int, slate: Ints | None) -> tuple[Ints, Floats]:
        """A ``slate``, or else a new one, and its ``(k,)`` chances."""
        pilot, first = self._sample(PILOT), self._sample(FEWEST_DRAWS)
        served = (
            self._slates(first[:, :1], k)[0] if slate is None else self._codes.searchsorted(slate)
        )
        mean, bars = self._draw(np.zeros((1, *self._gaussian.noise_shape))), self._slates(pilot, k)
        chances = [
            self._chance(action, place, mean, pilot, bars[:, place], first, slate is None)
            for place, action in enumerate(served.tolist())
        ]
        return self._codes[served], np.minimum(chances, 1.0)

    def _chance(
        self, action: int, place: int, mean: Floats, pilot: Floats, bars: Ints, first: Floats,
        is_served: bool,
    ) -> float:  # fmt: skip
        """``bars`` took this place in the ``pilot``. The run begins with the draws ``first``."""
        at = min(place, len(self._contexts) - 1)
        compared = np.append(self._rng.integers(len(self._codes), size=_OTHERS), action)
        lead = np.append(np.full(_OTHERS, -1 / _OTHERS), 1.0)
        noise = self._gaussian.loadings(self._codes[compared], lead, self._contexts[at])
        # Without variance there is nothing to lean on, and every step and score is 0.
        sd = float(np.linalg.norm(noise)) or math.inf
        step = self._draw(noise[None] / sd) - mean

        def scores(eta: Floats) -> Floats:
            deviation = eta[at][:, compared] - mean[at][:, compared]
            return deviation @ lead / (sd * self._choice.temperature)

        moved = pilot[at, :, action] + (_SCORES - scores(pilot)) * step[at, 0, action]
        bar = self._worth(pilot[at, np.arange(PILOT), bars], bars)
        reaching = _SCORES[(self._worth(moved, action) >= bar).argmax(axis=0), 0]
        centre, spread = proposal(reaching)

        def counts(eta: Floats, kept: int = 0) -> Floats:
            z = scores(eta)
            leaned = z.copy()
            leaned[kept:] = centre + spread * self._rng.standard_normal(len(z) - kept)
            is_hit = self._slates(eta + (leaned - z)[:, None] * step, place + 1)[:, -1] == action
            is_hit[:kept] = True  # however a tie was broken this time
            return np.array(
                [[hit * weight(x, centre, spread)] for hit, x in zip(is_hit, leaned, strict=True)]
            )

        most = longest_run(len(self._codes), _SHORTEST_LIMIT)
        return estimate(counts(first, is_served), lambda n: counts(self._sample(n)), most).item()

    def _draw(self, noise: Floats) -> Floats:
        """``η`` at the request's temperature, ``(contexts, n, actions)``."""
        draws = self._gaussian.draw(self._choice.temperature * noise)
        values = [self._gaussian.values(draws, x).take(self._codes, 1) for x in self._contexts]
        return np.array(values) + self._offsets[:, None]

    def _sample(self, n: int) -> Floats:
        return self._draw(self._rng.standard_normal((n, *self._gaussian.noise_shape)))

    def _worth(self, eta: Floats, action: Any = slice(None)) -> Floats:
        if self._choice.values is None:
            return eta
        return self._choice.values.by_action[self._codes[action]] * self._expected(eta)

    def _slates(self, eta: Floats, k: int) -> Ints:
        """``(n, k)``. Each place takes the best that is left, with ties broken at random."""
        worth, slates = np.array(self._worth(eta[:k])), np.empty((eta.shape[1], k), np.int64)
        for place in range(k):
            here = worth[min(place, len(worth) - 1)]
            np.put_along_axis(here, slates[:, :place], -np.inf, axis=1)
            is_best = here == here.max(axis=1, keepdims=True)
            if np.count_nonzero(is_best) > len(here):
                is_best = is_best * (1 + self._rng.random(here.shape))
            slates[:, place] = is_best.argmax(axis=1)
        return slates
