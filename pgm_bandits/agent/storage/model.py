"""A saved agent's model: its identity, and its structure where that is only arrays."""

from dataclasses import replace
from typing import Any

import numpy as np

from pgm_bandits.agent.storage import structure
from pgm_bandits.agent.storage.archive import Contents, FilePath, damage_named
from pgm_bandits.base.arrays import Arrays, nest, unnest
from pgm_bandits.base.errors import NeedsModel, StateFileError
from pgm_bandits.modelling import hierarchy
from pgm_bandits.modelling.clock import Clock
from pgm_bandits.modelling.contexts import ContextSpec
from pgm_bandits.modelling.labels import Labels
from pgm_bandits.modelling.recipes import Model, Recipe
from pgm_bandits.posterior import binding
from pgm_bandits.posterior.compiled import Compiled, Options

_SAME_MODEL = 1e-6  # relative; loose enough for float32 constants computed on another machine


def pack(compiled: Compiled) -> Contents:
    """All that a file keeps of a compiled model. None of it is code."""
    options, labels, recipe = compiled.options, compiled.labels.values, compiled.recipe
    header: dict[str, Any] = {
        "method": compiled.engine.name,
        "why": compiled.why,
        "seed": options.seed,
        "draws": options.draws,
        "has_guide": options.guide is not None,
        "pooling": options.pooling,
        "period": options.clock and options.clock.period,
        "context": compiled.structure.context.as_json(),
    }
    arrays: Arrays = {"fingerprint": compiled.fingerprint}

    def include(name: str, fields: dict[str, Any], parts: Arrays) -> None:
        header[name] = fields
        arrays.update(nest(name, parts))

    if compiled.hierarchy is not None:
        include("hierarchy", *hierarchy.pack(compiled.hierarchy))
    else:
        header["labels"] = len(labels) if labels == range(len(labels)) else list(labels)
    if recipe is not None:
        header["preset"] = {"name": recipe.name, "settings": recipe.settings}
        if recipe.tree != compiled.hierarchy:
            include("preset_tree", *hierarchy.pack(recipe.tree))
    if structure.is_plain(compiled):
        include("structure", *structure.pack(compiled.structure))
    return Contents(header, arrays)


def unpack(
    path: FilePath, contents: Contents, model: Model | None, guide: Model | None
) -> Compiled:
    """The inverse of `pack`. ``model`` and ``guide`` are the user's, where the file needs them."""
    header, arrays = contents
    with damage_named(path):
        method, spare = header["method"], header.get("preset", {}).get("settings", {}).get("spare")
        context = ContextSpec.from_json(header["context"], spare)
        options = Options(method, header["seed"], header["draws"], guide, header["pooling"])
        options = options._replace(clock=header.get("period") and Clock.of(header["period"]))
        if header["has_guide"] != (guide is not None):
            need = "a guide of its own: pass it as" if guide is None else "no guide: leave out"
            raise StateFileError(f"{path} was compiled with {need} guide=")
        tree, labels, recipe = _unpack_names(contents)
        if model is None and "structure" in header:
            sizes = len(labels), context
            saved = structure.unpack(header["structure"], unnest("structure", arrays), *sizes)
            compiled = binding.bind(saved, labels, tree, recipe, options)
            return replace(compiled, why=header["why"])
        if model is None and recipe is not None:
            model = binding.model_of(recipe)
    if model is None:
        raise NeedsModel(
            f'{path} holds a "{method}" agent that needs its model\'s code: pass it as model='
        )

    wrong = (
        f"this is not the model that {path} was saved with: %s. Load with the original model, "
        "and use migrate() to move to a new one"
    )
    try:
        compiled = binding.build(model, labels, tree, context, options)
    except ValueError as error:
        raise StateFileError(wrong.replace("%s", str(error).rstrip("."))) from error
    ours, theirs = compiled.fingerprint, arrays["fingerprint"]
    is_same = ours.shape == theirs.shape and np.allclose(ours, theirs, _SAME_MODEL, 0, True)
    if not is_same:
        raise StateFileError(wrong.replace("%s", "its prior or its likelihood differs"))
    return replace(compiled, why=header["why"])


def saved_tree(contents: Contents, name: str = "hierarchy") -> hierarchy.Hierarchy | None:
    header, arrays = contents
    return hierarchy.unpack(header[name], unnest(name, arrays)) if name in header else None


def _unpack_names(contents: Contents) -> tuple[hierarchy.Hierarchy | None, Labels, Recipe | None]:
    header, tree, recipe = contents.header, saved_tree(contents), None
    if "preset" in header:
        preset_tree = saved_tree(contents, "preset_tree") or tree
        assert preset_tree is not None
        recipe = Recipe(header["preset"]["name"], preset_tree, header["preset"]["settings"])
        if recipe.is_formula and "flags" not in recipe.settings:
            from pgm_bandits.formulas.upgrade import upgraded  # which imports the parser

            recipe = recipe._replace(settings=upgraded(recipe.settings))
    if tree is not None:
        return tree, Labels(tree.actions, tree.nodes), recipe
    values = header["labels"]
    return None, Labels(range(values) if isinstance(values, int) else values), recipe
