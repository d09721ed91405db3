"""What all kinds of evidence can do: they are tables with a block of statistics for each cell."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import astuple
from typing import Any, NamedTuple, Self

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, Ints, nest, unnest
from pgm_bandits.base.cells import Cells
from pgm_bandits.base.errors import RowError
from pgm_bandits.evidence.extent import Extent
from pgm_bandits.evidence.outliers import Outliers, Usual
from pgm_bandits.evidence.periods import Periods
from pgm_bandits.evidence.rows import Row, Rows
from pgm_bandits.modelling.clock import UNDATED, Period
from pgm_bandits.modelling.contexts import ContextSpec

# Actions and contexts, as another model codes them. An action of -1 is to be dropped.
Recode = Callable[[Ints, Floats], tuple[Ints, Floats]]

ROUNDING = 1e-7  # a revision may overshoot by this share, as after many decays
_FAINTEST = 1e-6  # strength, below which a cell fades from the scales too


class Lines(NamedTuple):
    """The observed cells' rewards, as ``families/tilting.py`` reads them."""

    cell: Ints  # (n,)
    first: Ints  # (n + 1,): where each cell's lines start
    values: Floats  # (m, 3): a pooled reward, its trials and its weight
    log_constant: Callable[[Floats], float]  # of all the rows, given the family's own parameters


