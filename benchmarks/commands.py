"""What a command costs from a cold start, in CPU time, with the kernels already compiled."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.report import Report, Setup

USERS = [f"user_feature_{i}" for i in range(4)]
ITEMS = "item_feature_0 + (1 | item_feature_3/item_feature_2/item_id) + (1 | item_feature_1)"
FORMULAS = {
    "fixed": f"click ~ factor(position) + {ITEMS} + {' + '.join(USERS)}",
    "pooled": f"click ~ factor(position) + {ITEMS} + {' + '.join(f'(1 | {x})' for x in USERS)}",
}

# A child's peak memory starts at its parent's, so the parent is a new and small process.
_MEASURE = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3)
"""


def python(folder: Path, *words: str) -> tuple[float, float]:
    """CPU seconds, and peak megabytes."""
    line = [sys.executable, "-c", _MEASURE, *words]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds, megabytes = map(float, done.stdout.split())
    return seconds, megabytes


def command(folder: Path, arguments: str, *more: str) -> tuple[float, float]:
    return python(folder, "-m", "pgm_bandits", *arguments.split(), *more)


def write_shop(folder: Path, items: int, rows: int) -> None:
    rng, item = np.random.default_rng(0), np.arange(items)
    pd.DataFrame({"id": item, "path": item % 5}).to_csv(folder / "items.csv", index=False)
    log = {"action": rng.integers(items, size=rows), "reward": rng.random(rows) < 0.05}
    pd.DataFrame(log).to_csv(folder / "log.csv", index=False)


def cold(setup: Setup, report: Report) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_shop(folder := Path(scratch), 34, 10_000)
        command(folder, "fit items.csv log.csv -o s.npz --horizon 100000")
        runs = [
            [python(folder, "-c", "import numba, pandas")[0]]
            + [command(folder, f"{name} s.npz")[0] for name in ("select", "summary")]
            for _ in range(1 if setup.quick else 5)
        ]
    bare, *ours = np.min(runs, axis=0)
    rows = [[f"`{name}`", x, x / bare] for name, x in zip(("select", "summary"), ours, strict=True)]
    for name, _, ratio in rows:
        report.at_most(f"a cold {name}, over importing numba and pandas", 2.5, ratio)
    title = "A cold command: clicks on 34 items, scales learned"
    report.table(title, ["", "CPU s", "over `import numba, pandas`"], rows)


def open_bandit(setup: Setup, report: Report) -> None:
    data = setup.data and setup.data.resolve() / "open_bandit"
    fit, rows = "fit --force -o s.npz --action item_id --formula", []
    for name, formula in FORMULAS.items():
        seconds = None
        if data and data.is_dir():
            files = [str(data / x) for x in ("items_all.csv", "random_all.csv")]
            with tempfile.TemporaryDirectory() as scratch:
                repeats = range(1 if setup.quick else 2)
                seconds = min(command(Path(scratch), fit, formula, *files)[0] for _ in repeats)
        report.at_most(f"`fit --formula` on Open Bandit, user features {name}, s", 10, seconds)
        rows.append([name, seconds])
    report.table("Open Bandit, from two files to a state", ["user features", "CPU s"], rows)
