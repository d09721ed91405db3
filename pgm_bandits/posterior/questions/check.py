"""Does the model fit a log? Calibration and dispersion, against replicas of the log.

If the model is right, the log and one posterior draw have the joint law of the log and the truth.
So under each draw the log should look like its replicas, however few rows an action has, and
though the model has learned from them (Johnson, 2007). Averaging over draws errs on the safe side.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import gammaincc

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.errors import warn
from pgm_bandits.base.names import term_name
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.families.family import Family
from pgm_bandits.families.links import LOG
from pgm_bandits.posterior.frames import Log
from pgm_bandits.posterior.inference import Inference, infer
from pgm_bandits.posterior.questions.groupings import (
    Grouping,
    groupings,
    likely_columns,
    named_columns,
)
from pgm_bandits.posterior.questions.shapes import Shapes

MOST_ROWS = 200_000  # of a longer log, a sample is checked
EACH_ROW = "(row)"
_VALUES, _FEWEST_DRAWS, _MOST_DRAWS = 2e6, 24, 200
_BINS = 8
_LEVEL = 0.01  # the chance of any false alarm, before the margins below
_WIDE, _OFF = 1.2, 0.1  # the least dispersion, and relative error of a rate, that matter


@dataclass(frozen=True)
class Check:
    """The result of `Posterior.check`.

    Attributes
    ----------
    dispersion
        A row for each way of grouping the log: its ``groups``, the ``ratio`` of their totals'
        squared errors to what the model expects, and the ``p_value`` of so high a ratio.
    calibration
        A row for each band of predictions: its ``trials``, the ``predicted`` and ``observed``
        mean reward, and the ``low`` and ``high`` between which the latter should lie.
    warnings
        What is wrong, and the remedy. It is empty if no misfit was found.
    unchecked
        The log's other columns, by which the rows were not grouped. ``by=`` can name them.
    term
        The formula's term that would mend the misfit, if one on the log's own columns would.
    """

    dispersion: pd.DataFrame
    calibration: pd.DataFrame
    warnings: tuple[str, ...]
    unchecked: tuple[str, ...] = ()
    term: str | None = None

    def __str__(self) -> str:
        tables = (
            x.to_string(float_format="{:.4g}".format) for x in (self.calibration, self.dispersion)
        )
        return "\n\n".join([*tables, "\n".join([*self.warnings, scope(self)])])


def scope(result: Check) -> str:
    """What was checked, and what was not."""
    ways = ", ".join(result.dispersion.index).replace(EACH_ROW, "row")
    said = "Checked the" if result.warnings else "No misfit was found in the"
    said += f" calibration{f' and the totals by {ways}' * bool(ways)}."
    return said + f" Not checked: {', '.join(result.unchecked)}." * bool(result.unchecked)


def fitted_to(inference: Inference, evidence: Evidence) -> Inference:
    """The same model with this evidence alone. A fit to it that is at hand is kept."""
    pairs = zip(evidence.rows(), inference.evidence.rows(), strict=True)
    if all(a.shape == b.shape and np.allclose(a, b, rtol=1e-9, atol=0) for a, b in pairs):
        return inference
    return infer(inference.compiled, evidence)


def check(inference: Inference, log: Log, by: Sequence[str] | None) -> Check:
    compiled, rows = log.compiled, log.rows
    evidence = compiled.new_evidence()
    evidence.add(rows.informative())
    chosen = sample_of(np.flatnonzero((rows.weight > 0) & (rows.trials > 0)))
    sample = log._replace(rows=rows.take(chosen), table=log.table[chosen])
    return check_sample(fitted_to(inference, evidence), sample, by)


def sample_of(positions: Ints) -> Ints:
    """At most `MOST_ROWS` of them, in order."""
    if len(positions) <= MOST_ROWS:
        return positions
    return np.sort(np.random.default_rng(0).choice(positions, MOST_ROWS, replace=False))


def check_sample(inference: Inference, log: Log, by: Sequence[str] | None) -> Check:
    """``inference`` has learned from a log, of which ``log`` holds at most `MOST_ROWS`."""
    structure, table, action = inference.compiled.structure, log.table, log.columns["action"]
    is_kept = (log.rows.weight > 0) & (log.rows.trials > 0)
    if not (rows := log.rows.take(is_kept)).size:
        raise ValueError("the log has no rows to check")
    read = [name for role, name in log.columns.items() if not role.startswith(("context", "time"))]
    others = [name for name in table.columns if isinstance(name, str) and name not in read]
    flat = [name for name in others if not table[name].dtype.is_nested()]
    names = flat if by is None else named_columns(by, table.columns)
    columns = {name: table[name].to_numpy()[is_kept] for name in names}
    columns = likely_columns(columns, structure.context) if by is None else columns
    family, (ways, used) = structure.reward.family, groupings(rows.action, action, columns)
    # Single clicks cannot scatter more than their rate says, and the copies of a row not at all.
    has_scatter = (family.trials != "count" or rows.trials.max() > 1) and rows.weight.max() <= 1
    is_count = family.is_discrete and family.trials is not None
    if has_scatter and not (is_count and any(way.group.max() + 1 == rows.size for way in ways)):
        ways.insert(0, Grouping(EACH_ROW, np.arange(rows.size)))
    sums, shapes = _Sums(rows, family, ways), Shapes(rows, family)
    n = int(np.clip(_VALUES / rows.size, _FEWEST_DRAWS, _MOST_DRAWS))
    rng = np.random.default_rng(inference.compiled.options.seed)
    for expected, replica, _ in inference.fit.replicas(rows, n, rng):
        sums.add(expected, replica)
        shapes.add(expected, replica)
    ratio, p_value = np.array([_verdict(*x) for x in np.array(sums.squares).transpose(2, 1, 0)]).T
    dispersion = pd.DataFrame(
        {
            "groups": [way.group.max() + 1 for way in ways],
            "ratio": ratio[:-1],
            "p_value": p_value[:-1],
        },
        index=pd.Index([way.name for way in ways], name="by"),
    )
    calibration, problems, term = sums.calibration(), [], None
    is_alarm = (p_value * len(p_value) < _LEVEL) & (ratio > _WIDE)
    if problem := shapes.wrong_family():
        problems.append(problem)
    elif is_alarm[:-1].any():  # which would make the calibration look poor too
        remedy, term = _overdispersed(dispersion, is_alarm[:-1], ways, action, family)
        problems.append(remedy)
    elif is_alarm[-1] and (problem := _miscalibrated(calibration, is_count, rows)):
        problems.append(problem)
    for problem in problems:
        warn(problem)
    unchecked = tuple(name for name in others if name not in used)
    return Check(dispersion, calibration, tuple(problems), unchecked, term)


class _Sums:
    """The residuals of the log and of its replicas, summed by group and by band of prediction."""

    def __init__(self, rows: Rows, family: Family, ways: list[Grouping]) -> None:
        self._rows, self._family, self._edges = rows, family, np.empty(0)
        ones, each = np.ones(rows.size), np.arange(rows.size)
        self._totals = [sparse.csc_array((ones, (way.group, each))) for way in ways]
        self.squares: list[Floats] = []  # for each draw: (log or replica, ways + 1)
        self._bands: list[Floats] = []

    def add(self, expected: Floats, replica: Floats) -> None:
        _, reward, _, weight, trials = self._rows
        if not len(self._edges):
            self._edges = np.quantile(expected, np.arange(1, _BINS) / _BINS)
        is_count = self._family.is_discrete and self._family.trials is not None
        for rate, again in zip(expected, replica, strict=True):
            mean = rate * trials
            variance = mean * (1 - rate * (self._family.trials == "count")) if is_count else trials
            if not is_count and self._family.link.code == LOG:  # its sd grows with its mean
                variance = trials * rate * (rate + rate.mean())
            terms = [weight * (reward - mean), weight**0.5 * (again - mean), weight * variance]
            band = self._edges.searchsorted(rate)
            more = [*terms, weight * mean, weight * trials]
            self._bands.append(np.array([np.bincount(band, x, _BINS) for x in more]))
            by_row = np.column_stack(terms)
            grouped = [*(total @ by_row for total in self._totals), self._bands[-1][:3].T]
            # One more event of variance keeps a group that expects hardly any from deciding all.
            squares = [(1 / (x[:, 2] + is_count + 1e-300)) @ x[:, :2] ** 2 for x in grouped]
            self.squares.append(np.transpose(squares))

    def calibration(self) -> pd.DataFrame:
        bands = np.array(self._bands)
        bands = bands[:, :, bands[:, 4].any(axis=0)]
        miss, _, _, mean, trials = bands.mean(axis=0)
        half = 1.96 * np.sqrt(np.mean(bands[:, 1] ** 2, axis=0))
        totals = {
            "predicted": mean,
            "observed": mean + miss,
            "low": mean - half,
            "high": mean + half,
        }
        table = pd.DataFrame({"trials": trials} | {name: x / trials for name, x in totals.items()})
        return table.rename_axis("band")


def _verdict(observed: Floats, replicated: Floats) -> tuple[float, float]:
    """The ratio of a statistic to its replicas', and its p-value under a gamma law like theirs."""
    mean, variance = replicated.mean(), replicated.var(ddof=1)
    if not 0 < variance < math.inf:
        return math.nan, 1.0
    tail = gammaincc(mean**2 / variance, observed.mean() * mean / variance)
    # The replicas' own count overrules it where their tail is heavier.
    beaten = float(np.mean(replicated >= observed))
    return observed.mean() / mean, max(tail, beaten * (beaten > 0.02))


