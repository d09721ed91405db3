"""`Posterior`: what a compiled model and some evidence say about the actions."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pgm_bandits.base.arrays import Floats, Label
from pgm_bandits.evidence.numbers import count, seed_or_none
from pgm_bandits.posterior.inference import Inference, infer
from pgm_bandits.posterior.reports import text

if TYPE_CHECKING:
    import pandas as pd

    from pgm_bandits.posterior.questions.check import Check

MOST_VALUES = 2**28  # in one request for draws: 2 GiB


class Posterior:
    """An immutable belief about the actions' expected rewards. `compile` makes the first.

    Methods take labels, never codes. Those with a ``context`` argument speak of one context, a
    ``(d,)`` array or a mapping by name, and of one trial. They return NumPy float64 arrays in
    the order of `actions`. For a formula's group, None asks about a level that is still to come.
    With a clock they speak of the period that holds ``time``: by default, the one after the latest.
    """

    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._compiled, self._evidence = inference.compiled, inference.evidence

    @property
    def actions(self) -> Sequence[Label]:
        """The labels, in code order."""
        return self._compiled.labels.values

    @property
    def context_dim(self) -> int | None:
        """The number of context fields, or None for a model without context."""
        return self._compiled.structure.context_dim

    @property
    def method(self) -> str:
        """The engine, by the name that `compile` takes as ``method``."""
        return self._compiled.engine.name

    @property
    def is_exact(self) -> bool:
        """Whether the results are exact up to rounding."""
        return self._compiled.engine.is_exact

    def explain(self) -> str:
        """What the compiler found, which engine runs and why, and how good the fit is."""
        fit = self._inference.fit
        return text.explain(self._compiled, self._evidence, fit.diagnostics, fit.learned(), 0)

    def condition(
        self,
        action: Any,
        reward: Any,
        context: Any = None,
        *,
        weight: Any = None,
        trials: Any = None,
        time: Any = None,
    ) -> "Posterior":
        """A new posterior, given one more row or many.

        Parameters
        ----------
        action
            One label, or a sequence of ``n``.
        reward
            One number, or ``(n,)``.
        context
            ``(d,)`` or ``(n, d)``. If its fields are named: a mapping, in which a single value
            stands for all the rows, or a frame.
        weight
            The power to which each row's likelihood is raised, so 2 is the row twice.
        trials
            Each row's binomial count or Poisson exposure. The default is 1.
        time
            With a clock: each row's time, or one for all. The default is the latest period seen.
        """
        checks, time = self._compiled.checks, self._evidence.when(time)
        levels, rows = checks.to_learn(action, reward, context, weight, trials, time)
        if not (rows := rows.informative()).size:
            return self
        evidence = self._evidence.copy()
        evidence.levels = levels
        evidence.add(rows)
        return Posterior(infer(self._compiled, evidence, self._inference.retired))

    def condition_frame(
        self,
        frame: Any,
        *,
        action: str | None = None,
        reward: str | None = None,
        context: Sequence[str] | None = None,
        weight: str | None = None,
        trials: str | None = None,
        time: str | None = None,
    ) -> "Posterior":
        """`condition` on the named columns of a pandas, Polars, PyArrow or Dask frame.

        ``action`` and ``reward`` default to a formula's own columns, or else to those two names.
        """
        from pgm_bandits.posterior.frames import reduce_frame

        evidence = reduce_frame(
            self._compiled,
            frame,
            action=action,
            reward=reward,
            context=context,
            weight=weight,
            trials=trials,
            time=self._evidence.when(time),
        )
        evidence.merge(self._evidence)
        return Posterior(infer(self._compiled, evidence, self._inference.retired))

    def _at(self, context: Any, time: Any) -> Floats:
        checks, time = self._compiled.checks, self._evidence.when(time, ahead=1)
        found = checks.context(checks.as_question(context))
        return found if time is None else np.append(found, checks.period(time))

    def mean(self, context: Any = None, *, time: Any = None) -> Floats:
        """The mean of each action's expected reward, ``(K,)``. For clicks, a probability."""
        context = self._at(context, time)
        return self._inference.fit.moments(context)[0]

    def std(self, context: Any = None, *, time: Any = None) -> Floats:
        """The standard deviation of each action's expected reward, ``(K,)``."""
        context = self._at(context, time)
        return self._inference.fit.moments(context)[1]

    def sample(
        self, n: int, context: Any = None, *, seed: int | None = None, time: Any = None
    ) -> Floats:
        """Joint draws of the expected rewards, ``(n, K)``."""
        n = _draw_count(n, len(self.actions))
        context = self._at(context, time)
        return self._inference.fit.sample(n, context, np.random.default_rng(seed_or_none(seed)))

    def sample_sites(self, n: int, *, seed: int | None = None) -> dict[str, Floats]:
        """Joint draws of the model's latent and deterministic sites, as ``get_samples()`` gives.

        Deterministic sites that depend on the rows are left out.
        """
        self._require_sites("sample_sites")
        latent = self._compiled.structure.latent
        n = _draw_count(n, max(latent.n_columns, 1) if latent else len(self.actions))
        return self._inference.fit.sample_sites(n, np.random.default_rng(seed_or_none(seed)))

    def log_evidence(self) -> float:
        """The log marginal likelihood of the rewards: exact, or else an estimate."""
        value = self._inference.fit.log_evidence()
        if value is None:
            raise ValueError(
                f'this "{self.method}" fit has no log evidence, since it is made of Markov chains '
                'or of draws from a guide; "exact", "ep" and most "marginal" fits have one'
            )
        return float(value)

    def summary(self, context: Any = None, *, time: Any = None) -> "pd.DataFrame":
        """A row per node, or per action under ``"nuts"`` and ``"svi"``.

        Returns
        -------
        DataFrame
            ``path`` (a tuple), ``depth``, ``is_action``, and ``n``, the weighted trials at or
            below the node. ``mean`` and ``std`` are of an action's expected reward, but of a
            category's *latent node*, around which its actions scatter. What a category earns is
            ``average``, that of its actions, with ``average_std`` estimated from draws; a model
            that is no tree has it in ``mean`` too. ``observed`` is the reward per trial so far.
            It and ``n`` count the rows that have the context's levels, where None means any.
            ``label`` is to join on. With a clock a category's ``mean`` is its ``average``, and
            ``lasting`` is what would be earned at the same time without the actions' own moves.
        """
        from pgm_bandits.posterior.reports.table import summarise

        return summarise(self._inference, context, self._at(context, time))

    def best(
        self, context: Any = None, *, depth: int | None = None, time: Any = None
    ) -> "pd.DataFrame":
        """Which is best, and can I stop? A row per action, likeliest first.

        With ``depth``, a row per category at that depth, as the average of its actions. An agent's
        posterior leaves out the actions that it has retired.

        Returns
        -------
        DataFrame
            ``label``; the expected reward's ``mean`` and its 95% interval, ``low`` to ``high``;
            ``p_best``, the chance of being the best, with a standard error of at most 0.005; and
            ``expected_loss``, the reward per trial that settling on this one is expected to forgo.
        """
        from pgm_bandits.posterior.questions.best import best

        return best(self._inference, self._at(context, time), depth)

    def lift(self, of: Any, over: Any, context: Any = None, *, time: Any = None) -> "pd.DataFrame":
        """How much more one thing earns than another.

        Each is a label, a category's path, a set of labels, or levels by their column, as in
        ``{"brand": "acme"}`` or ``{"country": "de"}``. Several actions count as their average.

        Returns
        -------
        DataFrame
            The rows ``difference`` and ``relative`` (0.1 is 10% more; NaN unless ``over`` surely
            earns something), each with its ``value``, a 95% interval from ``low`` to ``high``, and
            ``p_positive``.
        """
        from pgm_bandits.posterior.questions.lift import lift

        return lift(self._inference, of, over, context, partial(self._at, time=time))

    def effects(
        self, action: Any = None, context: Any = None, *, time: Any = None
    ) -> "pd.DataFrame":
        """Every effect of a formula or a preset, or why one action earns what it does.

        Returns
        -------
        DataFrame
            ``term`` and ``level``, then ``mean``, ``std`` and a 95% interval from ``low`` to
            ``high``, all from draws. They are on the scale of the link and in the data's own
            units, with a fixed category's levels measured from its first.

            With an ``action``, there is a row for each term at this ``context``, and the numbers
            are what it adds to the expected reward. ``total`` is their running sum.
        """
        self._require_sites("effects")
        from pgm_bandits.posterior.questions.effects import all_effects, made_up

        if action is not None:
            return made_up(self._inference, action, self._at(context, time))
        if context is not None or time is not None:
            raise ValueError("a context or a time is for one action's effects, so give the action")
        return all_effects(self._inference)

    def predict(
        self, action: Any = None, context: Any = None, *, under: Any = None, time: Any = None
    ) -> "pd.DataFrame":
        """The ``mean`` and ``std`` of the expected reward, for each of many rows.

        Parameters
        ----------
        action, context, time
            As for `condition`; a single one stands for all the rows. With no action, a row for
            each, by label.
        under
            In place of ``action``: a category's path, for a new action there. Nothing is refitted.
        """
        from pgm_bandits.posterior.questions.predict import predict

        context = self._compiled.checks.as_question(context)
        return predict(self._inference, action, context, under, self._evidence.when(time, ahead=1))

    def check(
        self,
        frame: Any,
        *,
        action: str | None = None,
        reward: str | None = None,
        context: Sequence[str] | None = None,
        weight: str | None = None,
        trials: str | None = None,
        by: Sequence[str] | None = None,
        time: str | None = None,
    ) -> "Check":
        """Does the model fit this log? It warns, with a remedy, if not.

        The model is fitted to the log alone, unless that is what this posterior already holds.
        ``by`` names the columns in which to look for a missing effect: by default those of times,
        positions and text. The other arguments are those of `condition_frame`.
        """
        from pgm_bandits.posterior.frames import read_log
        from pgm_bandits.posterior.questions.check import check

        when = self._evidence.when(time)
        log = read_log(self._compiled, frame, action, reward, context, weight, trials, when)
        return check(self._inference, log, by)

    def to_arviz(
        self,
        frame: Any = None,
        *,
        action: str = "action",
        reward: str = "reward",
        context: Sequence[str] | None = None,
        trials: str | None = None,
        time: str | None = None,
    ) -> Any:
        """The model's sites and, without context, ``expected_reward``, as ArviZ data.

        The fit's diagnostics are attributes of the ``posterior`` group. Given the log that it
        was conditioned on, as in `condition_frame`, it also has the ``log_likelihood``,
        ``posterior_predictive`` and ``observed_data`` that ``az.loo`` and predictive plots need.
        """
        self._require_sites("to_arviz")
        from pgm_bandits.posterior.frames import read_log
        from pgm_bandits.posterior.reports.arviz_data import export

        if frame is None:
            return export(self._inference, None)
        when = self._evidence.when(time)
        log = read_log(self._compiled, frame, action, reward, context, None, trials, when)
        return export(self._inference, log.rows.informative())

    def _require_sites(self, caller: str) -> None:
        if self._compiled.options.pooling != "tree":
            raise ValueError(f"{caller} needs the model's sites, which a baseline does not have")
        structure = self._compiled.structure
        if structure.model is None and not (structure.latent and structure.latent.site_values):
            raise ValueError(f"{caller} needs the model's code: pass model= to HierTS.load")

    def __repr__(self) -> str:
        seen = self._evidence.counts().sum()
        return f"<Posterior {self.method}: {len(self.actions):,} actions, {seen:g} observations>"


def inference_of(posterior: Any) -> Inference:
    """What stands behind a user's posterior. The rest of the package gets in by this door alone."""
    if not isinstance(posterior, Posterior):
        raise ValueError(
            f"expected a Posterior, not {type(posterior).__name__}; "
            "make one with compile(model, actions=...)"
        )
    return posterior._inference  # noqa: SLF001


def _draw_count(n: Any, width: int) -> int:
    n = count("n", n)
    if n * width > MOST_VALUES:
        raise ValueError(
            f"{n:,} draws of {width:,} values are more than the limit of {MOST_VALUES:,} values; "
            f"ask for at most {MOST_VALUES // width:,} at a time, or use mean() and std()"
        )
    return int(n)
