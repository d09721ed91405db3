"""`compile`: the only place that picks an engine."""

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any

from pgm_bandits.base.arrays import Label
from pgm_bandits.base.errors import NotExactError, warn
from pgm_bandits.engines.protocol import Engine
from pgm_bandits.engines.table import ENGINES, METHODS
from pgm_bandits.evidence.numbers import count
from pgm_bandits.modelling.contexts import ContextSpec
from pgm_bandits.modelling.hierarchy import Hierarchy
from pgm_bandits.modelling.labels import Labels
from pgm_bandits.modelling.recipes import Recipe
from pgm_bandits.modelling.structure import Structure
from pgm_bandits.modelling.topology import flatten
from pgm_bandits.posterior.compiled import Compiled, Options, Pooling
from pgm_bandits.posterior.inference import Inference
from pgm_bandits.posterior.posterior import Posterior

ASKED = "It was asked for."


def compile(
    model: Callable[..., Any],
    *,
    actions: int | Iterable[Label] | Hierarchy,
    context_dim: int | None = None,
    method: str = "auto",
    seed: int = 0,
    draws: int | None = None,
    guide: Callable[..., Any] | None = None,
    context: Mapping[str, Any] | None = None,
) -> Posterior:
    """Prove what structure a NumPyro model has, and give it the best engine for that.

    Parameters
    ----------
    model
        Called by keyword with a batch of rows: ``action`` (codes), ``context``, ``reward``, and
        ``trials`` if it takes that.
    actions
        A count, a sequence of labels in code order, or a `Hierarchy`.
    context_dim
        For a context of numbers read by position, their count. The model gets ``(n, context_dim)``.
    method
        ``"auto"``, or one of ``"exact"``, ``"marginal"``, ``"ep"``, ``"nuts"`` and ``"svi"``.
    seed
        Seeds every fit.
    draws
        The number of draws in a finished Monte Carlo fit, if not the engine's default.
    guide
        For ``"svi"``: an ``AutoGuide`` class, or a guide function with the model's signature.
    context
        For a context read by name: each name's levels, or ``float``. The model gets a dict of
        ``(n,)`` arrays, with a category as integer codes in the order listed. ``None`` among the
        levels takes missing and unseen values, which are otherwise errors.

    Returns
    -------
    Posterior
        The prior.

    Raises
    ------
    ModelError
        If the model breaks the contract.
    NotExactError
        If ``method`` is ``"exact"`` and the model is not proved to be Gaussian, with known scales.
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(map(repr, METHODS))}, not {method!r}")
    if guide is not None and not (method in ENGINES and ENGINES[method].takes_guide):
        raise ValueError('guide= is for variational inference: pass method="svi" with it')
    if context is not None and context_dim is not None:
        raise ValueError("give context= for named fields or context_dim= for positions, not both")
    spec = ContextSpec() if context is None else ContextSpec.named(context)
    if context_dim is not None:
        spec = ContextSpec(count("context_dim", context_dim, 1))
    draws = None if draws is None else count("draws", draws, 16)
    options = Options(method, count("seed", seed), draws, guide)
    hierarchy = actions if isinstance(actions, Hierarchy) else None
    compiled = build(model, _labels(actions), hierarchy, spec, options)
    if method == "auto" and compiled.engine.runs_model:
        warn(
            f"This model falls back to NUTS, which is far slower than the other engines. "
            f'{compiled.why} Pass method="nuts" to accept that without this warning.'
        )
    return Posterior(Inference(compiled, compiled.new_evidence()))


def build(
    model: Callable[..., Any],
    labels: Labels,
    hierarchy: Hierarchy | None,
    context: ContextSpec,
    options: Options,
) -> Compiled:
    """`compile`, given checked arguments."""
    from pgm_bandits.base.float64 import model_lock
    from pgm_bandits.compiler.analysis import analyse  # imports JAX, which serving can do without

    recipe = getattr(model, "recipe", None)
    recipe = recipe if isinstance(recipe, Recipe) else None
    if recipe and not _suits(recipe.tree, labels, hierarchy):
        raise ValueError(
            "the preset was made for another tree than actions= describes, or for another order "
            "of the actions; pass the same Hierarchy to both"
        )
    if recipe and not recipe.is_formula and any(context.sizes):
        raise ValueError(
            "a preset takes a context of numbers alone; for categories, use from_formula"
        )
    if recipe and not recipe.is_formula and not context.width:
        standardising = recipe.settings["context_centre"], recipe.settings["context_size"]
        if standardising != (0, 1):
            raise ValueError("the preset has context settings, so compile it with context_dim=")
    with model_lock:
        structure = analyse(model, len(labels), context, hierarchy)
        compiled = bind(structure, labels, hierarchy, recipe, options._replace(pooling="tree"))
    return with_pooling(compiled, options.pooling)


def bind(
    structure: Structure,
    labels: Labels,
    hierarchy: Hierarchy | None,
    recipe: Recipe | None,
    options: Options,
) -> Compiled:
    """Give a structure its engine."""
    method, why = _choose(structure, options.method)
    engine = _engine(method, structure, options)
    return Compiled(structure, labels, hierarchy, recipe, options, engine, why)


def with_sites_on_demand(compiled: Compiled, model: Callable[[], Callable[..., Any]]) -> Compiled:
    """For a structure that was read from arrays: compile ``model()`` once its sites are wanted."""
    structure = compiled.structure
    assert structure.latent is not None
    source = compiled.labels, compiled.hierarchy, structure.context, compiled.options
    latent = replace(structure.latent, site_values=_SitesOnDemand(model, source))
    structure = replace(structure, latent=latent)
    return bind(structure, compiled.labels, compiled.hierarchy, compiled.recipe, compiled.options)


class _SitesOnDemand:
    def __init__(self, model: Callable[[], Callable[..., Any]], source: tuple[Any, ...]) -> None:
        self._model, self._source = model, source

    @cached_property
    def _latent(self) -> Any:
        return build(self._model(), *self._source).structure.latent

    def __call__(self, *draws: Any) -> Any:
        return self._latent.site_values(*draws)

    def __reduce__(self) -> Any:
        return type(self), (self._model, self._source)


def with_pooling(compiled: Compiled, pooling: Pooling) -> Compiled:
    """The same marginal priors, with only the root shared between actions, or nothing."""
    if pooling in ("tree", compiled.options.pooling):
        return compiled
    tree, method = compiled.structure.tree, compiled.engine.name
    if tree is None or compiled.engine.runs_model or compiled.options.pooling == "none":
        raise ValueError(
            'a baseline is derived from a tree, so it needs a prior whose method is "exact", '
            '"marginal" or "ep", which is a tree and is not itself a baseline; '
            f'this is {compiled.structure.verdict}, with method "{method}"'
        )
    structure = replace(compiled.structure, latent=flatten(tree, share_root=pooling == "root"))
    options = compiled.options._replace(pooling=pooling)
    engine = _engine(method, structure, options)
    return replace(compiled, structure=structure, options=options, engine=engine)


def _labels(actions: Any) -> Labels:
    if isinstance(actions, Hierarchy):
        return Labels(actions.actions, actions.nodes)
    if isinstance(actions, Integral):
        return Labels(range(count("actions", actions, 1)))
    if isinstance(actions, str | bytes | Set | Mapping) or not isinstance(actions, Iterable):
        raise ValueError(
            "actions must be a count, a sequence of labels in code order, or a Hierarchy, "
            f"not {type(actions).__name__}"
        )
    return Labels(actions)


def _suits(tree: Hierarchy, labels: Labels, hierarchy: Hierarchy | None) -> bool:
    """Whether a preset's tree is that of the actions. Codes or wholly new names may label it."""
    if hierarchy is not None:
        return hierarchy == tree
    if len(tree.actions) != len(labels):
        return False
    if isinstance(labels.values, range):
        return True
    return all(labels.find(name) in (code, -1) for code, name in enumerate(tree.actions))


def _choose(structure: Structure, method: str) -> tuple[str, str]:
    """The engine's name, and the reason for it."""
    why, suited = structure.obstacle or "", []
    for name, entry in ENGINES.items():
        if entry.applies(structure):
            if limit := entry.limit(structure):
                why = f"{why} {limit}"
            elif method == "auto" and (doubt := entry.doubt(structure)):
                why = doubt
            else:
                suited.append(name)
    if method in ("auto", suited[0]):
        return suited[0], why
    if method in suited:
        return method, f"{ASKED} {why}".strip()
    if ENGINES[method].load().is_exact:
        raise NotExactError(f"This is {structure.verdict}, so it is not exact. {why}")
    raise ValueError(
        f'method="{method}" does not apply: this is {structure.verdict}, which takes '
        f'method="{suited[0]}". {why}'.strip()
    )


def _engine(method: str, structure: Structure, options: Options) -> Engine:
    entry = ENGINES[method]
    guide = {"guide": options.guide} if entry.takes_guide else {}
    return entry.load()(structure, options.seed, options.draws, **guide)
