"""`Posterior`: what a compiled model and some evidence say about the actions."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from pgm_bandits import checks
from pgm_bandits.arrays import Floats, Label
from pgm_bandits.compiled import Compiled
from pgm_bandits.engines.protocol import Fit
from pgm_bandits.errors import warn
from pgm_bandits.evidence import Evidence
from pgm_bandits.recipes import misfits
from pgm_bandits.reports import text

if TYPE_CHECKING:
    import pandas as pd

MOST_VALUES = 2**28  # in one request for draws: 2 GiB


class Posterior:
    """An immutable belief about the actions' expected rewards. `compile` makes the first.

    Methods take labels, never codes. Those with a ``context`` argument speak of one ``(d,)``
    context and one trial, and return NumPy float64 arrays in the order of `actions`.
    """

    def __init__(self, compiled: Compiled, evidence: Evidence) -> None:
        self._compiled = compiled
        self._evidence = evidence
        self._baselines: dict[str, Posterior] = {}

    @cached_property
    def _fit(self) -> Fit:
        fit = self._compiled.engine.fit(self._evidence)
        for problem in fit.diagnostics.problems:
            warn(problem)
        return fit

    def _fitted(self) -> "Posterior":
        """Fit now, so that the wait and any warning come where the evidence was given."""
        _ = self._fit
        return self

    @property
    def actions(self) -> Sequence[Label]:
        """The labels, in code order."""
        return self._compiled.labels.values

    @property
    def context_dim(self) -> int | None:
        """The number of context columns, or None for a model without context."""
        return self._compiled.structure.context_dim

    @property
    def method(self) -> str:
        """The engine: ``"exact"``, ``"marginal"``, ``"ep"``, ``"nuts"`` or ``"svi"``."""
        return self._compiled.engine.name

    @property
    def is_exact(self) -> bool:
        """Whether the results are exact up to rounding."""
        return self.method == "exact"

    def explain(self) -> str:
        """What the compiler found, which engine runs and why, and how good the fit is."""
        return text.explain(self._compiled, self._evidence, self._fit.diagnostics, pending=0)

    def condition(
        self,
        action: Any,
        reward: Any,
        context: Any = None,
        *,
        weight: Any = None,
        trials: Any = None,
    ) -> "Posterior":
        """A new posterior, given one more row or many.

        Parameters
        ----------
        action
            One label, or a sequence of ``n``.
        reward
            One number, or ``(n,)``.
        context
            ``(d,)`` or ``(n, d)``, for a contextual model.
        weight
            The power to which each row's likelihood is raised, so 2 is the row twice.
        trials
            Each row's binomial count or Poisson exposure. The default is 1.
        """
        rows = self._compiled.rows(action, reward, context, weight, trials).informative()
        if not rows.size:
            return self
        evidence = self._evidence.copy()
        evidence.add(rows)
        return fitted(self._compiled, evidence)

    def condition_frame(
        self,
        frame: Any,
        *,
        action: str,
        reward: str,
        context: Sequence[str] | None = None,
        weight: str | None = None,
        trials: str | None = None,
    ) -> "Posterior":
        """`condition` on the named columns of a pandas, Polars, PyArrow or Dask frame."""
        from pgm_bandits.logs import reduce_frame

        evidence = reduce_frame(
            self._compiled,
            frame,
            action=action,
            reward=reward,
            context=context,
            weight=weight,
            trials=trials,
        )
        evidence.merge(self._evidence)
        return fitted(self._compiled, evidence)

    def mean(self, context: Any = None) -> Floats:
        """The mean of each action's expected reward, ``(K,)``. For clicks, a probability."""
        context = self._compiled.checks.context(context)
        return self._fit.moments(context)[0]

    def std(self, context: Any = None) -> Floats:
        """The standard deviation of each action's expected reward, ``(K,)``."""
        context = self._compiled.checks.context(context)
        return self._fit.moments(context)[1]

    def sample(self, n: int, context: Any = None, *, seed: int | None = None) -> Floats:
        """Joint draws of the expected rewards, ``(n, K)``."""
        n = _draw_count(n, len(self.actions))
        context = self._compiled.checks.context(context)
        return self._fit.sample(n, context, np.random.default_rng(checks.seed_or_none(seed)))

    def sample_sites(self, n: int, *, seed: int | None = None) -> dict[str, Floats]:
        """Joint draws of the model's latent and deterministic sites, as ``get_samples()`` gives.

        Deterministic sites that depend on the rows are left out.
        """
        self._require_sites("sample_sites")
        tree = self._compiled.structure.tree
        n = _draw_count(n, len(tree.column_node) if tree else len(self.actions))
        return self._fit.sample_sites(n, np.random.default_rng(checks.seed_or_none(seed)))

    def log_evidence(self) -> float:
        """The log marginal likelihood of the rewards: exact, or EP's approximation of it."""
        value = self._fit.log_evidence() if self.method in ("exact", "ep") else None
        if value is None:
            raise ValueError(f'"{self.method}" has no log evidence; only "exact" and "ep" do')
        return float(value)

    def summary(self, context: Any = None) -> "pd.DataFrame":
        """A row per node, or per action where the engine has no tree.

        The columns are ``path`` (a tuple), ``depth``, ``is_action``, ``n`` (the weighted trials
        at or below the node), and ``mean`` and ``std`` on the reward's scale.
        """
        from pgm_bandits.reports.table import summarise

        context = self._compiled.checks.context(context)
        return summarise(self._compiled, self._evidence, self._fit, context)

    def to_arviz(self) -> Any:
        """The model's sites and, without context, ``expected_reward``, as ArviZ data.

        The fit's diagnostics are attributes of the ``posterior`` group.
        """
        self._require_sites("to_arviz")
        from pgm_bandits.reports.arviz_data import export

        rng = np.random.default_rng(self._compiled.options.seed)
        return export(self._compiled, self._fit, rng)

    def _require_sites(self, caller: str) -> None:
        if self._compiled.options.pooling != "tree":
            raise ValueError(f"{caller} needs the model's sites, which a baseline does not have")
        if self._compiled.structure.model is None:
            raise ValueError(f"{caller} needs the model's code: pass model= to HierTS.load")

    def __repr__(self) -> str:
        seen = self._evidence.counts().sum()
        return f"<Posterior {self.method}: {len(self.actions):,} actions, {seen:g} observations>"


def fitted(compiled: Compiled, evidence: Evidence) -> Posterior:
    """The posterior given ``evidence``, with a warning if a preset ill suits it."""
    if compiled.recipe is not None:
        for problem in misfits(compiled.recipe, evidence):
            warn(problem)
    return Posterior(compiled, evidence)._fitted()


def _draw_count(n: Any, width: int) -> int:
    n = checks.count("n", n)
    if n * width > MOST_VALUES:
        raise ValueError(
            f"{n:,} draws of {width:,} values are more than the limit of {MOST_VALUES:,} values; "
            f"ask for at most {MOST_VALUES // width:,} at a time, or use mean() and std()"
        )
    return int(n)
