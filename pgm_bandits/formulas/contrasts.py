"""Which factors of a term are contrasts, whose first level is a baseline without a column."""

from collections.abc import Callable, Sequence

from pgm_bandits.formulas.syntax import Term, Variable


def by_margins(term: Term, terms: Sequence[Term]) -> set[Variable]:
    """The variables without which the term is another of ``terms``, which holds the baseline."""
    present = set(map(frozenset, terms))
    return {each for each in term if frozenset(term) - {each} in present}


def by_rs_rule(terms: Sequence[Term], is_factor: Callable[[Variable], bool]) -> list[set[Variable]]:
    """Each term's contrasts, as R's ``model.matrix`` chooses them.

    A factor is a contrast if the rest of its term is empty or lies within an earlier term. Without
    an intercept, the first factor of all keeps all its levels, and so stands in for it.
    """
    found, lacks_intercept = [], () not in terms
    for position, term in enumerate(terms):
        earlier = [set(), *map(set, terms[:position])]
        factors = [*filter(is_factor, term)]
        if lacks_intercept and factors:
            factors, lacks_intercept = factors[1:], False
        found.append({x for x in factors if any(set(term) - {x} <= other for other in earlier)})
    return found
