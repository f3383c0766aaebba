"""Peak memory and CPU time of `train` and `predict` on 1 million and 10 million rows. Linux only.

    python -m experiments.beyond_memory

The tables are made in a temporary folder, which needs about 2.5 GB. They are sorted by class.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from experiments.markdown import header, row

ROWS_A_GROUP, NUMBERS = 1_000_000, 8
SETTINGS = {"p_widths": [32, 16], "q_widths": [16, 16], "rounds": 50, "envs": 256, "updates": 10}
SETTINGS |= {"cuts": 0}  # Without cuts, every size compiles the same shapes.


def generate(path: Path, rows: int) -> None:
    """Eight numbers, one category and the label."""
    import numpy as np
    import pyarrow as pa
    from pyarrow import csv, parquet

    rng = np.random.default_rng(0)

    def group(start: int, stop: int) -> pa.Table:
        labels = np.searchsorted([0.6 * rows, 0.9 * rows], np.arange(start, stop), side="right")
        numbers = {f"x{n}": rng.normal(labels * n / 4).round(3) for n in range(NUMBERS)}
        site = pa.array(["north", "south", "west"]).take(rng.integers(3, size=len(labels)))
        return pa.table({**numbers, "site": site, "y": labels})

    schema, plain = group(0, 1).schema, csv.WriteOptions(quoting_style="none")
    is_text = path.suffix == ".csv"
    with (
        csv.CSVWriter(path, schema, write_options=plain)
        if is_text
        else parquet.ParquetWriter(path, schema) as file
    ):
        for start in range(0, rows, ROWS_A_GROUP):
            file.write_table(group(start, min(start + ROWS_A_GROUP, rows)))


def measured(*arguments: object) -> tuple[str, str]:
    """The peak resident megabytes and the CPU seconds of one command."""
    command = [sys.executable, "-m", "ol_jax", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        messages = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(messages)
    return f"{usage.ru_maxrss * 1024 / 1e6:.0f}", f"{usage.ru_utime + usage.ru_stime:.1f}"


def trial(form: str, rows: int) -> tuple[str, ...]:
    with tempfile.TemporaryDirectory() as name:
        table, run = Path(name) / f"table.{form}", Path(name) / "run"
        # A child's peak starts from its parent's size, so this process stays small.
        with multiprocessing.Pool(1) as pool:
            pool.apply(generate, (table, rows))
        settings = (f"--set={key}={json.dumps(value)}" for key, value in SETTINGS.items())
        training = measured("train", table, "--target=y", "--out", run, *settings)
        predicting = measured("predict", run, table, "--budget=2", "--out", Path(name) / "predictions.csv")
        return f"{table.stat().st_size / 1e6:.0f}", *training, *predicting


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--formats", nargs="+", choices=["parquet", "csv"], default=["parquet", "csv"])
    parser.add_argument("--rows", nargs="+", type=int, default=[1_000_000, 10_000_000])
    flags = parser.parse_args()
    trial(flags.formats[0], 600_000)  # Fills the compilation cache, so that no measured run pays for that.
    header("Format", "Rows", "File, MB", "`train`, MB", "CPU s", "`predict`, MB", "CPU s")
    for form in flags.formats:
        for rows in flags.rows:
            row(form, f"{rows:,}", *trial(form, rows))


if __name__ == "__main__":
    main()
