"""Reading format 2, by turning its contents into those of the present format."""

import math
from dataclasses import astuple

import numpy as np

from pgm_bandits.agent.state import AgentState
from pgm_bandits.agent.storage.archive import Contents
from pgm_bandits.base.arrays import Arrays, nest, unnest
from pgm_bandits.evidence.extent import Extent
from pgm_bandits.evidence.moments import Moments
from pgm_bandits.evidence.row_log import RowLog
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.families.table import OTHER
from pgm_bandits.modelling.contexts import ContextSpec
from pgm_bandits.modelling.recipes import FORMULA
from pgm_bandits.posterior import binding
from pgm_bandits.posterior.compiled import Compiled


def upgraded_header(contents: Contents) -> Contents:
    """As much as can be done without the model. The share of zeros was not kept."""
    header, arrays = contents
    if (preset := header.get("preset")) and preset["name"] == FORMULA:
        preset["settings"]["spare"] = {}
    if "structure" in header:  # which was of a family with no parameters of its own
        header["structure"] |= {"support": ["-inf", "inf"], "order": 0.0}
        arrays |= {"structure/own": np.empty(0), "structure/scales/own_kind": np.empty(0, np.int32)}
    if (header["version"], header["evidence"]) == (2, "rows"):
        arrays |= nest("evidence", _row_log(unnest("evidence", arrays)))
    extent = Extent(trials=header["seen"])
    if (ceiling := header.get("ceiling")) and ceiling["ties"]:
        extent.highest, extent.ties = ceiling["highest"], ceiling["ties"]
    return Contents(
        {"log_decay": 0.0} | header, arrays | {"evidence/extent": np.array(astuple(extent))}
    )


def _row_log(old: Arrays) -> Arrays:
    """Each distinct row was a cell, whose context ended in its reward and its trials."""
    action, keys = old["action"], old["context"]
    evidence = RowLog(action.max(initial=0) + 1, keys.shape[1] - 2, OTHER)
    rows = Rows(action, keys[:, -2], keys[:, :-2], old["table"][:, 0], keys[:, -1])
    evidence.add(rows.informative())
    return evidence.state() | {"size": old["size"]}


def upgraded_evidence(compiled: Compiled, contents: Contents) -> Contents:
    """A model that was not proved linear in its context kept a cell for each value of that."""
    (header, arrays), evidence = contents, compiled.new_evidence()
    if (header["evidence"], evidence.kind) != ("moments", "regression"):
        return contents
    old = Moments(compiled.structure.n_actions, compiled.structure.context.width)
    old.restore(unnest("evidence", arrays))
    evidence.add(old.rows())
    evidence.size, evidence.extent = old.size, old.extent
    kept = {name: array for name, array in arrays.items() if not name.startswith("evidence/")}
    return Contents(header | {"evidence": evidence.kind}, kept | nest("evidence", evidence.state()))


def upgrade(state: AgentState) -> None:
    """Work out what the file did not record, and move to a better engine if there now is one."""
    learner = state.learner
    evidence, rows = learner.evidence, learner.evidence.rows()
    evidence.extent.lowest = Extent.of(rows).lowest
    if learner.log_decay < 0:
        # After one decay a cell's strength is its factor, and after many it nears a half.
        evidence.assume_strength(max(math.exp(learner.log_decay), 0.5))
        learner.is_stale |= learner.compiled.structure.scales is not None
    old = learner.compiled
    has_fallen = old.engine.name == "nuts" and not old.why.startswith(binding.ASKED)
    if has_fallen or binding.is_outgrown(old):
        new = binding.with_best_engine(old)
        if new.engine.name != old.engine.name:
            learner.move(new, evidence, new.engine.fit(evidence).player())
    if (recipe := learner.compiled.recipe) and recipe.is_formula and evidence.levels.names:
        from pgm_bandits.formulas.settings import with_spares

        # The level that missing and unseen values shared keeps its rows, as that of missing ones.
        spare = with_spares(recipe).settings["spare"]
        learner.make_room(ContextSpec.from_json(evidence.levels.as_json(), spare))
