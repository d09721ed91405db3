"""The questions on a large catalogue, beside the fit that they read, and `evaluate`."""

import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import pgm_bandits as pb
from benchmarks.report import Report, Setup, cpu_seconds


def _priors(items: pd.DataFrame) -> dict[str, pb.Posterior]:
    tree = pb.Hierarchy.from_frame(items, ["dept", "aisle", "sku"])
    formula = "y ~ (1 | dept/aisle/sku) + (1 | brand)"
    return {
        "Gaussian, given scales": pb.compile(
            pb.presets.gaussian(tree, scales=0.5, noise=1.0), actions=tree
        ),
        "Clicks, learned scales": pb.compile(pb.presets.clicks(tree), actions=tree),
        "Gaussian, learned, with brands": pb.from_formula(
            formula, items, action="sku", items=items.drop(columns="y")
        ),
    }


def _row(prior: pb.Posterior, columns: dict) -> list[float]:
    fitted: list[pb.Posterior] = []
    fit = cpu_seconds(lambda: fitted.append(prior.condition(**columns)) or fitted[0].mean())
    tracemalloc.start()
    best = cpu_seconds(fitted[0].best)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return [fit, best, peak, cpu_seconds(partial(fitted[0].best, depth=1))]


def _evaluation(rows: int, rng: np.random.Generator) -> Callable[[], object]:
    tree = pb.Hierarchy.balanced(10, 2)
    prior = pb.compile(
        pb.presets.gaussian(tree, scales=1.0, noise=1.0), actions=tree, context_dim=2
    )
    log = rng.integers(100, size=rows), rng.normal(size=rows), np.full(rows, 0.01)
    return partial(pb.evaluate, prior, *log, rng.integers(3, size=(rows, 2)))


def run(setup: Setup, report: Report) -> None:
    size, rng = 1000 if setup.quick else 100_000, np.random.default_rng(0)
    sku = np.arange(size)
    items = pd.DataFrame(
        {"dept": sku * 20 // size, "aisle": sku // 50, "sku": sku, "brand": sku % 199}
    )
    eta = sum(rng.normal(0, 0.4, size)[items[name]] for name in items.columns)
    items["y"], clicks = rng.normal(eta), rng.binomial(20, expit(eta - 3))
    plain, totals = {"reward": items.y}, {"reward": clicks, "trials": np.full(size, 20)}
    rows = [
        [name, *_row(prior, {"action": sku} | (totals if prior.method == "ep" else plain))]
        for name, prior in _priors(items).items()
    ]
    header = ["model", "fit and `mean`", "`best`", "its peak MB", "`best(depth=1)`"]
    report.table(f"CPU seconds for questions at {size:,} items", header, rows)
    n = max(size // 10, 2000)
    seconds = setup.time(_evaluation(n, rng), least=1) / 1e6
    report.table("Offline evaluation", ["rows in nine contexts", "CPU seconds"], [[n, seconds]])
