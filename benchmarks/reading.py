"""The CPU time of ``read_cohort`` against ``pandas.read_csv``, and as a table grows tenfold.

python benchmarks/reading.py
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import bayesstack as bs

SHAPES = [(400, 20_000), (40, 20_000), (400, 2_000), (20_000, 20), (200_000, 20)]


def write(path: Path, rows: int, genes: int) -> None:
    """Expression to four decimals, with an identifier, an outcome and a factor."""
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        print("id,time,status,sex", *(f"gene{j}" for j in range(genes)), sep=",", file=file)
        for k, values in enumerate(rng.normal(5, 2, (rows, genes)).round(4).tolist()):
            own = f"P{k},{rng.integers(1, 3000)},{k % 2},{'Male' if k % 3 else 'Female'}"
            print(own, ",".join(map(str, values)), sep=",", file=file)


def seconds(read: Callable[..., object], path: Path, **options: str) -> float:
    """The least of three runs."""
    times = []
    for _ in range(3):
        start = time.process_time()
        read(path, **options)
        times.append(time.process_time() - start)
    return min(times)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for rows, genes in SHAPES:
            write(path := Path(folder) / "cohort.csv", rows, genes)
            ours = seconds(bs.read_cohort, path, time="time", event="status", id="id")
            theirs = seconds(pd.read_csv, path)
            print(
                f"{rows:,} x {genes:,}: {ours:.2f} s, pandas {theirs:.2f} s, {ours / theirs:.1f}x"
            )
