"""From the text of a formula to its terms.

`formulae` scans and parses. Its evaluator calls Python, so the syntax tree is read here instead,
against a closed list of operators and functions.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from formulae.expr import Binary, Call, Grouping, Literal, QuotedName, Unary
from formulae.expr import Variable as Name
from formulae.parser import ParseError, Parser
from formulae.scanner import ScanError, Scanner

MOST_TERMS = 64
FUNCTIONS = ("log", "sqrt", "scale")
_AS_CATEGORY = ("factor", "as.factor", "C")
_LONGEST = 10_000  # characters
NO_SQUARES = "^ is for interactions, as in (a + b + c)^2, and so is a:b; write I(x^2) for a square"
_POWERS = range(2, 6)
_PROPORTION = ("p", "prop", "proportion")
_EXAMPLE = '"click ~ price + (1 | dept/sku)"'


class Variable(NamedTuple):
    """A column, one of `FUNCTIONS` of it, or a power such as ``^2``."""

    column: str
    function: str = ""

    def __str__(self) -> str:
        if self.function.startswith("^"):
            return f"I({self.column}{self.function})"
        return f"{self.function}({self.column})" if self.function else self.column


Term = tuple[Variable, ...]  # their interaction; the intercept is ()


class Group(NamedTuple):
    """``(terms | by)``: for each level of ``by``, coefficients with one learned covariance."""

    terms: tuple[Term, ...]
    by: tuple[str, ...]
    is_correlated: bool


@dataclass
class Formula:
    """What a formula says, before any data is seen."""

    reward: str = ""
    family: str | None = None  # if its form implies one
    trials: str | None = None  # the column n of ``cbind(y, n - y)`` or ``offset(log(n))``
    failures: str | None = None  # the column f of ``cbind(y, f)``
    fixed: tuple[Term, ...] = ()
    groups: list[Group] = field(default_factory=list)
    categories: set[str] = field(default_factory=set)  # whatever their type: factors and groups
    nestings: set[tuple[str, str]] = field(default_factory=set)  # (a, b) for each ``a / b``
    squared: set[Variable] = field(default_factory=set)  # times itself, which R reads as itself

    @property
    def variables(self) -> list[Variable]:
        terms = [*self.fixed, *(term for group in self.groups for term in group.terms)]
        by = (Variable(column) for group in self.groups for column in group.by)
        return list(dict.fromkeys(itertools.chain(*terms, by)))

    @property
    def columns(self) -> list[str]:
        """Those of the right-hand side."""
        return list(dict.fromkeys(variable.column for variable in self.variables))


def parse(text: Any, reader: "type[Reader] | None" = None) -> Formula:
    """Read a formula, or raise ``ValueError`` with what is wrong. Nothing in it is run."""
    if not isinstance(text, str) or len(text) > _LONGEST:
        raise ValueError(f"a formula is a string of up to {_LONGEST:,} characters, like {_EXAMPLE}")
    try:
        parser = Parser(_Scanner(text).scan(add_intercept=False))
        tree = parser.parse()
        if not parser.at_end():
            hint = "; a group goes in brackets, as in (1 | g)" * (parser.peek().kind == "PIPE")
            raise ParseError(f"{parser.peek().lexeme!r} is out of place{hint}")
        if operator_of(tree) != "TILDE":
            raise ParseError(f"it needs the reward's column and a ~, as in {_EXAMPLE}")
        return (reader or Reader)().read(tree)
    except (ScanError, ParseError) as error:
        problem = str(error)
    except RecursionError:
        problem = "it is nested too deeply"
    raise ValueError(f"cannot read the formula {text[:200]!r}: {problem}")


class _Scanner(Scanner):
    """Adds R's ``||`` and ``^``, and names that begin with an underscore."""

    def scan_token(self) -> None:
        if self.code.startswith("||", self.current):
            self.current += 2
            self.add_token("PIPE")
        elif self.match("^"):
            self.add_token("STAR_STAR")
        elif self.match("_"):
            self.identifier()
        elif self.peek() == "`" and "`" not in self.code[self.current + 1 :]:
            raise ScanError("a backquote is not closed")
        else:
            super().scan_token()


