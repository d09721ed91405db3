"""`HierTS`: Thompson sampling from a posterior that it keeps up to date."""

import os
import threading
from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from pgm_bandits.agent.learner import Learner
from pgm_bandits.agent.migration import carry
from pgm_bandits.agent.storage import archive, contents
from pgm_bandits.base.arrays import Floats, Label, Stream
from pgm_bandits.base.errors import StateFileError
from pgm_bandits.engines.protocol import Choice
from pgm_bandits.evidence import checks
from pgm_bandits.gaussian.random import new_stream
from pgm_bandits.posterior.compiled import Pooling
from pgm_bandits.posterior.dispatch import with_pooling
from pgm_bandits.posterior.inference import Inference, infer
from pgm_bandits.posterior.posterior import MOST_VALUES, Posterior, inference_of
from pgm_bandits.posterior.reports import text

Subset = Collection[Label] | None

_ANY = Choice()


class HierTS:
    """A Thompson sampling agent. It is safe to share between threads.

    Wherever they appear, ``available`` and ``exclude`` are collections of labels, and ``exclude``
    wins. Ties are broken uniformly at random.

    Parameters
    ----------
    posterior
        Where to start: a compiled prior, or one already conditioned on a log.
    seed
        Seeds the agent's choices.
    refit_every
        For an approximate engine, the most rows that may pass between refits. By default that is
        50, or a quarter of the rows already fitted if more; ``"ep"`` with fixed scales and no
        context waits longer, since it sweeps as it goes. A running fit that wears out is refitted
        sooner.

    Attributes
    ----------
    metadata : dict
        Yours to fill with anything that JSON can hold. It is saved with the agent.
    """

    _pooling: ClassVar[Pooling] = "tree"

    def __init__(
        self, posterior: Posterior, *, seed: int | None = None, refit_every: int | None = None
    ) -> None:
        start = _pooled(inference_of(posterior), self._pooling)
        if refit_every is not None:
            refit_every = checks.count("refit_every", refit_every, 1)
        stream = new_stream(checks.seed_or_none(seed))
        evidence, player = start.evidence.copy(), start.fit.player()
        self._start(Learner(start.compiled, evidence, player, refit_every), stream, {})
        self._snapshot: Inference | None = None if start.compiled.engine.is_exact else start

    def _start(self, learner: Learner, stream: Stream, metadata: dict[str, Any]) -> None:
        self._learner, self._compiled = learner, learner.compiled
        self._stream = stream
        self._snapshot = None
        self._lock, self._save_lock = threading.RLock(), threading.Lock()
        self.metadata = metadata

    @property
    def actions(self) -> Sequence[Label]:
        """The labels, in code order."""
        return self._compiled.labels.values

    @property
    def posterior(self) -> Posterior:
        """A snapshot: a finished fit to all the evidence so far. It does not change the agent."""
        with self._lock:
            if self._snapshot is None:
                self._snapshot = Inference(self._compiled, self._learner.evidence.copy())
            snapshot = self._snapshot
        return Posterior(snapshot.fitted())

    def explain(self) -> str:
        """As `Posterior.explain`, for the running fit that `select` draws from."""
        with self._lock:
            learner, diagnostics = self._learner, self._learner.diagnostics()
            return text.explain(
                self._compiled, learner.evidence, diagnostics, learner.player.pending
            )

    def select(
        self, context: Any = None, *, available: Subset = None, exclude: Subset = None
    ) -> Label:
        """The best action under one draw from the posterior."""
        with self._lock:
            compiled = self._compiled
            context = compiled.checks.context(context)
            choice = _ANY if available is exclude is None else self._choice(available, exclude)[0]
            code = self._learner.current().best(context, choice, self._stream)
            return compiled.labels.values[code]

    def rank(
        self, k: int, context: Any = None, *, available: Subset = None, exclude: Subset = None
    ) -> list[Label]:
        """The best ``k`` under one joint draw, best first; all of them if there are fewer."""
        k = checks.count("k", k)
        with self._lock:
            context = self._compiled.checks.context(context)
            choice, allowed = self._choice(available, exclude)
            if k == 0:
                return []
            codes = self._learner.current().top(min(k, allowed), context, choice, self._stream)
            return self._named(codes)

    def select_many(
        self, n: int, context: Any = None, *, available: Subset = None, exclude: Subset = None
    ) -> list[Label]:
        """Answer ``n`` requests with independent draws. ``context`` is ``(n, d)``.

        The engines that work on a tree use all cores.
        """
        n = _request_count("n", n, 0)
        with self._lock:
            contexts = self._compiled.checks.contexts(context, (n,))
            choice, _ = self._choice(available, exclude)
            if n == 0:
                return []
            return self._named(self._learner.current().best_many(contexts, choice, self._stream))

    def propensities(
        self,
        context: Any = None,
        *,
        available: Subset = None,
        exclude: Subset = None,
        draws: int = 10_000,
    ) -> Floats:
        """Each action's chance of being selected, ``(K,)``. It uses a random stream of its own.

        That is ``(wins + 1/m) / (draws + 1)`` for the ``m`` selectable actions, so never 0, and 0
        for the others. The standard error of a chance ``p`` is ``sqrt(p (1 - p) / draws)``.
        """
        draws = _request_count("draws", draws, 1)
        with self._lock:
            context = self._compiled.checks.context(context)
            choice, allowed = self._choice(available, exclude)
            own_stream = new_stream(np.random.SeedSequence(self._stream.tolist()))
            contexts = np.broadcast_to(context, (draws, len(context)))
            winners = self._learner.current().best_many(contexts, choice, own_stream)
            n_actions = len(self.actions)
        is_allowed = np.full(n_actions, choice.available is None)
        if choice.available is not None:
            is_allowed[choice.available] = True
        if choice.exclude is not None:
            is_allowed[choice.exclude] = False
        return (np.bincount(winners, minlength=n_actions) + is_allowed / allowed) / (draws + 1)

    def _choice(self, available: Subset, exclude: Subset) -> tuple[Choice, int]:
        """What may be selected, and how many actions that is."""
        subset = self._compiled.checks.subset
        banned = None if exclude is None else subset("exclude", exclude)
        if banned is not None and not len(banned):
            banned = None
        if available is None:
            choice = Choice(exclude=banned)
            allowed = len(self.actions) - (0 if banned is None else len(banned))
        else:
            codes = subset("available", available)
            if banned is not None:
                codes = np.setdiff1d(codes, banned, assume_unique=True)
            choice, allowed = Choice(available=codes), len(codes)
        if not allowed:
            raise ValueError("no action is available: available= is empty, or exclude= covers it")
        return choice, allowed

    def _named(self, codes: np.ndarray) -> list[Label]:
        labels = self._compiled.labels.values
        return [labels[code] for code in codes.tolist()]

    def update(
        self,
        action: Any,
        reward: Any,
        context: Any = None,
        *,
        weight: Any = None,
        trials: Any = None,
    ) -> None:
        """Learn from one row or many, as in `Posterior.condition`. A bad row changes nothing."""
        with self._lock:
            compiled, row = self._compiled, None
            if weight is trials is None:
                row = compiled.checks.quick_row(action, reward, context)
            if row is not None:
                self._snapshot = None
                self._learner.add_one(row)
                return
            rows = compiled.rows(action, reward, context, weight, trials).informative()
            if rows.size:
                self._snapshot = None
            if rows.size == 1:
                self._learner.add_one(rows.row(0))
            else:
                self._learner.add(rows)

    def update_frame(
        self,
        frame: Any,
        *,
        action: str,
        reward: str,
        context: Sequence[str] | None = None,
        weight: str | None = None,
        trials: str | None = None,
    ) -> None:
        """`update` from the named columns of a pandas, Polars, PyArrow or Dask frame."""
        from pgm_bandits.posterior.frames import reduce_frame

        compiled = self._compiled  # reduce outside the lock, so that other threads go on serving
        evidence = reduce_frame(
            compiled,
            frame,
            action=action,
            reward=reward,
            context=context,
            weight=weight,
            trials=trials,
        )
        with self._lock:
            if self._compiled is not compiled:
                evidence = carry(evidence, compiled, self._compiled, drop=False)
            self._snapshot = None
            self._learner.merge(evidence)

    def decay(self, factor: float) -> None:
        """Multiply the weight of all the evidence so far by ``factor``. The prior is untouched.

        The next use refits the whole tree, so decay nightly or hourly, not at every round.
        """
        if isinstance(factor, bool) or not isinstance(factor, Real) or not 0 <= float(factor) <= 1:
            raise ValueError(f"factor must be a number from 0 to 1, not {factor!r}")
        with self._lock:
            self._snapshot = None
            self._learner.decay(float(factor))

    def migrate(self, prior: Posterior, *, drop: bool = False) -> None:
        """Carry the evidence, by label, to a newly compiled prior. On an error nothing changes.

        Parameters
        ----------
        prior
            It may have new actions, new categories, moved actions or new scales, but no evidence.
        drop
            Discard the evidence of actions that ``prior`` lacks, where by default that is an error.
        """
        target = inference_of(prior)
        if target.evidence.counts().any():
            raise ValueError("the new prior already holds evidence; pass what compile() returned")
        with self._lock:
            old = self._learner
            compiled = with_pooling(target.compiled, old.compiled.options.pooling)
            evidence = carry(old.evidence, old.compiled, compiled, drop=drop)
            start = infer(compiled, evidence)
            evidence, player = start.evidence.copy(), start.fit.player()
            self._learner = Learner(compiled, evidence, player, old.refit_every)
            self._compiled, self._snapshot = (
                compiled,
                None if start.compiled.engine.is_exact else start,
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the agent to a file. If the write fails or is killed, the old file stays whole.

        The file holds no code, so some agents need their model again: see `load`.
        """
        with self._save_lock:  # so that an older state cannot land on top of a newer one
            with self._lock:
                packed = contents.pack(self._learner, self._stream, self.metadata)
            archive.write(path, packed)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        model: Callable[..., Any] | None = None,
        seed: int | None = None,
        guide: Callable[..., Any] | None = None,
    ) -> Self:
        """Read an agent that `save` wrote. No code in the file is run.

        Parameters
        ----------
        path
            The file.
        model
            The model that the agent was compiled from. It is not needed for a preset, nor for
            ``"exact"`` or ``"ep"`` with fixed scales and a context that enters linearly.
        seed
            Gives this replica a random stream of its own. By default the saved one resumes.
        guide
            The guide that an ``"svi"`` agent was compiled with, if it was not the default.

        Raises
        ------
        StateFileError
            If the file is damaged or too new, or the model is missing or not the saved one.
        """
        seed = checks.seed_or_none(seed)
        learner, stream, metadata = contents.unpack(path, model, guide)
        if cls._pooling not in ("tree", learner.compiled.options.pooling):
            raise StateFileError(f"{path} holds no {cls.__name__} agent; use HierTS.load")
        agent = cls.__new__(cls)
        agent._start(learner, stream if seed is None else new_stream(seed), metadata)  # noqa: SLF001
        return agent

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """An independent agent that would make the same choices."""
        twin = type(self).__new__(type(self))
        with self._lock:
            twin._start(self._learner.copy(), self._stream.copy(), deepcopy(self.metadata, memo))  # noqa: SLF001
        return twin

    def __getstate__(self) -> None:
        raise TypeError("an agent cannot be pickled; use save() and load(), or copy.deepcopy")

    def __repr__(self) -> str:
        name, method = type(self).__name__, self._compiled.engine.name
        return f"<{name} {method}: {len(self.actions):,} actions>"


def learner_of(agent: HierTS) -> Learner:
    """An agent's evidence and running fit. The rest of the package gets in by this door alone."""
    return agent._learner  # noqa: SLF001


def _pooled(inference: Inference, pooling: Pooling) -> Inference:
    """The posterior itself, or a baseline's version of it."""
    if pooling == "tree":
        return inference
    if pooling not in inference.baselines:
        compiled = with_pooling(inference.compiled, pooling)
        inference.baselines[pooling] = Inference(compiled, inference.evidence)
    return inference.baselines[pooling]


def _request_count(name: str, value: Any, minimum: int) -> int:
    n = checks.count(name, value, minimum)
    if n > MOST_VALUES:
        raise ValueError(f"{name} is {n:,}, above the limit of {MOST_VALUES:,}; split the request")
    return n
