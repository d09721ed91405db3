"""Predicted rewards for the doubly robust estimate, from models that never saw the row."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.studies.offpolicy.chances import Target
from pgm_bandits.studies.offpolicy.data import DecisionLog

if TYPE_CHECKING:
    from pgm_bandits.posterior.posterior import Posterior

FOLDS = 5
SHRINKAGE = 5.0  # an action's own fit counts for half once it has this many rows
BLOCK = 1 << 20  # predictions made at a time

# (G, p) contexts, (m,) indices into them and (m,) action codes -> (m,) expected rewards.
Predict = Callable[[Floats, Ints, Ints], Floats]
Trainer = Callable[[DecisionLog], Predict]


class Predictions(NamedTuple):
    """Each is ``(n,)``."""

    logged: Floats  # q(a_i, x_i)
    target: Floats  # the mean of q(a, x_i) over the target's choice of a
    spread: Floats  # its variance


def cross_fit(
    learn: Trainer, policy: Target, log: DecisionLog, rng: np.random.Generator
) -> Predictions:
    fold = rng.permutation(log.size) % FOLDS
    result = Predictions(*np.empty((3, log.size)))
    for held_out in (fold == k for k in range(min(FOLDS, log.size))):
        predict = learn(DecisionLog(*(column[~held_out] for column in log)))
        situations, index = np.unique(policy.situation[held_out], return_inverse=True)
        context, chance = policy.context[situations], policy.chance[situations].tocoo()
        result.logged[held_out] = predict(context, index, log.action[held_out])
        q = predict(context, chance.row, chance.col)
        mean = np.bincount(chance.row, chance.data * q)
        variance = np.bincount(chance.row, chance.data * (q - mean[chance.row]) ** 2)
        result.target[held_out], result.spread[held_out] = mean[index], variance[index]
    return result


def ridge(log: DecisionLog) -> Predict:
    """``q(a, x) = mean + [1, x]ᵀ (β + β_a)``, on standardised contexts."""
    centre, size, mean = log.context.mean(axis=0), log.context.std(axis=0), log.reward.mean()
    size[np.ptp(log.context, axis=0) == 0] = np.inf  # a constant column says nothing

    def features(context: Floats) -> Floats:
        return np.column_stack([np.ones(len(context)), (context - centre) / size])

    def solve(x: Floats, y: Floats) -> Floats:
        return np.linalg.solve(x.T @ x + SHRINKAGE * np.eye(x.shape[1]), x.T @ y).astype(float)

    x = features(log.context)
    shared = solve(x, log.reward - mean)
    residual = log.reward - mean - x @ shared
    order = np.argsort(log.action, kind="stable")
    seen, starts = np.unique(log.action[order], return_index=True)
    own = [solve(x[rows], residual[rows]) for rows in np.split(order, starts[1:])]
    slopes = shared + np.array([*own, np.zeros_like(shared)])  # the last is for unseen actions

    def predict(context: Floats, index: Ints, action: Ints) -> Floats:
        x, q = features(context), np.full(len(action), mean)
        position = np.where(np.isin(action, seen), seen.searchsorted(action), len(seen))
        for part in (slice(start, start + BLOCK) for start in range(0, len(action), BLOCK)):
            q[part] += np.einsum("md,md->m", x[index[part]], slopes[position[part]])
        return q

    return predict


def conditioned(prior: "Posterior") -> Trainer:
    """Predict by the posterior mean of ``prior`` given the training rows."""
    labels, has_context = np.array(prior.actions, object), prior.context_dim is not None

    def learn(log: DecisionLog) -> Predict:
        fitted = prior.condition(
            labels[log.action], log.reward, log.context if has_context else None
        )

        def predict(context: Floats, index: Ints, action: Ints) -> Floats:
            if not has_context:
                return fitted.mean()[action]
            order, q = np.argsort(index, kind="stable"), np.empty(len(action))
            situations, starts = np.unique(index[order], return_index=True)
            for situation, rows in zip(situations, np.split(order, starts[1:]), strict=True):
                q[rows] = fitted.mean(context[situation])[action[rows]]
            return q

        return predict

    return learn
