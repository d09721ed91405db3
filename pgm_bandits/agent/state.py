"""All that an agent holds, as the package itself sees it."""

import copy
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from pgm_bandits.agent import forks
from pgm_bandits.agent.chooser import Chooser
from pgm_bandits.agent.learner import Learner
from pgm_bandits.agent.migration import carry, carry_codes
from pgm_bandits.agent.requests import Requests
from pgm_bandits.base.arrays import Ints, Stream
from pgm_bandits.gaussian.random import new_stream
from pgm_bandits.posterior.compiled import Compiled
from pgm_bandits.posterior.inference import Inference, infer


@dataclass(eq=False)
class AgentState:
    """The learner's lock guards the rest too."""

    learner: Learner
    chooser: Chooser
    requests: Requests
    stream: Stream
    metadata: dict[str, Any] = field(default_factory=dict)
    # The file that it was last read from or written to, and what that file was like then.
    origin: tuple[Path, str] | None = None

    def __post_init__(self) -> None:
        self.save_lock = threading.Lock()
        self._forks = 0
        self._snapshot: tuple[int, Inference] | None = None  # with the evidence's version
        forks.watch(self)

    def remember(self, inference: Inference) -> None:
        """Keep a finished fit to the present evidence, if it would be slow to make again."""
        if not inference.compiled.engine.is_exact:
            self._snapshot = self.learner.version, inference

    def snapshot(self) -> Inference:
        """The present evidence, still to be fitted if it is new."""
        with self.learner.lock:
            learner = self.learner
            if self._snapshot is None or self._snapshot[0] != learner.version:
                inference = Inference(learner.compiled, learner.evidence.copy())
                self._snapshot = learner.version, inference
            if self._snapshot[1].retired is not self.requests.retired:
                inference = copy.copy(self._snapshot[1])  # which keeps any fit
                inference.retired = self.requests.retired
                self._snapshot = learner.version, inference
            return self._snapshot[1]

    def change_retired(self, combine: Callable[[Ints, Ints], Ints], labels: Any) -> None:
        with self.learner.lock:
            compiled = self.learner.compiled
            codes = combine(self.requests.retired, compiled.checks.subset("labels", labels))
            self.requests = Requests(compiled, codes)

    def migrate(self, new: Compiled, drop: bool) -> None:
        """Fit outside the lock, and owe a refit for whatever comes meanwhile."""
        learner = self.learner
        with learner.lock:
            version, old, evidence = learner.version, learner.compiled, learner.evidence.copy()
        start = infer(new, carry(evidence, old, new, drop=drop))
        new, evidence = start.compiled, start.evidence.copy()
        player = start.fit.player(phase_of(self.stream))
        with learner.lock:
            old, is_behind = learner.compiled, learner.version != version
            later = carry(learner.evidence, old, new, drop=drop) if is_behind else None
            retired = np.sort(carry_codes(self.requests.retired, old, new))
            learner.move(new, evidence, player)
            if later:
                learner.make_room(later.levels)
                later.levels, learner.evidence = learner.evidence.levels, later
            learner.is_stale = is_behind
            self.requests = Requests(new, retired[retired >= 0])
            if not is_behind:
                self.remember(start)

    def copier(self) -> Callable[[], "AgentState"]:
        """A function that makes an independent copy of this moment, and needs no lock."""
        learner, stream = self.learner.copier(), self.stream.copy()
        chooser = replace(self.chooser, horizon=copy.deepcopy(self.chooser.horizon))
        requests = Requests(self.learner.compiled, self.requests.retired)
        return lambda: AgentState(learner(), chooser, requests, stream)

    def reseed(self, seed: int | np.random.SeedSequence) -> None:
        """Choose independently of any other copy, from the first decision on."""
        self.stream = new_stream(seed)
        self.learner.restart(phase_of(self.stream))

    def before_fork(self) -> None:
        self.learner.before_fork()
        self._forks += 1

    def after_fork(self, is_child: bool) -> None:
        """Each child gets a stream that the parent's seed and the order of the forks determine."""
        if not is_child:
            self.learner.lock.release()
            return
        self.save_lock = threading.Lock()
        self.learner.after_fork()
        self.reseed(np.random.SeedSequence([*self.stream.tolist(), self._forks]))


def phase_of(stream: Stream) -> float:
    """Where an agent starts among the draws of its scales. This takes nothing from the stream."""
    return float(np.random.default_rng(stream.tolist()).random())
