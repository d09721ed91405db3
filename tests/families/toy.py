"""A family that the package lacks, added as ``docs/architecture.md`` says, in this one file."""

import math

import numpy as np

from pgm_bandits.families import links
from pgm_bandits.families.family import Family, Spelling
from pgm_bandits.families.table import FAMILIES


class Logistic(Family):
    name = "toy"
    spellings = (Spelling("Logistic", "loc", own=("scale",)),)
    link = links.identity

    @staticmethod
    def likelihood(y, n, own, eta):
        z = (y - eta) / own[0]
        value = -abs(z) - 2 * math.log1p(math.exp(-abs(z)))
        return value, math.tanh(z / 2) / own[0], 1 / (3 * own[0] ** 2)

    def log_constant(self, y, n, own):
        return -math.log(own[0])

    def draw(self, eta, n, own, rng):
        return eta + own[0] * rng.logistic(size=np.shape(eta))


FAMILIES.append(Logistic())
