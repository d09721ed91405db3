"""The gain's interval holds however often one looks.

Each run is a simulated shop, whose gain is looked at 100 times. Visitors differ in how often they
come, how often they buy and how much they spend, about 5% of visits end in an order of a log-normal
size, and the rate drifts by a factor of four. In an A/A run both groups earn the same, so any gain
or loss is false; in brackets is how often a 95% test that takes the visits as independent finds one
at some look. A test with one look needs the decisions at which it has a power of 80%, given the
true spread of the estimate. Against that stand the decisions by which 80% of runs have shown the
gain.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import stats

from pgm_bandits.service import gain
from pgm_bandits.service.control import Assignment
from validation.report import Row, Setup, at_most, judged

LOOKS, VISITS = 100, 4  # the second for each visitor, on average


def looks(
    seed: int, decisions: int, shares: Sequence[float], lift: float = 0.0, drift: float = 4.0
) -> tuple[np.ndarray, np.ndarray]:
    """The difference and the lift at each look, ``(looks, 2, 3)``, and a naive test's z."""
    rng, n = np.random.default_rng(seed), decisions // VISITS
    keenness, appetite, wealth = rng.lognormal(0, [[1.0], [0.7], [0.5]], (3, n))
    unit = rng.choice(n, decisions, p=keenness / keenness.sum())
    # A visitor's visits spread over a tenth of the run, on average.
    when = (rng.random(n)[unit] + rng.exponential(0.1, decisions)) % 1
    look, stage = (when * LOOKS).astype(int), (when * len(shares)).astype(int)
    lots = np.array([[Assignment.of(str(i), str(seed), x)[1:] for i in range(n)] for x in shares])
    group, bucket = lots[stage, unit].T
    rate = 0.04 * appetite[unit] * drift ** (when - 0.5) * (1 + 0.3 * np.sin(40 * when))
    is_order = rng.random(decisions) < rate * np.where(group, 1, 1 + lift)
    reward = is_order * wealth[unit] * rng.lognormal(3, 0.8, decisions)

    sums = np.zeros((LOOKS, len(shares), *gain.SUMS))
    for j, values in enumerate((1, reward)):
        np.add.at(sums, (look, stage, group, j, bucket), values)
    found = [
        [[*estimate[name].values()] for name in ("difference", "lift")]
        for estimate in map(gain.estimate, sums.cumsum(axis=0))
    ]
    moments = np.zeros((3, LOOKS, 2))
    for power, each in enumerate(moments):
        np.add.at(each, (look, group), reward**power)
    count, total, squares = moments.cumsum(axis=1)
    with np.errstate(all="ignore"):
        mean = total / count
        z = (mean[:, 0] - mean[:, 1]) / np.sqrt(((squares / count - mean**2) / count).sum(axis=1))
    return np.array(found, float), z


def ever_wrong(found: np.ndarray, truth: float) -> float:
    """The share of runs, ``(runs, looks, 3)``, in which some interval leaves the truth out."""
    return float(((found[..., 1] > truth) | (found[..., 2] < truth)).any(axis=1).mean())


def run(setup: Setup) -> Iterator[Row]:
    runs = setup.size(quick=10, full=500)
    limit = max(0.05, 1 / runs)
    for title, decisions, shares in [
        ("5% held out", 100_000, [0.05]),
        ("5% held out of few decisions", 5000, [0.05]),
        ("half held out", 40_000, [0.5]),
        ("50%, then 5%, then 20% held out", 40_000, [0.5, 0.05, 0.2]),
    ]:
        found, z = map(
            np.array, zip(*(looks(i, decisions, shares) for i in range(runs)), strict=True)
        )
        wrong, naive = ever_wrong(found[:, :, 0], 0), (abs(z) > 1.96).any(axis=1).mean()
        name, measured = f"A/A runs with a gain or a loss, {title}", f"{wrong:.1%} ({naive:.0%})"
        yield judged(name, measured, f"≤ {limit:.0%}", wrong <= limit)

    runs = setup.size(quick=0, full=200)  # a spread needs many
    for title, decisions, shares in [("half", 160_000, [0.5]), ("5%", 800_000, [0.05])][:runs]:
        found = np.array([looks(i, decisions, shares, 0.2, drift=1)[0] for i in range(runs)])
        value = found[:, :, 0, 0]
        # The spread falls as the root of the decisions, which steadies its estimate.
        sd = np.mean((value.std(axis=0) * np.arange(1, LOOKS + 1) ** 0.5)[LOOKS // 10 :])
        one_look = ((stats.norm.ppf(0.975) + stats.norm.ppf(0.8)) * sd / value[:, -1].mean()) ** 2
        is_shown = np.maximum.accumulate(found[:, :, 0, 1] > 0, axis=1).mean(axis=0) >= 0.8
        needed = is_shown.argmax() + 1 if is_shown.any() else np.inf
        name = (
            f"Decisions to show a lift of 20%, over one look's {one_look * decisions / LOOKS:,.0f}"
        )
        yield at_most(f"{name}, {title} held out", needed / one_look, 4)
        name = f"Runs in which the lift's interval ever misses 20%, {title} held out"
        yield at_most(name, 100 * ever_wrong(found[:, :, 1], 0.2), 5, "%")
