"""Each check's latest result, kept in a file of its own, and the page made from them all."""

import inspect
import json
import os
import platform
from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from validation.report import Row, Status

MARKER = "<!-- `python -m validation` writes everything below this line. -->"


class Result(NamedTuple):
    title: str
    method: str
    rows: list[Row]
    seconds: float
    machine: str

    @classmethod
    def of(cls, docstring: str, rows: list[Row], seconds: float) -> "Result":
        title, _, method = inspect.cleandoc(docstring).partition("\n")
        machine = (
            f"{os.cpu_count()}-core {platform.machine()}, Python {platform.python_version()}, "
            f"JAX {version('jax')}"
        )
        return cls(title.rstrip("."), method.strip(), rows, round(seconds, 1), machine)


def store(folder: Path, name: str, result: Result) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    fields = result._replace(rows=[row._asdict() for row in result.rows])._asdict()
    text = json.dumps(fields, indent=1, ensure_ascii=False)
    (folder / f"{name}.json").write_text(text + "\n", encoding="utf-8")


def load(folder: Path, name: str) -> Result | None:
    path = folder / f"{name}.json"
    if not path.exists():
        return None
    result = Result(**json.loads(path.read_text(encoding="utf-8")))
    rows = [Row(**row | {"status": Status(row["status"])}) for row in result.rows]
    return result._replace(rows=rows)


def write_page(path: Path, results: dict[str, Result | None], shown: Collection[str]) -> None:
    """Rewrite the page from `MARKER` on, with a section for each check that is ``shown``."""
    head = path.read_text(encoding="utf-8").split(MARKER)[0] if path.exists() else "# Results\n\n"
    present = {name: result for name, result in results.items() if result}
    parts, others = [head + MARKER], []
    for name, result in present.items():
        if name in shown:
            cells = [[row.name, row.measured, _verdict(row)] for row in result.rows]
            table = _table(["What", "Measured", "Target"], cells)
            parts += [f"## {result.title}", result.method, table]
        else:
            others.append(f"- {result.title} (`{name}`): {_tally(result.rows)}")
    machines = "; ".join(sorted({result.machine for result in present.values()}))
    where = "Their methods and figures are in `validation/results/`."
    parts += ["## Other checks", where, "\n".join(others)]
    parts.append(f"Measured on: {machines}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n\n".join(filter(None, parts)) + "\n", encoding="utf-8")


def _shown(status: Status) -> str:
    return f"**{status}**" if status in (Status.FAILED, Status.MISSED) else status


def _verdict(row: Row) -> str:
    return f"{row.target}: {_shown(row.status)}" if row.target else ""


def _tally(rows: list[Row]) -> str:
    counts = {status: sum(row.status is status for row in rows) for status in Status}
    return ", ".join(f"{n} {_shown(status)}" for status, n in counts.items() if n)


def _table(names: list[str], rows: list[list[str]]) -> str:
    lines = [names, ["---"] * len(names), *rows]
    escaped = ([cell.replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in escaped)
