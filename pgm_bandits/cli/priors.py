"""From a catalogue, a model's options and logs to a compiled prior."""

import math
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from pgm_bandits.base.arrays import Label
from pgm_bandits.cli.choosing import RowPieces, choose_preset, choose_settings, unused_trials
from pgm_bandits.cli.files.log_files import LogFile, UncheckedRows
from pgm_bandits.cli.files.numbers import holds_numbers
from pgm_bandits.cli.files.output import say
from pgm_bandits.cli.models import compile_prior
from pgm_bandits.cli.options import PRESETS, Columns, Decimal
from pgm_bandits.modelling.contexts import ContextSpec
from pgm_bandits.modelling.hierarchy import Hierarchy
from pgm_bandits.posterior.posterior import Posterior, inference_of

if TYPE_CHECKING:
    from pgm_bandits.cli.formula import Items

# A model may name columns of its own, so the logs are read only once it has.
ReadLogs = Callable[[Sequence[Label], Columns], list[LogFile]]


class Start(NamedTuple):
    """A prior, with the logs that it was set up from."""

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


def formula_prior_for(
    items: "Items",
    columns: Columns,
    read: ReadLogs,
    formula: str,
    family: str | None,
    method: str = "auto",
    seed: int = 0,
    decimal: Decimal | None = None,
) -> Start:
    """The prior of ``--formula``. ``columns`` come from `with_reward` and `with_context`."""
    from pgm_bandits.formulas.settings import read as read_recipe
    from pgm_bandits.formulas.syntax import parse
    from pgm_bandits.posterior.formula import prior_of

    parsed, key = parse(formula), items.key(formula, columns.action)
    own = [name for name in parsed.columns if name not in (key, *columns.context)]
    is_number = {
        x: x not in parsed.categories and holds_numbers(items.table.column(x)) for x in own
    }
    catalogue = items.frame(key, is_number, decimal and decimal.mark)
    logs = read(list(dict.fromkeys(items.labels)), columns)
    _warn_of_unused_trials(logs)

    def pieces() -> Iterator[UncheckedRows]:
        return (rows._replace(context=None) for log in logs for _, rows in log.pieces())

    family = family or parsed.family
    if family is None:
        family, why = _family_of(logs, pieces)
        say(f"Rewards: {family}{why}.")
    data = {x: np.concatenate([log.numbers(x) for log in logs]) for x in columns.numeric()}
    for name in columns.categories or []:
        texts = np.concatenate([log.text(name) for log in logs])
        data[name] = pd.Categorical(np.where(texts == "", None, texts))  # type: ignore[call-overload]
    recipe = read_recipe(formula, pd.DataFrame(data), key, catalogue, family)
    if rate := choose_settings(family, pieces).get("base_rate"):  # which allows for --trials
        recipe.settings["centre"] = math.log(rate / (1 - rate) if family == "clicks" else rate)
    return Start(prior_of(recipe, method=method, seed=seed), formula, logs, columns)


def _family_of(logs: Sequence[LogFile], pieces: RowPieces) -> tuple[str, str]:
    if not any(log.used.any() for log in logs):
        raise ValueError("the log has no rows to choose a model from. Name one with --model.")
    family, why = choose_preset(pieces)
    return family, f", since {why}"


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
    if model is not None and not any(log.used.any() for log in logs):
        return model, given

    def pieces() -> Iterator[UncheckedRows]:
        return (rows for log in logs for _, rows in log.pieces())

    reason = ""
    if model is None:
        model, reason = _family_of(logs, pieces)
    settings = choose_settings(model, pieces) | given
    shown = (f"{key}={','.join(f'{x:g}' for x in np.ravel(v))}" for key, v in settings.items())
    scales = "" if "scales" in settings else " Its scales are learned."
    say(f"Model: the {model} preset{reason}. Settings: {' '.join(shown)}.{scales}")
    return model, settings