class Reader:
    """Expands a syntax tree by Wilkinson and Rogers's rules, as R's ``terms`` applies them."""

    def __init__(self) -> None:
        self._formula = Formula()
        self._has_intercept = True

    def read(self, tree: Binary) -> Formula:
        formula = self._formula
        self._response(tree.left)
        formula.fixed = self._terms(tree.right, has_intercept=True, is_outer=True)
        if formula.reward in formula.columns:
            raise ParseError(f"the reward {formula.reward!r} is on both sides")
        if not formula.fixed and not formula.groups:
            raise ParseError("it has no terms")
        limited([*formula.fixed, *(term for group in formula.groups for term in group.terms)])
        return formula

    def _response(self, node: Any) -> None:
        formula = self._formula
        if _callee(node) == "cbind" and len(node.args) == 2:
            node, rest = node.args
            formula.family = "clicks"
            if operator_of(rest) == "MINUS" and _column(rest.right) == _column(node):
                formula.trials = _column(rest.left)
            else:
                formula.failures = _column(rest)
        elif _callee(node) in _PROPORTION and len(node.args) == 2:  # as Bambi spells it
            node, formula.trials, formula.family = node.args[0], _column(node.args[1]), "clicks"
        elif operator_of(node) == "PIPE" and _callee(node.right) == "trials":  # as brms does
            formula.trials = _column(node.right.args[0]) if len(node.right.args) == 1 else None
            node, formula.family = node.left, "clicks"
        formula.reward = _column(node) or ""
        if not formula.reward or (formula.family and not (formula.trials or formula.failures)):
            raise ParseError(
                "left of the ~ goes a column, or totals as cbind(clicks, shown - clicks), "
                "p(clicks, shown) or clicks | trials(shown)"
            )

    def _offset(self, node: Call) -> None:
        inner = node.args[0] if len(node.args) == 1 else None
        is_log = inner is not None and _callee(inner) == "log" and len(inner.args) == 1
        exposure = _column(inner.args[0]) if inner and is_log else None
        if exposure is None or self._formula.family:
            raise ParseError("the only offset is one offset(log(exposure)), for counts")
        self._formula.family, self._formula.trials = "counts", exposure

    def _group(self, node: Binary) -> None:
        terms = self._terms(node.left, has_intercept=True)
        groupings = self._terms(node.right, has_intercept=False)
        is_plain = all(by and not any(each.function for each in by) for by in groupings)
        if not (terms and groupings and is_plain):
            raise ParseError("a group has terms, a bar and columns, as in (1 + x | dept/sku)")
        for grouping in groupings:
            by = tuple(variable.column for variable in grouping)
            taken = [g.terms for g in self._formula.groups if set(g.by) == set(by)]
            if not set(map(frozenset, terms)).isdisjoint(map(frozenset, itertools.chain(*taken))):
                raise ParseError(
                    f"a term varies by {':'.join(by)} twice; (x | g) includes the intercept, and "
                    "(0 + x | g) does not"
                )
            self._formula.categories.update(by)
            self._formula.groups.append(Group(terms, by, node.operator.lexeme == "|"))

    def _terms(self, node: Any, has_intercept: bool, is_outer: bool = False) -> tuple[Term, ...]:
        """Those of a whole side, which ``has_intercept`` unless a 0 or a 1 in it says otherwise."""
        outside, self._has_intercept = self._has_intercept, has_intercept
        terms = self._expand(node, True, is_outer)
        has_intercept, self._has_intercept = self._has_intercept, outside
        return ((),) * has_intercept + tuple(sorted(terms, key=len))

    def _expand(self, node: Any, is_added: bool, is_outer: bool = False) -> list[Term]:
        """A node's terms. The intercept is none of them: the last 0 or 1 read decides on it.

        ``is_added`` flips at each minus. ``is_outer`` holds while no minus or product encloses the
        node, and only there may it be a group or an offset.
        """
        operator = operator_of(node)
        if isinstance(node, Grouping):
            return self._expand(node.expression, is_added, is_outer)
        if operator in ("PLUS", "MINUS"):
            left = self._expand(node.left, is_added, is_outer) if isinstance(node, Binary) else []
            if operator == "PLUS":
                return limited(distinct(left + self._expand(node.right, is_added, is_outer)))
            return without(left, self._expand(node.right, not is_added))
        if is_zero_or_one(node):
            self._has_intercept = is_added == bool(node.value)
            return []
        return self._summand(node, is_added, is_outer)

    def _summand(self, node: Any, is_added: bool, is_outer: bool) -> list[Term]:
        """The terms of anything that is not a sum."""
        operator = operator_of(node)
        if is_outer and operator == "PIPE":
            self._group(node)
            return []
        if is_outer and _callee(node) == "offset":
            self._offset(node)
            return []
        if operator == "STAR_STAR":
            return self._power(node, is_added)
        if operator not in ("COLON", "STAR", "SLASH"):
            return [(self._variable(node),)]
        left, right = self._operands(node, is_added)
        outer, inner = (tuple(dict.fromkeys(itertools.chain(*side))) for side in (left, right))
        self._formula.squared.update(set(outer) & set(inner))
        if operator == "SLASH":
            self._formula.nestings.update((a.column, b.column) for a in outer for b in inner)
            return limited(distinct(left + _crossed([outer], right)))
        return limited(distinct((left + right) * (operator == "STAR") + _crossed(left, right)))

    def _operands(self, node: Binary, is_added: bool) -> tuple[list[Term], list[Term]]:
        left, right = self._expand(node.left, is_added), self._expand(node.right, is_added)
        if not left or (not right and operator_of(node) == "COLON"):  # R drops the other side
            raise ParseError(
                f"one side of a {node.operator.lexeme!r} has no column. Leave it out, or, for "
                "arithmetic such as 1/x, compute a column first"
            )
        return left, right

    def _power(self, node: Binary, is_added: bool) -> list[Term]:
        terms = base = self._expand(node.left, is_added)
        power = getattr(node.right, "value", None)
        if type(power) is not int or power < 1 or len(base) < 2:
            raise ParseError(NO_SQUARES)
        for _ in range(min(power, len(base)) - 1):
            terms = limited(distinct(self._raised(terms, base)))
        return terms

    def _raised(self, terms: list[Term], base: list[Term]) -> list[Term]:
        return _crossed(terms, base)

    def _variable(self, node: Any) -> Variable:
        if (column := _column(node)) is not None:
            return Variable(column)
        if operator_of(node) == "PIPE":
            raise ParseError("a group such as (1 | g) can only be added to the other terms")
        function = _callee(node)
        if function in FUNCTIONS + _AS_CATEGORY and len(node.args) == 1:
            column = _column(node.args[0])
        if function == "I" and len(node.args) == 1 and operator_of(node.args[0]) == "STAR_STAR":
            column, power = _column(node.args[0].left), getattr(node.args[0].right, "value", None)
            if column is not None and type(power) is int and power in _POWERS:
                return Variable(column, f"^{power}")
            column = None
        if function is None or column is None:
            what = f"{function}(...) as written" if function else "one of its terms"
            raise ParseError(
                f"{what} is not allowed. A formula runs no code: it takes columns, and factor, "
                f"{', '.join(FUNCTIONS)} and I(x^2) to I(x^5) of one column. Compute anything else "
                "as a column first"
            )
        if function in _AS_CATEGORY:
            self._formula.categories.add(column)
        return Variable(column, function * (function in FUNCTIONS))


