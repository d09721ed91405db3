"""Match the text of a cell or an option to an action's label."""

import difflib
import unicodedata
from collections.abc import Sequence
from functools import cached_property

from pgm_bandits.base.arrays import Label
from pgm_bandits.modelling.labels import by_number, whole_number

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_csv_text(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the text as a formula."""
    return f"'{text}" if text.startswith(FORMULA_STARTS) else text


def plain(text: str) -> str:
    """One spelling for texts that look alike: accents composed, and no non-breaking spaces."""
    return unicodedata.normalize("NFC", text.replace("\u00a0", " ").strip())


class LabelReader:
    """Finds labels by their text, so that the cells ``7`` and ``7.0`` name the integer label 7."""

    def __init__(self, labels: Sequence[Label]) -> None:
        self._labels = labels

    @cached_property
    def _codes(self) -> dict[str, int]:
        codes: dict[str, int] = {}
        for code, label in enumerate(self._labels):
            text = plain(str(label))
            codes[text] = -1 if text in codes else code
        return codes

    @cached_property
    def _by_number(self) -> dict[int, int]:
        return by_number(map(str, self._labels))

    def code(self, cell: str) -> int:
        """The label's position, or -1 if no single label has this text."""
        text = plain(cell)
        if text not in self._codes and text == as_csv_text(text[1:]):  # as we wrote it to CSV
            text = text[1:]
        if text not in self._codes and (number := whole_number(text)) is not None:
            return self._by_number.get(number, -1) if text.partition(".")[0] == str(number) else -1
        return self._codes.get(text, -1)

    def problem(self, cell: str) -> str:
        if plain(cell) in self._codes:
            return f"{cell!r} is the text of more than one action. Rename one of them."
        # Folding case, leading zeros and a final ".0" finds what spreadsheets do to ids.
        folded = {_folded(text): text for text in self._codes}
        near = [_folded(cell)] if _folded(cell) in folded else []
        if not near and len(folded) <= 100_000:
            near = difflib.get_close_matches(_folded(cell[:200]), folded, n=1)
        hint = f" Did you mean {folded[near[0]]!r}?" if near else ""
        return f"{cell[:60]!r} is not in the catalogue.{hint}"

    def typed(
        self, options: Sequence[str] | None, skip_unknown: bool = False
    ) -> list[Label] | None:
        """The labels in a repeated option. Commas separate them, unless a label holds the comma."""
        if not options:
            return None
        cells = [cell for x in options for cell in ([x] if self.code(x) >= 0 else x.split(","))]
        codes = list(map(self.code, cells))
        if -1 in codes and not skip_unknown:
            raise ValueError(self.problem(cells[codes.index(-1)]))
        return [self._labels[code] for code in codes if code >= 0]


def _folded(text: str) -> str:
    return text.casefold().lstrip("0").removesuffix(".0")
