"""Predicted rewards for the doubly robust estimate, from models that never saw the row."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.groups import distinct_rows
from pgm_bandits.evidence.numbers import numbers
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.posterior.inference import Inference
from pgm_bandits.studies.offpolicy.chances import Target
from pgm_bandits.studies.offpolicy.data import DecisionLog, groups

FOLDS = 5
SHRINKAGE = 5.0  # an action's own fit counts for half once it has this many rows
MOST_LEVELS = 20  # of a category: its commonest get a feature each
BLOCK = 1 << 18  # predictions made at a time

# (m,) rows of the log and (m,) action codes -> the (m,) expected rewards in those rows' contexts.
Predict = Callable[[Ints, Ints], Floats]


class RewardModel(NamedTuple):
    context: Floats  # (n, p): all that it reads of a row
    learn: Callable[[Ints], Predict]  # from some rows of the log


class Predictions(NamedTuple):
    """Each is ``(n,)``."""

    logged: Floats  # q(a_i, x_i)
    target: Floats  # the mean of q(a, x_i) over the target's choice of a
    spread: Floats  # its variance


def cross_fit(
    model: RewardModel, policy: Target, log: DecisionLog, rng: np.random.Generator
) -> Predictions:
    """Predict each slate's rewards from a fit to other slates, so that none predicts itself."""
    fold = (rng.permutation(log.slate.max() + 1) % FOLDS)[log.slate]
    if not fold.any():
        raise ValueError("an offline estimate needs at least 2 slates, but all rows have one id")
    result = Predictions(*np.empty((3, log.size)))
    for k, held_out in enumerate(groups(fold)):
        predict = model.learn(np.flatnonzero(fold != k))
        result.logged[held_out] = predict(held_out, log.action[held_out])
        index, first = distinct_rows(policy.situation[held_out], model.context[held_out])
        examples, moments = held_out[first], []
        step = max(1, BLOCK // np.diff(policy.chance.indptr).max())
        for rows in np.split(examples, range(step, len(examples), step)):
            chance = policy.chance[policy.situation[rows]].tocoo()
            q = predict(rows[chance.row], chance.col)
            mean = np.bincount(chance.row, chance.data * q, len(rows))
            squares = chance.data * (q - mean[chance.row]) ** 2
            moments.append((mean, np.bincount(chance.row, squares, len(rows))))
        result.target[held_out], result.spread[held_out] = np.hstack(moments)[:, index]
    return result


def ridge(log: DecisionLog, context: Floats, is_category: list[bool]) -> RewardModel:
    """``q(a, x) = mean + [1, x]ᵀ (β + β_a)``, on standardised numbers and indicators of levels."""
    context = np.column_stack([context, log.place])
    columns = [np.ones(log.size)]
    for values, has_levels in zip(context.T, [*is_category, True], strict=True):
        if not np.ptp(values):  # it says nothing
            continue
        if has_levels:
            common = pd.Series(values).value_counts().index[:MOST_LEVELS]
            columns += [(values == level) / 2 for level in common]
        else:
            columns.append((values - values.mean()) / values.std())
    features = np.column_stack(columns)

    def solve(x: Floats, y: Floats) -> Floats:
        return np.linalg.solve(x.T @ x + SHRINKAGE * np.eye(x.shape[1]), x.T @ y).astype(float)

    def learn(rows: Ints) -> Predict:
        x, mean = features[rows], log.reward[rows].mean()
        shared = solve(x, log.reward[rows] - mean)
        residual = log.reward[rows] - mean - x @ shared
        seen, number = np.unique(log.action[rows], return_inverse=True)
        own = [solve(x[mine], residual[mine]) for mine in groups(number)]
        slopes = shared + np.array([*own, np.zeros_like(shared)])  # the last is for unseen actions

        def predict(rows: Ints, action: Ints) -> Floats:
            place = np.where(np.isin(action, seen), seen.searchsorted(action), len(seen))
            return mean + np.einsum("md,md->m", features[rows], slopes[place])

        return predict

    return RewardModel(context, learn)


def conditioned(prior: Inference, rows: Rows) -> RewardModel:
    """The posterior mean of ``prior``, given some of the log's ``rows``."""

    def learn(training: Ints) -> Predict:
        evidence = prior.evidence.copy()
        evidence.add(rows.take(training))
        fit = Inference(prior.compiled, evidence).fit
        return lambda which, action: fit.row_moments(action, rows.context[which])[0]

    return RewardModel(rows.context, learn)


def valued(model: RewardModel, worth: Floats) -> RewardModel:
    """The same predictions, times each action's value."""

    def learn(training: Ints) -> Predict:
        predict = model.learn(training)
        return lambda rows, action: worth[action] * predict(rows, action)

    return RewardModel(model.context, learn)


def plain_context(context: Any, n: int) -> tuple[Floats, list[bool]]:
    """A context that no model describes, and which of its fields are categories: those of text."""
    if context is None:
        return np.empty((n, 0)), []
    if hasattr(context, "keys") or hasattr(context, "columns"):
        names = getattr(context, "column_names", getattr(context, "columns", context))
        fields = [np.asarray(context[name]) for name in names]
        is_category = [field.dtype.kind not in "biuf" for field in fields]
        pairs = zip(fields, is_category, strict=True)
        context = np.column_stack([pd.factorize(x)[0] if is_text else x for x, is_text in pairs])
    elif np.ndim(context) == 2:
        is_category = [False] * np.shape(context)[1]
    else:
        raise ValueError(f"context has shape {np.shape(context)}, but needs one row per action")
    return numbers("context", context, (n, len(is_category)), n), is_category
