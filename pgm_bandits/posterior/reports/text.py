"""The text of ``explain()``."""

import math
import re
import textwrap
from collections.abc import Sequence

import numpy as np

from pgm_bandits.engines.protocol import Diagnostics, Learned
from pgm_bandits.engines.table import ENGINES
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.families.links import IDENTITY
from pgm_bandits.modelling.clock import UNDATED
from pgm_bandits.modelling.contexts import Category
from pgm_bandits.modelling.hierarchy import level_starts
from pgm_bandits.modelling.structure import GaussianTree, Latent, Structure
from pgm_bandits.modelling.timed import Settings
from pgm_bandits.posterior.compiled import Compiled

_WIDTH = 96
_MOST_LISTED = 8

_BASELINES = {
    "root": "FlatTS: the actions keep their marginal priors, and share only the root",
    "none": "TS: the actions keep their marginal priors, and share no node",
}


def explain(
    compiled: Compiled, evidence: Evidence, diagnostics: Diagnostics, learned: Learned,
    pending: int, more: Sequence[tuple[str, str]] = (),
) -> str:  # fmt: skip
    """``more`` holds further lines, each with its heading."""
    structure, engine = compiled.structure, compiled.engine
    latent, reward, counts = structure.latent, structure.reward, evidence.counts()
    lines = [
        ("Engine", ENGINES[engine.name].description),
        ("Why", compiled.why),
        ("Solver", ". ".join(filter(None, [engine.describe(diagnostics), structure.not_a_tree]))),
        ("Baseline", _BASELINES.get(compiled.options.pooling, "")),
    ]
    if (recipe := compiled.recipe) and recipe.is_formula:
        lines += [("Formula", recipe.settings["formula"]), ("Priors", recipe.settings["priors"])]
    if isinstance(latent, GaussianTree):
        lines.append(("Tree", _shape(latent)))
    elif latent is not None:
        terms = _count(len(latent.group_of), "term")
        lines.append(("Graph", f"{_count(latent.n_columns, 'Gaussian value')} in {terms}"))
    if latent is not None:
        lines.append(("Sites", _listed([repr(name) for name, _ in latent.column_sites])))
        lines.append(("Learned", _unknown(latent)))
    lines += [
        ("Context", _context(structure)),
        ("Clock", _clock(structure, evidence, learned)),
        ("Reward", f"{reward.distribution}, at site {reward.site!r}"),
        ("Evidence", _evidence(counts)),
    ]
    if counts.any() and learned:
        lines.append(("Scales", "median (90% interval)\n" + _estimates(compiled, learned)))
    if not engine.is_exact and counts.any():
        figures = {**diagnostics.figures, "rows_not_yet_refitted": pending}
        lines.append(("Fit", ", ".join(f"{k}={_figure(v)}" for k, v in figures.items())))
    lines += [*more, ("Advice", structure.advice or "")]
    lines += [("Warning", problem) for problem in diagnostics.problems]
    is_short = engine.is_exact and structure.tree is not None
    headline = f"{engine.name}: {structure.verdict}{',' * (not is_short)} with "
    return "\n".join(
        [headline + _count(structure.n_actions, "action")]
        + [_line(name, text) for name, text in lines if text]
    )


def brief(compiled: Compiled, evidence: Evidence, learned: Learned) -> str:
    """What has been learned, without how."""
    lines = [
        ("Evidence", _evidence(evidence.counts())),
        ("Clock", _clock(compiled.structure, evidence, learned)),
    ]
    return "\n".join(_line(name, text) for name, text in lines if text)


def _line(name: str, text: str) -> str:
    wrapped = (line for part in text.splitlines() for line in textwrap.wrap(part, _WIDTH - 12))
    return f"  {name:<10}" + ("\n" + " " * 12).join(wrapped)


def _estimates(compiled: Compiled, learned: Learned) -> str:
    if (recipe := compiled.recipe) and not recipe.is_formula:  # a preset's go by depth
        names = {f"scale[{j}]": f"scale[{x}]" for j, x in enumerate(recipe.tree.levels, 1)}
        learned = {
            re.sub(r"scale\[\d+\]$", lambda match: names.get(match[0], match[0]), name): found
            for name, found in learned.items()
        }
    width = max(map(len, learned))
    return "\n".join(
        f"{name:<{width}}  {median:.3g} ({low:.3g} to {high:.3g})"
        for name, (median, low, high) in learned.items()
    )


def _shape(tree: GaussianTree) -> str:
    sizes = np.diff(level_starts(tree.parent))
    width = tree.loading.shape[1]
    kind = "scalar node" if width == 1 else f"{width}-dimensional node"
    by_depth = _listed([f"{size:,}" for size in sizes], " > ")
    return f"{_count(len(tree.parent), kind)}; by depth, {by_depth}"


def _unknown(latent: Latent) -> str:
    sizes = latent.scales.sizes if latent.scales else {}
    return _listed([f"{name!r} ({_count(size, 'value')})" for name, size in sizes.items()])


def _levels(category: Category) -> str:
    has_none = None in category.levels
    more = ", and one for missing values" if category.spare else ", and one for the unseen"
    return _count(len(category.levels) - has_none, "level") + more * has_none


def _context(structure: Structure) -> str:
    spec, latent = structure.context, structure.latent
    fields = _count(spec.width, "column") if spec.width else ""
    if spec.names:
        sizes = (_levels(each) if each else "a number" for each in spec.categories)
        fields = _listed(
            [f"{name!r} ({size})" for name, size in zip(spec.names, sizes, strict=True)]
        )
    if latent is None or not fields:
        return fields
    if latent.design.matrices is None:
        return f"{fields}, through the model's own feature map"
    return fields + ", entering linearly" * (not any(spec.sizes))


def _clock(structure: Structure, evidence: Evidence, learned: Learned) -> str:
    if structure.clock is None or evidence.periods is None:
        return ""
    clock, latest = structure.clock, evidence.periods.latest
    text = f"Periods of {clock}"
    if latest <= UNDATED:
        return f"{text}; no row has a time yet."
    text += f"; the latest begins at {clock.start(latest)}."
    link = structure.reward.family.link.code

    def size(sd: float) -> str:
        return f"{sd:.3g}" if link == IDENTITY else f"{math.expm1(sd):.0%}"

    for part in (
        name.removesuffix("clock.move") for name in learned if name.endswith("clock.move")
    ):
        move, lasts, jump, wander = (learned[f"{part}clock.{x}"][0] for x in Settings._fields)
        what = f"The {part[:-1]} of an action" if part else "An action"
        text += (
            f" {what} moves by about {size(move)} on its own, and half of a move is gone after "
            f"{_count(float(f'{lasts * math.log(2):.2g}'), 'period')}. All jump together by "
            f"{size(jump)} for a period, and wander by {size(wander)}."
        )
    return text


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
