"""A run's settings, its clock and its tables."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Setup:
    quick: bool
    data: Path | None

    @property
    def history(self) -> int:
        """The rounds played before any is timed."""
        return 1000 if self.quick else 10_000

    @property
    def seeds(self) -> range:
        """A decision's cost depends on the truth being learned, so several are averaged."""
        return range(1 if self.quick else 5)

    def time(
        self,
        action: Callable[[], object],
        clock: Callable[[], float] = time.process_time,
        least: int = 3,
    ) -> float:
        """The mean microseconds of ``least`` calls or more, after one to warm up. In CPU time."""
        action()
        calls, batch, start = 0, 1, clock()
        while calls < least or clock() - start < (0.05 if self.quick else 0.2):
            for _ in range(batch):
                action()
            calls, batch = calls + batch, batch * 2
        return 1e6 * (clock() - start) / calls


def cpu_seconds(action: Callable[[], object]) -> float:
    start = time.process_time()
    action()
    return time.process_time() - start


def figure(value: float | str | None) -> str:
    """Three significant digits, and nothing for what was not measured."""
    if value is None or isinstance(value, str):
        return value or ""
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


class Report:
    """Prints tables as they come, and keeps the targets for the end."""

    def __init__(self) -> None:
        self._targets: list[tuple[str, str, float | str, str]] = []

    def table(self, title: str, header: Sequence[str], rows: Iterable[Sequence]) -> None:
        print(f"\n### {title}\n\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
        for row in rows:
            print(f"| {' | '.join(map(figure, row))} |", flush=True)

    def at_least(self, name: str, goal: float, value: float | None) -> None:
        self._target(name, f"≥ {goal:,}", value, value is not None and value >= goal)

    def at_most(self, name: str, goal: float, value: float | None) -> None:
        self._target(name, f"≤ {goal:,}", value, value is not None and value <= goal)

    def _target(self, name: str, goal: str, value: float | None, is_met: bool) -> None:
        verdict = "not measured" if value is None else "met" if is_met else "**missed**"
        self._targets.append((name, goal, "" if value is None else value, verdict))

    def print_targets(self) -> None:
        if self._targets:
            self.table("Targets", ["", "goal", "measured", ""], self._targets)