class Evidence(ABC):
    """Everything that the rewards so far say, by action code. Order and batching never matter.

    A *cell* is a distinct pair of action and context. Cells keep their numbers for good, and
    without context a cell's number is its action's code. With a clock, the last column of a
    context is its period. The last ``key_columns`` of a context tell cells apart.
    """

    kind: str  # its name in saved files

    def __init__(
        self, n_actions: int, n_columns: int, block: tuple[int, ...], key_columns: int
    ) -> None:
        self.n_actions = n_actions
        self.n_columns = n_columns  # of the context
        self.size = 0  # rows added, whatever their weight
        self.index = Cells(1 + key_columns) if key_columns else None
        self._first_key = n_columns - key_columns
        self.periods: Periods | None = None
        self.table = np.zeros((0 if self.index else n_actions, *block))  # may have spare room
        self.levels = ContextSpec(n_columns)  # what the codes in its contexts stand for
        self.extent, self.usual = Extent(), Usual()
        # For each cell Σ t w (1 - w), over the rows that weigh under 1. None while there are none.
        self.faded: Floats | None = None
        self.outliers: Outliers | None = None

    # What a kind of evidence defines.

    @abstractmethod
    def _pool(self, cells: Ints, rows: Rows) -> None:
        """Add rows to their cells' blocks."""

    def _pool_one(self, row: Row) -> None:
        rows = row.as_rows()
        self._pool(self._place(rows.action, rows.context), rows)

    @abstractmethod
    def reweigh(self, factor: Floats) -> None:
        """Multiply the weights in each block by its factor, ``(len(table), 1)``, or all by one."""

    @abstractmethod
    def rows(self) -> Rows:
        """Rows whose likelihood is that of the evidence, up to a constant."""

    def lines(self) -> Lines:
        raise NotImplementedError("Gaussian rewards are potentials as they stand")

    def is_lossless(self) -> bool:
        """Whether `rows` are those that were added, so that a model of any family can take them."""
        return False

    @abstractmethod
    def _trials(self) -> Floats:
        """Each block's weighted number of trials."""

    @abstractmethod
    def _merge(self, cells: Ints, other: Self, source: Ints) -> None:
        """Add the blocks ``source`` of another table to these cells, which may repeat."""

    @abstractmethod
    def _revise(self, cells: Ints, rows: Rows, reward: Floats) -> int:
        """Revise row after row. Returns the first that its cell cannot have held, or -1."""

    @property
    def n_cells(self) -> int:
        return self.index.count if self.index else self.n_actions

    def observed(self) -> Ints:
        """The cells that have weight."""
        return np.flatnonzero(self._trials() > 0)

    def keys(self, cells: Ints) -> tuple[Ints, Floats]:
        """The cells' actions and contexts."""
        if self.index is None:
            return cells, np.empty((len(cells), 0))
        keys = self.index.keys[cells]
        return keys[:, 0].astype(np.int64), keys[:, 1:]

    def find(self, action: Ints, context: Floats) -> Ints:
        """The cells of these rows, with -1 where there is none."""
        if self.index is None:
            return action
        return self.index.find(self._keys(action, context))

    def _keys(self, action: Ints, context: Floats) -> Floats:
        assert self.index is not None
        return np.column_stack([action, context[:, 1 - self.index.keys.shape[1] :]])

    def find_one(self, action: int, context: Floats) -> int:
        return self.index.one(action, context[self._first_key :]) if self.index else action

    def _place_one(self, action: int, context: Floats) -> int:
        cell = self.find_one(action, context)
        return cell if cell >= 0 else self._place(np.array([action]), context[None]).item()

    def _place(self, action: Ints, context: Floats) -> Ints:
        """The cells of these rows, made where there is none."""
        if self.index is None:
            return action
        cells = self.index.add(self._keys(action, context))
        if self.n_cells > len(self.table):
            spare = np.zeros((2 * self.n_cells - len(self.table), *self.table.shape[1:]))
            self.table = np.concatenate([self.table, spare])
        return cells

    def when(self, time: Any, ahead: int = 0) -> Any:
        """``time``, or with a clock and no time, the period that lies ``ahead`` of the latest."""
        return Period(self.periods.latest + ahead) if time is None and self.periods else time

    def _placed(self, context: Floats) -> Floats:
        """With each period that is no longer kept apart as its block."""
        if self.periods and context[:, -1].min(initial=np.inf) < self.periods.edges[0]:
            return np.c_[context[:, :-1], self.periods.placed(context[:, -1])]
        return context

    def counts(self) -> Floats:
        """Each action's weighted number of trials, ``(K,)``."""
        if self.index is None:
            return self._trials().copy()
        action = self.index.keys[:, 0].astype(np.int64)
        return np.bincount(action, self._trials()[: len(action)], self.n_actions).astype(float)

    def add(self, rows: Rows, strength: Floats | None = None) -> None:
        """``strength`` is for rows that stand for others: see `strength`."""
        assert not self.levels.has_unseen(rows.context), "rows must come from Checks.to_learn"
        if self.periods:
            rows = rows._replace(context=self._placed(rows.context))
        extent, (centre, reach) = Extent.of(rows), self.usual
        if self.outliers or max(extent.highest - centre, centre - extent.lowest) > reach:
            outliers = self._held_apart()
            outliers.tame.add(outliers.keep(rows, self.usual))
        cells = self._place(rows.action, rows.context)
        self._pool(cells, rows)
        strength = rows.weight if strength is None else strength
        if rows.size and (strength[:1] if strength.strides == (0,) else strength).min() < 1:
            np.add.at(self.all_faded(), cells, rows.trials * rows.weight * (1 - strength).clip(0))
        self.size += rows.size
        self.extent.merge(extent)
        if self.periods:
            self.periods.note(rows.context[:, -1], rows.weight * rows.trials)

    def add_one(self, row: Row) -> None:
        """`add`, in about a microsecond for the usual row."""
        (_, reward, context, weight, trials), (centre, reach) = row, self.usual
        is_old = self.periods is not None and context.item(-1) < self.periods.edges[0]
        if weight < 1 or trials != 1 or self.outliers or abs(reward - centre) > reach or is_old:
            self.add(row.as_rows())
        else:
            self._pool_one(row)
            self.size += 1
            self.extent.note_one(reward, weight)
            if self.periods:
                self.periods.note_one(context.item(-1), weight)

    def merge(self, other: Self, recode: Recode | None = None) -> None:
        """Add all that ``other`` holds. Without ``recode``, levels are matched by name."""
        recode, theirs = recode or self._matched(other.levels), other.outliers
        if self.outliers or theirs:
            ours = self._held_apart()
            ours.tame.merge(theirs.tame if theirs else other, recode)
            if theirs:
                action, context = recode(theirs.rows.action, theirs.rows.context)
                far = theirs.rows._replace(action=action, context=self._placed(context))
                far = far.take(action >= 0)
                ours.tame.revise(
                    far._replace(reward=np.full(far.size, theirs.centre)),
                    ours.keep(far, self.usual).reward,
                )
        source = other.observed()
        action, context = recode(*other.keys(source))
        kept = action >= 0
        context, source = self._placed(context[kept]), source[kept]
        self._merge(cells := self._place(action[kept], context), other, source)
        if self.periods:
            self.periods.note(context[:, -1], other._trials()[source])
        if other.faded is not None:
            np.add.at(self.all_faded(), cells, other.all_faded()[source])
        self.size += other.size
        self.extent.merge(other.extent)

    def _matched(self, theirs: ContextSpec) -> Recode:
        """Take on the levels that we lack, and give the way from their codes to ours."""
        self.levels = self.levels.with_levels(levels := theirs.levels())
        tables = {j: each.codes(levels[each.name]) for j, each in self.levels.growing}

        def recode(action: Ints, context: Floats) -> tuple[Ints, Floats]:
            context = context.copy() if tables else context
            for j, codes in tables.items():
                context[:, j] = codes[context[:, j].astype(int)]
            return action, context

        return recode

    def revise(self, rows: Rows, reward: Floats) -> None:
        """Give rows that were added a new ``reward``, or raise `RowError` and change nothing."""
        context = self._placed(rows.context)
        while True:
            try:
                return self._revise_all(rows._replace(context=context), reward)
            except RowError as error:
                if not (self.periods and UNDATED in self.periods.trials):
                    raise
                if context[error.row, -1] == UNDATED:
                    raise
                # It may have come before the model had a clock.
                is_lost = self.find(rows.action, context) < 0
                is_lost[error.row] = True
                context = np.c_[context[:, :-1], np.where(is_lost, UNDATED, context[:, -1])]

    def _revise_all(self, rows: Rows, reward: Floats) -> None:
        is_far = np.abs(reward - self.usual.centre).max(initial=0) > self.usual.reach
        if self.outliers or is_far:
            outliers = copy.copy(self._held_apart())
            old, new = outliers.release(rows), rows._replace(reward=reward)
            outliers.tame.revise(old, outliers.keep(new, self.usual).reward)
            pooled = outliers.pooled()
            self.table[: self.n_cells] = pooled[: self.n_cells]
            self.outliers = outliers if outliers.rows.size else None
        else:
            self._replace_rewards(rows, reward)
        self.extent.revise(rows, reward)

    def _replace_rewards(self, rows: Rows, reward: Floats) -> None:
        cells = self.find(rows.action, rows.context)
        if (cells < 0).any():
            raise never_added(rows, int(cells.argmin()))
        before = self.table[cells]
        if (bad := self._revise(cells, rows, reward)) >= 0:
            self.table[cells] = before
            raise never_added(rows, bad)

    def _held_apart(self) -> Outliers:
        if self.outliers is None:
            self.outliers = Outliers(self.copy(), self.usual.centre)
            self.outliers.tame.usual, self.outliers.tame.levels = Usual(), ContextSpec()
        return self.outliers

    def decay(self, factor: float) -> None:
        """Multiply every row's weight by ``factor``."""
        if factor < 1 and self.size:
            faded = self.all_faded()
            faded[:] = factor * ((1 - factor) * self._trials() + factor * faded)
        self.reweigh(np.full((1, 1), factor))
        if outliers := self.outliers:
            outliers.tame.decay(factor)
            outliers.rows = outliers.rows._replace(weight=factor * outliers.rows.weight)
            outliers.rows = outliers.rows.informative()

    def all_faded(self) -> Floats:
        """``faded``, with an entry for each block."""
        faded = np.empty(0) if self.faded is None else self.faded
        if len(faded) < len(self.table):
            faded = np.pad(faded, (0, len(self.table) - len(faded)))
        self.faded = faded
        return faded

    def strength(self, rows: Rows | None = None) -> Floats:
        """``Σ w² / Σ w`` for each block, or for some rows' cells. A weight over 1 counts as 1.

        A cell's mean varies only this share of what its total weight suggests.
        """
        trials = self._trials()
        faded = 0.0 if self.faded is None else self.all_faded()
        strength = (1 - faded / np.where(trials > 0, trials, 1.0)).clip(_FAINTEST, 1.0)
        return strength if rows is None else strength[self.find(rows.action, rows.context)]

    def assume_strength(self, strength: float) -> None:
        """Give every cell this `strength`, where the rows' own weights are no longer known."""
        self.faded = (1 - strength) * self._trials()

    def at_full_strength(self) -> Self:
        """The evidence from which to learn scales: each cell at its effective number of rows.

        Rows of little weight scatter as much as any others. Taken at their weight, a cell's mean
        would look steadier than noise allows, and the actions more alike than they are.
        """
        if self.faded is None:
            return self
        whole = copy.copy(self)
        whole.table, whole.faded, whole.outliers = self.table.copy(), None, None
        whole.reweigh(1 / self.strength()[:, None])
        return whole

    def state(self) -> Arrays:
        # Players refer to cells by number, so those that have lost their weight are saved too.
        cells = np.arange(self.n_cells) if self.index else self.observed()
        action, context = self.keys(cells)
        state = {"action": action, "table": self.table[cells], "size": np.array(self.size)}
        state["extent"] = np.array(astuple(self.extent))
        if self.index:
            state["context"] = context
        if self.periods:
            state |= nest("periods", self.periods.state())
        if self.faded is not None:
            state["faded"] = self.all_faded()[cells]
        if outliers := self.outliers:
            state |= nest("tame", outliers.tame.state())
            state |= nest("far", outliers.rows._asdict() | {"centre": np.array(outliers.centre)})
        return state

    def restore(self, state: Arrays) -> None:
        """Fill empty evidence from `state`."""
        action = state["action"]
        if not 0 <= action.min(initial=0) <= action.max(initial=0) < self.n_actions:
            raise ValueError("its evidence is of actions that do not exist")
        if far := unnest("far", state):
            outliers = self._held_apart()
            outliers.tame.restore(unnest("tame", state))
            outliers.centre, outliers.rows = float(far.pop("centre")), Rows(**far)
        cells = self._place(action, state["context"]) if self.index else action
        self.table[cells] = state["table"]
        self.size, self.extent = int(state["size"]), Extent(*state["extent"].tolist())
        if self.periods:
            self.periods = Periods.from_state(unnest("periods", state))
        if "faded" in state:
            self.all_faded()[cells] = state["faded"]

    def copy(self) -> Self:
        kept: dict[int, Any] = {id(self.levels): self.levels}
        if not self.size:  # new zeros cost nothing until they are written to
            kept[id(self.table)] = np.zeros(self.table.shape)
        return copy.deepcopy(self, kept)


def never_added(rows: Rows, i: int) -> RowError:
    return RowError(
        i,
        f"the evidence cannot hold a reward of {rows.reward[i]:g} with weight {rows.weight[i]:g} "
        "for this action and context, so there is nothing to revise; check the old reward and any "
        "time, and after decay give the row's present weight",
    )
