"""What all kinds of evidence can do: they are tables with a block of statistics for each cell."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, Ints
from pgm_bandits.base.errors import RowError
from pgm_bandits.evidence.cells import Cells
from pgm_bandits.evidence.rows import Row, Rows

# Actions and contexts, as another model codes them. An action of -1 is to be dropped.
Recode = Callable[[Ints, Floats], tuple[Ints, Floats]]

ROUNDING = 1e-7  # a revision may overshoot by this share, as after many decays


class Evidence(ABC):
    """Everything that the rewards so far say, by action code. Order and batching never matter.

    A *cell* is a distinct pair of action and context. Cells keep their numbers for good, and
    without context a cell's number is its action's code.
    """

    kind: ClassVar[str]  # its name in saved files

    def __init__(
        self, n_actions: int, n_columns: int, block: tuple[int, ...], key_columns: int
    ) -> None:
        self.n_actions = n_actions
        self.n_columns = n_columns  # of the context
        self.size = 0  # rows added, whatever their weight
        self._cells = Cells(1 + key_columns) if key_columns else None
        self.table = np.zeros((0 if self._cells else n_actions, *block))  # may have spare room

    @abstractmethod
    def add(self, rows: Rows) -> None: ...

    def add_one(self, row: Row) -> None:
        self.add(row.as_rows())

    @abstractmethod
    def decay(self, factor: float) -> None:
        """Multiply every row's weight by ``factor``."""

    @abstractmethod
    def rows(self) -> Rows:
        """Rows whose likelihood is that of the evidence, up to a constant."""

    def is_lossless(self) -> bool:
        """Whether `rows` are those that were added, so that a model of any family can take them."""
        return False

    @abstractmethod
    def _trials(self) -> Floats:
        """Each block's weighted number of trials."""

    @abstractmethod
    def _merge_blocks(self, cells: Ints, blocks: Floats) -> None:
        """Add blocks from another table to these cells, which may repeat."""

    def _revise(self, cells: Ints, rows: Rows, reward: Floats) -> int:
        """Revise row after row. Returns the first that its cell cannot have held, or -1."""
        raise NotImplementedError("a kind of evidence defines this, or `revise` itself")

    @property
    def n_cells(self) -> int:
        return self._cells.count if self._cells else self.n_actions

    def observed(self) -> Ints:
        """The cells that have weight."""
        return np.flatnonzero(self._trials() > 0)

    def keys(self, cells: Ints) -> tuple[Ints, Floats]:
        """The cells' actions and contexts."""
        if self._cells is None:
            return cells, np.empty((len(cells), 0))
        keys = self._cells.keys[cells]
        return keys[:, 0].astype(np.int64), keys[:, 1:]

    def find(self, action: Ints, context: Floats) -> Ints:
        """The cells of these rows, with -1 where there is none."""
        return self._cells.find(np.column_stack([action, context])) if self._cells else action

    def find_one(self, action: int, context: Floats) -> int:
        return self._cells.one(action, context) if self._cells else action

    def _place_one(self, action: int, context: Floats) -> int:
        cell = self.find_one(action, context)
        return cell if cell >= 0 else self._place(np.array([action]), context[None]).item()

    def _place(self, action: Ints, context: Floats) -> Ints:
        """The cells of these rows, made where there is none."""
        if self._cells is None:
            return action
        cells = self._cells.add(np.column_stack([action, context]))
        if self.n_cells > len(self.table):
            spare = np.zeros((2 * self.n_cells - len(self.table), *self.table.shape[1:]))
            self.table = np.concatenate([self.table, spare])
        return cells

    def counts(self) -> Floats:
        """Each action's weighted number of trials, ``(K,)``."""
        if self._cells is None:
            return self._trials().copy()
        action = self._cells.keys[:, 0].astype(np.int64)
        return np.bincount(action, self._trials()[: len(action)], self.n_actions).astype(float)

    def merge(self, other: Self, recode: Recode | None = None) -> None:
        """Add all that ``other`` holds."""
        theirs = other.observed()
        action, context = other.keys(theirs) if recode is None else recode(*other.keys(theirs))
        kept = action >= 0
        self._merge_blocks(self._place(action[kept], context[kept]), other.table[theirs[kept]])
        self.size += other.size

    def revise(self, rows: Rows, reward: Floats) -> None:
        """Give rows that were added a new ``reward``, or raise `RowError` and change nothing."""
        cells = self.find(rows.action, rows.context)
        if (cells < 0).any():
            raise never_added(rows, int(cells.argmin()))
        before = self.table[cells]
        if (bad := self._revise(cells, rows, reward)) >= 0:
            self.table[cells] = before
            raise never_added(rows, bad)

    def state(self) -> Arrays:
        # Players refer to cells by number, so those that have lost their weight are saved too.
        cells = np.arange(self.n_cells) if self._cells else self.observed()
        action, context = self.keys(cells)
        state = {"action": action, "table": self.table[cells], "size": np.array(self.size)}
        return state | ({"context": context} if self._cells else {})

    def restore(self, state: Arrays) -> None:
        """Fill empty evidence from `state`."""
        action = state["action"]
        if not 0 <= action.min(initial=0) <= action.max(initial=0) < self.n_actions:
            raise ValueError("its evidence is of actions that do not exist")
        cells = self._place(action, state["context"]) if self._cells else action
        self.table[cells] = state["table"]
        self.size = int(state["size"])

    def copy(self) -> Self:
        # New zeros cost nothing until they are written to.
        return copy.deepcopy(self) if self.size else type(self)(self.n_actions, self.n_columns)  # type: ignore[call-arg]


def never_added(rows: Rows, i: int) -> RowError:
    return RowError(
        i,
        f"the evidence cannot hold a reward of {rows.reward[i]:g} with weight {rows.weight[i]:g} "
        "for this action and context, so there is nothing to revise; check the old reward, and "
        "after decay give the row's present weight",
    )
