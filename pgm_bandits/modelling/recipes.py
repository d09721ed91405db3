"""A preset's settings as plain data: enough to rebuild it."""

from typing import Any, NamedTuple

from pgm_bandits.modelling.hierarchy import Hierarchy

# Prior sds of the root when the scales are learned: in sizes, and in logits or log rates.
GAUSSIAN_ROOT_SCALE, RATE_ROOT_SCALE = 2.0, 2.5


class Recipe(NamedTuple):
    """``getattr(presets, name)(tree, **settings)`` makes the model again."""

    name: str
    tree: Hierarchy
    settings: dict[str, Any]  # JSON
