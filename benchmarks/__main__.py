"""Run the benchmarks, and print Markdown tables. The method is in docs/speed.md."""

import argparse
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks import (
    clock,
    commands,
    families,
    formulas,
    graphs,
    learned,
    logs,
    policies,
    questions,
    requests,
    rounds,
    samplers,
    scaling,
    serving,
    shapes,
    tails,
    visitors,
)
from benchmarks.report import Report, Setup

SECTIONS = {
    "rounds": rounds.scalar,
    "context": rounds.contextual,
    "shapes": shapes.run,
    "requests": requests.run,
    "policies": policies.run,
    "formulas": formulas.run,
    "learned": learned.run,
    "families": families.run,
    "clock": clock.run,
    "tails": tails.run,
    "visitors": visitors.run,
    "samplers": samplers.run,
    "graphs": graphs.run,
    "questions": questions.run,
    "condition": scaling.condition,
    "scaling": scaling.run,
    "cold": commands.cold,
    "open-bandit": commands.open_bandit,
    "files": logs.files,
    "frames": logs.frames,
    "serving": serving.throughput,
    "serving-latency": serving.latency,
    "serving-memory": serving.memory,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--quick", action="store_true", help="small sizes and short runs")
    parser.add_argument("--data", type=Path, help="a folder with google_taxonomy/taxonomy.csv")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section is called {min(unknown)}; choose from {', '.join(SECTIONS)}")
    if options.data and not (options.data / shapes.TAXONOMY).is_file():
        parser.error(f"{options.data / shapes.TAXONOMY} does not exist")

    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", "jax"))
    print(
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, ",
        end="",
    )
    print(f"{libraries}.")
    setup, report = Setup(options.quick, options.data), Report()
    for name in options.sections or SECTIONS:
        print(f"Running {name}", file=sys.stderr)
        SECTIONS[name](setup, report)
    if not options.quick:  # the targets speak of the full sizes and history
        report.print_targets()


if __name__ == "__main__":
    main()
