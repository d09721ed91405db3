"""`HierTS`: choosing from a posterior that it keeps up to date."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from pgm_bandits.agent.chooser import Chooser, Decision
from pgm_bandits.agent.horizon import Horizon
from pgm_bandits.agent.learner import Learner
from pgm_bandits.agent.limits import length
from pgm_bandits.agent.migration import carry
from pgm_bandits.agent.requests import Requests
from pgm_bandits.agent.state import AgentState, phase_of
from pgm_bandits.agent.storage import contents
from pgm_bandits.base.arrays import Floats, Label
from pgm_bandits.base.errors import StateFileError
from pgm_bandits.evidence.numbers import count, seed_or_none, share
from pgm_bandits.gaussian.random import new_stream
from pgm_bandits.policies import Policy, Thompson
from pgm_bandits.posterior.binding import with_pooling
from pgm_bandits.posterior.compiled import Pooling
from pgm_bandits.posterior.inference import Inference
from pgm_bandits.posterior.misfits import refuse_means
from pgm_bandits.posterior.posterior import MOST_VALUES, Posterior, inference_of
from pgm_bandits.posterior.reports import text

Decisions = int | Literal["auto"] | None
Subset = Collection[Label] | None
CategoryPath = Sequence[Label] | Label | None
MostPer = Mapping[Any, int] | int | None
Amounts = Mapping[Label, float] | ArrayLike | None


class HierTS:
    """A Thompson sampling agent. It is safe to share between threads, and to fork.

    With no ``horizon``, ``policy`` or ``floor`` it is the algorithm of Hong et al. (2022). Those
    three are saved with it, and can be changed later as attributes. Every choosing method takes the
    keywords of `select`, and breaks ties uniformly at random.

    Parameters
    ----------
    posterior
        Where to start: a compiled prior, or one already conditioned on a log.
    seed
        Seeds the agent's choices.
    refit_every
        For an approximate engine, the most rows that may pass between refits. By default that
        grows with the rows already fitted. A running fit that wears out is refitted sooner.
    horizon
        About how many more decisions the evidence must serve. The agent then explores only as much
        as can pay off by then, which on a large catalogue earns far more. ``"auto"`` is a horizon
        that grows with the agent's life, for when nobody knows.
    policy
        One of `policies`, or your own. The default is ``Thompson()``.
    floor
        The share of decisions spread evenly over what is available, as offline evaluation needs.
    background
        Refit in a thread of its own, so that no call waits for it. Choices then depend on timing,
        so a seed no longer repeats them.

    Attributes
    ----------
    metadata : dict
        Yours to fill with anything that JSON can hold. It is saved with the agent.
    """

    _pooling: ClassVar[Pooling] = "tree"

    def __init__(
        self,
        posterior: Posterior,
        *,
        seed: int | None = None,
        refit_every: int | None = None,
        horizon: Decisions = None,
        policy: Policy | None = None,
        floor: float = 0.0,
        background: bool = False,
    ) -> None:
        start = _pooled(inference_of(posterior), self._pooling)
        if refit_every is not None:
            refit_every = count("refit_every", refit_every, 1)
        stream = new_stream(seed_or_none(seed))
        player = start.fit.player(phase_of(stream))
        learner = Learner(start.compiled, start.evidence.copy(), player, refit_every)
        learner.background = bool(background)
        self._state = AgentState(learner, Chooser(), Requests(start.compiled), stream)
        self._state.remember(start)
        self.horizon, self.policy, self.floor = horizon, policy, floor

    @classmethod
    def _of(cls, state: AgentState) -> Self:
        agent = cls.__new__(cls)
        agent._state = state  # noqa: SLF001
        return agent

    @property
    def actions(self) -> Sequence[Label]:
        """The labels, in code order."""
        return self._state.learner.compiled.labels.values

    @property
    def metadata(self) -> dict[str, Any]:
        return self._state.metadata

    @metadata.setter
    def metadata(self, value: dict[str, Any]) -> None:
        self._state.metadata = value

    @property
    def horizon(self) -> Decisions:
        """As it was given. Setting it starts the count anew."""
        horizon = self._state.chooser.horizon
        return None if horizon is None else horizon.decisions

    @horizon.setter
    def horizon(self, decisions: Decisions) -> None:
        if isinstance(decisions, str) and decisions != "auto":
            raise ValueError(f'horizon must be a whole number, "auto" or None, not {decisions!r}')
        if decisions is not None and not isinstance(decisions, str):
            decisions = count("horizon", decisions, 1)
        self._set(horizon=None if decisions is None else Horizon(decisions))

    @property
    def policy(self) -> Policy:
        return self._state.chooser.policy

    @policy.setter
    def policy(self, policy: Policy | None) -> None:
        is_policy = callable(getattr(policy, "choose", None)) and not isinstance(policy, type)
        if policy is not None and not is_policy:
            raise ValueError(
                "policy= takes an object with a method choose(belief, k), such as "
                f"policies.Thompson(0.5), not {policy!r}"
            )
        self._set(policy=Thompson() if policy is None else policy)

    @property
    def floor(self) -> float:
        return self._state.chooser.floor

    @floor.setter
    def floor(self, floor: float) -> None:
        self._set(floor=share("floor", floor))

    def _set(self, **settings: Any) -> None:
        with self._state.learner.lock:
            self._state.chooser = replace(self._state.chooser, **settings)

    @property
    def posterior(self) -> Posterior:
        """A snapshot: a finished fit to all the evidence so far. Other threads go on meanwhile."""
        return Posterior(self._state.snapshot().fitted())

    def explain(self) -> str:
        """As `Posterior.explain`, for the running fit that `select` draws from."""
        state, learner = self._state, self._state.learner
        with learner.lock:
            found, player = learner.diagnostics(), learner.player
            retired = len(state.requests.retired)
            more = [
                ("Policy", state.chooser.describe(learner)),
                ("Retired", f"{retired:,}" * bool(retired)),
            ]
            return text.explain(
                learner.compiled, learner.evidence, found, player.learned(), player.pending, more
            )

    def select(
        self,
        context: Any = None,
        *,
        available: Subset = None,
        exclude: Subset = None,
        under: CategoryPath = None,
        values: Amounts = None,
        ignore_unknown: bool = False,
        max_per: MostPer = None,
        time: Any = None,
    ) -> Label:
        """The policy's action: by default the best under one draw from the posterior.

        Parameters
        ----------
        context
            ``(d,)``, or a mapping if its fields are named.
        available, exclude
            Collections of labels. ``exclude`` wins.
        under
            A category's path, to choose among its actions alone.
        values
            A mapping by label, or ``(K,)``: choose by value times expected reward.
        ignore_unknown
            Pass over labels in these arguments that the agent does not know yet.
        max_per
            For `rank` and `decide`: the most actions of a slate from one category, by the level's
            name or depth, as in ``{"dept": 2}``. A number alone is for the top level.
        time
            With a clock, when the choice is for. The default is the latest period that has rows.
        """
        state, learner = self._state, self._state.learner
        with learner.lock:
            context = learner.compiled.checks.context(context)
            choice = state.requests.choice(
                available, exclude, under, values, ignore_unknown, max_per
            )
            if time is not None or learner.evidence.periods:  # a round would notice the call
                learner.turn_to(time)
            code = state.chooser.first(learner, context, choice, state.stream)
            return learner.compiled.labels.values[code]

    def rank(
        self,
        k: int,
        context: Any = None,
        *,
        available: Subset = None,
        exclude: Subset = None,
        under: CategoryPath = None,
        values: Amounts = None,
        ignore_unknown: bool = False,
        max_per: MostPer = None,
        time: Any = None,
    ) -> list[Label]:
        """The best ``k`` under one joint draw, best first, or as many as are allowed.

        To fill slots, give each place its own context, as in ``{"slot": ["top", "side"]}``.
        Each then takes the best action that is left.
        """
        k, state = count("k", k), self._state
        with state.learner.lock:
            contexts = state.learner.compiled.checks.slots(context, k)
            choice = state.requests.choice(
                available, exclude, under, values, ignore_unknown, max_per
            )
            state.learner.turn_to(time)
            if not (k := length(k, choice, len(self.actions))):
                return []
            return self._named(
                state.chooser.one(state.learner, contexts[:k], k, choice, state.stream)
            )

    def decide(
        self,
        context: Any = None,
        *,
        k: int = 1,
        available: Subset = None,
        exclude: Subset = None,
        under: CategoryPath = None,
        values: Amounts = None,
        ignore_unknown: bool = False,
        max_per: MostPer = None,
        time: Any = None,
    ) -> Decision:
        """As `rank`, with the true chance of each action in its place, to log for `evaluate`.

        Each is exact given some further draws made for this decision, so it varies between calls.
        The log supports policies like the agent's own, and with a floor it supports any.
        """
        k, state = count("k", k, 1), self._state
        with state.learner.lock:
            contexts = state.learner.compiled.checks.slots(context, k)
            choice = state.requests.choice(
                available, exclude, under, values, ignore_unknown, max_per
            )
            state.learner.turn_to(time)
            k = length(k, choice, len(self.actions))
            codes, chances = state.chooser.decide(
                state.learner, contexts[:k], k, choice, state.stream
            )
            return Decision(self._named(codes), chances)

    def select_many(
        self,
        n: int,
        context: Any = None,
        *,
        available: Subset = None,
        exclude: Subset = None,
        under: CategoryPath = None,
        values: Amounts = None,
        ignore_unknown: bool = False,
        time: Any = None,
    ) -> list[Label]:
        """Answer ``n`` requests independently. ``context`` is ``(n, d)``, a mapping or a frame.

        Thompson sampling uses all cores, except under ``"nuts"`` and ``"svi"``.
        """
        n, state = _request_count("n", n, 0), self._state
        with state.learner.lock:
            contexts = state.learner.compiled.checks.contexts(context, (n,))
            choice = state.requests.choice(available, exclude, under, values, ignore_unknown)
            state.learner.turn_to(time)
            return self._named(state.chooser.many(state.learner, contexts, choice, state.stream))

    def propensities(
        self,
        context: Any = None,
        *,
        available: Subset = None,
        exclude: Subset = None,
        draws: int = 10_000,
        under: CategoryPath = None,
        values: Amounts = None,
        ignore_unknown: bool = False,
        time: Any = None,
    ) -> Floats:
        """An estimate of each action's chance of being selected, ``(K,)``. To log, use `decide`.

        Before the floor, that is ``(wins + 1/m) / (draws + 1)`` for the ``m`` selectable actions,
        and 0 for the others. The standard error of a chance ``p`` is ``sqrt(p (1 - p) / draws)``.
        It works on a copy, so the agent's stream is untouched and other threads go on meanwhile.
        """
        draws, state = _request_count("draws", draws, 1), self._state
        with state.learner.lock:
            context = state.learner.compiled.checks.context(context)
            choice = state.requests.choice(available, exclude, under, values, ignore_unknown)
            copy = state.copier()
        twin = copy()
        twin.learner.turn_to(time)
        stream = new_stream(np.random.SeedSequence(twin.stream.tolist()))
        return twin.chooser.chances(twin.learner, context, choice, draws, stream)

    def _named(self, codes: np.ndarray) -> list[Label]:
        labels = self.actions
        return [labels[code] for code in codes.tolist()]

    def update(
        self,
        action: Any,
        reward: Any,
        context: Any = None,
        *,
        weight: Any = None,
        trials: Any = None,
        time: Any = None,
    ) -> None:
        """Learn from one row or many, as in `Posterior.condition`. A bad row changes nothing."""
        learner = self._state.learner
        with learner.lock:
            checks, time = learner.compiled.checks, learner.evidence.when(time)
            if weight is trials is None and (
                row := checks.quick_row(action, reward, context, time)
            ):
                learner.add_one(row)
                return
            levels, rows = checks.to_learn(action, reward, context, weight, trials, time)
            learner.make_room(levels)
            if (rows := rows.informative()).size == 1:
                learner.add_one(rows.row(0))
            else:
                learner.add(rows)

    def revise(
        self,
        action: Any,
        old: Any,
        new: Any,
        context: Any = None,
        *,
        weight: Any = None,
        trials: Any = None,
        time: Any = None,
    ) -> None:
        """Replace the reward of rows that were applied, as when a conversion comes late.

        The arguments are those of `update`, and ``weight`` is what a row weighs now, after any
        decay. With a clock, ``time`` is the row's own, and not that of the news. If the evidence
        cannot hold a row's ``old`` reward, nothing changes.
        """
        learner = self._state.learner
        with learner.lock:
            checks, time = learner.compiled.checks, learner.evidence.when(time)
            before, after = (
                checks.rows(action, reward, context, weight, trials, time).informative()
                for reward in (old, new)
            )
            learner.revise(before, after.reward)

    def update_frame(
        self,
        frame: Any,
        *,
        action: str | None = None,
        reward: str | None = None,
        context: Sequence[str] | None = None,
        weight: str | None = None,
        trials: str | None = None,
        time: str | None = None,
    ) -> None:
        """`update` from a frame, whose columns are named as in `Posterior.condition_frame`."""
        from pgm_bandits.posterior.frames import reduce_frame

        learner = self._state.learner
        compiled = learner.compiled  # reduce outside the lock, so that other threads go on serving
        evidence = reduce_frame(
            compiled,
            frame,
            action=action,
            reward=reward,
            context=context,
            weight=weight,
            trials=trials,
            time=learner.evidence.when(time),
        )
        with learner.lock:
            if learner.compiled is not compiled:
                evidence = carry(evidence, compiled, learner.compiled, drop=False)
            if not learner.evidence.size:
                refuse_means(learner.compiled, evidence)
            learner.merge(evidence)

    def decay(self, factor: float) -> None:
        """Multiply the weight of all the evidence so far by ``factor``. The prior is untouched.

        The next use refits the whole model, so decay nightly or hourly, not at every round.
        """
        factor = share("factor", factor)
        with self._state.learner.lock:
            self._state.learner.decay(factor)
            if horizon := self._state.chooser.horizon:
                horizon.fade(factor)

    @property
    def retired(self) -> list[Label]:
        """The labels that are never chosen."""
        return self._named(self._state.requests.retired)

    def retire(self, labels: Collection[Label]) -> None:
        """Never choose these again. Their evidence, old and new, still teaches their categories."""
        self._state.change_retired(np.union1d, labels)

    def reinstate(self, labels: Collection[Label]) -> None:
        """Undo `retire` for these."""
        self._state.change_retired(np.setdiff1d, labels)

    def migrate(self, prior: Posterior, *, drop: bool = False) -> None:
        """Carry the evidence, by label, to a newly compiled prior. On an error nothing changes.

        Other threads go on with the old model while the new one is fitted.

        Parameters
        ----------
        prior
            It may have other actions, categories, context levels or scales, but no evidence.
        drop
            Discard the evidence of actions and levels that ``prior`` lacks, where by default that
            is an error.
        """
        target = inference_of(prior)
        if target.evidence.counts().any():
            raise ValueError("the new prior already holds evidence; pass what compile() returned")
        pooling = self._state.learner.compiled.options.pooling
        self._state.migrate(with_pooling(target.compiled, pooling), drop)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the agent to a file. If the write fails or is killed, the old file stays whole.

        The file holds no code, so some agents need their model or their policy again: see `load`.
        If someone else has written the file since this agent read it, that raises `StateFileError`.
        """
        contents.save(self._state, path)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        model: Callable[..., Any] | None = None,
        seed: int | None = None,
        guide: Callable[..., Any] | None = None,
        policy: Policy | None = None,
        background: bool = False,
    ) -> Self:
        """Read an agent that `save` wrote. No code in the file is run.

        Parameters
        ----------
        path
            The file.
        model
            The model that the agent was compiled from. A preset or a formula needs none, and nor
            does a Gaussian model with the usual priors on its scales and a linear context.
        seed
            Gives this replica a random stream of its own. By default the saved one resumes.
        guide
            The guide that an ``"svi"`` agent was compiled with, if it was not the default.
        policy
            In place of the saved one. It is needed if that was your own.
        background
            As for a new agent.

        Raises
        ------
        StateFileError
            If the file is damaged or too new, or the model is missing or not the saved one.
        """
        seed = seed_or_none(seed)
        state = contents.load(path, model, guide, has_policy=policy is not None)
        if cls._pooling not in ("tree", state.learner.compiled.options.pooling):
            raise StateFileError(f"{path} holds no {cls.__name__} agent; use HierTS.load")
        agent = cls._of(state)
        if policy is not None:
            agent.policy = policy
        if seed is not None:
            state.reseed(seed)
        state.learner.current()  # what the file still owes is done now, and not while serving
        state.learner.background = bool(background)
        return agent

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """An independent agent that would make the same choices."""
        with self._state.learner.lock:
            copy = self._state.copier()
        twin = self._of(copy())
        for name in vars(self).keys() - {"_state"}:  # those of a subclass
            try:
                setattr(twin, name, deepcopy(getattr(self, name), memo))
            except TypeError:  # such as a lock or an open file
                setattr(twin, name, getattr(self, name))
        twin.metadata = deepcopy(self.metadata, memo)
        learner_of(twin).background = self._state.learner.background
        return twin

    def __getstate__(self) -> None:
        raise TypeError("an agent cannot be pickled; use save() and load(), or copy.deepcopy")

    def __repr__(self) -> str:
        name, method = type(self).__name__, self._state.learner.compiled.engine.name
        return f"<{name} {method}: {len(self.actions):,} actions>"


def state_of(agent: HierTS) -> AgentState:
    """All that an agent holds. The rest of the package gets in by this door alone."""
    return agent._state  # noqa: SLF001


def learner_of(agent: HierTS) -> Learner:
    """An agent's evidence and running fit."""
    return state_of(agent).learner


def _pooled(inference: Inference, pooling: Pooling) -> Inference:
    """The posterior itself, or a baseline's version of it."""
    if pooling == "tree":
        return inference
    if pooling not in inference.baselines:
        compiled = with_pooling(inference.compiled, pooling)
        inference.baselines[pooling] = Inference(compiled, inference.evidence)
    return inference.baselines[pooling]


def _request_count(name: str, value: Any, minimum: int) -> int:
    n = count(name, value, minimum)
    if n > MOST_VALUES:
        raise ValueError(f"{name} is {n:,}, above the limit of {MOST_VALUES:,}; split the request")
    return n
