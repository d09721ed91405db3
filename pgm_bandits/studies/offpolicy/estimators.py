"""Four estimates of a policy's mean reward, from importance weights ``w = π(a | x) / p``."""

import math
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from pgm_bandits.agent.hierts import HierTS
from pgm_bandits.base.arrays import Floats, Ints, Label
from pgm_bandits.base.errors import ApproximationWarning
from pgm_bandits.base.progress import progress
from pgm_bandits.evidence.numbers import count, seed_or_none
from pgm_bandits.modelling.labels import Labels
from pgm_bandits.posterior.posterior import Posterior, inference_of
from pgm_bandits.studies.offpolicy import overlap
from pgm_bandits.studies.offpolicy.chances import Target, given_policy, sampled_policy
from pgm_bandits.studies.offpolicy.data import DecisionLog, checked_log
from pgm_bandits.studies.offpolicy.intervals import Bounds, mean_interval, ratio_interval
from pgm_bandits.studies.offpolicy.reward_models import Predictions, conditioned, cross_fit, ridge

if TYPE_CHECKING:
    import pandas as pd


class Estimate(NamedTuple):
    """A mean reward per decision, its interval, and the effective number of rows behind it."""

    value: float
    low: float
    high: float
    ess: float


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`. ``logged`` is the logging policy's own mean reward."""

    logged: Estimate
    ips: Estimate
    snips: Estimate
    doubly_robust: Estimate
    replay: Estimate
    warnings: tuple[str, ...]

    def to_frame(self) -> "pd.DataFrame":
        """A row per estimate, with the columns ``value``, ``low``, ``high`` and ``ess``."""
        import pandas as pd

        names = pd.Index(["logged", "ips", "snips", "doubly_robust", "replay"], name="estimate")
        return pd.DataFrame([getattr(self, name) for name in names], index=names)

    def __str__(self) -> str:
        return "\n".join([self.to_frame().to_string(float_format="{:.4g}".format), *self.warnings])


def evaluate(
    target: HierTS | Posterior | Mapping[Label, float] | ArrayLike,
    action: Any,
    reward: ArrayLike,
    propensity: ArrayLike,
    context: ArrayLike | None = None,
    *,
    actions: Collection[Label] | None = None,
    exclude: Collection[Label] | None = None,
    reward_model: Posterior | None = None,
    learn: bool = False,
    level: float = 0.95,
    draws: int = 100,
    seed: int | None = 0,
) -> Evaluation:
    """Estimate the mean reward that ``target`` would earn, from another policy's log.

    The target must not have learned from these rows, or every estimate flatters it.

    Parameters
    ----------
    target
        An agent or a posterior, for Thompson sampling from it as it stands; it is left unchanged,
        random stream included. Or probabilities: a mapping from label, ``(K,)``, or ``(n, K)``.
    action, reward, propensity
        One entry per logged decision: the label shown, its reward, and the chance that the
        logging policy gave it.
    context
        ``(n, p)``, for a target that depends on it.
    actions
        The labels of an array of probabilities. By default ``0 .. K - 1``.
    exclude
        Labels that an agent or a posterior may not choose.
    reward_model
        A prior over the same actions, conditioned on four fifths of the log to predict the other
        fifth for the doubly robust estimate. By default a ridge regression per action.
    learn
        Replay a copy of the agent that learns from each row that it matches, in order.
    level
        The intervals' coverage.
    draws
        Thompson draws per row. Rows with equal contexts pool theirs, up to 200,000.
    seed
        Seeds the draws, the folds and the replay.

    Returns
    -------
    Evaluation
        ``logged``, ``ips``, ``snips``, ``doubly_robust`` and ``replay``, each with ``value``,
        ``low``, ``high`` and ``ess``; ``warnings``; and ``to_frame()``.

    Warns
    -----
    ApproximationWarning
        On poor overlap, and on propensities too small to trust.
    """
    if not 0.5 <= level < 1:
        raise ValueError(f"level must be at least 0.5 and below 1, such as 0.95, not {level!r}")
    draws, rng = count("draws", draws, 1), np.random.default_rng(seed_or_none(seed))
    if isinstance(target, HierTS | Posterior):
        if actions is not None:
            raise ValueError("actions= labels an array of probabilities; this target has its own")
        posterior = target.posterior if isinstance(target, HierTS) else target
        labels = inference_of(posterior).compiled.labels
        log = checked_log(labels, action, reward, propensity, context)
        inference_of(posterior).compiled.rows(action, reward, context, None, None)
        stand_in = _StandIn(posterior, exclude, rng)
        policy = sampled_policy(stand_in.choose, len(labels), log, draws)
    else:
        if exclude is not None or learn:
            raise ValueError("exclude= and learn= need an agent or a posterior as the target")
        labels, chances = _labelled(target, actions)
        log = checked_log(labels, action, reward, propensity, context)
        policy = given_policy(chances, len(labels), log)
    if reward_model is not None:
        if not isinstance(reward_model, Posterior) or list(reward_model.actions) != list(
            labels.values
        ):
            raise ValueError(
                "reward_model= must be a Posterior with the target's actions, in order"
            )
        seen_context = context if reward_model.context_dim else None
        inference_of(reward_model).compiled.rows(action, reward, seen_context, None, None)

    weight = policy.chance[policy.situation, log.action] / log.propensity
    learner = ridge if reward_model is None else conditioned(reward_model)
    predictions = cross_fit(learner, policy, log, rng)
    # Rejection sampling: keeping a row with a chance in proportion to its weight.
    kept = stand_in.replay(log, rng) if learn else rng.random(log.size) * weight.max() < weight
    estimates = _estimates(policy, log, weight, predictions, kept, level)
    problems = tuple(overlap.overlap_problems(policy, log, weight, labels))
    for problem in problems:
        warnings.warn(problem, ApproximationWarning, stacklevel=2)
    return Evaluation(**estimates, warnings=problems)


def _labelled(target: Any, actions: Collection[Label] | None) -> tuple[Labels, Any]:
    if hasattr(target, "keys") and np.ndim(target) < 2:  # a mapping, or a pandas Series
        if actions is not None:
            raise ValueError("actions= labels an array of probabilities; this target has its own")
        return Labels(target.keys()), list(dict(target).values())
    if np.ndim(target) not in (1, 2):
        raise ValueError(
            "the target must be a HierTS, a Posterior, a mapping from label to probability, "
            "or probabilities of shape (K,) or (n, K)"
        )
    if actions is None:
        actions = getattr(target, "columns", range(np.shape(target)[-1]))
    return Labels(actions), target


class _StandIn:
    """An agent of our own that plays the target, so that the caller's is never touched."""

    def __init__(self, posterior: Posterior, exclude: Any, rng: np.random.Generator) -> None:
        self._agent = HierTS(posterior, seed=int(rng.integers(2**63)))
        self._labels, self._exclude = inference_of(posterior).compiled.labels, exclude

    def choose(self, contexts: Floats) -> Ints:
        context = contexts if contexts.size else None
        chosen = self._agent.select_many(len(contexts), context, exclude=self._exclude)
        return self._labels.codes(chosen)

    def replay(self, log: DecisionLog, rng: np.random.Generator) -> np.ndarray:
        """Thin the log until it looks uniform, then keep and learn from each row that matches."""
        kept = rng.random(log.size) * log.propensity < log.propensity.min()
        with progress("Replaying", int(kept.sum()), unit="row") as bar:
            for i in np.flatnonzero(kept):
                context = log.context[i] if log.context.size else None
                label = self._agent.select(context, exclude=self._exclude)
                kept[i] = self._labels.code(label) == log.action[i]
                if kept[i]:
                    self._agent.update(label, log.reward[i], context)
                bar.update()
        return kept


def _estimates(
    policy: Target, log: DecisionLog, w: Floats, q: Predictions, kept: np.ndarray, level: float
) -> dict[str, Estimate]:
    """IPS is the mean of ``w r``, SNIPS ``Σ w r / Σ w``, and DR the mean of ``q_π + w (r - q)``."""
    r, (lowest, highest) = log.reward, log.reward_range()
    size, unseen = overlap.effective_size(w), max(-overlap.weight_surplus(w), 0.0)
    # Rows that share their draws share their Monte Carlo error, which their scatter cannot show.
    sharing = ((np.bincount(policy.situation) - 1) / policy.draws)[policy.situation]
    draw_error = ndtri((1 + level) / 2) * math.sqrt(sharing @ q.spread) / log.size

    def finish(value: float, bounds: Bounds, credited: Bounds, ess: float) -> Estimate:
        """Widen for the draws, and for unseen choices, whose reward was taken as ``credited``."""
        low = value - math.hypot(value - bounds[0], draw_error) + unseen * (lowest - credited[0])
        high = value + math.hypot(bounds[1] - value, draw_error) + unseen * (highest - credited[1])
        if log.is_clicks:
            low, high = np.clip([low, high], 0.0, 1.0)
        return Estimate(float(value), float(min(low, value)), float(max(high, value)), ess)

    def averaged(base: Floats | float, predicted: Floats | float, credited: float) -> Estimate:
        terms = base + w * (r - predicted)
        least, most = (base + w * (end - predicted) for end in (lowest, highest))
        bounds = mean_interval(terms, (least.min(), most.max()), level)
        return finish(terms.mean(), bounds, (credited, credited), size)

    def normalised(weight: Floats, reward: Floats) -> Estimate:
        if not weight.any():
            return Estimate(math.nan, float(lowest), float(highest), 0.0)
        bounds = ratio_interval(weight, reward, (lowest, highest), level)
        value = weight @ reward / weight.sum()
        return finish(value, bounds, bounds, overlap.effective_size(weight))

    logged = mean_interval(r, (lowest, highest), level)
    return {
        "logged": Estimate(float(r.mean()), *logged, float(log.size)),
        "ips": averaged(0.0, 0.0, 0.0),
        "snips": normalised(w, r),
        "doubly_robust": averaged(q.target, q.logged, r.mean()),
        "replay": normalised(np.ones(kept.sum()), r[kept]),
    }
