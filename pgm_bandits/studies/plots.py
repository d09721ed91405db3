"""Regret curves, a tree coloured by its posterior, and the answers to questions."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from pgm_bandits.base.arrays import Floats, Label
from pgm_bandits.evidence.numbers import count
from pgm_bandits.posterior.posterior import Posterior
from pgm_bandits.posterior.questions.check import Check
from pgm_bandits.studies.folding import Folded, fold
from pgm_bandits.studies.simulation.result import Simulation

_CURVE_POINTS = 1000
_DASHES = ("-", "-", "--", "-.")  # so that a curve which lies on another leaves it visible
_LONGEST_NAME = 40
_ROW_INCHES = 0.21


def plot_regret(result: Simulation | Mapping[str, Floats], *, ax: Axes | None = None) -> Axes:
    """Draw each agent's mean cumulative regret, in a band of two standard errors.

    Parameters
    ----------
    result
        What `simulate` returned, or a mapping from names to ``(runs, rounds)`` arrays.
    ax
        Where to draw. The default is a new figure.
    """
    regrets = result.regrets if isinstance(result, Simulation) else result
    if not isinstance(regrets, Mapping) or not regrets:
        raise ValueError("plot_regret takes the result of simulate(), or {name: regret}")
    for name, regret in regrets.items():
        if np.ndim(regret) != 2 or not np.size(regret):
            raise ValueError(f"{name!r} has shape {np.shape(regret)}, not (runs, rounds)")
    ax = ax or plt.subplots(figsize=(6.4, 4.0), layout="constrained")[1]
    lines = []
    for regret, dashes in zip(regrets.values(), cycle(_DASHES)):
        runs, rounds = np.shape(regret)
        shown = np.unique(np.linspace(0, rounds - 1, _CURVE_POINTS).round().astype(int))
        values = np.asarray(regret)[:, shown]
        mean = values.mean(axis=0)
        lines += ax.plot(shown + 1, mean, linestyle=dashes)
        if runs > 1:
            half = 2 * values.std(axis=0, ddof=1) / np.sqrt(runs)
            colour = lines[-1].get_color()
            ax.fill_between(shown + 1, mean - half, mean + half, color=colour, alpha=0.2, lw=0)
    # Names go in afterwards, since matplotlib drops "_name" and reads "$" as mathematics.
    legend = ax.legend(lines, ["."] * len(lines), frameon=False, loc="best")
    for text, name in zip(legend.get_texts(), regrets, strict=True):
        text.set(text=str(name), parse_math=False)
    ax.set(xlabel="round", ylabel="cumulative regret", xmargin=0.0)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plot_tree(
    posterior: Posterior,
    context: Any = None,
    *,
    under: Sequence[Label] | None = None,
    max_rows: int = 40,
    ax: Axes | None = None,
) -> Axes:
    """Draw the tree, a node to a row, with each node's posterior mean and uncertainty.

    A marker's colour is the mean, and a large marker is a well-known node. Siblings are ordered
    by the best action under them. Branches that lead to the best actions are opened first, and the
    others are folded into one row each.

    Parameters
    ----------
    posterior
        Such as ``agent.posterior``.
    context
        One context, if the model has one.
    under
        The path of a category, to draw that branch alone.
    max_rows
        The most rows to draw.
    ax
        Where to draw. The default is a new figure of a suitable height.
    """
    if not isinstance(posterior, Posterior):
        raise ValueError("plot_tree takes a Posterior; for an agent, pass agent.posterior")
    rows = fold(posterior.summary(context), under, count("max_rows", max_rows, 3))
    if ax is None:
        size = (8.0, max(2.2, 0.7 + _ROW_INCHES * len(rows)))
        ax = plt.subplots(figsize=size, layout="constrained")[1]
    indent = min(0.035, 0.3 / (1 + max(row.depth for row in rows)))
    places = np.array([(indent * row.depth, y) for y, row in enumerate(rows)])
    elbows = [
        [places[row.above], (places[row.above, 0], y), (x, y)]
        for row, (x, y) in zip(rows[1:], places[1:], strict=True)
    ]
    ax.add_collection(LineCollection(elbows, colors="0.75", linewidths=0.8, zorder=1))

    mean, std = np.array([(row.mean, row.std) for row in rows]).T
    known = np.isfinite(mean) & np.isfinite(std)
    widest = std[known].max(initial=0.0) or 1.0
    area = 18 + 110 * (1 - std[known] / widest)
    x, y = places[known].T
    marks = ax.scatter(x, y, s=area, c=mean[known], edgecolors="0.3", lw=0.5, zorder=2)
    bar = ax.figure.colorbar(marks, ax=ax, fraction=0.03, aspect=30, pad=0.03)
    bar.set_label("posterior mean", fontsize=8)
    bar.ax.tick_params(labelsize=8)

    style: dict[str, Any] = {"va": "center", "fontsize": 8, "parse_math": False}
    # Enough decimals to show two digits of a typical uncertainty.
    typical = np.median(std[known & (std > 0)]) if np.any(known & (std > 0)) else 1.0
    decimals = int(np.clip(1 - np.floor(np.log10(typical)), 0, 12))
    ax.text(
        -0.01,
        -1,
        "larger markers are more certain; a category shows its latent node",
        color="0.45",
        style="italic",
        **style,
    )
    ax.text(0.88, -1, "mean ± sd", ha="right", weight="bold", **style)
    ax.text(1.0, -1, "rewards", ha="right", weight="bold", **style)
    for row, (x, y), is_known in zip(rows, places, known, strict=True):
        ax.text(x + 0.02, y, _caption(row), color="0.45" if row.name is None else "0.1", **style)
        ax.text(1.0, y, f"{row.n:,.0f}", ha="right", color="0.45", **style)
        if is_known:
            figures = f"{row.mean:,.{decimals}f} ± {row.std:,.{decimals}f}"
            ax.text(0.88, y, figures, ha="right", **style)
    ax.set(xlim=(-0.02, 1.0), ylim=(len(rows) - 0.4, -1.6))
    ax.set_axis_off()
    return ax


def _caption(row: Folded) -> str:
    actions = f"{row.folded:,} action{'s' * (row.folded != 1)}"
    if row.name is None:
        return f"the rest ({actions})"
    return f"{_short(row.name)} ({actions})" if row.folded else _short(row.name)


def _short(label: Any, longest: int = _LONGEST_NAME) -> str:
    name = " ".join(str(label).split())
    return name if len(name) <= longest else name[: longest - 1] + "…"


def plot_best(table: Any, *, max_rows: int = 15, ax: Axes | None = None) -> Axes:
    """Draw the top rows of `Posterior.best`: each interval, and the chance of being best."""
    if "p_best" not in getattr(table, "columns", ()):
        raise ValueError("plot_best takes the result of posterior.best()")
    top = table.head(count("max_rows", max_rows, 1))
    notes = [f"{chance:.0%}" for chance in top["p_best"]]
    ax = _intervals(
        ax, top["label"], top["mean"], (top["low"], top["high"]), notes, "chance of being best"
    )
    rest = f"; the other {len(table) - len(top):,} share {1 - top['p_best'].sum():z.0%}"
    ax.set_xlabel("expected reward, with its 95% interval" + rest * (len(top) < len(table)))
    return ax


def plot_compare(table: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the result of `compare`: how far each prior is behind the best, ± 2 standard errors."""
    if "elpd_diff" not in getattr(table, "columns", ()):
        raise ValueError("plot_compare takes the result of compare()")
    gap, half = -table["elpd_diff"], 2 * table["dse"]
    notes = ["best", *("tied" if tied else "worse" for tied in table["tied"].iloc[1:])]
    ax = _intervals(ax, table.index, gap, (gap - half, gap + half), notes, "")
    ax.axvline(0.0, color="0.75", lw=0.8, zorder=0)
    ax.set_xlabel("held-out log density, less the best's, ± 2 se")
    return ax


