"""`compile`: the only place that picks an engine."""

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import replace
from numbers import Integral
from typing import Any

from pgm_bandits import checks
from pgm_bandits.arrays import Label
from pgm_bandits.compiled import Compiled, Options, Pooling
from pgm_bandits.engines.protocol import Engine
from pgm_bandits.errors import NotExactError, warn
from pgm_bandits.hierarchy import Hierarchy, level_starts
from pgm_bandits.labels import Labels
from pgm_bandits.posterior import Posterior
from pgm_bandits.recipes import Recipe
from pgm_bandits.structure import Family, Structure, Verdict
from pgm_bandits.topology import flatten

METHODS = ("auto", "exact", "marginal", "ep", "nuts", "svi")

_MOST_SCALES_FOR_EP = 12  # importance sampling wears out beyond this
_MOST_DEPTHS_FOR_MARGINAL = 50  # its recursion is compiled one depth at a time
_FEWEST_LOCAL_SCALES = 8


def compile(
    model: Callable[..., Any],
    *,
    actions: int | Iterable[Label] | Hierarchy,
    context_dim: int | None = None,
    method: str = "auto",
    seed: int = 0,
    draws: int | None = None,
    guide: Callable[..., Any] | None = None,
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
        The number of context columns, or None for a model without context.
    method
        ``"auto"``, or one of ``"exact"``, ``"marginal"``, ``"ep"``, ``"nuts"`` and ``"svi"``.
    seed
        Seeds every fit.
    draws
        The number of draws in a finished Monte Carlo fit, if not the engine's default.
    guide
        For ``"svi"``: an ``AutoGuide`` class, or a guide function with the model's signature.

    Returns
    -------
    Posterior
        The prior.

    Raises
    ------
    ModelError
        If the model breaks the contract.
    NotExactError
        If ``method`` is ``"exact"`` and the model is not proved to be a Gaussian tree.
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(map(repr, METHODS))}, not {method!r}")
    if guide is not None and method != "svi":
        raise ValueError('guide= is for variational inference: pass method="svi" with it')
    if context_dim is not None:
        context_dim = checks.count("context_dim", context_dim, 1)
    draws = None if draws is None else checks.count("draws", draws, 16)
    options = Options(method, checks.count("seed", seed), draws, guide)
    hierarchy = actions if isinstance(actions, Hierarchy) else None
    compiled = build(model, _labels(actions), hierarchy, context_dim, options)
    if method == "auto" and compiled.engine.name == "nuts":
        warn(
            f"This model falls back to NUTS, which is far slower than the tree engines. "
            f'{compiled.why} Pass method="nuts" to accept that without this warning.'
        )
    return Posterior(compiled, compiled.new_evidence())


def build(
    model: Callable[..., Any],
    labels: Labels,
    hierarchy: Hierarchy | None,
    context_dim: int | None,
    options: Options,
) -> Compiled:
    """`compile`, given checked arguments."""
    from pgm_bandits.compiler import analyse  # imports JAX, which serving can do without
    from pgm_bandits.float64 import model_lock

    recipe = getattr(model, "recipe", None)
    recipe = recipe if isinstance(recipe, Recipe) else None
    if recipe and not _suits(recipe.tree, labels, hierarchy):
        raise ValueError(
            "the preset was made for another tree than actions= describes, or for another order "
            "of the actions; pass the same Hierarchy to both"
        )
    if recipe and context_dim is None:
        standardising = recipe.settings["context_centre"], recipe.settings["context_size"]
        if standardising != (0, 1):
            raise ValueError("the preset has context settings, so compile it with context_dim=")
    with model_lock:
        structure = analyse(model, len(labels), context_dim, hierarchy)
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


def with_pooling(compiled: Compiled, pooling: Pooling) -> Compiled:
    """The same marginal priors, with only the root shared between actions, or nothing."""
    if pooling in ("tree", compiled.options.pooling):
        return compiled
    tree, method = compiled.structure.tree, compiled.engine.name
    if tree is None or method in ("nuts", "svi") or compiled.options.pooling == "none":
        raise ValueError(
            'a baseline is derived from a tree, so it needs a prior whose method is "exact", '
            f'"marginal" or "ep", and which is not itself a baseline; this one\'s is "{method}"'
        )
    structure = replace(compiled.structure, tree=flatten(tree, share_root=pooling == "root"))
    options = compiled.options._replace(pooling=pooling)
    engine = _engine(method, structure, options)
    return replace(compiled, structure=structure, options=options, engine=engine)


def _labels(actions: Any) -> Labels:
    if isinstance(actions, Hierarchy):
        return Labels(actions.actions, actions.nodes)
    if isinstance(actions, Integral):
        return Labels(range(checks.count("actions", actions, 1)))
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
    best, why = _tree_engine(structure)
    if method == "auto":
        if best == "marginal" and (site := _local_scales(structure)):
            return "nuts", f"Site {site!r} holds a scale for every action, as a horseshoe does."
        return best, why
    if method in (best, "nuts", "svi"):
        return method, why if method == best else f"It was asked for. {why}".strip()
    if method == "exact":
        raise NotExactError(f"This is {structure.verdict}, so it is not exact. {why}")
    raise ValueError(
        f'method="{method}" does not apply: this is {structure.verdict}, which takes '
        f'method="{best}". {why}'.strip()
    )


def _tree_engine(structure: Structure) -> tuple[str, str]:
    """The one tree engine that applies, or else "nuts", and what stands in the way of "exact"."""
    tree, why = structure.tree, structure.obstacle or ""
    if tree is None:
        return "nuts", why
    if structure.verdict is Verdict.EXACT:
        return "exact", why
    if structure.reward.family is Family.NORMAL:
        depths = len(level_starts(tree.parent)) - 1
        if depths <= _MOST_DEPTHS_FOR_MARGINAL:
            return "marginal", why
        limit = f'"marginal" takes {_MOST_DEPTHS_FOR_MARGINAL}'
        return "nuts", f"{why} The tree has {depths} depths, and {limit}."
    unknown = len(tree.scales.is_log) if tree.scales else 0
    if unknown <= _MOST_SCALES_FOR_EP:
        return "ep", why
    return "nuts", f'{why} It has {unknown} unknown scales, and "ep" takes {_MOST_SCALES_FOR_EP}.'


def _local_scales(structure: Structure) -> str | None:
    """A site of scales as large as the tree, so that integrating the tree out would gain little."""
    assert structure.tree is not None and structure.tree.scales is not None
    tree = structure.tree
    large = max(structure.n_actions, _FEWEST_LOCAL_SCALES, tree.loading.shape[1] ** 2 + 1)
    return next((site for site, size in structure.tree.scales.sizes.items() if size >= large), None)


def _engine(method: str, structure: Structure, options: Options) -> Engine:
    # Imported late: "exact" and "ep" with fixed scales run without JAX.
    arguments = (structure, options.seed, options.draws)
    if method == "exact":
        from pgm_bandits.engines.exact import ExactEngine

        return ExactEngine(*arguments)
    if method == "ep":
        from pgm_bandits.engines.ep import EpEngine

        return EpEngine(*arguments)
    if method == "marginal":
        from pgm_bandits.engines.marginal import MarginalEngine

        return MarginalEngine(*arguments)
    if method == "nuts":
        from pgm_bandits.engines.nuts import NutsEngine

        return NutsEngine(*arguments)
    from pgm_bandits.engines.svi import SviEngine

    return SviEngine(*arguments, guide=options.guide)
