"""The text of ``explain()``."""

import textwrap

import numpy as np

from pgm_bandits.engines.protocol import Diagnostics
from pgm_bandits.engines.table import ENGINES
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.modelling.hierarchy import level_starts
from pgm_bandits.modelling.structure import GaussianTree
from pgm_bandits.posterior.compiled import Compiled

_WIDTH = 96
_MOST_LISTED = 8

_BASELINES = {
    "root": "FlatTS: the actions keep their marginal priors, and share only the root",
    "none": "TS: the actions keep their marginal priors, and share no node",
}


def explain(compiled: Compiled, evidence: Evidence, diagnostics: Diagnostics, pending: int) -> str:
    structure, method = compiled.structure, compiled.engine.name
    tree, reward = structure.tree, structure.reward
    counts = evidence.counts()
    lines = [("Engine", ENGINES[method].description), ("Why", compiled.why)]
    if tree is not None:
        lines += [
            ("Baseline", _BASELINES.get(compiled.options.pooling, "")),
            ("Tree", _shape(tree)),
            ("Sites", _listed([repr(name) for name, _ in tree.column_sites])),
            ("Learned", _unknown(tree)),
        ]
    lines += [
        ("Context", _context(structure.context_dim, tree)),
        ("Reward", f"{reward.distribution}, at site {reward.site!r}"),
        ("Evidence", _evidence(counts)),
    ]
    if not compiled.engine.is_exact and counts.any():
        figures = {**diagnostics.figures, "rows_not_yet_refitted": pending}
        lines.append(("Fit", ", ".join(f"{k}={_figure(v)}" for k, v in figures.items())))
    lines += [("Warning", problem) for problem in diagnostics.problems]
    headline = f"{method}: {structure.verdict}{',' * (not compiled.engine.is_exact)} with "
    return "\n".join(
        [headline + _count(structure.n_actions, "action")]
        + [_line(name, text) for name, text in lines if text]
    )


def _line(name: str, text: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=f"  {name:<10}", subsequent_indent=" " * 12)


def _shape(tree: GaussianTree) -> str:
    sizes = np.diff(level_starts(tree.parent))
    width = tree.loading.shape[1]
    kind = "scalar node" if width == 1 else f"{width}-dimensional node"
    by_depth = _listed([f"{size:,}" for size in sizes], " > ")
    return f"{_count(len(tree.parent), kind)}; by depth, {by_depth}"


def _unknown(tree: GaussianTree) -> str:
    sizes = tree.scales.sizes if tree.scales else {}
    return _listed([f"{name!r} ({_count(size, 'value')})" for name, size in sizes.items()])


def _context(width: int | None, tree: GaussianTree | None) -> str:
    if width is None:
        return ""
    if tree is None:
        return _count(width, "column")
    is_plain = tree.design.matrices is not None
    how = "entering linearly" if is_plain else "through the model's own feature map"
    return f"{_count(width, 'column')}, {how}"


def _evidence(counts: np.ndarray) -> str:
    if not counts.any():
        return "none yet"
    actions = _count(int(np.count_nonzero(counts)), "action")
    return f"{_count(float(counts.sum()), 'observation')} on {actions}"


def _listed(items: list[str], separator: str = ", ") -> str:
    rest = len(items) - _MOST_LISTED
    return separator.join(items[:_MOST_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")


def _count(n: float, noun: str) -> str:
    return f"{_figure(n)} {noun}{'' if n == 1 else 's'}"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.4g}"
