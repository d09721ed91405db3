"""The steps of ``fit`` and ``update`` between reading the files and saving the agent."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pgm_bandits.agent.hierts import HierTS, learner_of
from pgm_bandits.base.arrays import Ints
from pgm_bandits.base.errors import RowError
from pgm_bandits.cli.events import Applied
from pgm_bandits.cli.files.items import LabelReader
from pgm_bandits.cli.files.log_files import LogFile
from pgm_bandits.cli.files.output import count, say
from pgm_bandits.evidence.checks import Checks
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.modelling.labels import Labels
from pgm_bandits.posterior.compiled import Compiled
from pgm_bandits.posterior.inference import infer
from pgm_bandits.posterior.posterior import Posterior, inference_of

FADED = 1e-12  # a row that decay has left less of is not worth revising


def evidence_of(compiled: Compiled, logs: Sequence[LogFile]) -> Evidence:
    """The logs' rows, checked and added up a piece at a time."""
    evidence, by_code = compiled.new_evidence(), checks_by_code(compiled)
    for log in logs:
        if len(log.columns.context) != (width := compiled.structure.context_dim or 0):
            raise ValueError(f"this model takes {count(width, '--context column')}")
        faults = []
        for positions, rows in log.pieces():
            try:
                evidence.levels, checked = by_code.to_learn(*rows, evidence.levels)
                evidence.add(checked.informative())
            except RowError as error:
                faults.append((positions[[error.row]], error))
        if faults:
            raise _bad_rows(log, faults)
    return evidence


def revise(agent: HierTS, revisions: Sequence[Applied]) -> None:
    """Change the evidence alone, since a refit is to follow anyway."""
    learner = learner_of(agent)
    by_code = checks_by_code(learner.compiled)
    for log, positions, old, decay in revisions:
        try:
            rows = by_code.rows(*log.rows(positions))
            weight = rows.weight * np.exp(learner.log_decay - decay)
            kept = (weight > FADED * rows.weight) & (rows.trials > 0)
            positions, before = positions[kept], rows._replace(reward=old, weight=weight).take(kept)
            learner.evidence.revise(before, rows.reward[kept])
        except RowError as error:
            raise _bad_rows(log, [(positions[[error.row]], error)]) from None


def checks_by_code(compiled: Compiled) -> Checks:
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
