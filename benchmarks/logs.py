"""Time and memory of reading a log, from a file and from a frame. Linux only.

A file's cost is the CPU time of a command that reads it, less that of the same command on its first
rows. A frame's case runs in a process of its own, after a small log has warmed it up. Its memory
is the peak of the resident set above what the process held before the call.
"""

import multiprocessing
import re
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

import pgm_bandits as pb
from benchmarks.commands import command
from benchmarks.report import Report, Setup, cpu_seconds

ITEMS = [f"item-{i}" for i in range(1000)]
PIECE = 250_000  # rows in each Parquet file
CONTEXT = ["x0", "x1", "x2"]

# name: (the kind of frame, the reward's column, the context's columns)
CASES = {
    "pandas, in memory": ("pandas", "revenue", None),
    "pandas, in memory, clicks": ("pandas", "click", None),
    "pandas, in memory, context of 3": ("pandas", "revenue", CONTEXT),
    "Polars, in memory": ("polars", "revenue", None),
    "Polars, scanning Parquet": ("scan", "revenue", None),
    "Dask threads, reading Parquet": ("dask", "revenue", None),
}


def write_log(folder: Path, rows: int) -> Path:
    folder.mkdir()
    rng, labels = np.random.default_rng(0), pa.array(ITEMS)
    for start in range(0, rows, PIECE):
        n = min(PIECE, rows - start)
        columns = {name: rng.normal(size=n).round(3) for name in ["revenue", *CONTEXT]}
        columns |= {"item": labels.take(rng.integers(1000, size=n)), "click": rng.random(n) < 0.05}
        pq.write_table(pa.table(columns), folder / f"{start:09}.parquet")
    return folder


def open_frame(kind: str, folder: Path):
    if kind == "pandas":
        return pd.read_parquet(folder)
    if kind == "dask":
        import dask.dataframe as dd

        return dd.read_parquet(folder)
    import polars as pl

    return pl.read_parquet(folder) if kind == "polars" else pl.scan_parquet(folder)


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def measure(call) -> tuple[float, float]:
    """CPU seconds, and megabytes."""
    pa.default_memory_pool().release_unused()
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before, start = megabytes("VmRSS"), time.process_time()
    call()
    return time.process_time() - start, megabytes("VmHWM") - before


def frame_case(name: str, warm_up: Path, folders: list[Path]) -> list[float]:
    kind, reward, context = CASES[name]
    tree = pb.Hierarchy.from_paths([(i // 25, item) for i, item in enumerate(ITEMS)])
    if reward == "click":
        model = pb.presets.clicks(tree, scales=0.5)
    else:
        model = pb.presets.gaussian(tree, scales=0.5, noise=1.0)
    prior = pb.compile(model, actions=tree, context_dim=context and len(context))

    def once(folder: Path) -> tuple[float, float]:
        frame, names = open_frame(kind, folder), {"reward": reward, "context": context}
        return measure(lambda: prior.condition_frame(frame, action="item", **names))

    once(warm_up)
    return [figure for folder in folders for figure in once(folder)]


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def header(sizes: list[int]) -> list[str]:
    return ["", *(f"{n:,} rows: {unit}" for n in sizes for unit in ("CPU s", "MB"))]


def frames(setup: Setup, report: Report) -> None:
    sizes = [10**4, 10**5] if setup.quick else [10**6, 10**7]
    with tempfile.TemporaryDirectory() as scratch:
        warm_up, *folders = (write_log(Path(scratch, str(n)), n) for n in [1000, *sizes])
        rows = ([name, *apart(frame_case, name, warm_up, folders)] for name in CASES)
        report.table("condition_frame, 1,000 actions", header(sizes), rows)


def write_events(folder: Path, suffix: str, items: int, rows: int) -> None:
    """A catalogue, a log and its first rows. A text log has times and ids, and 1e6 rows a day."""
    rng, item = np.random.default_rng(0), np.arange(items)
    names = pd.Series(item).map("item-{}".format)
    catalogue = pd.DataFrame({"top": item // 10_000, "aisle": item // 100, "action": names})
    catalogue.to_csv(folder / "items.csv", index=False)
    n = rows if suffix == "parquet" else min(rows, 10**6)
    action = pa.array(names, pa.string()).take(rng.integers(items, size=n))
    log = pa.table({"action": action, "reward": rng.normal(size=n)})
    if suffix == "parquet":
        pq.write_table(log, folder / "log.parquet")
        pq.write_table(log[:100], folder / "few.parquet")
        return
    moments = np.sort(rng.integers(86_400 * 10**6, size=n)).astype("datetime64[us]")
    ids = pd.Series(rng.integers(2**48, size=n)).map("e{:012x}".format)
    frame = log.to_pandas().assign(time=moments.astype(str), id=ids)
    for name, part, copies in [("log", frame, rows // n), ("few", frame[:100], 1)]:
        if suffix == "csv":
            header, body = part[:0].to_csv(index=False), part.to_csv(index=False, header=False)
        else:
            header, body = "", part.to_json(orient="records", lines=True)
        with (folder / f"{name}.{suffix}").open("w") as file:
            days = (body.replace("1970-01-01", f"1970-01-{1 + i:02}") for i in range(copies))
            file.writelines([header, *days])


def read_and_group(path: Path) -> None:
    pq.read_table(path).group_by("action").aggregate([("reward", "sum"), ("reward", "count")])


def files(setup: Setup, report: Report) -> None:
    share, repeats = (100, 1) if setup.quick else (1, 3)
    fit = "fit items.csv --force --levels top,aisle,action --model gaussian "
    fit += "--set scales=1,0.5,0.5,0.5 --set noise=1 -o"
    cases = [
        ("CSV", "csv", 1000, 10**6, "update s.npz", pyarrow.csv.read_csv, 3),
        ("CSV", "csv", 1000, 10**7, "update s.npz", pyarrow.csv.read_csv, 3),
        ("JSON Lines", "jsonl", 1000, 10**6, "update s.npz", pyarrow.json.read_json, 3),
        ("Parquet", "parquet", 10**6 // share, 10**7, f"{fit} s.npz", read_and_group, 5),
    ]

    def row(kind, suffix, items, rows, arguments, peer, goal):
        name = f"`{arguments.split()[0]}`, {rows // share:,} {kind} rows on {items:,} items"
        with tempfile.TemporaryDirectory() as scratch:
            apart(write_events, folder := Path(scratch), suffix, items, rows // share)
            if arguments.startswith("update"):
                command(folder, f"{fit} prior.npz")
            runs = []
            for _ in range(repeats if rows == 10**6 else 1):
                runs.append([apart(timed, peer, folder / f"log.{suffix}")])
                for log in ("few", "log"):
                    if arguments.startswith("update"):
                        shutil.copy(folder / "prior.npz", folder / "s.npz")
                    runs[-1] += command(folder, f"{arguments} {log}.{suffix}")
        theirs, idle, idle_memory, whole, memory = np.min(runs, axis=0)
        report.at_most(f"{name}, over pyarrow", goal, ratio := (whole - idle) / theirs)
        return [name, whole, whole - idle, memory - idle_memory, theirs, ratio]

    columns = ["", "command, s", "its rows, s", "their MB", "pyarrow, s", "ratio"]
    report.table("Logs on the command line", columns, (row(*case) for case in cases))


def timed(read, path: Path) -> float:
    """After a first call, which pays for the library's start."""
    read(path)
    return cpu_seconds(lambda: read(path))