def _intervals(
    ax: Axes | None, names: Any, centre: Any, ends: tuple[Any, Any], notes: list[str], heading: str
) -> Axes:
    """A row each, from the top down, with a note in the right margin."""
    y = np.arange(len(notes))
    ax = ax or plt.subplots(figsize=(8.0, 1.3 + 0.25 * len(y)), layout="constrained")[1]
    ax.hlines(y, *ends)
    ax.plot(centre, y, "o")
    ax.set_yticks(y, [_short(name, 60) for name in names], parse_math=False)
    ax.set_ylim(len(y) - 0.5, -0.5)
    for row, note in enumerate(notes):
        ax.text(1.02, row, note, va="center", transform=ax.get_yaxis_transform())
    ax.text(1.08, 1.02, heading, ha="right", transform=ax.transAxes)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plot_check(result: Check, *, ax: Axes | None = None) -> Axes:
    """Draw `Posterior.check`: observed against predicted rewards, headed by the dispersion."""
    if not isinstance(result, Check):
        raise ValueError("plot_check takes the result of posterior.check()")
    ax = ax or plt.subplots(figsize=(6.4, 4.0), layout="constrained")[1]
    bands, ratio = result.calibration, result.dispersion["ratio"].dropna()
    x = bands["predicted"]
    ax.vlines(x, bands["low"], bands["high"], color="0.8", lw=6, label="where 95% of replicas lie")
    ax.plot(x, x, color="0.6", lw=0.8)
    ax.plot(x, bands["observed"], "o", label="the log")
    ax.set(xlabel="predicted reward", ylabel="observed reward")
    widest = ", ".join(f"{value:.3g} by {_short(by)}" for by, value in ratio.nlargest(2).items())
    verdict = "A misfit" if result.warnings else "No misfit"
    ax.set_title(
        f"{verdict}. Dispersion: {widest or 'none to measure'}", parse_math=False, fontsize=10
    )
    ax.legend(frameon=False, loc="upper left")
    ax.spines[["top", "right"]].set_visible(False)
    return ax
