"""The steps of ``fit`` and ``update`` between reading the files and saving the agent."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pgm_bandits.agent.hierts import HierTS, learner_of
from pgm_bandits.base.errors import NeedsModel
from pgm_bandits.cli import state
from pgm_bandits.cli.choosing import UncheckedRows, choose_preset, choose_settings
from pgm_bandits.cli.files.catalogue import read_catalogue
from pgm_bandits.cli.files.log_files import LogFile
from pgm_bandits.cli.files.output import count, say
from pgm_bandits.cli.models import PRESETS, compile_prior
from pgm_bandits.cli.options import CatalogueColumns
from pgm_bandits.modelling.hierarchy import Hierarchy
from pgm_bandits.posterior.compiled import Compiled
from pgm_bandits.posterior.dispatch import ASKED

SHOWN = 5  # items named in one message


def describe(tree: Hierarchy) -> str:
    categories = len(tree.nodes) - len(tree.leaves) - (tree.nodes[0] == ())
    noun = "category" if categories == 1 else "categories"
    return f"{count(len(tree.leaves), 'item')} in {categories:,} {noun}"


def _joined(files: Sequence[LogFile]) -> dict[str, Any]:
    parts = [file.arguments() for file in files] or [{"action": [], "reward": []}]
    return {
        key: None if first is None else np.concatenate([part[key] for part in parts])
        for key, first in parts[0].items()
    }


def checked_rows(compiled: Compiled, files: Sequence[LogFile]) -> dict[str, Any]:
    """All the files' rows, as the keywords of ``update``, so that they cost one fit."""
    for file in files:
        width = compiled.structure.context_dim or 0
        if len(file.columns.context) != width:
            raise ValueError(f"this model takes {count(width, '--context column')}")
        with file.naming_lines():
            compiled.rows(**file.arguments())
    return _joined(files)


def choose_model(
    model: str | None, given: dict[str, Any], files: Sequence[LogFile]
) -> tuple[str, dict[str, Any]]:
    """Fill in whatever the user left open of the preset and its settings, and say so."""
    if model is not None and model not in PRESETS:
        return model, given
    if not any(len(file.used) for file in files):
        if model is None:
            raise ValueError("the log has no rows to choose a model from. Name one with --model.")
        return model, given
    rows, reason = UncheckedRows(**_joined(files)), ""
    if model is None:
        model, why = choose_preset(rows)
        reason = f", since {why}"
    settings = choose_settings(model, rows) | given
    shown = (f"{key}={','.join(f'{x:g}' for x in np.ravel(v))}" for key, v in settings.items())
    scales = "" if "scales" in settings else " Its scales are learned."
    say(f"Model: the {model} preset{reason}. Settings: {' '.join(shown)}.{scales}")
    return model, settings


def load_to_move(path: Path, model: str | None) -> HierTS:
    """Without the model where possible, since that may have been edited for the new catalogue."""
    try:
        return state.load(path)
    except NeedsModel:
        return state.load(path, model)


def new_tree(
    agent: HierTS, path: Path, layout: CatalogueColumns | None, encoding: str | None
) -> Hierarchy:
    memory, integers = state.memory(agent), all(isinstance(x, int) for x in agent.actions)
    layout = layout or memory.get("catalogue")
    tree, memory["catalogue"] = read_catalogue(path, layout, encoding, integers=integers)
    old, new = set(agent.actions), set(tree.actions)
    say(f"{path}: {describe(tree)}; {len(new - old):,} new, {len(old - new):,} gone.")
    return tree


def move(
    agent: HierTS, tree: Hierarchy | None, model: str | None, given: dict[str, Any], *, drop: bool
) -> None:
    """Compile the agent's model again, for a new tree or new settings, and migrate to it."""
    old, memory = learner_of(agent).compiled, state.memory(agent)
    if tree is not None and not drop:
        _refuse_to_lose(agent, tree)
    if old.recipe is not None and model in (None, old.recipe.name):
        model, given = old.recipe.name, old.recipe.settings | given
        tree = tree or old.recipe.tree
    if model is None:
        raise ValueError("the model must be compiled again, so pass --model FILE.py:FUNCTION")
    prior = compile_prior(
        model,
        tree or old.hierarchy,
        given,
        context_dim=old.structure.context_dim,
        method=memory.get("method", old.engine.name if old.why.startswith(ASKED) else "auto"),
        seed=old.options.seed,
        draws=old.options.draws,
    )
    agent.migrate(prior, drop=drop)
    memory["model"] = model


def _refuse_to_lose(agent: HierTS, tree: Hierarchy) -> None:
    kept, counts = set(tree.actions), learner_of(agent).evidence.counts()
    if lost := [x for x, n in zip(agent.actions, counts, strict=True) if n and x not in kept]:
        names = ", ".join(map(repr, lost[:SHOWN])) + ", ..." * (len(lost) > SHOWN)
        raise ValueError(
            f"the new catalogue lacks {count(len(lost), 'item')} with evidence: {names}. Keep "
            "them and use `select --exclude`, or pass --drop to discard their evidence."
        )
