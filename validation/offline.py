"""Coverage of the offline estimates, and their results on the Open Bandit logs.

Run it with ``python -m validation.offline [--data FOLDER]``. It prints Markdown tables.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import pgm_bandits as pb

ESTIMATORS = ["ips", "snips", "doubly_robust", "replay"]
ACTIONS, ROWS = 20, 2000

# name: (the mean reward, the reward's distribution, the logger's smallest chance over its largest)
PROBLEMS = {
    "clicks at 5%, uniform logger": (0.05, "click", 1.0),
    "clicks at 0.4%, uniform logger": (0.004, "click", 1.0),
    "clicks at 0.4%, skewed logger": (0.004, "click", 0.01),
    "Gaussian, skewed logger": (1.0, "normal", 0.01),
    "log-normal revenue on 5% of rows": (0.05, "revenue", 0.1),
}


def coverage(base: float, kind: str, skew: float, runs: int) -> list[str]:
    """The target prefers the better actions, and a skewed logger the worse ones."""
    means = base * np.linspace(0.5, 1.5, ACTIONS)
    target, logger = (np.geomspace(1, end, ACTIONS) for end in (30.0, skew))
    target, logger = target / target.sum(), logger / logger.sum()
    truth, found = target @ means, []
    for run in range(runs):
        rng = np.random.default_rng(run)
        action = rng.choice(ACTIONS, ROWS, p=logger)
        reward = rng.normal(means[action]) if kind == "normal" else rng.random(ROWS) < means[action]
        if kind == "revenue":
            reward = reward * rng.lognormal(-0.5, 1.0, ROWS)  # of mean 1
        result = pb.evaluate(target, action, reward, logger[action], seed=runs + run)
        terms = target[action] / logger[action] * reward
        half = 1.96 * terms.std(ddof=1) / np.sqrt(ROWS)
        normal = terms.mean() - half, terms.mean() + half
        found.append([*(getattr(result, name)[1:3] for name in ESTIMATORS), normal])
    low, high = np.moveaxis(np.array(found), 2, 0)
    covered, width = ((low <= truth) & (truth <= high)).mean(0), np.median(high - low, 0) / truth
    return [f"{c:.1%} ({w:.2f})" for c, w in zip(covered, width, strict=True)]


def open_bandit(folder: Path, campaign: str) -> list[str]:
    """Estimate the uniform policy from the Thompson sampling log. Its own log gives the answer."""
    log, uniform = (
        pd.read_csv(folder / f"{policy}_{campaign}.csv") for policy in ("bts", "random")
    )
    items = len(pd.read_csv(folder / f"items_{campaign}.csv"))
    result, answer = (
        pb.evaluate(np.full(items, 1 / items), rows.item_id, rows.click, rows.propensity_score)
        for rows in (log, uniform)
    )
    estimates = [answer.logged, *(getattr(result, name) for name in ESTIMATORS)]
    cells = [f"{100 * e.value:.2f} ({100 * e.low:.2f} to {100 * e.high:.2f})" for e in estimates]
    return [*cells, f"{result.ips.ess:.0f}", str(len(result.warnings))]


def print_table(header: list[str], rows) -> None:
    print(f"\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m validation.offline", description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--data", type=Path, help="a folder that holds open_bandit/")
    options = parser.parse_args()
    warnings.simplefilter("ignore", pb.ApproximationWarning)
    rows = ([name, *coverage(*problem, options.runs)] for name, problem in PROBLEMS.items())
    print_table(["Problem", *ESTIMATORS, "ips ± 1.96 se"], rows)
    if options.data:
        folder = options.data / "open_bandit"
        rows = ([name, *open_bandit(folder, name)] for name in ("all", "men", "women"))
        print_table(["Campaign", "uniform's own log", *ESTIMATORS, "ess", "warnings"], rows)


if __name__ == "__main__":
    main()
