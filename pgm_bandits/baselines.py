"""The paper's two Thompson sampling baselines, derived from a compiled tree."""

from pgm_bandits.agent import HierTS, require_posterior
from pgm_bandits.compiled import Pooling
from pgm_bandits.dispatch import with_pooling
from pgm_bandits.posterior import Posterior


class TS(HierTS):
    """Thompson sampling on independent actions, each with its marginal prior under the tree.

    With context this is LinTS. It takes the arguments of `HierTS`, and keeps any evidence.
    """

    def __init__(
        self, posterior: Posterior, *, seed: int | None = None, refit_every: int | None = None
    ) -> None:
        super().__init__(_flattened(posterior, "none"), seed=seed, refit_every=refit_every)


class FlatTS(HierTS):
    """Thompson sampling with the tree's root as the actions' only parent, and the same marginals.

    With context this is FlatLinTS. It takes the arguments of `HierTS`, and keeps any evidence.
    """

    def __init__(
        self, posterior: Posterior, *, seed: int | None = None, refit_every: int | None = None
    ) -> None:
        super().__init__(_flattened(posterior, "root"), seed=seed, refit_every=refit_every)


def _flattened(posterior: Posterior, pooling: Pooling) -> Posterior:
    require_posterior(posterior)
    # Kept, so that the many agents of a simulation share one engine and its compiled functions.
    baselines = posterior._baselines
    if pooling not in baselines:
        compiled = with_pooling(posterior._compiled, pooling)
        baselines[pooling] = Posterior(compiled, posterior._evidence)
    return baselines[pooling]
