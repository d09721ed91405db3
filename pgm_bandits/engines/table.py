"""The table of engines: everything that the rest of the package knows about each, by its name.

An engine's module is imported only when a model gets it, since some of them need JAX.
"""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from pgm_bandits.modelling.structure import Structure, Verdict

if TYPE_CHECKING:
    from pgm_bandits.engines.protocol import Engine

# Unknown scales. Importance sampling wears out beyond the first, and a chain on shared ones, which
# has no gradient to follow, beyond the second.
_MOST_WEIGHED, _MOST_SHARED = 24, 64

Objection = Callable[[Structure], str | None]


class Entry(NamedTuple):
    """One engine. An objection is a sentence for the user, or None if there is none."""

    source: str  # module:class, in this folder
    description: str
    applies: Callable[[Structure], bool] = lambda _: True
    limit: Objection = lambda _: None  # why it cannot take a model of the kind that it applies to
    doubt: Objection = lambda _: None  # why ``method="auto"`` passes it over
    takes_guide: bool = False
    other_source: str | None = None  # for rewards that are not Gaussian, if that is another class

    def load(self, structure: Structure) -> "type[Engine]":
        source = (not _is_gaussian(structure) and self.other_source) or self.source
        module, _, name = source.partition(":")
        return getattr(import_module(f"{__package__}.{module}"), name)


def _too_many_scales(structure: Structure) -> str | None:
    if (unknown := len(structure.scales.is_log) if structure.scales else 0) <= _MOST_WEIGHED:
        return None
    return f"It has {unknown:,} unknown scales, and a weighted sample takes {_MOST_WEIGHED}."


def _is_gaussian(structure: Structure) -> bool:
    return structure.latent is not None and structure.reward.family.keeps == "moments"


def _learns(structure: Structure) -> bool:
    return bool(structure.scales or structure.clock)


def _has_light_tails(structure: Structure) -> bool:
    heavy = Verdict.HEAVY_TAILS, Verdict.NOT_A_TREE_HEAVY_TAILS
    return structure.latent is not None and structure.verdict not in heavy


def needs_chains(structure: Structure) -> str | None:
    """Why importance sampling would not do for the scales."""
    if (scales := structure.scales) and scales.parts.n_local:
        site = max(scales.sizes, key=scales.sizes.__getitem__)
        return f"Site {site!r} holds {scales.sizes[site]:,} local scales, as a horseshoe does."
    return _too_many_scales(structure)


def too_many_shared(structure: Structure) -> str | None:
    scales = structure.scales
    if (shared := len(scales.is_log) - scales.parts.n_local if scales else 0) <= _MOST_SHARED:
        return None
    return (
        f"It has {shared:,} unknown scales that are not proved to act each on its own values, and "
        f'"gibbs" takes {_MOST_SHARED}.'
    )


# ``method="auto"`` takes the first that applies and has no objection.
ENGINES = {
    "exact": Entry(
        "exact:ExactEngine",
        "Gaussian conditioning, with no approximation",
        lambda structure: _is_gaussian(structure) and not _learns(structure),
    ),
    "marginal": Entry(
        "marginal:MarginalEngine",
        "a weighted sample of the scales, and exact conditioning given each",
        lambda structure: (
            _is_gaussian(structure) and _learns(structure) and _has_light_tails(structure)
        ),
        doubt=needs_chains,
    ),
    "ep": Entry(
        "ep:EpEngine",
        "expectation propagation on the exact prior (approximate)",
        lambda structure: _has_light_tails(structure) and not _is_gaussian(structure),
        _too_many_scales,
        needs_chains,
    ),
    "gibbs": Entry(
        "marginal:GibbsEngine",
        "MCMC that alternates the scales with exact draws of the Gaussian part (approximate)",
        lambda structure: bool(structure.scales),
        too_many_shared,
        other_source="ep:EpGibbsEngine",
    ),
    "nuts": Entry("nuts:NutsEngine", "NUTS on the whole model (approximate)"),
    "svi": Entry(
        "svi:SviEngine", "variational inference on the whole model (approximate)", takes_guide=True
    ),
}
BOTH_PARTS = Entry("amounts:AmountsEngine", "one of those, twice over")
METHODS = ("auto", *ENGINES)
