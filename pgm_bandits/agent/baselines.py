"""The paper's two Thompson sampling baselines, derived from a compiled tree."""

from pgm_bandits.agent.hierts import HierTS


class TS(HierTS):
    """Thompson sampling on independent actions, each with its marginal prior under the tree.

    With context this is LinTS. It takes the arguments of `HierTS`, and keeps any evidence.
    """

    _pooling = "none"


class FlatTS(HierTS):
    """Thompson sampling with the tree's root as the actions' only parent, and the same marginals.

    With context this is FlatLinTS. It takes the arguments of `HierTS`, and keeps any evidence.
    """

    _pooling = "root"
