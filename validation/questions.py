"""The answers to questions are calibrated.

Truths are simulated apart from the library; tolerances are three standard errors. `best` and
`lift`: 300 draws of 12 items from the clicks preset's prior. `compare`: 50 logs of 48 items, under
their own categories, shuffled ones and none. `check`: 100 logs of each kind. Ads: five at 3%,
with 30 daily totals of 5,000, whose rates vary lognormally (sd 0.5).
The mended model's intervals are for a day that is still to come.
"""

import warnings
from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import pgm_bandits as pb
from validation.report import Row, Setup, at_least, at_most, judged, reported

ADS = [f"ad{i}" for i in range(5)]
TOTALS = {"action": "ad", "reward": "clicks", "trials": "shown"}
REMEDY = "clicks ~ (1 | ad) + (1 | ad:day)"


@cache
def preset(name: str, branching: int, height: int, **settings: float) -> pb.Posterior:
    tree = pb.Hierarchy.balanced(branching, height)
    return pb.compile(getattr(pb.presets, name)(tree, **settings), actions=tree)


@cache
def shop() -> pb.Posterior:
    tree = pb.Hierarchy.from_paths((f"c{i // 4}", i) for i in range(12))
    return pb.compile(pb.presets.clicks(tree), actions=tree)


def contests(runs: int) -> pd.DataFrame:
    """For each run, what was claimed of the leaders, and what was true."""
    found = []
    for run in range(runs):
        rng = np.random.default_rng(run)
        scale = np.abs(rng.normal(size=2))
        eta = rng.normal(logit(0.05), 2.5) + rng.normal(0, scale[0], 3).repeat(4)
        rate, shown = expit(eta + rng.normal(0, scale[1], 12)), rng.choice([5, 50, 500], 12)
        posterior = shop().condition(range(12), rng.binomial(shown, rate), trials=shown)
        item, category = posterior.best().iloc[0], posterior.best(depth=1).iloc[0]
        average = rate.reshape(3, 4).mean(axis=1)
        gap, ratio = (
            posterior.lift(0, 5).loc["difference"],
            posterior.lift("c0", "c1").loc["relative"],
        )
        found.append(
            {
                "item_claim": item.p_best,
                "item_truth": item.label == rate.argmax(),
                "category_claim": category.p_best,
                "category_truth": category.label == f"c{average.argmax()}",
                "loss_miss": rate.max() - rate[int(item.label)] - item.expected_loss,
                "difference": gap.low <= rate[0] - rate[5] <= gap.high,
                "relative": ratio.low <= average[0] / average[1] - 1 <= ratio.high,
            }
        )
    return pd.DataFrame(found).astype(float)


def claims_kept(name: str, claim: pd.Series, truth: pd.Series) -> Row:
    error = np.sqrt((claim * (1 - claim)).sum()) / len(claim)
    passed = abs(truth.mean() - claim.mean()) <= 3 * error
    return judged(name, f"{truth.mean():.3f}", f"{claim.mean():.3f} ± {3 * error:.3f}", passed)


def covers(name: str, share: float, runs: int) -> Row:
    """For 95% intervals that may err on the wide side."""
    return at_least(name, share, 0.95 - 3 * np.sqrt(0.05 * 0.95 / runs))


def best_and_lift(runs: int) -> Iterator[Row]:
    found = contests(runs)
    claim = found.item_claim
    for name, part in (("less", claim < claim.median()), ("more", claim >= claim.median())):
        title = f"Leader is best, {name} certain half"
        yield claims_kept(title, claim[part], found.item_truth[part])
    yield claims_kept("Leading category is best", found.category_claim, found.category_truth)
    miss = abs(found.loss_miss.mean()) / found.loss_miss.sem()
    yield at_most("Bias of `expected_loss`", miss, 3, " se")
    for kind in ("difference", "relative"):
        yield claims_kept(f"Coverage of lift, {kind}", pd.Series(0.95, found.index), found[kind])


