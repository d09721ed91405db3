"""From a catalogue, logs and a model's options to a compiled prior."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pgm_bandits.agent.hierts import HierTS, learner_of
from pgm_bandits.base.errors import NotExactError, RowError
from pgm_bandits.base.names import term_name
from pgm_bandits.base.remarks import caution, say
from pgm_bandits.evidence.choosing import Pieces, choose_family, wider_family
from pgm_bandits.families.table import is_title
from pgm_bandits.formulas.settings import read as read_recipe
from pgm_bandits.formulas.syntax import parse
from pgm_bandits.logs import ranges, served, settings
from pgm_bandits.logs.columns import EXPORT, PRESETS, Columns, Reading, Seen, split
from pgm_bandits.logs.learning import evidence_of, order_of_dates
from pgm_bandits.logs.ledger import Ledger
from pgm_bandits.logs.models import compile_prior
from pgm_bandits.logs.reading import Log, LogReader, LogRows
from pgm_bandits.logs.sources import Sources
from pgm_bandits.logs.states import Notes
from pgm_bandits.modelling.clock import UNDATED, Clock, Period
from pgm_bandits.modelling.contexts import ContextSpec
from pgm_bandits.posterior.binding import with_clock
from pgm_bandits.posterior.formula import prior_of
from pgm_bandits.posterior.inference import Inference, infer
from pgm_bandits.posterior.posterior import Posterior, inference_of
from pgm_bandits.tables.catalogue import Catalogue
from pgm_bandits.tables.numbers import holds_numbers, read_numbers
from pgm_bandits.tables.table import MissingColumn, holds


class Start(NamedTuple):
    """A prior, with the logs that it was set up from."""

    prior: Posterior
    logs: list[Log]  # not applied yet, with each row in use once
    notes: Notes  # for the state that learns from them
    formula: str | None  # the model, or a preset written as one

    def agent(self, **options: Any) -> HierTS:
        """An agent with these ``options`` that has learned from the logs, and knows it."""
        for log in self.logs:
            if holds(log.file.names, EXPORT) and not served.is_export(log):
                caution(f"{log.path} is read without its ids, so serve this on a new journal.")
        compiled = inference_of(self.prior).compiled
        evidence = evidence_of(compiled, self.logs)
        agent = HierTS(
            Posterior(infer(compiled, evidence)) if evidence.size else self.prior, **options
        )
        learner_of(agent).attachments |= self.notes.attachments
        return agent


@dataclass(frozen=True)
class Setup:
    """The files and options of ``fit``. The logs settle whatever the options leave open."""

    sources: Sources
    model: str | None = None  # a preset, a formula's family, or FILE.py:FUNCTION
    given: dict[str, Any] = field(default_factory=dict)  # a preset's settings
    largest: ranges.Limits = field(default_factory=dict)
    seen: Seen = Seen.REFUSE
    method: str = "auto"
    seed: int = 0
    period: str | float | None = None  # or "none"; by default the logs' times decide
    priors: dict[str, str] = field(default_factory=dict)  # a formula's

    def start(self) -> Start:
        """Read the logs, choose the model and its clock, and compile it."""
        say(f"{self.sources.catalogue}.")
        start = self._static()
        compiled, timed = inference_of(start.prior).compiled, [x for x in start.logs if x.timing]
        is_asked = self.period not in (None, "none") or bool(self.sources.columns.time)
        if compiled.engine.runs_model and not is_asked:
            if timed:
                say(f'No clock, since the model runs on "{compiled.engine.name}".')
            return start._replace(logs=[replace(log, timing=None) for log in start.logs])
        if not (clock := self._clock):
            return start
        if not isinstance(clock, Clock):
            if not (timing := timed[0].timing if timed else None):
                return start
            clock = timing.clock(np.concatenate([log.get("when") for log in timed]))
        if self.method == "exact":
            raise NotExactError(
                "A clock's sizes are learned, so --method exact needs --period none."
            )
        names = ", ".join(dict.fromkeys(x for log in timed if log.timing for x in log.timing.names))
        say(f"Clock: periods of {clock}{f', by the column {names}' * bool(names)}.")
        compiled = with_clock(compiled, clock)
        logs = [replace(log, now=Period(UNDATED)) for log in start.logs]
        return start._replace(
            prior=Posterior(Inference(compiled, compiled.new_evidence())), logs=logs
        )

    @property
    def _clock(self) -> Clock | bool:
        """Or whether to choose one, if the logs have times."""
        if self.period in (None, "none"):
            is_wanted = self.method != "exact" or bool(self.sources.columns.time)
            return self.period is None and is_wanted
        return Clock.of(self.period)

    def _static(self) -> Start:
        sources = self.sources
        if sources.formula:
            return self._formula(sources.formula)
        if self.model and not is_title(self.model):
            return self._own_model()
        context, kind = sources.columns.context if sources.files else [], sources.kinds.get
        texts = [x for x in context if settings.is_category(sources.files[0].top, x, kind(x))]
        if texts and self.given:
            raise ValueError(f"{texts[0]} is a category, so it needs a formula, and no --set.")
        has_preset = self.model in (None, *PRESETS)  # any other family is written as a formula
        return (
            self._preset()
            if has_preset and not texts
            else self._formula(self._usual_formula(texts))
        )

    def _own_model(self) -> Start:
        prior = self._compile(self.model, self.given)
        columns = self.sources.columns.for_context(inference_of(prior).compiled.structure.context)
        return Start(prior, *self._read(columns, self.model), None)

    def _preset(self) -> Start:
        logs, notes = self._read(self.sources.columns, self.model)
        model, chosen = self.model, self.given
        if model is None or any(log.used.any() for log in logs):
            model, reason = self._family(logs, model)
            if model not in PRESETS:  # the logs are read again, as a formula takes them
                say(f"Rewards: {model}{reason}.")
                return self._formula(self._usual_formula([]), model)
            chosen = settings.choose_settings(model, _pieces(logs)) | chosen
            shown = (f"{k}={_as_option(v)}" for k, v in chosen.items())
            scales = "" if "scales" in chosen else " Its scales are learned."
            say(f"Model: the {model} preset{reason}. Settings: {' '.join(shown)}.{scales}")
        notes.remember(model=model)
        return Start(self._compile(model, chosen), logs, notes, self._usual_formula([]))

    def _formula(self, formula: str, family: str | None = None) -> Start:
        say(f"Model: {formula}")
        parsed, catalogue = parse(formula), self.sources.catalogue
        # The formula may call an item as the catalogue does, or as the log does.
        key = next((x for x in parsed.columns if holds([catalogue.id_column], [x])), self._item)
        own = [name for name in parsed.columns if name != key and catalogue.owns(name)]
        columns = self._with_context([x for x in parsed.columns if x not in (key, *own)], formula)
        numeric = [x for x in own if x not in parsed.categories]
        numeric = [x for x in numeric if holds_numbers(catalogue.items.column(x))]
        items = item_frame(catalogue, key, own, numeric, self.sources.reading, self.largest)
        logs, notes = self._read(columns, formula)
        family, reason = self._family(logs, family or self.model or parsed.family)
        if reason:
            say(f"Rewards: {family}{reason}.")
        recipe = read_recipe(
            formula, _data_frame(logs, columns), key, items, family, columns.trials, self.priors
        )
        return Start(prior_of(recipe, method=self.method, seed=self.seed), logs, notes, formula)

    def _with_context(self, context: list[str], formula: str) -> Columns:
        """Whatever the catalogue does not settle is the log's context."""
        catalogue = self.sources.catalogue
        for file in self.sources.files:
            if not holds(file.names, context):
                error = MissingColumn(file.path, file.names, [context])
                own = [*filter(catalogue.owns, catalogue.items.names)]
                error.add_note(f"The catalogue has one value for each item of {own[:30]}.")
                raise error
        named, top = parse(formula).categories, self.sources.files[0].top
        texts = [x for x in context if x in named or (top and not holds_numbers(top.column(x)))]
        return replace(self.sources.columns, context=context, categories=texts)

    @property
    def _item(self) -> str:
        return split(self.sources.columns.action)[-1]

    def _usual_formula(self, texts: list[str]) -> str:
        """The tree, and each context column both overall and within each top category."""
        levels = [*map(term_name, self.sources.catalogue.levels)]
        terms = [f"(1 | {'/'.join([*levels, term_name(self._item)])})"]
        for name in self.sources.columns.context:
            x = term_name(name)
            if name in texts:
                terms += [f"(1 | {x})", *(f"(1 | {x}:{level})" for level in levels[:1])]
            else:
                terms += [x, *(f"(0 + {x} | {level})" for level in levels[:1])]
        return f"{term_name(self.sources.columns.reward)} ~ {' + '.join(terms)}"

    def _read(self, columns: Columns, model: str | None) -> tuple[list[Log], Notes]:
        actions, reading = self.sources.catalogue.tree.actions, self.sources.reading
        reader = LogReader(actions, columns, reading, self._clock)
        logs = [reader.read(file) for file in self.sources.files]
        if len({log.timing.is_dated for log in logs if log.timing}) > 1:
            raise ValueError("some logs have dates, and some numbered times. Pass --period.")
        columns = replace(columns, dates=order_of_dates(logs) or columns.dates)
        largest = ranges.by_role(self.largest, columns)
        ranges.check_logs(logs, largest)
        ledger = Ledger(notes := Notes())
        logs = ledger.sift(logs, self.seen).logs
        ledger.save(0.0)
        notes.remember(catalogue=self.sources.catalogue.layout, columns=vars(columns), model=model)
        notes.remember(method=self.method, largest=largest)
        return logs, notes

    def _family(self, logs: list[Log], named: str | None) -> tuple[str, str]:
        """Its name, and a clause with the reason if it was not named."""
        family, reason = named, ""
        if family is None:
            if not any(log.used.any() for log in logs):
                raise ValueError("no rows to choose a model from. Name one with --model.")
            family, reason = choose_family(_pieces(logs))
            if family == "amounts" and self.given.keys() & {"centre", "noise"}:
                family, reason = "gaussian", "--set names a setting that only it has"
            has_clock = isinstance(self._clock, Clock) or any(log.timing for log in logs)
            if not (has_clock or self.given) and (wider := wider_family(family, _pieces(logs))):
                family, reason = (
                    wider,
                    "the totals scatter more than chance explains, and have no dates",
                )
        settings.refuse_bare_totals(logs[0])
        if family == "gaussian" and "noise" not in self.given:
            settings.refuse_means(logs, is_first=True, is_chosen=named is None)
        return family, reason and f", since {reason}"

    def _compile(self, model: str | None, chosen: dict[str, Any]) -> Posterior:
        assert model is not None
        tree, context = self.sources.catalogue.tree, ContextSpec(len(self.sources.columns.context))
        return compile_prior(model, tree, chosen, context, method=self.method, seed=self.seed)


