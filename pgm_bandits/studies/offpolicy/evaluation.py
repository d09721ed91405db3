"""`evaluate`: from a target and a log to the estimates."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pgm_bandits.agent.hierts import Amounts, HierTS, MostPer
from pgm_bandits.base.arrays import Floats, Label
from pgm_bandits.base.errors import warn
from pgm_bandits.base.progress import progress
from pgm_bandits.evidence.numbers import count, seed_or_none
from pgm_bandits.modelling.labels import Labels
from pgm_bandits.posterior.inference import Inference
from pgm_bandits.posterior.posterior import Posterior, inference_of
from pgm_bandits.studies.offpolicy import reward_models
from pgm_bandits.studies.offpolicy.chances import (
    Situations,
    given_policy,
    requests_of,
    sampled_policy,
)
from pgm_bandits.studies.offpolicy.data import DecisionLog, checked_log
from pgm_bandits.studies.offpolicy.estimators import Evaluation, estimates
from pgm_bandits.studies.offpolicy.leaks import refuse_learned
from pgm_bandits.studies.offpolicy.overlap import support_of
from pgm_bandits.studies.offpolicy.stand_in import StandIn

_OWN_LABELS = "actions= labels an array of probabilities; this target has its own"


def evaluate(
    target: HierTS | Posterior | Mapping[Label, float] | ArrayLike,
    action: Any,
    reward: ArrayLike,
    propensity: ArrayLike,
    context: Any = None,
    *,
    position: ArrayLike | None = None,
    slate: ArrayLike | None = None,
    available: Sequence[Collection[Label] | None] | None = None,
    actions: Collection[Label] | None = None,
    exclude: Collection[Label] | None = None,
    values: Amounts = None,
    max_per: MostPer = None,
    reward_model: Posterior | None = None,
    learn: bool = False,
    level: float = 0.95,
    draws: int = 100,
    seed: int | None = 0,
) -> Evaluation:
    """Estimate the mean reward that ``target`` would earn, from another policy's log.

    Where the log lacks too many of the target's choices, the result has bounds and no values.

    Parameters
    ----------
    target
        An agent as it stands, with its policy, horizon, floor and any method that it overrides;
        it is left unchanged, random stream included. A posterior, for Thompson sampling from it.
        Or probabilities: a mapping from label, ``(K,)``, or ``(n, K)``.
    action, reward, propensity
        One entry per logged row: the label shown, its reward, and the chance that the logging
        policy gave it in that position.
    context
        ``(n, p)``, or a frame or mapping by name, for a target that depends on it.
    position
        Each row's place in its slate, from 1. The estimates are then per position shown.
    slate
        An id that the rows of one decision share, so that the intervals allow for their likeness.
        By default, neighbouring rows whose positions rise are taken for one slate.
    available
        For each row, the labels that could be chosen, or None if all could.
    actions
        The labels of an array of probabilities. By default ``0 .. K - 1``.
    exclude
        Labels that an agent or a posterior may not choose.
    values, max_per
        As an agent or a posterior would be given them in `HierTS.rank`. With ``values``, the
        estimates are of value times reward.
    reward_model
        A prior over the same actions, conditioned on four fifths of the log to predict the other
        fifth for the doubly robust estimate. By default a ridge regression per action.
    learn
        Replay a copy of the agent that learns from each row that it matches, in order.
    level
        The intervals' coverage.
    draws
        The agent's choices per row. Rows with equal contexts share theirs, and so need fewer.
    seed
        Seeds the draws, the folds and the replay.

    Returns
    -------
    Evaluation
        ``logged``, ``ips``, ``snips``, ``doubly_robust``, ``replay`` and ``lift``, each with
        ``value``, ``low``, ``high`` and ``ess``; ``warnings``; and ``to_frame()``.

    Raises
    ------
    ValueError
        If the target's evidence shows that it has learned from these rows.

    Warns
    -----
    ApproximationWarning
        On poor overlap, a mean weight far from 1, and propensities too small to trust.
    """
    if not 0.5 <= level < 1:
        raise ValueError(f"level must be at least 0.5 and below 1, such as 0.95, not {level!r}")
    draws, rng = count("draws", draws, 1), np.random.default_rng(seed_or_none(seed))
    columns = action, reward, propensity, position, slate, available
    if isinstance(target, HierTS | Posterior):
        if actions is not None:
            raise ValueError(_OWN_LABELS)
        labels = Labels(target.actions)
        log = checked_log(labels, *columns)
        rules = {"exclude": exclude, "values": values, "max_per": max_per}
        agent = StandIn(target, log.k, rules, int(rng.integers(2**63)))
        worth = agent.worth(log.action)
        spec = agent.compiled.structure.context
        rows = agent.compiled.checks.rows(action, reward, context, None, None)
        refuse_learned("the target", agent.evidence, rows)
        coded, is_category = rows.context, [size > 0 for size in spec.sizes]
        requests = requests_of(log, coded)
        policy = sampled_policy(agent, requests, log, draws, rng)
    else:
        if not (exclude is values is max_per is None) or learn:
            raise ValueError(
                "exclude=, values=, max_per= and learn= need an agent or a posterior as the target"
            )
        worth = None
        labels, chances = _labelled(target, actions)
        log = checked_log(labels, *columns)
        if context is not None and np.ndim(chances) < 2 and reward_model is None:
            raise ValueError(
                "a context was given, so the target needs a row of probabilities for each"
            )
        policy = given_policy(chances, len(labels), log)
        coded, is_category = reward_models.plain_context(
            None if reward_model else context, log.size
        )
    if reward_model is None:
        model = reward_models.ridge(log, coded, is_category)
    else:
        model = _own_model(reward_model, labels, action, reward, context)

    if worth is not None:
        model = reward_models.valued(model, worth)

    weight = policy.of_logged / log.propensity
    predictions = reward_models.cross_fit(model, policy, log, rng)
    if learn:
        kept = _replay(agent, requests, log, coded, rng)
    else:  # rejection sampling: a row is kept with a chance in proportion to its weight
        kept = rng.random(log.size) * weight.max() < weight
    if worth is not None:
        log = log.valued(worth)
    support = support_of(policy, log, weight, labels)
    for problem in support.problems:
        warn(problem)
    found = estimates(policy, log, weight, predictions, kept, support, level)
    return Evaluation(**found, warnings=support.problems)


def _labelled(target: Any, actions: Collection[Label] | None) -> tuple[Labels, Any]:
    if hasattr(target, "keys") and np.ndim(target) < 2:  # a mapping, or a pandas Series
        if actions is not None:
            raise ValueError(_OWN_LABELS)
        return Labels(target.keys()), list(dict(target).values())
    if np.ndim(target) not in (1, 2):
        raise ValueError(
            "the target must be a HierTS, a Posterior, a mapping from label to probability, "
            "or probabilities of shape (K,) or (n, K)"
        )
    if actions is None:
        actions = getattr(target, "columns", range(np.shape(target)[-1]))
    return Labels(actions), target


def _own_model(
    prior: Any, labels: Labels, action: Any, reward: Any, context: Any
) -> reward_models.RewardModel:
    if not isinstance(prior, Posterior) or list(prior.actions) != list(labels.values):
        raise ValueError("reward_model= must be a Posterior with the target's actions, in order")
    inference, context = inference_of(prior), context if prior.context_dim else None
    checks, now = inference.compiled.checks, inference.evidence.when(None)
    levels, rows = checks.to_learn(action, reward, context, None, None, now)
    refuse_learned("reward_model=", inference.evidence, rows)
    evidence = inference.evidence.copy()
    evidence.levels = levels
    return reward_models.conditioned(Inference(inference.compiled, evidence), rows)


def _replay(
    agent: StandIn,
    requests: Situations,
    log: DecisionLog,
    context: Floats,
    rng: np.random.Generator,
) -> np.ndarray:
    """Thin the log until it looks uniform, then keep and learn from each row that matches."""
    kept, k = rng.random(log.size) * log.propensity < log.propensity.min(), log.k
    with progress("Replaying", int(kept.sum()), unit="row") as bar:
        for i in np.flatnonzero(kept).tolist():
            choice = agent.choice(log.menus[log.menu[i]], i)
            slate = agent.serve(requests.contexts[requests.of_row[i]], k, choice)
            kept[i] = log.place[i] < len(slate) and slate[log.place[i]] == log.action[i]
            if kept[i]:
                agent.learn(log.action[i], log.reward[i], context[i])
            bar.update()
    return kept
