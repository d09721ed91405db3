"""A preset's or a formula's settings as plain data: enough to rebuild it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pgm_bandits.modelling.hierarchy import Hierarchy

Model = Callable[..., Any]  # for NumPyro

# Prior sds of the root when the scales are learned: in sizes, and in logits or log rates.
GAUSSIAN_ROOT_SCALE, RATE_ROOT_SCALE = 2.0, 2.5

FORMULA = "formula"  # the name of every formula's recipe


class Recipe(NamedTuple):
    """``getattr(presets, name)(tree, **settings)`` or a formula's `model_of` makes it again."""

    name: str
    tree: Hierarchy
    settings: dict[str, Any]  # JSON

    @property
    def is_formula(self) -> bool:
        return self.name == FORMULA
