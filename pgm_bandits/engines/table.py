"""The table of engines: everything that the rest of the package knows about each, by its name.

An engine's module is imported only when a model gets it, since some of them need JAX.
"""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from pgm_bandits.modelling.hierarchy import level_starts
from pgm_bandits.modelling.structure import Family, Structure, Verdict

if TYPE_CHECKING:
    from pgm_bandits.engines.protocol import Engine

_MOST_SCALES_FOR_EP = 12  # importance sampling wears out beyond this
_MOST_DEPTHS_FOR_MARGINAL = 50  # its recursion is compiled one depth at a time
_FEWEST_LOCAL_SCALES = 8

Objection = Callable[[Structure], str | None]


class Entry(NamedTuple):
    """One engine. An objection is a sentence for the user, or None if there is none."""

    source: str  # module:class, in this folder
    description: str
    applies: Callable[[Structure], bool] = lambda _: True
    limit: Objection = lambda _: None  # why it cannot take a model of the kind that it applies to
    doubt: Objection = lambda _: None  # why ``method="auto"`` passes it over
    takes_guide: bool = False

    def load(self) -> "type[Engine]":
        module, _, name = self.source.partition(":")
        return getattr(import_module(f"{__package__}.{module}"), name)


def _too_deep(structure: Structure) -> str | None:
    assert structure.tree is not None
    depths = len(level_starts(structure.tree.parent)) - 1
    if depths <= _MOST_DEPTHS_FOR_MARGINAL:
        return None
    return f'The tree has {depths} depths, and "marginal" takes {_MOST_DEPTHS_FOR_MARGINAL}.'


def _too_many_scales(structure: Structure) -> str | None:
    assert structure.tree is not None
    unknown = len(structure.tree.scales.is_log) if structure.tree.scales else 0
    if unknown <= _MOST_SCALES_FOR_EP:
        return None
    return f'It has {unknown} unknown scales, and "ep" takes {_MOST_SCALES_FOR_EP}.'


def _local_scales(structure: Structure) -> str | None:
    """With a site of scales as large as the tree, integrating the tree out would gain little."""
    assert structure.tree is not None and structure.tree.scales is not None
    large = max(structure.n_actions, _FEWEST_LOCAL_SCALES, structure.tree.loading.shape[1] ** 2 + 1)
    for site, size in structure.tree.scales.sizes.items():
        if size >= large:
            return f"Site {site!r} holds a scale for every action, as a horseshoe does."
    return None


# ``method="auto"`` takes the first that applies and has no objection.
ENGINES = {
    "exact": Entry(
        "exact:ExactEngine",
        "the recursion of HierTS, with no approximation",
        lambda structure: structure.verdict is Verdict.EXACT,
    ),
    "marginal": Entry(
        "marginal:MarginalEngine",
        "NUTS on the scales alone with the tree integrated out, then exact draws of it",
        lambda structure: structure.verdict is Verdict.UNKNOWN_SCALES,
        _too_deep,
        _local_scales,
    ),
    "ep": Entry(
        "ep:EpEngine",
        "expectation propagation on the exact tree (approximate)",
        lambda structure: bool(structure.tree) and structure.reward.family is not Family.NORMAL,
        _too_many_scales,
    ),
    "nuts": Entry("nuts:NutsEngine", "NUTS on the whole model (approximate)"),
    "svi": Entry(
        "svi:SviEngine", "variational inference on the whole model (approximate)", takes_guide=True
    ),
}
METHODS = ("auto", *ENGINES)
