"""What people ask of a replica that is serving: its beliefs and its page, at a bounded cost."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import pandas as pd

from pgm_bandits.agent.hierts import learner_of
from pgm_bandits.posterior.inference import Inference
from pgm_bandits.posterior.posterior import Posterior
from pgm_bandits.service.follower import Follower
from pgm_bandits.service.journal import Journal
from pgm_bandits.service.page.writing import Page

T = TypeVar("T")

_DEAR = 0.1  # seconds of CPU
_SPARING = 50  # so a dear result takes at most 2% of a core


class Reused(Generic[T]):
    """A result that is made afresh while that is cheap, and otherwise kept for a time."""

    def __init__(self) -> None:
        self._last: tuple[Any, T, float] | None = None  # its key, and until when it may serve
        self._cost = 0.0
        self._lock = threading.Lock()

    def get(self, key: Any, make: Callable[[], T]) -> T:
        with self._lock:
            if self._last is None or self._last[0] != key or time.monotonic() > self._last[2]:
                start, result = time.thread_time(), make()
                # One dear call may only have loaded kernels.
                before, self._cost = self._cost, time.thread_time() - start
                cost = min(before, self._cost)
                until = time.monotonic() + _SPARING * cost if cost > _DEAR else -math.inf
                self._last = key, result, until
            return self._last[1]


class Views:
    """Those of one replica. A new model or catalogue shows at once."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._beliefs, self._page = journal, Reused[pd.DataFrame](), Reused[Page]()

    def beliefs(self, follower: Follower, context: Any) -> pd.DataFrame:
        """The summary of all the evidence, under the running fit's draws of any scales."""
        words, learner = follower.vocabulary, learner_of(follower.agent)
        (fields,) = words.contexts(context, 1)

        def summary() -> pd.DataFrame:
            with learner.lock:
                inference = Inference(learner.compiled, learner.evidence.copy())
                running = {name: x.copy() for name, x in learner.player.state().items()}
            return Posterior(inference.refreshed(running)).summary(words.one(fields))

        return self._beliefs.get((follower.edition, follower.place.edits, fields), summary)

    def page(
        self, follower: Follower, id: str, under: Sequence[str], problems: Sequence[str]
    ) -> str:
        key = follower.edition, follower.edits_heeded, follower.place.edits
        page = self._page.get(key, lambda: Page(self._journal, follower))
        return page.html(id, under, problems, is_live=True)
