"""From logs to an agent's evidence, and the check of a model against them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pgm_bandits.agent.hierts import HierTS, learner_of
from pgm_bandits.agent.storage.archive import FilePath
from pgm_bandits.base.arrays import Ints
from pgm_bandits.base.errors import RowError
from pgm_bandits.base.remarks import count
from pgm_bandits.evidence.checks import Checks
from pgm_bandits.evidence.numbers import share
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.regression import Regression
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.logs import ranges, served, settings
from pgm_bandits.logs.columns import EXPORT, Columns, Reading, Seen
from pgm_bandits.logs.fingerprints import Applied
from pgm_bandits.logs.ledger import Changes, Ledger
from pgm_bandits.logs.reading import Log, LogReader
from pgm_bandits.logs.sources import open_log
from pgm_bandits.logs.states import Notes
from pgm_bandits.modelling.labels import Labels
from pgm_bandits.posterior import frames
from pgm_bandits.posterior.compiled import Compiled
from pgm_bandits.tables.opening import TableFile
from pgm_bandits.tables.table import holds

if TYPE_CHECKING:
    from pgm_bandits.logs.moving import Move

FADED = 1e-12  # a row that decay has left less of is not worth revising


def apply_logs(
    agent: HierTS, paths: Iterable[FilePath], *, decay: float | None = None, seen: str = "refuse",
    skip_unknown: bool = False, **names: Any,
) -> int:  # fmt: skip
    """Learn from log files as ``pgm-bandits update`` does, so that each row counts once.

    On an error nothing changes.

    Parameters
    ----------
    agent
        It remembers what it has applied, and saves that with itself.
    paths
        Files in any format that the command line reads.
    decay, seen, skip_unknown
        As the command's options.
    **names
        The columns ``action``, ``reward``, ``context``, ``weight``, ``trials``, ``event`` and
        ``time``, where they are not those that the agent remembers.

    Returns
    -------
    int
        The number of rows that were new or revised.
    """
    if isinstance(paths, str | Path):
        raise ValueError(f"paths takes a list of files, such as [{str(paths)!r}]")
    columns = Notes.of(agent).columns().overridden(**names)
    files = [open_log(Path(path), columns) for path in paths]
    changes = update(agent, files, columns, Reading(skip_unknown=skip_unknown), Seen(seen), decay)
    return changes.n_rows + changes.n_revised


def update(
    agent: HierTS, files: Sequence[TableFile], columns: Columns, reading: Reading, seen: Seen,
    decay: float | None, move: "Move | None" = None,
) -> Changes:  # fmt: skip
    """Move, decay and learn, in that order. A job that is run again does not decay twice."""
    learner, notes, factor = learner_of(agent), Notes.of(agent), share("decay", decay or 0)
    reader = reader_for(agent, columns, reading, move and move.tree)
    logs = [reader.read(file) for file in files]
    with learner.lock:
        ranges.check_logs(logs, ranges.limits_of(agent) if logs else {})
        ledger = Ledger(notes)
        changes = ledger.sift(logs, seen)
        is_again = bool(logs) and not changes.has_new_log
        if move and (move.is_needed or not is_again):
            move.apply()
        elif is_again and not changes:
            return changes
        recipe = learner.compiled.recipe
        if recipe and not learner.compiled.checks.takes_trials and not recipe.settings.get("noise"):
            settings.refuse_means(
                changes.logs, not learner.evidence.size, not notes.columns().weight
            )
        evidence = evidence_of(learner.compiled, changes.logs)
        if changes.revisions:
            learner.evidence = _revised(agent, changes.revisions)
        # Decaying, even by 1, also makes the agent refit in full rather than on its usual cadence.
        agent.decay(1.0 if decay is None or is_again else factor)
        learner.merge(evidence)
        ledger.save(learner.log_decay)
        if files:  # an --event that is forgotten would let the next repeat count
            usual = notes.read("habits").get("columns", vars(columns))
            usual |= {"event": columns.event or usual.get("event")}
            notes.remember(columns=usual | {"dates": order_of_dates(logs) or usual.get("dates")})
    return changes


def reader_for(agent: HierTS, columns: Columns, reading: Reading, tree: Any = None) -> LogReader:
    """Of the agent's actions, or a new ``tree``'s. Rows without times go in its latest period."""
    learner = learner_of(agent)
    if (clock := learner.compiled.structure.clock) is None and columns.time:
        raise ValueError("--time was given, but this state has no clock. Fit it with --period.")
    return LogReader((tree or agent).actions, columns, reading, clock, learner.evidence.when(None))


def order_of_dates(logs: Sequence[Log]) -> str | None:
    """As `Columns.dates`, if one of the logs has shown it. The next may hold too few to tell."""
    orders = [log.timing.day_first for log in logs if log.timing and log.timing.is_dated]
    return next(("dmy" if first else "mdy" for first in orders if first is not None), None)


def has_served(agent: HierTS, log: Log) -> bool:
    """Whether the agent has followed a journal, and this log is a journal's export."""
    return bool(served.journals_of(learner_of(agent).attachments)) and holds(log.file.names, EXPORT)


