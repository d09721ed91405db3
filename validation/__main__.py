"""Run the checks, write their figures and table, and exit with 1 if any fails."""

import argparse
import importlib
import sys
import time
import traceback
from pathlib import Path

import matplotlib

from validation.report import Row, Setup, Status, judged
from validation.results import Result, load, store, write_page

ROOT = Path(__file__).parents[1]
CHECKS = {
    "figure2": "paper.figure2",
    "figure3": "paper.figure3",
    "figure4": "paper.figure4",
    "bounds": "paper.bounds",
    "lemmas": "paper.lemmas",
    "flights": "flights",
    "horizon": "horizon.regret",
    "auto": "horizon.auto",
    "peers": "horizon.peers",
    "decide": "horizon.chances",
    "amounts": "amounts",
    "clock": "clock.study",
    "tails": "tails",
    "wrong_priors": "wrong_priors",
    "chem97": "chem97",
    "questions": "questions",
    "offline": "offline",
    "gain": "gain",
    "oracles": "exact.against_oracles",
    "nuts": "exact.against_nuts",
    "lme4": "exact.against_lme4",
    "shop": "shop",
    "crossed": "crossed",
    "visitors": "visitors.study",
    "forced": "approximate.gaussian_tree",
    "eight_schools": "approximate.eight_schools",
    "scale_efficiency": "approximate.scale_efficiency",
    "clicks": "approximate.clicks",
    "families": "approximate.families",
    "gibbs": "approximate.gibbs",
    "calibration": "approximate.calibration",
    "against_flat": "approximate.against_flat",
    "learned_scales": "approximate.learned_scales",
    "online_cost": "approximate.online_cost",
}
# These get a section of the results page. The others get a line, with a link to their records.
SHOWN = {
    "flights",
    "horizon",
    "auto",
    "peers",
    "visitors",
    "amounts",
    "clock",
    "families",
    "gibbs",
    "tails",
    "gain",
    "shop",
    "crossed",
    "wrong_priors",
    "calibration",
}


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m validation", description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="run at reduced size, into build/validation")
    add("--only", nargs="+", choices=CHECKS, metavar="NAME", help=f"of: {', '.join(CHECKS)}")
    add("--data", type=Path, metavar="DIR", help="the outside data sets; see validation/DATA.md")
    add("--reference", type=Path, metavar="CSV", help="default: DIR/../reference/regret.csv")
    add("--features", type=Path, metavar="NPZ", help="your own CIFAR-100 features, for figure4")
    add("--out", type=Path, metavar="DIR", help="write the results here, in place of docs/")
    options = parser.parse_args(arguments)
    for path in (options.data, options.reference, options.features):
        if path is not None and not path.exists():
            parser.error(f"{path} does not exist")
    if options.reference is None and options.data is not None:
        beside = options.data.resolve().parent / "reference" / "regret.csv"
        options.reference = beside if beside.exists() else None
    if options.out is None and (options.quick or options.features):
        options.out = ROOT / "build" / "validation"
    return options


def run_check(name: str, setup: Setup) -> Result:
    rows: list[Row] = []
    start, text = time.process_time(), name
    try:
        module = importlib.import_module(f"validation.{CHECKS[name]}")
        text = module.__doc__
        for row in module.run(setup):
            rows.append(row)
            target = f"  (target {row.target})" if row.target else ""
            print(f"  {row.status:<8}  {row.name}: {row.measured}{target}", flush=True)
    except Exception as error:
        traceback.print_exc()
        rows.append(judged("Runs to its end", type(error).__name__, "no error", passed=False))
    return Result.of(text, rows, time.process_time() - start)


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    matplotlib.use("Agg")
    pages = options.out or ROOT / "docs"
    records = options.out / "results" if options.out else ROOT / "validation" / "results"
    setup = Setup(
        options.quick, pages / "figures", options.data, options.reference, options.features
    )

    statuses: list[Status] = []
    for name in options.only or CHECKS:
        print(name, flush=True)
        result = run_check(name, setup)
        statuses += [row.status for row in result.rows]
        # A check that lacked all of its data does not replace a measurement.
        if any(row.status is not Status.SKIPPED for row in result.rows) or not load(records, name):
            store(records, name, result)
    write_page(pages / "results.md", {name: load(records, name) for name in CHECKS}, SHOWN)
    print(", ".join(f"{statuses.count(status)} {status}" for status in Status))
    print(f"Wrote {pages / 'results.md'}")
    return int(Status.FAILED in statuses)


if __name__ == "__main__":
    sys.exit(main())
