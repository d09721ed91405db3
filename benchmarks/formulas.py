"""A formula's whole posterior against lme4's point estimate, which needs Rscript with lme4."""

import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd

import pgm_bandits as pb
from benchmarks.report import Report, Setup

CASES = {  # the formula, the action, lme4's call, and the speed-up that is aimed at
    "insteval": ("y ~ service + (1|s) + (1|d) + (1|dept)", "d", "lmer(f, d, REML=FALSE)", 1),
    "verbagg": (
        "r2 ~ Anger + Gender + btype + situ + (1|id) + (1|item)",
        "item",
        "glmer(f, d, binomial)",
        5,
    ),
}
_QUICK_ROWS = 1000


def lme4_seconds(path: Path, rows: int | None, formula: str, call: str) -> float | None:
    """The CPU time of the fit alone, with lme4's defaults, after a small one to warm up."""
    if shutil.which("Rscript") is None:
        return None
    script = (
        "suppressMessages(library(lme4)); invisible(lmer(Yield ~ (1|Batch), Dyestuff));"
        f"d <- read.csv(commandArgs(TRUE), nrows={rows or -1}); f <- {formula};"
        f"cat(sum(system.time({call})[1:2]))"
    )
    done = subprocess.run(["Rscript", "-e", script, path], capture_output=True, text=True)
    return None if done.returncode else float(done.stdout)


def our_seconds(log: pd.DataFrame, formula: str, action: str) -> list[float]:
    """Of compiling, of the fit, and of the actions' first means and sds."""
    times = [time.process_time()]
    prior = pb.from_formula(formula, log, action=action)
    times.append(time.process_time())
    posterior = prior.condition_frame(log, action=action, reward=formula.split()[0])
    times.append(time.process_time())
    posterior.std(log.iloc[0].to_dict())
    times.append(time.process_time())
    return np.diff(times).tolist()


def run(setup: Setup, report: Report) -> None:
    rows, size = [], _QUICK_ROWS if setup.quick else None
    for name, (formula, action, call, goal) in CASES.items():
        path, ratio = setup.data and setup.data / "crossed" / f"{name}.csv", None
        if path and path.is_file():
            log = pd.read_csv(path, nrows=size)
            our_seconds(log[:200], formula, action)  # imports JAX and loads the kernels
            ours, theirs = (
                our_seconds(log, formula, action),
                lme4_seconds(path, size, formula, call),
            )
            ratio = theirs and theirs / sum(ours)
            rows.append([name, len(log), *ours, theirs, ratio])
        report.at_least(f"lme4's time over compiling, fitting and reading `{name}`", goal, ratio)
    header = ["data", "rows", "compile", "fit", "first means and sds", "lme4", "speed-up"]
    report.table("Formulas, in CPU seconds", header, rows)
