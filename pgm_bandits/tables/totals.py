"""Find the rows at the top or bottom of a report that only add up the others."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import compress

import numpy as np
import pyarrow as pa

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.tables.numbers import loose_numbers
from pgm_bandits.tables.table import RawTable, TablePieces, as_text, holds

NEAR = 200  # rows at an end, which show cheaply whether it could hold a total
FEWEST_ROWS = 3
BARE_CAPTION = re.compile(r"(grand |sub)?totals?\s*(:.*)?", re.IGNORECASE)
CAPTION = re.compile(r"(?:grand |sub)?(totals?)\b|([^\W\d]+) ?: ", re.IGNORECASE)


def find_totals(
    piece: RawTable,
    ends: tuple[bool, bool],
    file: TablePieces | None,
    labels: Sequence[str],
    is_data: Callable[[RawTable], bool],
    say: Callable[[str], None],
) -> Ints:
    """A piece's rows of totals, if it has the file's top or bottom ``ends``.

    ``file`` gives all the pieces, unless this is the only one.
    """
    everything = np.arange(len(piece))
    summed = [j for j, name in enumerate(piece.names) if not holds(labels, [name])]
    for rows in compress([everything[:NEAR], everything[::-1][:NEAR]], ends):
        if len(piece) <= (file is None) or is_data(piece.take(rows[:1])):
            continue
        end = piece.take(rows)
        firsts = _first_cells(end)
        captions = [x and ("total" if x[1] else x[2]) for x in map(CAPTION.match, firsts)]
        is_announced = bool(BARE_CAPTION.fullmatch(firsts[0]))
        # Reports often close with several: "Total: Campaigns", "Total: Account".
        run = next((i for i, each in enumerate(captions) if each != captions[0]), 1)
        for n in dict.fromkeys([run if captions[0] else 1, 1]):
            if summed and _holds_a_sum(
                end, n, summed, file or (lambda: iter([piece])), is_announced
            ):
                totals = np.sort(rows[:n])
                problem = "left out, since it is a total of the other rows."
                say(piece.remark(totals[0], problem, totals[1:]))
                return totals
        if is_announced:
            say(piece.remark(rows[0], "this row is used, as it is less than the others' sum."))
    return everything[:0]


def _first_cells(table: RawTable) -> list[str]:
    """For each row, its first cell that is not blank."""
    flat = (as_text(c).to_pylist() for c in table.columns if not pa.types.is_floating(c.type))
    return [next((x for x in row if x.strip("- ")), "") for row in zip(*flat, strict=True)] or [""]


def _holds_a_sum(
    end: RawTable, n: int, summed: list[int], file: TablePieces, is_announced: bool
) -> bool:
    """Whether one of the first ``n`` rows of ``end`` sums the file's others, in two columns.

    For a row that calls itself a total one column is enough. Its sum may be rounded, or take in
    rows that the report left out.
    """
    values = _values(end, summed)
    own, near = values[:, :, :n], values[:, :, n:]
    is_large = own >= 0.99 * np.abs(near).sum(axis=2, keepdims=True)
    could_be = (own > 0) & (is_large | np.isclose(own, near.sum(axis=2, keepdims=True)))
    if could_be.sum(axis=1).max() < 2 - is_announced:
        return False
    columns = np.flatnonzero(could_be.any(axis=(0, 2)))
    own = own[:, columns]
    total, addends, rows = -own.sum(axis=2), -np.count_nonzero(own, axis=2), -n
    for piece in file():
        values = _values(piece, np.take(summed, columns))
        total, addends = total + values.sum(axis=2), addends + np.count_nonzero(values, axis=2)
        rows += len(piece)
    if is_announced:
        return bool(((own.max(axis=2) >= 0.99 * total) & (addends > 1)).any())
    is_sum = (own > 0) & np.isclose(own, total[:, :, None], rtol=1e-9, atol=0)
    # A last click that equals the only other click is a coincidence, not a sum.
    support = (is_sum * np.minimum(addends, 3)[:, :, None]).sum(axis=1)
    return rows >= FEWEST_ROWS and bool((support >= 4).any())


def _values(table: RawTable, columns: Iterable[int]) -> Floats:
    """``(2, columns, rows)``, under each decimal mark, with 0 for what is not a number."""
    cells = [table.columns[j] if j < len(table.columns) else pa.nulls(len(table)) for j in columns]
    values = loose_numbers(pa.concat_arrays([as_text(column) for column in cells]))
    return np.where(np.abs(values) < 1e300, values, 0.0).reshape(2, len(cells), len(table))
