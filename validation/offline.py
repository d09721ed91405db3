"""Offline estimates cover the truth.

The least coverage among the estimators' 95% intervals, over 200 logs of 2,000 rows and 20 actions;
in brackets, that of IPS ± 1.96 se. Slates have three positions, varying stock and a floor. On Open
Bandit, the uniform policy's click rate is estimated from the Thompson log.
"""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import pgm_bandits as pb
from validation.questions import covers, preset
from validation.report import Row, Setup, at_most, judged, skipped

ESTIMATORS = ["ips", "snips", "doubly_robust", "replay"]
ACTIONS, ROWS = 20, 2000

# name: (the mean reward, the reward's distribution, the logger's smallest chance over its largest)
PROBLEMS = {
    "Clicks at 5%": (0.05, "click", 1.0),
    "Clicks at 0.4%, skewed logger": (0.004, "click", 0.01),
    "Log-normal revenue": (0.05, "revenue", 0.1),
}


def coverage(title: str, base: float, kind: str, skew: float, runs: int) -> Row:
    """The target prefers the better actions, and a skewed logger the worse ones."""
    means = base * np.linspace(0.5, 1.5, ACTIONS)
    target, logger = (np.geomspace(1, end, ACTIONS) for end in (30.0, skew))
    target, logger = target / target.sum(), logger / logger.sum()
    truth, found = target @ means, []
    for run in range(runs):
        rng = np.random.default_rng(run)
        action = rng.choice(ACTIONS, ROWS, p=logger)
        reward = rng.random(ROWS) < means[action]
        if kind == "revenue":
            reward = reward * rng.lognormal(-0.5, 1.0, ROWS)  # of mean 1
        result = pb.evaluate(target, action, reward, logger[action], seed=runs + run)
        terms = target[action] / logger[action] * reward
        half = 1.96 * terms.std(ddof=1) / np.sqrt(ROWS)
        normal = terms.mean() - half, terms.mean() + half
        found.append([*(getattr(result, name)[1:3] for name in ESTIMATORS), normal])
    low, high = np.moveaxis(np.array(found), 2, 0)
    covered = ((low <= truth) & (truth <= high)).mean(axis=0)
    return covers(f"{title} ({covered[-1]:.2f})", covered[:-1].min(), runs)


def slates(runs: int, decisions: int = 600) -> Iterator[Row]:
    """The truths are the means of many slates that each agent serves."""
    rate, seen = np.linspace(0.05, 0.4, 9), np.array([1.0, 0.6, 0.3])
    stock, start = (
        [list(range(9)), [0, 1, 2, 3, 6]],
        preset("gaussian", 3, 2, scales=0.2, noise=0.5),
    )
    logger = pb.HierTS(start.condition(1, 0.6, weight=3), seed=0, floor=0.4)
    target = pb.HierTS(start.condition([8, 6], [0.6, 0.5], weight=[8, 8]), seed=1, floor=0.1)
    theirs, ours = (
        np.mean(
            [rate[agent.rank(3, available=stock[i % 2])] * seen for i in range(100 * runs + 4000)]
        )
        for agent in (logger, target)
    )
    found = []
    for run in range(runs):
        rng = np.random.default_rng(run)
        offered = [stock[i] for i in rng.integers(2, size=decisions)]
        shown, chance = np.array([logger.decide(k=3, available=x) for x in offered]).swapaxes(0, 1)
        shown, keenness = shown.astype(int), rng.choice([0.0, 2.0], (decisions, 1))
        click = rng.random(shown.shape) < rate[shown] * seen * keenness
        result = pb.evaluate(
            target, shown.ravel(), click.ravel(), chance.ravel(), seed=run, draws=10,
            position=np.tile([1, 2, 3], decisions), slate=np.arange(decisions).repeat(3),
            available=[x for x in offered for _ in range(3)],
        )  # fmt: skip
        found.append([result.ips, result.snips, result.doubly_robust, result.lift])
    value, low, high, _ = np.moveaxis(found, 2, 0)
    truth = np.array([ours] * 3 + [ours - theirs])
    covered = ((low <= truth) & (truth <= high)).mean(axis=0)
    yield covers("Slates", covered[:3].min(), runs)
    yield covers("Slates: the lift", covered[3], runs)
    yield at_most(
        "Slates: largest bias", np.max(abs(value.mean(axis=0) - truth) / stats.sem(value)), 3, " se"
    )


def open_bandit(folder: Path, campaign: str) -> Row:
    log, uniform = (
        pd.read_csv(folder / f"{policy}_{campaign}.csv") for policy in ("bts", "random")
    )
    items, answer = uniform.item_id.nunique(), uniform.click.mean()
    value, low, high, _ = pb.evaluate(
        np.full(items, 1 / items),
        log.item_id,
        log.click,
        log.propensity_score,
        position=log.position,
    ).doubly_robust
    measured = f"{'no point' if np.isnan(value) else f'{value:.2%}'} ({low:.2%} to {high:.2%})"
    return judged(f"Open Bandit, {campaign}", measured, f"{answer:.2%}", low < answer < high)


def run(setup: Setup) -> Iterator[Row]:
    with warnings.catch_warnings(action="ignore", category=pb.ApproximationWarning):
        for title, problem in PROBLEMS.items():
            yield coverage(title, *problem, setup.size(quick=20, full=200))
        yield from slates(*setup.size(quick=(12, 150), full=(200, 600)))
        if (folder := setup.dataset("open_bandit")) is None:
            yield skipped("Open Bandit", "needs open_bandit/")
        else:
            yield from (open_bandit(folder, campaign) for campaign in ("all", "men", "women"))
