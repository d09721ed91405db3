"""Any reward that no family here describes. Only the model itself can score or draw it."""

from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.families import links
from pgm_bandits.families.family import Family


class Other(Family):
    """Its rows are kept, for an engine that runs the model."""

    name = "other"
    spellings = ()
    link = links.identity

    @staticmethod
    def likelihood(y: float, n: float, own: Any, eta: float) -> tuple[float, float, float]:
        raise NotImplementedError

    def log_constant(self, y: Floats, n: Floats, own: Floats) -> Any:
        raise NotImplementedError

    def draw(self, eta: Floats, n: Floats, own: Floats, rng: np.random.Generator) -> Floats:
        raise NotImplementedError
