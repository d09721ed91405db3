"""The recipe of a formula that 0.2 saved, restated so that it still gives the same model.

0.2 opened the brackets of a sum and applied each sign by itself, took 1 for a term like any other,
read ``x:x`` as ``x``, did not divide in ``scale(x)``, took booleans for plain numbers, and chose a
group's contrasts by their margins.
"""

import contextlib
import keyword
from collections.abc import Iterator, Sequence
from typing import Any

from formulae.expr import Binary, Grouping

from pgm_bandits.formulas import syntax
from pgm_bandits.formulas.syntax import Formula, Term, Variable, parse


def upgraded(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings as they are stored today. The text changes only if it would now be misread."""
    meant = parse(settings["formula"], _OldReader)
    text = _spelled(meant)
    with contextlib.suppress(ValueError):
        read = parse(settings["formula"])
        if (read.fixed, read.groups) == (meant.fixed, meant.groups) and not read.squared:
            text = settings["formula"]
    return settings | {"formula": text, "flags": [], "contrasts": "margins"}


class _OldReader(syntax.Reader):
    def _terms(self, node: Any, has_intercept: bool, is_outer: bool = False) -> tuple[Term, ...]:
        terms: list[Term] = [()] * has_intercept
        for is_added, part in _summands(node, True):
            if syntax.is_zero_or_one(part):
                is_added, these = is_added == bool(part.value), list[Term]([()])
            else:
                these = self._summand(part, is_added, is_outer and is_added)
            terms = syntax.distinct(terms + these) if is_added else syntax.without(terms, these)
        return tuple(sorted(terms, key=len))

    def _expand(self, node: Any, is_added: bool, is_outer: bool = False) -> list[Term]:
        return list(self._terms(node, has_intercept=False))

    def _operands(self, node: Binary, is_added: bool) -> tuple[list[Term], list[Term]]:
        return self._expand(node.left, True), self._expand(node.right, True)

    def _raised(self, terms: list[Term], base: list[Term]) -> list[Term]:
        return terms + super()._raised(terms, base)  # the same terms, in another order


def _summands(node: Any, is_added: bool) -> Iterator[tuple[bool, Any]]:
    """The parts of a sum, each with whether it is added or taken away."""
    operator = syntax.operator_of(node)
    if isinstance(node, Grouping):
        yield from _summands(node.expression, is_added)
    elif operator in ("PLUS", "MINUS"):
        if isinstance(node, Binary):
            yield from _summands(node.left, is_added)
        yield from _summands(node.right, is_added == (operator == "PLUS"))
    else:
        yield is_added, node


def _spelled(formula: Formula) -> str:
    """With every term written out, which leaves no rule anything to decide."""

    def variable(each: Variable) -> str:
        function = each.function or "factor" * (each.column in formula.categories)
        return f"{function}({_name(each.column)})" if function else _name(each.column)

    def side(terms: Sequence[Term]) -> str:
        products = (":".join(map(variable, term)) for term in terms if term)
        return " + ".join(["1" if () in terms else "0", *products])

    left, right = _name(formula.reward), [side(formula.fixed)]
    if formula.failures:
        left = f"cbind({left}, {_name(formula.failures)})"
    elif formula.trials and formula.family == "clicks":
        left = f"cbind({left}, {_name(formula.trials)} - {left})"
    elif formula.trials:
        right.append(f"offset(log({_name(formula.trials)}))")
    for terms, by, is_correlated in formula.groups:
        right.append(f"({side(terms)} {'|' if is_correlated else '||'} {':'.join(map(_name, by))})")
    return f"{left} ~ {' + '.join(right)}"


def _name(column: str) -> str:
    is_plain = column.isidentifier() and column.isascii() and not keyword.iskeyword(column)
    return column if is_plain else f"`{column}`"