@cache
def trees() -> dict[str, pb.Posterior]:
    group = {"true": np.arange(48) // 6, "shuffled": np.arange(48) % 8}
    paths = {name: [(f"c{c}", i) for i, c in enumerate(x.tolist())] for name, x in group.items()}
    hierarchies = {name: pb.Hierarchy.from_paths(x) for name, x in paths.items()}
    hierarchies["flat"] = pb.Hierarchy.balanced(48, 1)
    return {name: pb.compile(pb.presets.gaussian(x), actions=x) for name, x in hierarchies.items()}


def comparison(seed: int, between: float) -> pd.DataFrame:
    """``between`` is the sd of the true categories' effects."""
    rng, item = np.random.default_rng(seed), np.arange(48).repeat(4)
    mean = rng.normal(0, between, 8).repeat(6) + rng.normal(0, 0.3, 48)
    log = pd.DataFrame({"item": item, "y": rng.normal(mean[item])})
    return pb.compare(trees(), log, action="item", reward="y", seed=seed)


def comparisons(runs: int) -> Iterator[Row]:
    apart, alike = ([comparison(run, between) for run in range(runs)] for between in (1.0, 0.0))
    yield at_least("True tree first", np.mean([x.index[0] == "true" for x in apart]), 0.9)
    yield reported("and no other tied", f"{np.mean([x.tied.sum() == 1 for x in apart]):.3g}")
    yield at_least("All tied where no tree is true", np.mean([x.tied.all() for x in alike]), 0.9)


@cache
def ads_prior() -> pb.Posterior:
    tree = pb.Hierarchy.from_paths((ad,) for ad in ADS)
    return pb.compile(pb.presets.clicks(tree), actions=tree)


def ads_log(seed: int, sd: float) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    rate = 0.03 * rng.lognormal(-(sd**2) / 2, sd, 150)
    columns = {"ad": np.repeat(ADS, 30), "day": np.tile(np.arange(30), 5), "shown": 5000}
    return pd.DataFrame(columns | {"clicks": rng.binomial(5000, rate)})


def sparse_log(seed: int, kind: str) -> pd.DataFrame:
    """1,500 single rewards of 25 items, with two columns that do not matter."""
    rng = np.random.default_rng(seed)
    item = rng.choice(25, 1500, p=rng.dirichlet(np.ones(25)))
    eta = (rng.normal(0, 0.5, 5).repeat(5) + rng.normal(0, 0.5, 25))[item]
    draws = {"clicks": rng.binomial(1, expit(eta - 4)), "counts": rng.poisson(np.exp(eta - 1))}
    columns = {"day": rng.integers(14, size=1500), "device": rng.choice(["app", "web"], 1500)}
    return pd.DataFrame(columns | {"item": item, "y": draws.get(kind, rng.normal(eta))})


def checks(runs: int) -> Iterator[Row]:
    varying = [ads_prior().check(ads_log(run, 0.5), **TOTALS).warnings for run in range(runs)]
    yield at_least("Ads: remedy named", np.mean(["(1 | ad:day)" in "".join(x) for x in varying]), 1)
    clean = [[ads_prior().check(ads_log(run, 0.0), **TOTALS) for run in range(runs)]]
    for kind in ("clicks", "counts", "gaussian"):
        logs = (sparse_log(run, kind) for run in range(runs))
        clean.append([preset(kind, 5, 2).check(log, action="item", reward="y") for log in logs])
    worst = max(np.mean([bool(x.warnings) for x in results]) for results in clean)
    yield at_most("False alarms, worst of four kinds of clean log", worst, 0.05)


def remedy(runs: int) -> Iterator[Row]:
    """The ads are alike, so each one's interval should hold 3%, and none should seem the best."""
    mended = pb.from_formula(REMEDY, ads_log(0, 0.5), action="ad", family="clicks")
    for name, prior, context in (("plain", ads_prior(), None), ("mended", mended, {"day": None})):
        logs = (ads_log(run, 0.5) for run in range(runs))
        tables = [prior.condition_frame(log, **TOTALS).best(context) for log in logs]
        hits = pd.concat(tables).eval("low < 0.03 < high").to_numpy()
        surest = np.median([table.p_best.max() for table in tables])
        title = f"Ads, {name}: coverage (top `p_best` {surest:.2f})"
        yield (
            covers(title, hits.mean(), len(hits))
            if context
            else reported(title, f"{hits.mean():.3g}")
        )


def run(setup: Setup) -> Iterator[Row]:
    with warnings.catch_warnings(action="ignore", category=pb.ApproximationWarning):
        yield from best_and_lift(setup.size(quick=6, full=300))
        yield from comparisons(setup.size(quick=1, full=50))
        yield from checks(setup.size(quick=1, full=100))
        yield from remedy(setup.size(quick=1, full=20))
