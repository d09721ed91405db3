"""From a catalogue, a model's options and logs to a compiled prior."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Label
from pgm_bandits.cli.choosing import choose_preset, choose_settings, unused_trials
from pgm_bandits.cli.files.log_files import LogFile, UncheckedRows
from pgm_bandits.cli.files.output import say
from pgm_bandits.cli.models import PRESETS, compile_prior
from pgm_bandits.cli.options import Columns
from pgm_bandits.modelling.contexts import ContextSpec
from pgm_bandits.modelling.hierarchy import Hierarchy
from pgm_bandits.posterior.posterior import Posterior, inference_of

# A model may name columns of its own, so the logs are read only once it has.
ReadLogs = Callable[[Sequence[Label], Columns], list[LogFile]]


class Start(NamedTuple):
    prior: Posterior
    model: str  # as named, or as chosen
    logs: list[LogFile]  # not applied yet
    columns: Columns


def prior_for(
    tree: Hierarchy,
    columns: Columns,
    read: ReadLogs,
    model: str | None,
    settings: dict[str, Any],
    method: str = "auto",
    seed: int = 0,
) -> Start:
    """The prior that ``--model`` and ``--set`` describe. The logs settle the rest."""
    context = ContextSpec(len(columns.context))
    if model is None or model in PRESETS:
        logs = read(tree.actions, columns)
        _warn_of_unused_trials(logs)
        model, settings = _choose_preset(model, settings, logs)
        prior = compile_prior(model, tree, settings, context=context, method=method, seed=seed)
    else:
        prior = compile_prior(model, tree, settings, context=context, method=method, seed=seed)
        columns = columns.for_context(inference_of(prior).compiled.structure.context)
        logs = read(tree.actions, columns)
        _warn_of_unused_trials(logs)
    return Start(prior, model, logs, columns)


def _warn_of_unused_trials(logs: Sequence[LogFile]) -> None:
    if logs and (name := unused_trials(logs[0])):
        say(
            f"warning: {logs[0].path} has a column {name!r}. If its rows are totals, pass --trials "
            f"{shlex.quote(name)}, or items will be ranked by volume and not by rate."
        )


def _choose_preset(
    model: str | None, given: dict[str, Any], logs: Sequence[LogFile]
) -> tuple[str, dict[str, Any]]:
    """Fill in whatever the user left open of the preset and its settings, and say so."""
    if not any(log.used.any() for log in logs):
        if model is None:
            raise ValueError("the log has no rows to choose a model from. Name one with --model.")
        return model, given

    def pieces() -> Iterator[UncheckedRows]:
        return (rows for log in logs for _, rows in log.pieces())

    reason = ""
    if model is None:
        model, why = choose_preset(pieces)
        reason = f", since {why}"
    settings = choose_settings(model, pieces) | given
    shown = (f"{key}={','.join(f'{x:g}' for x in np.ravel(v))}" for key, v in settings.items())
    scales = "" if "scales" in settings else " Its scales are learned."
    say(f"Model: the {model} preset{reason}. Settings: {' '.join(shown)}.{scales}")
    return model, settings
