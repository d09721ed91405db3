"""Reading each term's loadings off its grid, into one table."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.compiler.graph import budget
from pgm_bandits.compiler.graph.nodes import Node, Obstacle, categories_of, named, sites_of
from pgm_bandits.compiler.linear import design, scales
from pgm_bandits.compiler.linear.affine import Affine
from pgm_bandits.compiler.linear.factors import Factors
from pgm_bandits.compiler.linear.features import Features, find_features
from pgm_bandits.compiler.linear.loadings import loadings
from pgm_bandits.compiler.linear.sites import total_size
from pgm_bandits.compiler.linear.symbols import Unwritable
from pgm_bandits.compiler.terms import splitting
from pgm_bandits.modelling.structure import GaussianTerms

MOST_LINES = 2**24  # of one term


class _Term(NamedTuple):
    """One term's part of the table. Entries are in the order of their lines."""

    group: Ints | None
    gain: Floats | None
    stride: Ints
    lengths: Ints  # of each line
    column: Ints
    feature: Ints
    loading: Floats
    kind: Ints


def category_term(affine: Affine) -> str | None:
    """A sentence that names a term which reads a category, if there is one."""
    if not categories_of(affine.predictor):
        return None
    for term in splitting.split(affine.predictor, affine.linear):
        if read := categories_of(term):
            fields = " and ".join(repr(affine.problem.context.names[c.field]) for c in read)
            sites = named(sites_of(term) & affine.linear.keys())
            return f"The effect of {sites} differs by the context's {fields}."
    return None


def build_terms(affine: Affine) -> GaussianTerms:
    """Raise `Obstacle` if a term is too large, or the scales cannot be written as a tape."""
    p = affine.problem.context.width
    features = find_features(affine.predictor, set(affine.linear), p, compact=False)
    try:
        return scales.with_factors(affine, partial(_table, affine, features))
    except Unwritable as why:
        raise Obstacle(
            f"Beyond trees, the unknown scales must be few and enter plainly, but {why}."
        ) from None


def _table(affine: Affine, features: Features, factors: Factors) -> GaussianTerms:
    n_actions, p = affine.problem.n_actions, affine.problem.context.width
    graphs = splitting.split(factors.prepared(features.predictor), affine.linear)
    terms = [_read(affine, features, factors, graph) for graph in graphs]
    loading = _joined([term.loading for term in terms], np.float64)
    kind = _joined([term.kind for term in terms], np.int64)
    column = _joined([term.column for term in terms], np.int32)
    group_of, groups = _listed([term.group for term in terms], n_actions, np.int32)
    gain_of, gains = _listed([term.gain for term in terms], n_actions, np.float64)
    design.require_finite("loadings", loading, gains)
    return GaussianTerms(
        n_columns=total_size(affine.linear),
        start=np.cumsum([0, *(len(term.lengths) for term in terms)]),
        group_of=group_of,
        groups=groups,
        gain_of=gain_of,
        gains=gains,
        stride=np.array([term.stride for term in terms], np.int64).reshape(len(terms), p),
        first=_joined([[0], *(term.lengths for term in terms)], np.int64).cumsum(),
        column=column,
        feature=_joined([term.feature for term in terms], np.int32),
        loading=loading,
        scales=scales.written_scales(affine, factors, loading, kind, column)
        if affine.unknown
        else None,
        **affine.common_fields(features),
    )


def _read(affine: Affine, features: Features, factors: Factors, graph: Node) -> _Term:
    sizes, n_columns = affine.problem.context.sizes, total_size(affine.linear)
    graph, gain = splitting.without_gain(graph, affine.linear, affine.problem.n_actions)
    examples, which = splitting.classes(graph, affine.problem.n_actions)
    lines = len(examples) * math.prod(sizes[c.field] for c in categories_of(graph))
    if lines > MOST_LINES:
        raise Obstacle(
            f"The term of {named(sites_of(graph) & affine.linear.keys())} tells apart {lines:,} "
            f"combinations of actions and levels, and the limit is {MOST_LINES:,}."
        )
    budget.check_arrays([graph], lines)
    grid, features = splitting.grid(graph, examples, which, sizes), features.of(graph)
    width, each = n_columns * len(features.mixing), sparse.eye_array(lines, format="csr")
    places: Any = None  # of the entries: line * width + feature * n_columns + column

    def measure(given: dict[Any, Any]) -> Floats:
        """The first call settles which entries there are."""
        nonlocal places
        found, values = [np.empty(0, np.int64)], [np.empty(0)]
        for f, matrix in enumerate(loadings(features, affine.linear, each, given)):
            entries = matrix.tocoo()
            found.append(entries.row * np.int64(width) + f * n_columns + entries.col)
            values.append(entries.data)
        order = np.argsort(np.concatenate(found), kind="stable")
        if places is not None and not np.array_equal(places, np.concatenate(found)[order]):
            raise Unwritable("one Gaussian value is multiplied by a sum of them")
        places = np.concatenate(found)[order]
        return np.concatenate(values)[order]

    loading, kind = factors.split([graph], grid.data, lines, measure)
    line, (feature, column) = places // width, np.divmod(places % width, n_columns)
    lengths = np.bincount(line, minlength=lines)
    return _Term(grid.group, gain, grid.stride, lengths, column, feature, loading, kind)


def _joined(parts: list[Any], dtype: type) -> Any:
    return np.concatenate([np.empty(0, dtype), *parts]).astype(dtype)


def _listed(rows: list[Any], n_actions: int, dtype: type) -> tuple[Ints, Any]:
    """The rows that are not None, as a matrix, and each one's place in it or -1."""
    is_given = np.array([row is not None for row in rows], bool)
    matrix = _joined([row for row in rows if row is not None], dtype).reshape(-1, n_actions)
    return np.where(is_given, is_given.cumsum() - 1, -1), matrix
