"""``explain``, ``evaluate`` and ``simulate``: questions about a model or a policy."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import pgm_bandits as pb
from pgm_bandits.cli import options as o
from pgm_bandits.cli.items import LabelReader
from pgm_bandits.cli.output import Format, count, say, write_rows

if TYPE_CHECKING:
    from pgm_bandits.cli.log_files import LogFile


def explain(
    source: o.Source = None,
    *,
    model: o.Model = None,
    settings: o.Settings = None,
    levels: o.Levels = None,
    path: o.PathColumn = None,
    parent: o.ParentColumn = None,
    id_column: o.IdColumn = None,
    actions: o.Actions = None,
    context_dim: o.ContextDim = None,
    method: o.Engine = o.Method.AUTO,
    encoding: o.Encoding = None,
) -> None:
    """Say what the compiler found, and which engine runs and why.

    \b
    Examples:
      pgm-bandits explain shop.npz
      pgm-bandits explain items.csv --levels category,item --model clicks
      pgm-bandits explain --model mine.py:model --actions 100
    """
    layout = o.layout(levels, path, parent, id_column)
    subject = _subject(source, model, settings, layout, actions, context_dim, method, encoding)
    print(subject.explain())


def simulate(
    source: o.Source = None,
    *,
    rounds: Annotated[int, Option(min=1, metavar="N", help="Decisions in each run.")] = 1000,
    runs: Annotated[int, Option(min=2, metavar="N", help="Runs to average over.")] = 20,
    delay: Annotated[int, Option(min=0, metavar="N", help="Decisions before a reward comes.")] = 0,
    baselines: Annotated[bool, Option(help="Also play FlatTS and TS, given a tree.")] = True,
    model: o.Model = None,
    settings: o.Settings = None,
    levels: o.Levels = None,
    path: o.PathColumn = None,
    parent: o.ParentColumn = None,
    id_column: o.IdColumn = None,
    actions: o.Actions = None,
    context_dim: o.ContextDim = None,
    method: o.Engine = o.Method.AUTO,
    encoding: o.Encoding = None,
    seed: o.Seed = 0,
    form: o.Output = Format.TABLE,
) -> None:
    """Measure regret against truths drawn from a model or a state.

    excess is an agent's regret less that of HierTS, and each _se is a standard error.

    \b
    Examples:
      pgm-bandits simulate shop.npz --rounds 5000
      pgm-bandits simulate items.csv --levels category,item --model clicks --set scales=0.5
    """
    layout = o.layout(levels, path, parent, id_column)
    subject = _subject(source, model, settings, layout, actions, context_dim, method, encoding)
    start = subject.posterior if isinstance(subject, pb.HierTS) else subject
    agents: list[Any] = [pb.HierTS]
    if baselines and start.method not in ("nuts", "svi"):
        agents += [pb.FlatTS, pb.TS]
    result = pb.simulate(start, rounds=rounds, runs=runs, seed=seed, agents=agents, delay=delay)
    table = result.summary()
    write_rows(["agent", *table.columns], table.itertuples(), form)


def _subject(
    source: Path | None,
    model: str | None,
    settings: list[str] | None,
    layout: o.Layout | None,
    actions: int | None,
    context_dim: int | None,
    method: o.Method,
    encoding: str | None,
) -> "pb.HierTS | pb.Posterior":
    """A saved agent, or else a newly compiled prior."""
    from pgm_bandits.cli import models, state

    if source is not None and state.is_state(source):
        if settings or layout or actions or context_dim or encoding or method is not o.Method.AUTO:
            raise typer.BadParameter(f"{source} is a state file, so its model is already settled")
        return state.load(source, model)
    if model is None:
        raise typer.BadParameter("give a state file, or name a model with --model")
    if source is not None and actions is not None:
        raise typer.BadParameter("give a catalogue or --actions, not both")
    tree = None
    if source is not None:
        from pgm_bandits.cli.catalogue import read_catalogue

        tree, _ = read_catalogue(source, layout, encoding)
    given = o.settings(settings)
    return models.compile_prior(
        model, tree or actions, given, context_dim=context_dim, method=method.value
    )


def evaluate(
    state_file: o.State,
    log: Annotated[
        Path, Argument(metavar="LOG", help="A log with a row per decision, not yet applied.")
    ],
    *,
    propensity: Annotated[
        str, Option(metavar="COLUMN", help="The log's column of each item's chance when logged.")
    ] = "propensity",
    action: o.Action = None,
    reward: o.Reward = None,
    context: o.ContextColumns = None,
    exclude: o.Exclude = None,
    learn: Annotated[bool, Option("--learn", help="Let the replayed agent learn.")] = False,
    level: Annotated[float, Option(metavar="P", help="The intervals' coverage.")] = 0.95,
    draws: Annotated[int, Option(min=1, metavar="N", help="Thompson draws per row.")] = 100,
    model: o.SavedModel = None,
    encoding: o.Encoding = None,
    decimal: o.DecimalMark = None,
    skip_unknown: o.SkipUnknown = False,
    seed: o.Seed = 0,
    form: o.Output = Format.TABLE,
) -> None:
    """Estimate a state's mean reward from another policy's log.

    It gives the log's own mean, then IPS, self-normalised IPS, doubly robust and replay estimates,
    each with an interval and the effective number of rows (ess).

    \b
    Examples:
      pgm-bandits evaluate shop.npz last-week.csv
      pgm-bandits evaluate shop.npz last-week.csv --propensity score --format json
    """
    from pgm_bandits.cli import state
    from pgm_bandits.cli.log_files import Columns, LogReader

    agent = state.load(state_file, model)
    memory = state.memory(agent)
    usual = Columns(**memory.get("columns", {}))
    names = None if context is None else o.names(context)
    columns = usual.overridden(action=action, reward=reward, context=names, trials="", weight="")
    file = LogReader(agent.actions, columns, encoding, decimal, skip_unknown).read(
        log, [propensity]
    )
    _require_single_decisions(file, [usual.trials, usual.weight])
    if earlier := file.seen_in(memory.get("logs", [])):
        say(
            f"warning: {state_file} has learned from {count(earlier['rows'], 'row')} of this log, "
            "so the estimates flatter it. Evaluate on a log before applying it."
        )
    rows = file.arguments()
    with file.naming_lines():
        result = pb.evaluate(
            agent,
            rows["action"],
            rows["reward"],
            file.values(propensity),
            rows["context"],
            exclude=LabelReader(agent.actions).typed(exclude),
            learn=learn,
            level=level,
            draws=draws,
            seed=seed,
        )
    table = result.to_frame()
    write_rows(["estimate", *table.columns], table.itertuples(), form)


def _require_single_decisions(file: "LogFile", names: list[str | None]) -> None:
    from pgm_bandits.cli.numbers import read_numbers

    for name in filter(None, names):
        if (
            file.table.has(name)
            and (rows := (read_numbers(file.table, [name]) != 1).nonzero()[0]).size
        ):
            problem = f"{name} is not 1, and an offline estimate needs a row per decision."
            raise file.table.error(rows[0], problem, rows[1:])
