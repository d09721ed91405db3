"""``pgm-bandits serve`` under wrk, against a handler on the same stack that inserts one row."""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import psutil

import pgm_bandits as pb
from benchmarks import arrivals
from benchmarks.report import Report, Setup
from tests.service.servers import PostgreSQL, Server

SCRIPT = Path(__file__).with_name("serving.lua")
CONNECTIONS = 1, 32
MINUTES = 2  # of steady load, which hold snapshots and refits


def _state(setup: Setup, folder: Path) -> Path:
    """Clicks with learned scales, and a log of one row an item."""
    tree, rng = pb.Hierarchy.balanced(10, 3 if setup.quick else 5), np.random.default_rng(0)
    truth = pb.compile(pb.presets.clicks(tree, scales=0.3), actions=tree).sample(1, seed=0)[0]
    shown = rng.integers(len(truth), size=len(truth))
    prior = pb.compile(pb.presets.clicks(tree), actions=tree)
    posterior = prior.condition(shown, rng.random(len(shown)) < truth[shown])
    pb.HierTS(posterior, floor=0.05).save(folder / "shop.npz")
    return folder / "shop.npz"


def _serve(state: Path, name: str, database: str, *options: str) -> Server:
    """The window is short, so that it learns while it is timed."""
    copy = shutil.copy(state, state.with_stem(name))
    command = "-m", "pgm_bandits", "serve", copy, "--window", "1", *options
    return Server(state.with_name(f"{name}.log"), *command, PGM_BANDITS_DATABASE=database)


def _load(server: Server, connections: int, seconds: int) -> dict[str, float]:
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=60s", "-s", SCRIPT]
    process = psutil.Process(server.process.pid)
    before = sum(process.cpu_times()[:2])
    printed = subprocess.run([*command, server.url], check=True, capture_output=True, text=True)
    found = json.loads(printed.stdout.splitlines()[-1])
    if found["errors"]:
        raise RuntimeError(f"some requests failed:\n{printed.stdout}{server.log.read_text()}")
    spent = sum(process.cpu_times()[:2]) - before
    return found | {
        "cpu": 1e6 * spent / found["requests"],
        "memory": process.memory_info().rss / 1e6,
    }


def _compare(setup: Setup, state: Path, name: str, databases: list[str]) -> list[list]:
    """The two take turns, and each figure is the median of its turns."""
    floor = Server(state.with_name("insert.log"), "-m", "benchmarks.one_insert", databases[0])
    with closing(floor), closing(_serve(state, name, databases[1])) as ours:
        servers, rows = (ours.ready(), floor.ready()), []
        turns, seconds = (1, 1) if setup.quick else (3, 5)
        for connections in CONNECTIONS:
            runs = [[_load(each, connections, seconds) for each in servers] for _ in range(turns)]
            rates, tails, costs = (
                np.median([[each[key] for each in turn] for turn in runs], axis=0)
                for key in ("rate", "p99", "cpu")
            )
            ratios = rates[0] / rates[1], tails[0] / tails[1]
            rows.append([f"{name}, {connections}", *rates, ratios[0], *tails, ratios[1], *costs])
    return rows