def is_zero_or_one(node: Any) -> bool:
    return isinstance(node, Literal) and type(node.value) is int and node.value in (0, 1)


def operator_of(node: Any) -> str | None:
    return node.operator.kind if isinstance(node, Binary | Unary) else None


def _callee(node: Any) -> str | None:
    return _column(node.callee) if isinstance(node, Call) else None


def _column(node: Any) -> str | None:
    if isinstance(node, QuotedName):
        return node.expression.lexeme[1:-1]
    return node.name.lexeme if isinstance(node, Name) and node.level is None else None


def _crossed(left: list[Term], right: list[Term]) -> list[Term]:
    return [tuple(dict.fromkeys(a + b)) for a in left for b in right]


def distinct(terms: Iterable[Term]) -> list[Term]:
    """``a:b`` and ``b:a`` are one term, spelled as it first came."""
    first: dict[frozenset[Variable], Term] = {}
    for term in terms:
        first.setdefault(frozenset(term), term)
    return list(first.values())


def without(terms: list[Term], others: list[Term]) -> list[Term]:
    gone = set(map(frozenset, others))
    return [term for term in terms if frozenset(term) not in gone]


def limited(terms: list[Term]) -> list[Term]:
    if len(terms) > MOST_TERMS:
        raise ParseError(f"it expands to more than {MOST_TERMS} terms, which is the limit")
    return terms
