"""What ``explain`` and ``simulate`` look at: a saved agent, or a model and its catalogue."""

from pathlib import Path

import typer

import pgm_bandits as pb
from pgm_bandits.cli import options as o


def load_subject(
    source: Path | None,
    model: str | None,
    settings: list[str] | None,
    layout: o.CatalogueColumns | None,
    actions: int | None,
    context_dim: int | None,
    method: o.EngineName,
    encoding: str | None,
) -> "pb.HierTS | pb.Posterior":
    """A saved agent, or else a newly compiled prior."""
    from pgm_bandits.cli import models, state
    from pgm_bandits.modelling.contexts import ContextSpec

    if source is not None and state.is_state(source):
        if settings or layout or actions or context_dim or encoding or method is not o.AUTO:
            raise typer.BadParameter(f"{source} is a state file, so its model is already settled")
        return state.load(source, model)
    if model is None:
        raise typer.BadParameter("give a state file, or name a model with --model")
    if source is not None and actions is not None:
        raise typer.BadParameter("give a catalogue or --actions, not both")
    tree = None
    if source is not None:
        from pgm_bandits.cli.files.catalogue import read_catalogue

        tree, _ = read_catalogue(source, layout, encoding)
    given = o.settings(settings)
    return models.compile_prior(
        model, tree or actions, given, context=ContextSpec(context_dim or 0), method=method.value
    )