def _overdispersed(
    table: pd.DataFrame, is_alarm: np.ndarray, ways: list[Grouping], action: str, family: Family
) -> tuple[str, str | None]:
    """The problem and `Check.term`, for the grouping whose effect would add most evidence."""
    ratio = table["ratio"].fillna(1.0).clip(1.0).to_numpy()
    worst = int((is_alarm * table["groups"].to_numpy() * (ratio - 1 - np.log(ratio))).argmax())
    way = ways[worst]
    seen = f"vary {ratio[worst]:.3g} times as much as the model expects, so it is too sure."
    if way.name == EACH_ROW and family.keeps not in ("totals", "moments"):
        return f"The rewards {seen} Learn the family's own parameters, or try another.", None
    if way.name == EACH_ROW and family.keeps == "moments":
        factor = math.sqrt(ratio[worst])
        return f"The rewards {seen} Learn the noise, or make it {factor:.2g} times as large.", None
    if way.name == EACH_ROW:
        day = f"(1 | {term_name(action)}:day) to its formula, where day is a column"
        wider = "beta_binomial" if family.trials == "count" else "negative_binomial"
        remedy = f"Use the family {wider!r}, or add {day} that tells its rows apart."
        return f"The rows' totals {seen} {remedy}", None
    term, note = f"(1 | {way.name})", way.note
    note += ", or if it has that effect, learn its scales" * (way.name == term_name(action))
    return (
        f"The totals by {way.name} {seen} Add {term} to its formula{note}.",
        None if note else term,
    )


def _miscalibrated(table: pd.DataFrame, is_count: bool, rows: Rows) -> str | None:
    miss = (table["observed"] - table["predicted"]).abs()
    matters = miss > _OFF * (table["predicted"] if is_count else rows.reward.std())
    excess = (miss / (table["high"] - table["predicted"]))[matters]
    if not (excess > 1).any():
        return None
    band = table.loc[excess.idxmax()]
    return (
        f"Where the model predicts {band['predicted']:.3g}, the log has {band['observed']:.3g}. "
        "Centre the prior on the data and learn its scales, or transform the context's numbers."
    )
