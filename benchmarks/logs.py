"""Time and memory of reading a log: ``python -m benchmarks.logs``. Linux only.

Each case runs in a process of its own, and a frame's after a small log has warmed it up.
Memory is the peak of the resident set above what the process held before the call, so a frame in
memory is not counted.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import pgm_bandits as pb
from benchmarks.report import Report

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


def file_case(paths: list[Path]) -> list[float]:
    from pgm_bandits.cli.files.log_files import Columns, LogReader

    reader = LogReader(ITEMS, Columns("item", "revenue"))
    return [figure for path in paths for figure in measure(lambda path=path: reader.read(path))]


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def header(sizes: list[int]) -> list[str]:
    return ["", *(f"{n:,} rows: {unit}" for n in sizes for unit in ("CPU s", "MB"))]


def frames(scratch: Path, million: int) -> None:
    sizes = [million, 10 * million]
    warm_up, *folders = (write_log(scratch / str(n), n) for n in [1000, *sizes])
    rows = ([name, *apart(frame_case, name, warm_up, folders)] for name in CASES)
    Report().table("condition_frame, 1,000 actions", header(sizes), rows)


def files(scratch: Path, million: int) -> None:
    log, sizes = pd.read_parquet(write_log(scratch / "source", million)), [million // 10, million]
    writers = {
        "CSV": lambda frame, path: frame.to_csv(path, index=False),
        "JSON Lines": lambda frame, path: frame.to_json(path, orient="records", lines=True),
        "Parquet": pd.DataFrame.to_parquet,
    }
    paths = {name: [scratch / f"{name}-{n}" for n in sizes] for name in writers}
    for name, write in writers.items():
        for n, path in zip(sizes, paths[name], strict=True):
            write(log[:n], path)
    rows = ([name, *apart(file_case, paths[name])] for name in writers)
    Report().table("The command line's reader, 6 columns", header(sizes), rows)


def main() -> None:
    sections = {"frames": frames, "files": files}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.logs", description=__doc__)
    parser.add_argument("--only", choices=sections)
    parser.add_argument("--quick", action="store_true", help="a hundredth of the rows")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in [options.only] if options.only else sections:
            sections[name](Path(scratch), 10_000 if options.quick else 1_000_000)


if __name__ == "__main__":
    main()