def throughput(setup: Setup, report: Report) -> None:
    if not shutil.which("wrk"):
        print("Skipped: wrk is not installed", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        state = _state(setup, Path(folder))
        rows = _compare(setup, state, "SQLite", [f"sqlite:///{folder}/{x}.sqlite" for x in "ab"])
        if shutil.which("initdb") and not setup.quick:
            (server := stack.enter_context(closing(PostgreSQL()))).start()
            rows += _compare(setup, state, "PostgreSQL", [server.new_database() for _ in "ab"])
    header = ["journal, connections", "requests/s", "insert", "ratio", "p99 ms", "insert", "ratio"]
    report.table("Serving", [*header, "CPU µs", "insert"], rows)
    for name, _, _, rate, _, _, tail, _, _ in rows:
        report.at_least(f"Requests a second, over one insert's: {name}", 0.5, rate)
        report.at_most(f"99th percentile, over one insert's: {name}", 3, tail)


def _latency(setup: Setup, state: Path, name: str, database: str) -> list:
    with closing(_serve(state, name, database, "--holdout", "0.05")) as server:
        seconds, pages = (4, 2) if setup.quick else (MINUTES * 60, 5)
        _load(server.ready(), 32, 1 if setup.quick else 5)  # which finds its leaders
        full = _load(server, 32, 1 if setup.quick else 10)["rate"]
        psutil.cpu_times_percent()
        waits = arrivals.run(server.url, full / 2, seconds, {"/": pages, "/beliefs?depth=1": 60})
        # A virtual machine's host can take CPU away, which then looks like a stall of the server.
        stolen = getattr(psutil.cpu_times_percent(), "steal", 0.0)
    at, wait = np.array(waits["/decisions"] + waits["/rewards"]).T
    worst = max(np.quantile(wait[at // 60 == minute], 0.99) for minute in np.unique(at // 60))
    others = [max(x for _, x in waits[route]) for route in ("/", "/beliefs?depth=1")]
    times = [*np.quantile(wait, [0.5, 0.99]), worst, wait.max(), *others]
    return [name, len(wait) / seconds, len(wait), *(1000 * x for x in times), stolen]


def latency(setup: Setup, report: Report) -> None:
    """Requests come at random at half the rate of 32 busy connections, whether or not it answers.

    Meanwhile the page is loaded every 5 seconds, and the beliefs once a minute.
    """
    if not shutil.which("wrk"):
        print("Skipped: wrk is not installed", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        state = _state(setup, Path(folder))
        rows = [_latency(setup, state, "SQLite", f"sqlite:///{folder}/a.sqlite")]
        if shutil.which("initdb") and not setup.quick:
            (server := stack.enter_context(closing(PostgreSQL()))).start()
            rows.append(_latency(setup, state, "PostgreSQL", server.new_database()))
    header = ["journal", "requests/s", "requests", "median ms", "p99 ms", "in the worst minute"]
    header += ["slowest", "slowest page", "beliefs", "% of CPU stolen"]
    report.table("Half of full load", header, rows)
    for name, _, _, _, tail, _, _, page, *_ in rows:
        report.at_most(f"99th percentile at half of full load, ms: {name}", 25, tail)
        report.at_most(f"The slowest page meanwhile, ms: {name}", 1000, page)


def memory(setup: Setup, report: Report) -> None:
    """The server's resident memory during each tenth of the decisions."""
    if not shutil.which("wrk"):
        print("Skipped: wrk is not installed", file=sys.stderr)
        return
    goal, seconds = (1000, 1) if setup.quick else (1_000_000, 5)
    medians = []

    def tenths(server: Server) -> Iterator[list[float]]:
        served = 0.0
        for tenth in range(1, 11):
            runs = []
            while served < tenth * goal / 10:
                runs.append(_load(server, 128, seconds))
                served += runs[-1]["decisions"]
            if runs:
                sizes, tails, costs = ([x[key] for x in runs] for key in ("memory", "p99", "cpu"))
                medians.append(np.median(sizes))
                yield [
                    served,
                    medians[-1],
                    max(sizes),
                    np.median(tails),
                    max(tails),
                    np.mean(costs),
                ]

    header = ["decisions", "median MB", "most MB", "median p99 ms", "worst p99 ms", "CPU µs"]
    with tempfile.TemporaryDirectory() as folder:
        state = _state(setup, Path(folder))
        with closing(_serve(state, "memory", f"sqlite:///{folder}/a.sqlite")) as server:
            report.table("A long run, with its refits", header, tenths(server.ready()))
    report.at_most("Memory in the last tenth, over the first", 1.1, medians[-1] / medians[0])
