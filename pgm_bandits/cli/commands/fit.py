"""``pgm-bandits fit``."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from pgm_bandits.cli import options as o
from pgm_bandits.cli.output import count, say
from pgm_bandits.logs.columns import Columns, Seen


def fit(
    catalogue: o.CataloguePath,
    logs: o.Logs = None,
    *,
    out: Annotated[Path, Option("--out", "-o", metavar="STATE", help="The file to write.")],
    layout: o.Layout,
    names: o.Names,
    model: o.ModelName = None,
    given: o.Settings,
    formula: Annotated[
        str | None, o.text("A model in lme4's syntax, on the columns of both files.", "'Y ~ ...'")
    ] = None,
    priors: Annotated[
        list[str] | None,
        o.text("A formula's prior, as 'price=Normal(0, 1)', or a fixed sd.", "NAME=X", "--prior"),
    ] = None,
    period: o.Period = None,
    play: o.Play,
    method: o.EngineOption = o.AUTO,
    seed: o.Seed = 0,
    reading: o.Files,
    limits: o.Largest,
    seen: o.SeenRows = Seen.REFUSE,
    force: Annotated[bool, Option("--force", help="Replace an existing state file.")] = False,
) -> None:
    """Learn from a catalogue and logs, and write a state file.

    Without --model, it picks a preset from the rewards, centres it on them and learns its scales.
    If the logs have times, it gives the model a clock. It then checks the fit, as the command
    check does.

    \b
    Examples:
      pgm-bandits fit items.csv log.csv -o shop.npz --levels department,aisle,sku \\
          --action sku --reward clicked
      pgm-bandits fit items.csv daily.parquet -o shop.npz --path category --id sku \\
          --action sku --reward clicks --trials impressions --context store:category
      pgm-bandits fit items.csv -o shop.npz --parent parent_id --model mine.py:model
      pgm-bandits fit items.csv log.csv -o shop.npz --action sku \\
          --formula "click ~ price + (1 | dept/aisle/sku) + (1 | brand) + (1 | country:dept)"
    """
    if formula and (names["context"] or given or not logs or ":" in (model or "")):
        raise typer.BadParameter(
            "--formula needs a log, takes no --context or --set, and as --model only a family"
        )
    if priors and not formula:
        raise typer.BadParameter("--prior is for a --formula; a preset takes --set")
    if model is None and not logs:
        raise typer.BadParameter("give a log to choose the model from, or name one with --model")
    from pgm_bandits.logs.sources import Sources

    # A wrong column name should not wait for the slow imports.
    sources = Sources.open(
        catalogue, layout, logs or [], Columns().overridden(**names), reading, formula
    )

    from pgm_bandits.agent.hierts import learner_of
    from pgm_bandits.logs.checking import check_logs
    from pgm_bandits.logs.priors import Setup
    from pgm_bandits.logs.states import locked
    from pgm_bandits.posterior.questions.check import scope
    from pgm_bandits.posterior.reports.text import brief

    with locked(out):
        if out.exists() and not force:
            raise ValueError(f"{out} exists. Add logs to it with `update`, or pass --force.")
        chosen = dict(each.rpartition("=")[::2] for each in priors or [])
        start = Setup(
            sources, model, given, limits, seen, method.value, seed, period, chosen
        ).start()
        say(f"Fitting {count(sum(int(log.used.sum()) for log in start.logs), 'row')} ...")
        agent = start.agent(seed=seed, **{"horizon": "auto"} | play)
        agent.save(out)
    learner = learner_of(agent)
    say(brief(learner.compiled, learner.evidence, learner.player.learned()))
    if logs and (result := check_logs(agent, start.logs, None)):
        say(scope(result))
        if result.term and start.formula:
            say(f"To mend it, fit with --formula {shlex.quote(f'{start.formula} + {result.term}')}")
    say(f"Wrote {out}. Ask it with best, effects or explain.")
