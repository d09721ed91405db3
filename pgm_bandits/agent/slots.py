"""Many Thompson slates at once, where each place has its own context or limits leave it less."""

import numpy as np

from pgm_bandits.agent.learner import Learner
from pgm_bandits.base.arrays import Floats, Ints, Stream
from pgm_bandits.engines.mixtures.player import MixturePlayer
from pgm_bandits.gaussian.choice import Choice
from pgm_bandits.gaussian.random import next_seed

_BLOCK = 500  # slates
_MOST_VALUES = 4_000  # in a draw; beyond this, a lazy pass for each place is quicker


def filled_at_once(
    learner: Learner, contexts: Floats, n: int, choice: Choice, stream: Stream
) -> Ints | None:
    """``(n, k)`` for ``(k, p)`` contexts, from whole draws, or None where that would not pay."""
    player, latent = learner.player, learner.compiled.structure.latent
    if choice.values or not (latent and isinstance(player, MixturePlayer)):
        return None
    n_actions = len(learner.compiled.labels)
    if latent.n_columns + n_actions > _MOST_VALUES:
        return None
    rng, codes = np.random.default_rng(next_seed(stream)), choice.codes(n_actions)
    slates = np.empty((n, len(contexts)), np.int64)
    for block in np.split(slates, range(_BLOCK, n, _BLOCK)):
        draws = player.gaussian.sample(len(block), rng, choice.temperature)
        for place, context in enumerate(contexts):
            eta = player.gaussian.values(draws, context) + latent.design.offsets(context)
            eta = eta[:, codes]
            np.put_along_axis(eta, block[:, :place], -np.inf, axis=1)
            for category, limit in choice.limits.by_depth if choice.limits else ():
                taken = category[codes[block[:, :place]], None] == category[codes]
                eta[taken.sum(axis=1) >= limit] = -np.inf
            is_best = eta == eta.max(axis=1, keepdims=True)
            lots = 1 + rng.random(eta.shape)  # which break ties
            block[:, place] = (is_best * lots).argmax(axis=1)
    return codes[slates]
