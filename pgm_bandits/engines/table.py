"""The table of engines: everything that the rest of the package knows about each, by its name.

An engine's module is imported only when a model gets it, since some of them need JAX.
"""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from pgm_bandits.modelling.hierarchy import level_starts
from pgm_bandits.modelling.structure import Structure

if TYPE_CHECKING:
    from pgm_bandits.engines.protocol import Engine

_MOST_SCALES_FOR_EP = 24  # importance sampling wears out beyond this
_MOST_DEPTHS_FOR_NUTS = 50  # its recursion is compiled one depth at a time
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


def too_deep_for_nuts(structure: Structure) -> str | None:
    depths = len(level_starts(structure.tree.parent)) - 1 if structure.tree else 0
    if depths <= _MOST_DEPTHS_FOR_NUTS:
        return None
    return f"The tree has {depths} depths, and NUTS on such scales takes {_MOST_DEPTHS_FOR_NUTS}."


def _needs_deep_nuts(structure: Structure) -> str | None:
    assert structure.scales is not None
    return None if structure.scales.law.tape else too_deep_for_nuts(structure)


def _too_many_scales(structure: Structure) -> str | None:
    unknown = len(structure.scales.is_log) if structure.scales else 0
    if unknown <= _MOST_SCALES_FOR_EP:
        return None
    return f'It has {unknown} unknown scales, and "ep" takes {_MOST_SCALES_FOR_EP}.'


def _is_gaussian(structure: Structure) -> bool:
    return structure.latent is not None and structure.reward.family.keeps == "moments"


def _local_scales(structure: Structure) -> str | None:
    """With a site of scales as large as the tree, integrating the tree out would gain little."""
    if structure.tree is None or structure.tree.scales is None:
        return None
    large = max(structure.n_actions, _FEWEST_LOCAL_SCALES, structure.tree.loading.shape[1] ** 2 + 1)
    for site, size in structure.tree.scales.sizes.items():
        if size >= large:
            return f"Site {site!r} holds a scale for every action, as a horseshoe does."
    return None


# ``method="auto"`` takes the first that applies and has no objection.
ENGINES = {
    "exact": Entry(
        "exact:ExactEngine",
        "Gaussian conditioning, with no approximation",
        lambda structure: _is_gaussian(structure) and not structure.scales,
    ),
    "marginal": Entry(
        "marginal:MarginalEngine",
        "a weighted sample of the scales, and exact conditioning given each",
        lambda structure: _is_gaussian(structure) and bool(structure.scales),
        _needs_deep_nuts,
        _local_scales,
    ),
    "ep": Entry(
        "ep:EpEngine",
        "expectation propagation on the exact prior (approximate)",
        lambda structure: bool(structure.latent) and not _is_gaussian(structure),
        _too_many_scales,
    ),
    "nuts": Entry("nuts:NutsEngine", "NUTS on the whole model (approximate)"),
    "svi": Entry(
        "svi:SviEngine", "variational inference on the whole model (approximate)", takes_guide=True
    ),
}
BOTH_PARTS = ENGINES["ep"]._replace(source="amounts:AmountsEngine")  # "ep", twice over
METHODS = ("auto", *ENGINES)
