"""``pgm-bandits simulate``."""

from functools import partial
from typing import Annotated, Any

from typer import Option

import pgm_bandits as pb
from pgm_bandits.cli import options as o
from pgm_bandits.cli.files.output import Format, write_rows
from pgm_bandits.cli.subject import load_subject


def simulate(
    source: o.SourcePath = None,
    *,
    rounds: Annotated[int, Option(min=1, metavar="N", help="Decisions in each run.")] = 1000,
    runs: Annotated[int, Option(min=2, metavar="N", help="Runs to average over.")] = 20,
    delay: Annotated[int, Option(min=0, metavar="N", help="Decisions before a reward comes.")] = 0,
    baselines: Annotated[bool, Option(help="Also play FlatTS and TS, given a tree.")] = True,
    horizon: Annotated[
        int | None, Option(min=1, metavar="N", help="Also play an agent that is told this horizon.")
    ] = None,
    model: o.ModelName = None,
    settings: o.PresetSettings = None,
    levels: o.LevelColumns = None,
    path: o.PathColumn = None,
    parent: o.ParentColumn = None,
    id_column: o.IdColumn = None,
    join: o.Join = None,
    actions: o.ActionCount = None,
    context_dim: o.ContextDim = None,
    method: o.EngineOption = o.AUTO,
    encoding: o.Encoding = None,
    seed: o.Seed = 0,
    form: o.Output = Format.TABLE,
) -> None:
    """Measure regret against truths drawn from a model or a state.

    excess is an agent's regret less that of HierTS, final_regret is what its last recommendation
    loses in one round, and each _se is a standard error.

    \b
    Examples:
      pgm-bandits simulate shop.npz --rounds 5000 --horizon 5000
      pgm-bandits simulate items.csv --levels category,item --model clicks
    """
    from pgm_bandits.posterior.posterior import inference_of

    layout = o.layout(levels, path, parent, id_column, join)
    subject = load_subject(source, model, settings, layout, actions, context_dim, method, encoding)
    start = subject.posterior if isinstance(subject, pb.HierTS) else subject
    agents: list[Any] = [pb.HierTS]
    if horizon:
        agents += [partial(pb.HierTS, horizon=horizon)]
    if baselines and not inference_of(start).compiled.engine.runs_model:
        agents += [pb.FlatTS, pb.TS]
    result = pb.simulate(start, rounds=rounds, runs=runs, seed=seed, agents=agents, delay=delay)
    table = result.summary()
    write_rows(["agent", *table.columns], table.itertuples(), form)
