"""What a check is given, and how it reports.

A check is a module with ``run(setup: Setup) -> Iterable[Row]``, listed in ``__main__.py``. The
first line of its docstring is its title, and the rest is its method. Both may be printed in
``docs/results.md``, so write Markdown. A check that raises is reported as failed.
"""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"  # a check of correctness
    MISSED = "missed"  # a goal for what is earned
    SKIPPED = "skipped"
    REPORTED = "reported"  # a figure that has no target


class Row(NamedTuple):
    """One line of the table of results."""

    name: str
    measured: str
    target: str
    status: Status


def judged(name: str, measured: str, target: str, passed: bool) -> Row:
    return Row(name, measured, target, Status.PASSED if passed else Status.FAILED)


def at_most(name: str, value: float, limit: float, unit: str = "") -> Row:
    """NaN fails, here and in `at_least`. ``unit`` follows both numbers, as in ``" sd"``."""
    return judged(name, _figure(value) + unit, f"≤ {_figure(limit)}{unit}", value <= limit)


def at_least(name: str, value: float, limit: float, unit: str = "") -> Row:
    return judged(name, _figure(value) + unit, f"≥ {_figure(limit)}{unit}", value >= limit)


def as_goal(row: Row) -> Row:
    """The same row, as one that may be missed without anything being wrong."""
    return row._replace(status=Status.MISSED) if row.status is Status.FAILED else row


def _figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if 100 <= value < 1e9 else f"{value:.3g}"


def reported(name: str, measured: str) -> Row:
    return Row(name, measured, "", Status.REPORTED)


def skipped(name: str, reason: str) -> Row:
    return Row(name, reason, "", Status.SKIPPED)


@dataclass(frozen=True)
class Setup:
    """The options of one run."""

    quick: bool
    out: Path  # the folder for figures
    data: Path | None = None  # the folder of outside data sets
    reference: Path | None = None  # a table of regrets from an independent sampler
    features: Path | None = None  # the user's own CIFAR-100 features

    def size(self, *, quick: Any, full: Any) -> Any:
        return quick if self.quick else full

    def dataset(self, name: str) -> Path | None:
        """A file or folder under ``--data``. If it is None, yield a `skipped` row."""
        return self.data / name if self.data and (self.data / name).exists() else None

    def save(self, figure: Any, name: str) -> None:
        """Write a matplotlib figure as a small ``name.png``, and close it."""
        import matplotlib.pyplot as plt
        from PIL import Image

        self.out.mkdir(parents=True, exist_ok=True)
        path = self.out / f"{name}.png"
        figure.savefig(path, dpi=110, bbox_inches="tight")
        plt.close(figure)
        with Image.open(path) as image:
            palette = image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
        palette.save(path, optimize=True)
