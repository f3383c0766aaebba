"""Seconds from starting the command to `--help`, and to the end of the first training round. Prints Markdown.

python -m experiments.startup [DATA] [FLAG]...
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from experiments.markdown import header, row

COMMAND = [sys.executable, "-m", "ol_jax"]


def help_seconds() -> float:
    start = time.time()
    subprocess.run([*COMMAND, "--help"], check=True, capture_output=True)
    return time.time() - start


def first_round_seconds(arguments: list[str], folder: Path) -> float:
    environment = os.environ | {"XDG_CACHE_HOME": str(folder)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    log, start = folder / "run" / "log.jsonl", time.time()
    log.unlink(missing_ok=True)
    command = [*COMMAND, "train", *arguments, f"--out={log.parent}", "--overwrite", "--checkpoint-every=0"]
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as training:
        while not (log.exists() and log.read_text().endswith("\n")):
            if training.poll() is not None:
                sys.exit(f"{' '.join(command)} ended before its first round.")
            time.sleep(0.1)
        training.kill()
    return json.loads(log.read_text().splitlines()[0])["time"] - start


def main() -> None:
    arguments = sys.argv[1:] or ["digits", "--recipe=tuned"]
    header("", "Seconds")
    row("`--help`", f"{min(help_seconds() for _ in range(3)):.2f}")
    with tempfile.TemporaryDirectory() as folder:
        for title in ("First round, with an empty cache", "First round, repeated"):
            row(title, f"{first_round_seconds(arguments, Path(folder)):.1f}")


if __name__ == "__main__":
    main()
