"""Carry a state to a new catalogue or new settings."""

from pathlib import Path
from typing import Any

from pgm_bandits.agent.hierts import HierTS, learner_of
from pgm_bandits.base.errors import NeedsModel
from pgm_bandits.cli import state
from pgm_bandits.cli.files.catalogue import build_tree, describe
from pgm_bandits.cli.files.output import count, say
from pgm_bandits.cli.files.tables import RawTable
from pgm_bandits.cli.models import compile_prior
from pgm_bandits.cli.options import CatalogueColumns, Decimal
from pgm_bandits.modelling.hierarchy import Hierarchy
from pgm_bandits.posterior.binding import ASKED

SHOWN = 5  # items named in one message


def load_to_move(path: Path, model: str | None) -> HierTS:
    """Without the model where possible, since that may have been edited for the new catalogue."""
    try:
        return state.load(path)
    except NeedsModel:
        return state.load(path, model)


class Move:
    """The agent's model for a new catalogue or new settings. It is compiled only by `apply`."""

    def __init__(
        self,
        agent: HierTS,
        catalogue: tuple[RawTable, CatalogueColumns] | None,
        given: dict[str, Any],
        decimal: Decimal | None,
    ) -> None:
        self._agent, old = agent, learner_of(agent).compiled
        self._given, self.tree = given, old.recipe.tree if old.recipe else old.hierarchy
        self._recipe = old.recipe and old.recipe._replace(settings=old.recipe.settings | given)
        if given and old.recipe and old.recipe.is_formula:
            raise ValueError("--set is for the presets, and this state's model is a formula")
        if catalogue:
            self._read(*catalogue, decimal)
        self.is_needed = self._recipe != old.recipe or self.tree != old.hierarchy

    def _read(self, table: RawTable, layout: CatalogueColumns, decimal: Decimal | None) -> None:
        agent, recipe = self._agent, self._recipe
        integers = all(isinstance(x, int) for x in agent.actions)
        if recipe and recipe.is_formula:
            from pgm_bandits.cli.formula import Items
            from pgm_bandits.formulas.settings import with_items

            settings = recipe.settings
            is_number = {name: name not in settings["levels"] for name in settings["items"]}
            items = Items(table, layout, integers)
            frame = items.frame(settings["action"], is_number, decimal and decimal.mark)
            self._recipe = with_items(recipe, frame)
            self.tree = tree = self._recipe.tree
        else:
            self.tree = tree = build_tree(table, layout, integers=integers)[0]
        state.memory(agent)["catalogue"] = layout
        old, new = set(agent.actions), set(tree.actions)
        say(f"{table.path}: {describe(tree)}; {len(new - old):,} new, {len(old - new):,} gone.")

    def apply(self, model: str | None, *, drop: bool) -> None:
        agent, recipe, given = self._agent, self._recipe, self._given
        old, memory = learner_of(agent).compiled, state.memory(agent)
        if self.tree is not None and not drop:
            _refuse_to_lose(agent, self.tree)
        asked = old.engine.name if old.why.startswith(ASKED) else "auto"
        options = {"method": memory.get("method", asked), "seed": old.options.seed}
        options["draws"] = old.options.draws
        if recipe and recipe.is_formula and model is None:
            from pgm_bandits.posterior.formula import prior_of

            agent.migrate(prior_of(recipe, **options), drop=drop)
            return
        if recipe and model in (None, recipe.name):
            model, given = recipe.name, recipe.settings
        if model is None:
            raise ValueError("the model must be compiled again, so pass --model FILE.py:FUNCTION")
        prior = compile_prior(model, self.tree, given, context=old.structure.context, **options)
        agent.migrate(prior, drop=drop)
        memory["model"] = model


def _refuse_to_lose(agent: HierTS, tree: Hierarchy) -> None:
    kept, counts = set(tree.actions), learner_of(agent).evidence.counts()
    if lost := [x for x, n in zip(agent.actions, counts, strict=True) if n and x not in kept]:
        names = ", ".join(map(repr, lost[:SHOWN])) + ", ..." * (len(lost) > SHOWN)
        raise ValueError(
            f"the new catalogue lacks {count(len(lost), 'item')} with evidence: {names}. Keep "
            "them and --retire them, or pass --drop to discard their evidence."
        )
