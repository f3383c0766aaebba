"""The resident memory of `ol-jax stream` while a million samples go through its standard input. Linux only.

    python -m experiments.stream_memory --data-dir DATA

Elec2 is sent over and over, with an id on each row and half of the labels.
"""

import argparse
import gzip
import subprocess
import sys
import tempfile
import threading
import time
from itertools import cycle, islice
from pathlib import Path
from typing import IO

from experiments.markdown import header, row
from ol_jax.datasets.source import locate


def send(pipe: IO[bytes], file: Path, samples: int) -> None:
    first, *lines = gzip.decompress(file.read_bytes()).splitlines(keepends=True)
    with pipe:
        pipe.write(b"id," + first)
        pipe.writelines(b"%d,%s" % pair for pair in enumerate(islice(cycle(lines), samples)))


def megabytes(process: int) -> int:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process}/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) // 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--samples", type=int, default=1_000_000)
    flags = parser.parse_args()
    file, start = locate("elec2/elec.csv.gz", flags.data_dir), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "ol_jax", "stream", "--target=class", "--id=id", "--budget=3"]
        command += ["--label-share=0.5", f"--out={folder}"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as stream:
            threading.Thread(target=send, args=(stream.stdin, file, flags.samples)).start()
            header("Samples", "Memory, MB", "Seconds")
            for answered, _ in enumerate(stream.stdout):
                if answered and answered % (flags.samples // 10) == 0:
                    row(f"{answered:,}", megabytes(stream.pid), f"{time.monotonic() - start:.0f}")


if __name__ == "__main__":
    main()
