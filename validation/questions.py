"""The answers to people's questions are calibrated.

Truths are simulated apart from the library, and each tolerance is three standard errors.
*Best* and *lift*: 12 items in 3 categories, drawn from the clicks preset's prior with its scales
unknown. *Slates*: 600 decisions of 3 slots from `decide`, with a floor, stock that varies and users
who differ. *Compare*: 48 items with 4 rewards each, under their own categories, shuffled ones and
none. *Check*: five identical 3% ads with 30 daily totals of 5,000, whose daily rates are constant,
or vary lognormally (sd 0.5); and sparse clean logs.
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


def covers(name: str, hits: pd.Series) -> Row:
    return claims_kept(name, pd.Series(0.95, hits.index), hits)


def covers_at_least(name: str, hits: np.ndarray) -> Row:
    return at_least(name, np.mean(hits), 0.95 - 3 * np.sqrt(0.05 * 0.95 / len(hits)))


def best_and_lift(runs: int) -> Iterator[Row]:
    found = contests(runs)
    for kind in ("item", "category"):
        claim, truth = found[f"{kind}_claim"], found[f"{kind}_truth"]
        for name, part in (("up to", claim <= 0.8), ("above", claim > 0.8)):
            title = f"The leading {kind} is best, where `p_best` is {name} 0.8 ({part.sum()} runs)"
            yield claims_kept(title, claim[part], truth[part])
    miss = abs(found.loss_miss.mean()) / found.loss_miss.sem()
    yield at_most("The leader's loss against its expected loss", miss, 3, " se")
    yield covers("95% interval of a difference of items", found.difference)
    yield covers("95% interval of a ratio of categories", found.relative)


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
    names, truths = ["`ips`", "`snips`", "`doubly_robust`", "`lift`"], [ours] * 3 + [ours - theirs]
    for name, truth, (value, low, high, _) in zip(
        names, truths, np.transpose(found, (1, 2, 0)), strict=True
    ):
        yield covers_at_least(f"Slates: 95% interval of {name}", (low <= truth) & (truth <= high))
        if name in ("`ips`", "`lift`"):
            miss = abs(value.mean() - truth) * np.sqrt(runs) / value.std(ddof=1)
            yield at_most(
                f"Slates: bias of {name} ({value.mean():.4f} for {truth:.4f})", miss, 3, " se"
            )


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
    yield at_least(
        "`compare` puts the true tree first", np.mean([x.index[0] == "true" for x in apart]), 0.9
    )
    yield reported("and calls no other tied", f"{np.mean([x.tied.sum() == 1 for x in apart]):.3g}")
    yield at_least(
        "With no category effects, all three are tied", np.mean([x.tied.all() for x in alike]), 0.9
    )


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
    named = np.mean(["(1 | ad:day)" in "".join(said) for said in varying])
    yield at_least("`check` names `(1 | ad:day)` where daily rates vary", named, 0.99)
    alarms = [bool(ads_prior().check(ads_log(run, 0.0), **TOTALS).warnings) for run in range(runs)]
    yield at_most("False alarms: daily totals", np.mean(alarms), 0.05)
    for kind in ("clicks", "counts", "gaussian"):
        logs = (sparse_log(run, kind) for run in range(runs))
        results = [preset(kind, 5, 2).check(log, action="item", reward="y") for log in logs]
        yield at_most(
            f"False alarms: sparse {kind}", np.mean([bool(x.warnings) for x in results]), 0.05
        )


def remedy(runs: int) -> Iterator[Row]:
    """The ads are alike, so each one's interval should hold 3%, and none should seem the best."""
    mended = pb.from_formula(REMEDY, ads_log(0, 0.5), action="ad", family="clicks")
    for name, prior, context in (("plain", ads_prior(), None), ("mended", mended, {"day": None})):
        logs = (ads_log(run, 0.5) for run in range(runs))
        tables = [prior.condition_frame(log, **TOTALS).best(context) for log in logs]
        hits = pd.concat(tables).eval("low < 0.03 < high").to_numpy()
        surest = np.median([table.p_best.max() for table in tables])
        title = f"Ads, {name}: intervals that hold the rate (the leader's `p_best` is {surest:.2f})"
        yield covers_at_least(title, hits) if context else reported(title, f"{hits.mean():.3g}")


def run(setup: Setup) -> Iterator[Row]:
    with warnings.catch_warnings(action="ignore", category=pb.ApproximationWarning):
        yield from best_and_lift(setup.size(quick=16, full=400))
        yield from slates(*setup.size(quick=(10, 150), full=(200, 600)))
        yield from comparisons(setup.size(quick=2, full=50))
        yield from checks(setup.size(quick=3, full=100))
        yield from remedy(setup.size(quick=2, full=20))
