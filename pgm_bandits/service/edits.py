"""Changes of the catalogue that come through the journal: adding, retiring and reinstating."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import pandas as pd

from pgm_bandits.agent.hierts import HierTS, learner_of
from pgm_bandits.base.arrays import Label
from pgm_bandits.evidence.numbers import is_scalar
from pgm_bandits.modelling.hierarchy import Hierarchy, with_levels
from pgm_bandits.modelling.outline import as_label
from pgm_bandits.modelling.recipes import Recipe
from pgm_bandits.posterior.posterior import Posterior
from pgm_bandits.service.categories import Categories
from pgm_bandits.service.vocabulary import Vocabulary

Item = Sequence[Label] | Mapping[str, Any] | str  # a path, or a formula's columns by name


class Edit(NamedTuple):
    """As the journal keeps it. Its parts apply in this order."""

    add: list[tuple[Label, Item]]
    retire: list[Label]
    reinstate: list[Label]


def checked(words: Vocabulary, add: Any, retire: Any, reinstate: Any) -> Edit:
    """The edit that was asked for, once it is seen that the model can take it."""
    for name, given in ("add", add), ("retire", retire), ("reinstate", reinstate):
        if is_scalar(given) or isinstance(given, Mapping):
            raise ValueError(f"{name}: give a list, such as [{given!r}]")
    added = {}
    if len(add):
        catalogue = Catalogue(words.agent, words.categories)
        added = dict(map(catalogue.named, add))
        if len(added) < len(add):
            raise ValueError("add: give each item once")
        if new := [item for label, item in added.items() if words.label(label) is None]:
            catalogue.prior_with(new)
    coming = words.coming | {*map(str, added)}

    def known(name: str, given: Any) -> Label:
        if (label := words.label(given)) is None and str(given) not in coming:
            raise ValueError(f"{name}: unknown action {given!r}")
        return given if label is None else label

    retire, reinstate = (
        [known("retire", x) for x in retire],
        [known("reinstate", x) for x in reinstate],
    )
    if both := {*retire} & {*reinstate}:
        raise ValueError(f"retire: {both.pop()!r} is also to be reinstated; choose one")
    return Edit([*added.items()], retire, reinstate)


class Catalogue:
    """An agent's items, and the same model for more of them."""

    def __init__(self, agent: HierTS, categories: Categories) -> None:
        compiled = learner_of(agent).compiled
        if compiled.recipe is None:
            raise ValueError(
                "add: this model's own code knows its items, so serve a state that has the new ones"
            )
        self._agent, self._recipe, self._categories = agent, compiled.recipe, categories
        self._tree, self._labels = compiled.recipe.tree, compiled.labels

    def named(self, item: Item) -> tuple[Label, Any]:
        """A new item's label, and its path or columns. Raises if the model cannot take it."""
        if isinstance(item, str):
            item = [part.strip() for part in item.split(">")]
        if is_scalar(item) or not len(item):
            raise ValueError(f'add: give a path such as ["audio", "hp-3"], not {item!r}')
        if not isinstance(item, Mapping):
            *names, last = (as_label(name, "add") for name in item)
            item = (*self._categories.nearest(names), last)
        if self._recipe.is_formula:
            row = self._row(item)
            if (code := self._labels.find(label := row[self._recipe.settings["action"]])) >= 0:
                own = {name: values[code] for name, values in self._columns.items()}
                if any(x != row[name] and str(x) != str(row[name]) for name, x in own.items()):
                    raise ValueError(
                        f"add: {label!r} has {own}; to change it, update the catalogue"
                    )
            return label, row
        if isinstance(item, Mapping):
            raise ValueError('add: this model takes only a path, such as ["audio", "hp-3"]')
        path = tuple(item)
        if self._categories.node(path) is not None:
            raise ValueError(f"add: {[*item]} is a category")
        join = self._join()
        label = path[-1] if join is None else join.join(map(str, path))
        if (code := self._labels.find(label)) >= 0:
            if (own := self._tree.nodes[self._tree.leaves[code]])[:-1] != path[:-1]:
                raise ValueError(f"add: {label!r} is at {[*own]}; to move it, update the catalogue")
            return self._labels.values[code], own
        return label, path

    def _row(self, item: Any) -> dict[str, Any]:
        from pgm_bandits.formulas.syntax import parse

        settings = self._recipe.settings
        names = [*settings["items"], settings["action"]]
        if not isinstance(item, Mapping):  # a path will do where the columns are its levels
            chains = (group.by for group in parse(settings["formula"]).groups)
            chain = next((x for x in chains if {*x} == {*names} and len(x) == len(item)), ())
            item = dict(zip(chain, item, strict=False))
        if item.keys() != {*names}:
            raise ValueError(f"add: this formula needs each item as an object with {names}")
        as_label(item[settings["action"]], "add")
        return dict(item)

    def _join(self) -> str | None:
        """The text between the parts of a label, where a label is a whole path."""
        path = self._tree.nodes[int(self._tree.leaves.max())]  # the deepest
        label = self._tree.actions[int(self._tree.leaves.argmax())]
        if label == path[-1] or len(path) < 2:
            return None
        parts = [*map(str, path)]
        width = (len(str(label)) - sum(map(len, parts))) // (len(parts) - 1)
        return str(label)[len(parts[0]) :][:width]

    def prior_with(self, items: Collection[Any]) -> Posterior:
        """The model, compiled for these too, as `named` gives them."""
        from pgm_bandits.logs.moving import compiled_again

        if self._recipe.is_formula:
            return compiled_again(self._agent, self._with_rows(items))
        old, nodes = self._tree, [*self._tree.nodes]
        paths = [*(nodes[leaf] for leaf in old.leaves.tolist()), *items]
        if nodes[0]:  # only edges can name the root
            tree = Hierarchy.from_edges(dict.fromkeys(x for path in paths for x in pairwise(path)))
        else:
            tree = Hierarchy.from_paths(paths, join=self._join())
        if len(tree.actions) != len(paths):
            raise ValueError("add: an item cannot be the category of another")
        return compiled_again(
            self._agent, self._recipe._replace(tree=with_levels(tree, old.levels))
        )

    @cached_property
    def _columns(self) -> dict[str, list[Any]]:
        """A formula's catalogue."""
        settings = self._recipe.settings
        columns = {settings["action"]: [*self._labels.values]}
        for name, values in settings["items"].items():
            levels = settings["levels"].get(name)
            columns[name] = [levels[code] for code in values] if levels else values
            if name in settings["flags"]:
                columns[name] = [*map(bool, values)]
        return columns

    def _with_rows(self, rows: Collection[Mapping[str, Any]]) -> Recipe:
        from pgm_bandits.formulas.settings import with_items

        columns = {x: [*old, *(row[x] for row in rows)] for x, old in self._columns.items()}
        return with_items(self._recipe, pd.DataFrame(columns, dtype=object))
