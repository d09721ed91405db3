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

# In seconds of CPU. What costs more than the first is paid from savings, which grow by a share of
# the time that passes, up to the last.
_CHEAP, _SHARE, _MOST_SAVED = 0.05, 0.02, 1.5


class Reused(Generic[T]):
    """A result that is made afresh while there is CPU to spare for it, and otherwise kept."""

    def __init__(self) -> None:
        self._last: tuple[Any, T] | None = None  # with its key
        self._paid_until = -math.inf
        self._lock = threading.Lock()

    def get(self, key: Any, make: Callable[[], T]) -> T:
        with self._lock:
            now = time.monotonic()
            if self._last is None or self._last[0] != key or now >= self._paid_until:
                start = time.thread_time()
                self._last = key, make()
                # A debt has a limit too, since a first call may have had kernels to compile.
                cost, most = time.thread_time() - start, _MOST_SAVED / _SHARE
                paid = max(self._paid_until, now - most) + cost / _SHARE
                self._paid_until = min(paid, now + (most if cost > _CHEAP else 0))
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
            return Posterior(inference.refreshed(running)).summary(
                words.one(fields), time=words.now
            )

        return self._beliefs.get((follower.edition, follower.place.edits, fields), summary)

    def page(
        self, follower: Follower, id: str, under: Sequence[str], problems: Sequence[str]
    ) -> str:
        key = follower.edition, follower.edits_heeded, follower.place.edits
        page = self._page.get(key, lambda: Page(self._journal, follower))
        return page.html(id, under, problems, is_live=True)