def evidence_of(compiled: Compiled, logs: Sequence[Log]) -> Evidence:
    """The rows in use, checked and added up a piece at a time."""
    evidence, checks = compiled.new_evidence(), _by_code(compiled)
    for log in logs:
        if len(log.columns.context) != (width := compiled.structure.context.width):
            raise ValueError(f"this model takes {count(width, '--context column')}")
        with log.naming_lines():
            try:
                frames.add_rows(evidence, checks, log.pieces())
            except RowError as error:
                row = log.amounts(np.flatnonzero(log.used)[[error.row]])
                error.problem += ". Correct such rows or remove them"
                if checks.takes_trials and row["reward"] > row.get("trials", 1):
                    error.problem += ", or name with --trials a column that counts every chance"
                raise
    return evidence


def rows_of(compiled: Compiled, logs: Sequence[Log], chosen: Sequence[Ints | None]) -> Rows:
    """Some rows of each log, or None for all that are in use, as the model reads them."""
    checks, parts = _by_code(compiled), []
    for log, positions in zip(logs, chosen, strict=True):
        with log.naming_lines(positions):
            parts.append(checks.rows(*log.rows(positions)))
    return Rows._make(map(np.concatenate, zip(*parts, strict=True)))


def _by_code(compiled: Compiled) -> Checks:
    codes = Labels(range(compiled.structure.n_actions))
    return Checks(compiled.structure, codes, compiled.engine.check_rows)


def _revised(agent: HierTS, revisions: Sequence[Applied]) -> Evidence:
    """A copy of the evidence with these rows as they are now, at the weight that decay has left."""
    learner = learner_of(agent)
    evidence = learner.evidence.copy()
    for log, positions, amounts, decay in revisions:
        new, left = rows_of(learner.compiled, [log], [positions]), np.exp(learner.log_decay - decay)
        old, new = (x._replace(weight=left * x.weight) for x in (new._replace(**amounts), new))
        if left <= FADED:
            continue
        is_recounted = old.trials != new.trials
        # A total with other trials is taken out and put in again. Its events go first, exactly.
        reward = np.where(is_recounted, 0.0, new.reward)
        was_held = (old.weight > 0) & (old.trials > 0)
        with log.naming_lines(positions[was_held]):
            evidence.revise(old.take(was_held), reward[was_held])
        more = new._replace(weight=new.weight - old.weight * ~is_recounted)
        less = old._replace(reward=reward, weight=-old.weight * is_recounted)
        if isinstance(evidence, Regression) and (more.weight < 0).any():
            problem = "its weight has fallen, which this model cannot take back. Fit again."
            raise ValueError(log.remark(positions[more.weight < 0], problem))
        for change in (more, less):
            change = change.take((change.weight != 0) & (change.trials > 0))
            evidence.add(change, np.full(change.size, left))
        evidence.extent.trials -= old.trials[is_recounted].sum()
    return evidence
