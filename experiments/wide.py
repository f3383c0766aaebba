"""Whether the time of `predict` grows with the cells, and no faster.

    python -m experiments.wide

It times the largest table, and tables with a tenth of its rows or of its columns. It also times
the estimator with no limit.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from ol_jax import OpportunisticClassifier

BLOCK_ROWS, TRAINING_ROWS = 2000, 300


def block(rows: int, columns: int) -> pa.Table:
    cells = np.random.default_rng(0).normal(size=(columns, rows)).round(3)
    return pa.table({f"c{place}": column for place, column in enumerate(cells)})


def seconds(run: Path, table: Path) -> float:
    command = [sys.executable, "-m", "ol_jax", "predict", run, table, "--budget", "5"]
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--columns", type=int, default=5000)
    flags = parser.parse_args()
    shapes = [
        (flags.rows, flags.columns),
        (flags.rows // 10, flags.columns),
        (flags.rows, flags.columns // 10),
    ]

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for columns in (flags.columns, flags.columns // 10):
            start, rows = time.perf_counter(), block(TRAINING_ROWS, columns)
            model = OpportunisticClassifier(method="mixture", settings={"components": 1, "budget": 5})
            model.fit(rows, np.array(rows["c0"]) > 0).save(folder / str(columns))
            print(f"fit on {TRAINING_ROWS} x {columns}: {time.perf_counter() - start:.1f} s", flush=True)
            whole = block(BLOCK_ROWS, columns).to_pandas()
            least = min(timeit.repeat(partial(model.predict, whole), number=1, repeat=3))
            print(f"predict with no limit, on a frame of {BLOCK_ROWS} x {columns}: {least:.2f} s", flush=True)
            pq.write_table(rows, folder / "table")
            seconds(folder / str(columns), folder / "table")  # Fills the compilation cache.
        for form, write in (("CSV", pa.csv.write_csv), ("Parquet", pq.write_table)):
            times = []
            for rows, columns in shapes:
                part = block(min(rows, BLOCK_ROWS), columns)
                write(pa.concat_tables([part] * (rows // len(part))), folder / "table")
                times.append(seconds(folder / str(columns), folder / "table"))
                print(
                    f"{form}, {rows} x {columns}: {times[-1]:.1f} s, ratio {times[0] / times[-1]:.1f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
