"""Giving a model its structure and its engine: the only place that picks one."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from pgm_bandits.base.errors import NotExactError
from pgm_bandits.engines.protocol import Engine
from pgm_bandits.engines.table import BOTH_PARTS, ENGINES, too_many_shared
from pgm_bandits.families.table import AMOUNTS
from pgm_bandits.modelling.clock import Clock
from pgm_bandits.modelling.contexts import ContextSpec
from pgm_bandits.modelling.hierarchy import Hierarchy
from pgm_bandits.modelling.labels import Labels
from pgm_bandits.modelling.recipes import Model, Recipe
from pgm_bandits.modelling.structure import GaussianTerms, Reward, Structure
from pgm_bandits.modelling.topology import flatten
from pgm_bandits.posterior.compiled import Compiled, Options, Pooling

ASKED = "It was asked for."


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
        if recipe and hasattr(model, "half") and options.method in ("auto", "ep", "gibbs"):
            structure = _of_both_parts(analyse(model.half, len(labels), context, hierarchy), model)
        else:
            structure = analyse(model, len(labels), context, hierarchy)
        compiled = bind(structure, labels, hierarchy, recipe, options._replace(pooling="tree"))
    return with_pooling(compiled, options.pooling)


def _of_both_parts(half: Structure, model: Any) -> Structure:
    """The structure of ``modelling/two_parts.py``'s model, from that of its first part."""
    if half.latent is None:
        raise ValueError(f'{half.obstacle} For amounts, simplify it or pass method="nuts".')
    reward = Reward("reward", "HurdleGamma", AMOUNTS, True, ("reward",), 0.0, order=model.order)
    why = "The reward is an amount: whether anything is spent, times how much."
    return replace(half, reward=reward, model=model, obstacle=why)


def bind(
    structure: Structure,
    labels: Labels,
    hierarchy: Hierarchy | None,
    recipe: Recipe | None,
    options: Options,
) -> Compiled:
    """Give a structure its engine. One that is only arrays gets its sites from its recipe."""
    if recipe and (latent := structure.latent) and not (latent.site_values or structure.model):
        sites = _SitesOnDemand(recipe, labels, hierarchy, structure.context, options)
        structure = replace(structure, latent=replace(latent, site_values=sites))
    structure = replace(structure, clock=options.clock)
    method, why = _choose(structure, options.method)
    engine = _engine(method, structure, options)
    if options.clock and engine.runs_model:
        raise ValueError(
            f'a clock needs a predictor that is proved Gaussian, but this runs on "{method}". '
            f"{why} Leave out the period, or give the model its time as a context."
        )
    return Compiled(structure, labels, hierarchy, recipe, options, engine, why)


def is_outgrown(compiled: Compiled) -> bool:
    """Whether it has "marginal", which takes any number of scales, but only NUTS would mix."""
    return compiled.engine.name == "marginal" and bool(too_many_shared(compiled.structure))


def with_best_engine(old: Compiled) -> Compiled:
    options = old.options._replace(method="auto")
    return bind(old.structure, old.labels, old.hierarchy, old.recipe, options)


def model_of(recipe: Recipe) -> Model:
    """A preset's or a formula's NumPyro model. This imports JAX."""
    if recipe.is_formula:
        from pgm_bandits.formulas import model

        return model.model_of(recipe)
    from pgm_bandits import presets

    if recipe.name not in presets.__all__:
        raise ValueError(f"there is no preset {recipe.name!r}")
    return getattr(presets, recipe.name)(recipe.tree, **recipe.settings)


class _SitesOnDemand:
    """`Latent.site_values`, which compiles the recipe's model only once they are wanted."""

    def __init__(self, recipe: Recipe, *source: Any) -> None:
        self._recipe, self._source = recipe, source

    @cached_property
    def _latent(self) -> Any:
        return build(model_of(self._recipe), *self._source).structure.latent

    def __call__(self, *draws: Any) -> Any:
        return self._latent.site_values(*draws)

    def __reduce__(self) -> Any:
        return type(self), (self._recipe, *self._source)


def with_levels(compiled: Compiled, context: ContextSpec) -> Compiled:
    """The same formula, for a context whose groups have grown."""
    structure, recipe = compiled.structure, compiled.recipe
    if context is structure.context or not context.growing:
        return compiled
    assert recipe is not None
    levels = {each.name: list(each.levels) for _, each in context.growing}
    spare = {each.name: each.spare for _, each in context.growing}
    settings = {"levels": recipe.settings["levels"] | levels, "spare": spare}
    recipe = recipe._replace(settings=recipe.settings | settings)
    if context.sizes == structure.context.sizes:  # spares have been given names
        return replace(compiled, structure=replace(structure, context=context), recipe=recipe)
    names, latent = (compiled.labels, compiled.hierarchy), structure.latent
    if compiled.engine.runs_model or not isinstance(latent, GaussianTerms):
        return build(model_of(recipe), *names, context, compiled.options)

    from pgm_bandits.formulas.effects import Effects
    from pgm_bandits.formulas.growth import resized

    latent = resized(latent, structure.context, context, Effects(recipe).fields_by_site())
    structure = replace(structure, context=context, latent=latent, model=None)
    return replace(bind(structure, *names, recipe, compiled.options), why=compiled.why)


def with_clock(compiled: Compiled, clock: Clock | None) -> Compiled:
    """The same model with another clock, or none. Nothing is compiled again."""
    if clock == compiled.options.clock:
        return compiled
    is_asked = compiled.why.startswith(ASKED) or compiled.engine.runs_model
    options = compiled.options._replace(
        clock=clock, method=compiled.engine.name if is_asked else "auto"
    )
    return bind(compiled.structure, compiled.labels, compiled.hierarchy, compiled.recipe, options)


def with_pooling(compiled: Compiled, pooling: Pooling) -> Compiled:
    """The same marginal priors, with only the root shared between actions, or nothing."""
    if pooling in ("tree", compiled.options.pooling):
        return compiled
    tree, method = compiled.structure.tree, compiled.engine.name
    if tree is None or compiled.engine.runs_model or compiled.options.pooling == "none":
        raise ValueError(
            'a baseline is derived from a tree, so it needs a prior whose method is "exact", '
            '"marginal", "ep" or "gibbs", which is a tree and is not itself a baseline; '
            f'this is {compiled.structure.verdict}, with method "{method}"'
        )
    structure = replace(compiled.structure, latent=flatten(tree, share_root=pooling == "root"))
    options = compiled.options._replace(pooling=pooling)
    engine = _engine(method, structure, options)
    return replace(compiled, structure=structure, options=options, engine=engine)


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
    why, suited = structure.obstacle or "A clock's sizes are learned." * bool(structure.clock), []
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
    if ENGINES[method].load(structure).is_exact:
        raise NotExactError(f"This is {structure.verdict}, so it is not exact. {why}")
    raise ValueError(
        f'method="{method}" does not apply: this is {structure.verdict}, which takes '
        f'method="{suited[0]}". {why}'.strip()
    )


def _engine(method: str, structure: Structure, options: Options) -> Engine:
    entry = ENGINES[method]
    kind, more = entry.load(structure), {"guide": options.guide} if entry.takes_guide else {}
    if structure.reward.family is AMOUNTS:
        kind, more = BOTH_PARTS.load(structure), {"part": kind}  # type: ignore[dict-item]
    return kind(structure, options.seed, options.draws, **more)
