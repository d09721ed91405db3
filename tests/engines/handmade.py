"""Structures and evidence made by hand, to test the samplers apart from the compiler."""

import inspect
from contextlib import contextmanager

import jax
import numpy as np

from pgm_bandits.evidence.kinds import new_evidence
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.families.table import OTHER
from pgm_bandits.modelling.contexts import ContextSpec
from pgm_bandits.modelling.structure import Reward, Structure, Verdict

NO_CONTEXT = np.empty(0)


def structure_of(model, n_actions, family=OTHER, context_dim=None, **support):
    accepted = inspect.signature(model).parameters

    def with_keywords(**given):
        model(**{name: value for name, value in given.items() if name in accepted})

    reward = Reward("reward", "some family", family, "trials" in accepted, ("reward",), **support)
    return Structure(
        n_actions, ContextSpec(context_dim or 0), Verdict.GENERAL, None, reward, None, with_keywords
    )


def rows_of(action, reward, *, context=None, weight=1.0, trials=1.0):
    n = len(action)
    context = np.empty((n, 0)) if context is None else np.array(context, float)
    weight, trials = np.ones(n) * weight, np.ones(n) * trials
    return Rows(np.array(action, np.int64), np.array(reward, float), context, weight, trials)


def evidence_of(structure, *batches):
    evidence = new_evidence(structure)
    for rows in batches:
        evidence.add(rows)
    return evidence


def tree_posterior(branching, height, count, mean):
    """Dense conditioning of the leaves, with every variance 1."""
    leaf = np.arange(branching**height)
    prior = sum(leaf[:, None] // branching**up == leaf // branching**up for up in range(height + 1))
    covariance = np.linalg.inv(np.linalg.inv(prior) + np.diag(count))
    return covariance @ (count * mean), covariance


@contextmanager
def compilations():
    """A list that gains an entry whenever XLA compiles something."""
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.clear_event_listeners()
