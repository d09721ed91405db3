"""A clock, on tables that drift and on tables that do not.

*Predictions* are 90% intervals for the next period's wins, from all earlier periods, at each period
from the second: for all items, and for the quarter that look best. *Regret* is from each period's
best, as a share of a random choice's, with 20,000 decisions a period in ten batches and the horizon
given (5 runs). *Decay* is the best of 0.3, 0.6, 0.8 and 0.95 a period. The peer is bayesianbandits'
logistic model on the tree's paths, with the best of its stabilised forgetting at those rates and
of three prior widths. The still tables are played for 20 periods of 500 rounds (20 runs).
*Equal ads* are five, over 14 days of 5,000 views at 5%, in 200 logs for each daily variation.
"""

from functools import partial
from importlib.util import find_spec
from itertools import product

import numpy as np

import pgm_bandits as pb
from pgm_bandits.posterior.posterior import inference_of
from validation.clock import exactness
from validation.clock.tables import Forgetting, Ours, Table, regret
from validation.horizon.problems import prior_of, real_problems
from validation.regret import ratio
from validation.report import Setup, as_goal, at_least, at_most, judged, skipped

PER_PERIOD, DECAYS = 20_000, (0.3, 0.6, 0.8, 0.95)


def coverage(table: Table, has_clock: bool, ends) -> np.ndarray:
    prior, rng, found = table.prior(1 if has_clock else None), np.random.default_rng(0), []
    for end in ends:
        posterior = table.conditioned(prior, end, has_clock)
        wins = rng.binomial(table.trials[end], posterior.sample(2000, seed=0))
        low, high = np.quantile(wins, [0.05, 0.95], axis=0)
        holds = (low <= table.wins[end]) & (table.wins[end] <= high)
        found.append([holds.mean(), holds[np.argsort(-posterior.mean())[: len(holds) // 4]].mean()])
    return np.mean(found, axis=0)


def regrets(table: Table, runs: int) -> dict[str, float]:
    def mean(make) -> float:
        return float(np.mean([regret(table, make, PER_PERIOD, seed) for seed in range(runs)]))

    still, horizon = table.prior(None), PER_PERIOD * len(table.rates)
    found = {
        "clock": mean(partial(Ours, table.prior(1), horizon=horizon)),
        "none": mean(partial(Ours, still, horizon=horizon)),
        "decay": min(mean(partial(Ours, still, decay=x, horizon=horizon)) for x in DECAYS),
    }
    if find_spec("bayesianbandits"):
        settings = product(DECAYS, (0.3, 0.6, 1.0))
        found["peer"] = min(mean(partial(Forgetting, table, *each)) for each in settings)
    return found


def _drifting(setup: Setup):
    if (folder := setup.dataset("drift")) is None:
        yield skipped("Tables that drift", "needs --data")
        return
    tables, found = [*map(Table.read, sorted(folder.glob("*.csv")))], []
    for table in tables:
        ends = range(1, len(table.rates))[setup.size(quick=slice(5, 6), full=slice(None))]
        ours, theirs = (coverage(table, has_clock, ends) for has_clock in (True, False))
        measured = "{:.0%} and {:.0%} (no clock: {:.0%} and {:.0%})".format(*ours, *theirs)
        yield judged(
            f"Predictions, {table.name}", measured, "≥ 82%", setup.quick or min(ours) >= 0.82
        )
    for table in setup.size(quick=[], full=tables):
        found.append(each := regrets(table, 5))
        measured = ", ".join(f"{name} {value:.2f}" for name, value in each.items())
        is_lower = each["clock"] < each["decay"]
        yield as_goal(judged(f"Regret, {table.name}", measured, "below decay", is_lower))
    if found:
        shares = [each["clock"] / each["none"] for each in found]
        mean = np.exp(np.log(shares).mean())
        yield as_goal(at_most("Regret over that without a clock", mean, 0.65))


def _still(setup: Setup):
    for problem in real_problems(setup):
        prior, rounds = prior_of(problem, "learned"), setup.size(quick=500, full=10_000)
        model = inference_of(prior).compiled.structure.model
        clocked = pb.compile(model, actions=problem.tree, period=1)
        agents = {
            "clock": lambda _, seed: pb.HierTS(clocked, seed=seed, horizon=rounds),  # noqa: B023
            "none": partial(pb.HierTS, horizon=rounds),
        }
        result = pb.simulate(
            prior, rounds=rounds, runs=setup.size(quick=2, full=20), seed=0, agents=agents,
            environment=problem.environment, per_period=rounds // 20, workers=1,
        )  # fmt: skip
        value, error = ratio(*(each[:, -1] for each in result.regrets.values()))
        measured, passed = f"{value:.2f}±{error:.2f}", value <= 1.1
        yield as_goal(judged(f"Regret over no clock, {problem.name}", measured, "≤ 1.1", passed))


def _clicks(*labels: str) -> pb.Posterior:
    tree = pb.Hierarchy.from_paths([(label,) for label in labels])
    return pb.compile(pb.presets.clicks(tree, base_rate=0.05), actions=tree, period=1)


def false_winners(variation: float, logs: int, days: int = 14) -> float:
    """The share of logs in which one of five equal ads is best with a chance above 0.95."""
    prior, rng, chances = _clicks(*"abcde"), np.random.default_rng(0), []
    ads, day, views = [*"abcde"] * days, np.repeat(np.arange(days), 5), np.full(5 * days, 5000)
    for _ in range(logs):
        clicks = rng.binomial(views, 0.05 * np.exp(rng.normal(0, variation, len(views))))
        chances.append(prior.condition(ads, clicks, trials=views, time=day).best().p_best.max())
    return float(np.mean(np.array(chances) > 0.95))


def newcomer_chance() -> float:
    """That a new item is better. It is, by 20%, but came in a week when all fell from 5% to 2%."""
    items, day = ["old"] * 28 + ["new"] * 7, [*range(28), *range(21, 28)]
    clicks = np.random.default_rng(0).binomial(20_000, np.repeat([0.05, 0.02, 0.024], [21, 7, 7]))
    posterior = _clicks("old", "new").condition(items, clicks, trials=[20_000] * 35, time=day)
    return posterior.lift("new", "old").p_positive.iloc[0]


def run(setup: Setup):
    error = max(map(exactness.kalman_error, range(setup.size(quick=2, full=20))))
    yield at_most("Given settings, against a dense Kalman filter", error, 1e-8)
    mean, sd = exactness.nuts_errors(setup.size(quick=1000, full=5000))
    measured = f"means {mean:.2f} sd, sds {sd:.0%}"
    yield judged("Learned settings, against NUTS", measured, "≤ 0.15 sd", mean <= 0.15)
    yield from _drifting(setup)
    yield from _still(setup)
    shares = [false_winners(x, setup.size(quick=3, full=200)) for x in (0, 0.05, 0.2, 0.5)]
    measured = ", ".join(f"{share:.1%}" for share in shares)
    yield judged("Equal ads with a winner: 0, 5, 20, 50%", measured, "≤ 7%", max(shares) <= 0.07)
    yield at_least("The chance that the new item is better", newcomer_chance(), 0.9)