def _as_option(value: Any) -> str:
    return value if isinstance(value, str) else ",".join(f"{x:g}" for x in np.ravel(value))


def item_frame(
    catalogue: Catalogue, key: str, names: Sequence[str], numeric: Sequence[str],
    reading: Reading, largest: ranges.Limits,
) -> pd.DataFrame:  # fmt: skip
    """The catalogue as a formula takes it, with the labels under ``key``."""
    items = catalogue.items
    frame: dict[str, Any] = {x: [cell or None for cell in items.text(x).tolist()] for x in names}
    if shared := [name for name in names if not catalogue.owns(name)]:
        raise ValueError(f"{items.path} gives an item more than one value of {shared[0]!r}.")
    for name, values in read_numbers(items, numeric, reading.decimal).items():
        try:
            ranges.require_within({name: ranges.limit_among([values])} | largest, name, values)
        except RowError as error:
            raise items.error(error.row, f"{error.problem}.") from None
        frame[name] = values
    return pd.DataFrame(frame | {key: np.array(catalogue.tree.actions, object)})


def _data_frame(logs: list[Log], columns: Columns) -> pd.DataFrame:
    """The logs under the formula's names, which are not those of an export."""
    amounts = [log.amounts() for log in logs]
    reward = np.concatenate([x["reward"] for x in amounts])
    trials = np.concatenate([x.get("trials", np.ones(len(x["reward"]))) for x in amounts])
    data: dict[Any, Any] = {columns.failures: trials - reward, columns.trials: trials}
    data = {name: values for name, values in data.items() if name} | {columns.reward: reward}
    data |= {x: np.concatenate([log.numbers(x) for log in logs]) for x in columns.context_numbers}
    for name in columns.categories or []:
        data[name] = pd.Categorical(np.concatenate([log.text(name) for log in logs]))
    return pd.DataFrame(data)


def _pieces(logs: list[Log], has_context: bool = True) -> Pieces:
    def pieces() -> Iterator[LogRows]:
        found = (rows for log in logs for rows in log.pieces())
        return (rows if has_context else rows._replace(context=None) for rows in found)

    return pieces
