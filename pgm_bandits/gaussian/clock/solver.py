"""The solver of a model with a clock, around that of the model itself."""

from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.gaussian.clock.beside import BesideBatch, unpooled
from pgm_bandits.gaussian.clock.on_tree import TreeBatch
from pgm_bandits.gaussian.clock.reading import Beside, Clocked, OnTree
from pgm_bandits.gaussian.protocol import Potentials, Solver
from pgm_bandits.modelling.structure import Structure
from pgm_bandits.modelling.timed import Timeless


class ClockSolver(Solver):
    """``static`` solves the model without its clock, and ``unit`` is the size of its effects."""

    def __init__(self, structure: Structure, static: Solver, unit: float) -> None:
        assert structure.latent is not None
        self.static, self._structure, self._design = (
            static,
            structure,
            Timeless(structure.latent.design, structure.context.width),
        )
        self._tree = structure.tree if static.replaces else unpooled(structure.n_actions, unit)
        self.size, self.work = static.size + 2 * structure.n_actions, 3 * static.work
        self.row_work = static.row_work + 200.0
        how = "and a Kalman filter for each action"
        self.description = f"{static.description}, {how}" + (  # type: ignore[misc]
            "" if static.replaces else ", fitted in turn (approximate)"
        )

    def batch(self, action: Ints, context: Floats) -> TreeBatch | BesideBatch:
        assert self._tree is not None
        if self.static.replaces:
            return TreeBatch(self._tree, action, context[:, -1])
        return BesideBatch(self.static, self._tree, action, context)

    def gaussian(self, factors: Floats, potentials: Potentials, batch: Any = None) -> Clocked:
        batch, n_actions = batch or self.batch(*potentials[:2]), self._structure.n_actions
        if isinstance(batch, BesideBatch):
            fitted = batch.solve(factors, *potentials[2:])
            static = self.static.gaussian(factors, fitted.static, batch.static)
            return Beside(
                static, fitted.clock, n_actions, potentials, known=fitted.known, design=self._design
            )
        solved = batch.solve(factors, *map(batch.by_slot, potentials[2:]))
        lasting = solved.lasting_precision, solved.lasting_target
        static = self.static.gaussian(
            factors, Potentials(batch.slots.action, np.empty(0), *lasting)
        )
        return OnTree(static, solved, n_actions, potentials)
