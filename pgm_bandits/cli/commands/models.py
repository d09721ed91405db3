"""The commands that take a state, or a model and its catalogue: ``explain`` and ``simulate``."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from typer import Argument, Option

import pgm_bandits as pb
from pgm_bandits.cli import asking
from pgm_bandits.cli import options as o
from pgm_bandits.cli.groups import Group
from pgm_bandits.cli.output import Format, write_rows

Source = Annotated[
    Path | None,
    Argument(metavar="SOURCE", help="A state, or a catalogue for --model.", show_default=False),
]


class Model(NamedTuple):
    """The options that describe a model, where there is no state."""

    model: o.ModelName = None
    actions: Annotated[int | None, o.whole("The actions, in place of a catalogue.")] = None
    context_dim: Annotated[int | None, o.whole("The length of a context.")] = None
    method: o.EngineOption = o.AUTO
    encoding: Annotated[str | None, o.text("The catalogue's encoding.", "NAME")] = None

    def load(self, source: Path | None, given: dict[str, Any], layout: o.Layout) -> Any:
        """A saved agent, or else a newly compiled prior."""
        from pgm_bandits.logs.models import compile_prior
        from pgm_bandits.logs.states import is_state
        from pgm_bandits.modelling.contexts import ContextSpec

        if source is not None and is_state(source):
            if given or layout or self != Model(self.model):
                raise typer.BadParameter(f"{source} is a state file, so its model is settled")
            return asking.load(source, self.model)
        if self.model is None:
            raise typer.BadParameter("give a state file, or name a model with --model")
        if source is not None and self.actions is not None:
            raise typer.BadParameter("give a catalogue or --actions, not both")
        from pgm_bandits.logs.sources import open_catalogue

        actions = open_catalogue(source, layout, self.encoding).tree if source else self.actions
        context = ContextSpec(self.context_dim or 0)
        return compile_prior(self.model, actions, given, context, method=self.method.value)


def explain(
    source: Source = None,
    *,
    subject: Annotated[Model, Group(Model)],
    given: o.Settings,
    layout: o.Layout,
) -> None:
    """Say what the compiler found, and which engine runs and why.

    \b
    Examples:
      pgm-bandits explain shop.npz
      pgm-bandits explain items.csv --levels category,item --model clicks
      pgm-bandits explain --model mine.py:model --actions 100
    """
    print(subject.load(source, given, layout).explain())


def simulate(
    source: Source = None,
    *,
    rounds: Annotated[int, o.whole("Decisions in each run.")] = 1000,
    runs: Annotated[int, o.whole("Runs to average over.", 2)] = 20,
    delay: Annotated[int, o.whole("Decisions before a reward comes.", 0)] = 0,
    per_period: Annotated[
        int | None, o.whole("With a clock, decisions in a period. By default, as in the logs.")
    ] = None,
    baselines: Annotated[bool, Option(help="Also play FlatTS and TS, given a tree.")] = True,
    play: Annotated[dict[str, Any], Group(o.play, "horizon")],
    subject: Annotated[Model, Group(Model)],
    given: o.Settings,
    layout: o.Layout,
    seed: o.Seed = 0,
    form: o.Output = Format.TABLE,
) -> None:
    """Measure regret against truths drawn from a model or a state.

    excess is an agent's regret less that of HierTS, final_regret is what its last recommendation
    loses in one round, and each _se is a standard error. --horizon adds an agent that is told it.

    \b
    Examples:
      pgm-bandits simulate shop.npz --rounds 5000 --horizon 5000
      pgm-bandits simulate items.csv --levels category,item --model clicks
    """
    from pgm_bandits.posterior.posterior import inference_of

    found = subject.load(source, given, layout)
    start = found.posterior if isinstance(found, pb.HierTS) else found
    agents: list[Any] = [pb.HierTS]
    if play.get("horizon"):
        agents += [partial(pb.HierTS, **play)]
    if baselines and not inference_of(start).compiled.engine.runs_model:
        agents += [pb.FlatTS, pb.TS]
    result = pb.simulate(
        start,
        rounds=rounds,
        runs=runs,
        seed=seed,
        agents=agents,
        delay=delay,
        per_period=per_period,
    )
    table = result.summary()
    write_rows(["agent", *table.columns], table.itertuples(), form)
