"""Carry a state to a new catalogue or new settings."""

from dataclasses import replace
from typing import Any

from pgm_bandits.agent.hierts import HierTS, learner_of
from pgm_bandits.base.remarks import count, say
from pgm_bandits.formulas.settings import with_items
from pgm_bandits.logs.columns import Reading
from pgm_bandits.logs.models import compile_prior
from pgm_bandits.logs.priors import item_frame
from pgm_bandits.logs.states import Notes
from pgm_bandits.modelling.hierarchy import Hierarchy
from pgm_bandits.modelling.recipes import Recipe
from pgm_bandits.posterior.binding import ASKED
from pgm_bandits.posterior.formula import prior_of
from pgm_bandits.posterior.posterior import Posterior
from pgm_bandits.tables.catalogue import Catalogue

SHOWN = 5  # items named in one message


class Move:
    """The agent's model for a new catalogue or new settings. It is compiled only by `apply`.

    ``model`` names the user's code, and ``drop`` allows evidence to be lost with its item.
    """

    def __init__(
        self, agent: HierTS, catalogue: Catalogue | None, given: dict[str, Any], reading: Reading,
        model: str | None, drop: bool,
    ) -> None:  # fmt: skip
        self._agent, self._given, self._model, self._drop = agent, given, model, drop
        old = learner_of(agent).compiled
        self.tree = old.recipe.tree if old.recipe else old.hierarchy
        self._recipe = old.recipe and old.recipe._replace(settings=old.recipe.settings | given)
        if given and old.recipe and old.recipe.is_formula:
            raise ValueError("--set is for the presets, and this state's model is a formula")
        if catalogue:
            integers = all(isinstance(x, int) for x in agent.actions)
            self._read(replace(catalogue, integers=integers), reading)
        self.is_needed = self._recipe != old.recipe or self.tree != old.hierarchy

    def _read(self, catalogue: Catalogue, reading: Reading) -> None:
        notes, recipe, self.tree = Notes.of(self._agent), self._recipe, catalogue.tree
        if recipe and recipe.is_formula:
            key, own = recipe.settings["action"], list(recipe.settings["items"])
            numeric = [name for name in own if name not in recipe.settings["levels"]]
            largest = notes.read("habits").get("largest", {})
            frame = item_frame(catalogue, key, own, numeric, reading, largest)
            self._recipe = with_items(recipe, frame)
            self.tree = self._recipe.tree
        notes.remember(catalogue=catalogue.layout)
        old, new = set(self._agent.actions), set(catalogue.tree.actions)
        say(f"{catalogue}; {len(new - old):,} new, {len(old - new):,} gone.")

    def apply(self) -> None:
        agent, recipe, given, model = self._agent, self._recipe, self._given, self._model
        old, notes = learner_of(agent).compiled, Notes.of(agent)
        tree: Any = self.tree
        if tree is not None and not self._drop:
            _refuse_to_lose(agent, tree)
        if recipe and (model is None or (model == recipe.name and not recipe.is_formula)):
            prior = compiled_again(agent, recipe._replace(tree=tree))
            model = None if recipe.is_formula else recipe.name
        elif model is None:
            raise ValueError("the model must be compiled again, so pass --model FILE.py:FUNCTION")
        else:
            prior = compile_prior(model, tree, given, old.structure.context, **_options(agent))
        agent.migrate(prior, drop=self._drop)
        notes.remember(model=model)


def compiled_again(agent: HierTS, recipe: Recipe) -> Posterior:
    """The prior of a preset or a formula, with the options that this agent's was compiled with."""
    if recipe.is_formula:
        return prior_of(recipe, **_options(agent))
    context = learner_of(agent).compiled.structure.context
    return compile_prior(recipe.name, recipe.tree, recipe.settings, context, **_options(agent))


def _options(agent: HierTS) -> dict[str, Any]:
    old = learner_of(agent).compiled
    asked = old.engine.name if old.why.startswith(ASKED) else "auto"
    method = Notes.of(agent).read("habits").get("method", asked)
    options, clock = {"seed": old.options.seed, "draws": old.options.draws}, old.options.clock
    return options | {"method": method, "period": clock and clock.period}


def _refuse_to_lose(agent: HierTS, tree: Hierarchy) -> None:
    kept, counts = set(tree.actions), learner_of(agent).evidence.counts()
    if lost := [x for x, n in zip(agent.actions, counts, strict=True) if n and x not in kept]:
        names = ", ".join(map(repr, lost[:SHOWN])) + ", ..." * (len(lost) > SHOWN)
        raise ValueError(
            f"the new catalogue lacks {count(len(lost), 'item')} with evidence: {names}. Keep "
            "them and --retire them, or pass --drop to discard their evidence."
        )
