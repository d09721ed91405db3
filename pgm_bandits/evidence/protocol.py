"""What all kinds of evidence can do."""

import copy
from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, Ints
from pgm_bandits.evidence.rows import Row, Rows


class Evidence(ABC):
    """Everything that the rewards so far say, by action code. Order and batching never matter."""

    kind: ClassVar[str]  # its name in saved files

    def __init__(self, n_actions: int, n_columns: int) -> None:
        self.n_actions = n_actions
        self.n_columns = n_columns  # of the context
        self.size = 0  # rows added, whatever their weight

    @abstractmethod
    def add(self, rows: Rows) -> None: ...

    def add_one(self, row: Row) -> None:
        self.add(row.as_rows())

    @abstractmethod
    def merge(self, other: Self, recode: Ints | None = None) -> None:
        """Add ``other``, whose action ``a`` is our ``recode[a]``, or is dropped if that is -1."""

    @abstractmethod
    def decay(self, factor: float) -> None:
        """Multiply every row's weight by ``factor``."""

    @abstractmethod
    def counts(self) -> Floats:
        """Each action's weighted number of trials, ``(K,)``."""

    @abstractmethod
    def rows(self) -> Rows:
        """Rows whose likelihood is that of the evidence, up to a constant."""

    @abstractmethod
    def state(self) -> Arrays: ...

    @abstractmethod
    def restore(self, state: Arrays) -> None:
        """Fill empty evidence from `state`."""

    def copy(self) -> Self:
        return copy.deepcopy(self) if self.size else type(self)(self.n_actions, self.n_columns)


class Statistics(Evidence):
    """Evidence held as one block of statistics per action."""

    table: Floats  # (K, ...)

    @abstractmethod
    def _merge_blocks(self, actions: Ints, blocks: Floats) -> None:
        """Add blocks from another table to distinct actions."""

    def observed(self) -> Ints:
        return np.flatnonzero(self.counts() > 0)

    def merge(self, other: Self, recode: Ints | None = None) -> None:
        theirs = other.observed()
        ours = theirs if recode is None else recode[theirs]
        self._merge_blocks(ours[ours >= 0], other.table[theirs[ours >= 0]])
        self.size += other.size

    def state(self) -> Arrays:
        observed = self.observed()
        return {"action": observed, "table": self.table[observed], "size": np.array(self.size)}

    def restore(self, state: Arrays) -> None:
        self.table[state["action"]] = state["table"]
        self.size = int(state["size"])


def rows_without_context(action: Ints, reward: Floats, weight: Floats) -> Rows:
    """Single-trial rows, less those of no weight."""
    rows = Rows(action, reward, np.empty((len(action), 0)), weight, np.ones(len(action)))
    return rows.take(weight > 0)
