"""The steps of ``fit`` and ``update`` between reading the files and saving the agent."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pgm_bandits.agent.hierts import HierTS, learner_of
from pgm_bandits.base.arrays import Ints
from pgm_bandits.base.errors import NeedsModel, RowError
from pgm_bandits.cli import state
from pgm_bandits.cli.events import Applied
from pgm_bandits.cli.files.catalogue import build_tree, describe
from pgm_bandits.cli.files.items import LabelReader
from pgm_bandits.cli.files.log_files import LogFile
from pgm_bandits.cli.files.output import count, say
from pgm_bandits.cli.files.tables import Table
from pgm_bandits.cli.models import compile_prior
from pgm_bandits.cli.options import CatalogueColumns
from pgm_bandits.evidence.checks import Checks
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.modelling.hierarchy import Hierarchy
from pgm_bandits.modelling.labels import Labels
from pgm_bandits.posterior.compiled import Compiled
from pgm_bandits.posterior.dispatch import ASKED
from pgm_bandits.posterior.inference import infer
from pgm_bandits.posterior.posterior import Posterior, inference_of

SHOWN = 5  # items named in one message
FADED = 1e-12  # a row that decay has left less of is not worth revising


def evidence_of(compiled: Compiled, logs: Sequence[LogFile]) -> Evidence:
    """The logs' rows, checked and added up a piece at a time."""
    evidence, by_code = compiled.new_evidence(), _checks_by_code(compiled)
    for log in logs:
        if len(log.columns.context) != (width := compiled.structure.context_dim or 0):
            raise ValueError(f"this model takes {count(width, '--context column')}")
        faults = []
        for positions, rows in log.pieces():
            try:
                evidence.add(by_code.rows(*rows).informative())
            except RowError as error:
                faults.append((positions[[error.row]], error))
        if faults:
            raise _bad_rows(log, faults)
    return evidence


def revise(agent: HierTS, revisions: Sequence[Applied]) -> None:
    """Change the evidence alone, since a refit is to follow anyway."""
    learner = learner_of(agent)
    by_code = _checks_by_code(learner.compiled)
    for log, positions, old, decay in revisions:
        try:
            rows = by_code.rows(*log.rows(positions))
            weight = rows.weight * np.exp(learner.log_decay - decay)
            kept = (weight > FADED * rows.weight) & (rows.trials > 0)
            positions, before = positions[kept], rows._replace(reward=old, weight=weight).take(kept)
            learner.evidence.revise(before, rows.reward[kept])
        except RowError as error:
            raise _bad_rows(log, [(positions[[error.row]], error)]) from None


def _checks_by_code(compiled: Compiled) -> Checks:
    codes = Labels(range(compiled.structure.n_actions))
    return Checks(compiled.structure, codes, compiled.engine.check_rows)


def conditioned(prior: Posterior, logs: Sequence[LogFile]) -> Posterior:
    compiled = inference_of(prior).compiled
    evidence = evidence_of(compiled, logs)
    say(f"Fitting {count(sum(int(log.used.sum()) for log in logs), 'row')} ...")
    return Posterior(infer(compiled, evidence)) if evidence.size else prior


def _bad_rows(log: LogFile, faults: list[tuple[Ints, RowError]]) -> ValueError:
    row, first = faults[0]
    rule = first.problem.partition(", but is")[0]
    alike = sum(error.others + 1 for _, error in faults if error.problem.startswith(rule))
    message = log.remark(row, f"{first.problem}.", alike - 1)
    remedy = "Correct such rows or remove them"
    if "trials" in rule:
        remedy += ", or name with --trials a column that counts every chance, such as impressions"
    return ValueError(f"{message} {remedy}.")


def steer(
    agent: HierTS, play: dict[str, Any], retire: list[str] | None, reinstate: list[str] | None
) -> None:
    """Change how the agent chooses, and among what."""
    for name, value in play.items():
        setattr(agent, name, value)
    if retire or reinstate:
        labels = LabelReader(agent.actions)
        agent.retire(labels.typed(retire) or [])
        agent.reinstate(labels.typed(reinstate) or [])
        say(f"Retired: {len(agent.retired):,} of {count(len(agent.actions), 'item')}.")


def load_to_move(path: Path, model: str | None) -> HierTS:
    """Without the model where possible, since that may have been edited for the new catalogue."""
    try:
        return state.load(path)
    except NeedsModel:
        return state.load(path, model)


def new_tree(agent: HierTS, table: Table, layout: CatalogueColumns) -> Hierarchy:
    tree, _ = build_tree(table, layout, integers=all(isinstance(x, int) for x in agent.actions))
    state.memory(agent)["catalogue"] = layout
    old, new = set(agent.actions), set(tree.actions)
    say(f"{table.path}: {describe(tree)}; {len(new - old):,} new, {len(old - new):,} gone.")
    return tree


def would_move(agent: HierTS, tree: Hierarchy | None, given: dict[str, Any]) -> bool:
    old = learner_of(agent).compiled
    settings = old.recipe.settings if old.recipe else {}
    return tree not in (None, old.hierarchy) or settings | given != settings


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
        context=old.structure.context,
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
            "them and --retire them, or pass --drop to discard their evidence."
        )
