"""Loading the kernels before the first request, which would otherwise wait seconds for them."""

import copy
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from pgm_bandits.agent.hierts import learner_of
from pgm_bandits.service.vocabulary import Vocabulary


def warm(words: Vocabulary) -> None:
    """Make each kind of request, and learn each kind of lesson, on a copy of the agent."""
    agent, context = copy.deepcopy(words.agent), words.example()
    learner = learner_of(agent)
    learner.background, learner.refit_every = False, 2**62  # a refit may take seconds
    # With no recipe, it does not warn that the rows made up below are far from the prior.
    learner.compiled = replace(learner.compiled, recipe=None)
    agent.reinstate(agent.retired)
    first, values = [agent.actions[0]], np.ones(len(agent.actions))
    contexts = words.contexts(context, 1)
    limits: list[dict[str, Any]] = [{}, {"available": first}, {"exclude": first}]
    slates = (1, context), (2, context), (2, words.many(contexts * 2))
    for limit, worth, (k, where) in product(limits, (None, values), slates):
        with suppress(ValueError):  # the example may be no context for this model
            agent.decide(where, k=k, values=worth, **limit)
    agent.floor = 1.0  # whose kernels only some requests need
    for n in 1, 2:
        ones, where = np.ones(n), words.many(contexts * n)
        with suppress(ValueError):  # nor need 1 be a reward
            agent.update(first * n, ones, where, weight=ones)
            agent.revise(first * n, ones, ones, where, weight=ones)
            agent.decide(context)
