"""This checkout's speed beside another's, in turns on the same cores. Prints Markdown.

git worktree add ../before 4f8a95c
python -m experiments.against ../before [--data-dir DATA] [--repeats N] [--only NAME]...
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_digits

from experiments.markdown import header, row
from experiments.tables import load

Figures = dict[str, float]

TIMING_THE_COMPILER = """
import atexit, runpy, ol_jax.cli

def listen(prepare=ol_jax.cli.use_compilation_cache):  # JAX is imported only once the command has set it up.
    prepare()
    from jax.monitoring import register_event_time_span_listener as register
    register(lambda event, start, end, **_: event.endswith(steps) and spans.append((start, end)))

@atexit.register
def report():
    total = reached = 0
    for start, end in sorted(spans):  # They nest, and overlap among threads.
        total, reached = total + max(end - max(start, reached), 0), max(end, reached)
    print(total)

steps, spans = ("jaxpr_trace_duration", "jaxpr_to_mlir_module_duration", "backend_compile_duration"), []
ol_jax.cli.use_compilation_cache = listen
runpy.run_module("ol_jax")
"""

ANSWERING = """
import json, pathlib, statistics, sys, time, warnings
import pandas as pd
import ol_jax

ol_jax.use_compilation_cache()
warnings.simplefilter("ignore")
name, budget, rows = sys.argv[1], float(sys.argv[2]), int(sys.argv[3])
X = pd.read_parquet(f"../{name}.parquet")
y, values = X.pop("y"), X[:20].to_dict("records")
if not pathlib.Path(name).exists():
    ol_jax.OpportunisticClassifier().fit(X, y).save(name)

def seconds(call, *arguments):
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start

def steps(values):
    case = model.start(budget=budget)
    while True:
        start = time.perf_counter()
        if (name := case.next()) is None:
            return
        case.observe(name, values[name])
        yield time.perf_counter() - start

def median(frame, times):
    return statistics.median([seconds(lambda: model.predict(frame, budget=budget)) for _ in range(times)][1:])

model = ol_jax.load(name)
first = seconds(lambda: model.start(budget=budget).next())
step = statistics.median(each for own in values for each in steps(own))
print(json.dumps([rows / median(X[:rows], 3), 1000 * median(X[:1], 12), 1000 * step, first]))
"""
BATCHES = {"physionet": (30, 10_000), "letter": (5, 10_000), "mnist": (20, 2048)}
"""The budget and the rows of each table."""


class Checkout:
    def __init__(self, path: Path, scratch: Path, data_dir: Path | None) -> None:
        self.path, self.scratch, self.run, self.data_dir = path.resolve(), scratch, scratch / "run", data_dir
        scratch.mkdir()
        subprocess.run([sys.executable, "-m", "compileall", "-q", self.path / "ol_jax"], check=True)

    def python(self, *arguments: object, cache: Path | None = None) -> tuple[float, str]:
        """The seconds that it took, and what it printed."""
        environment = os.environ | {
            "XDG_CACHE_HOME": str(cache or self.scratch),
            "PYTHONPATH": str(self.path),
        }
        command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
        done = subprocess.run(command, cwd=self.scratch, env=environment, check=True, capture_output=True)
        return time.perf_counter() - start, done.stdout.decode()

    def bench(self, *arguments: str) -> dict[str, float]:
        return json.loads(self.python("-m", "ol_jax", "bench", *arguments, "--json")[1])


def demo(checkout: Checkout) -> Figures:
    """`make demo`, with an empty compilation cache."""
    with tempfile.TemporaryDirectory() as cache:
        train = "train", "digits", "--out", checkout.run, "--overwrite"
        seconds, printed = checkout.python("-c", TIMING_THE_COMPILER, *train, cache=Path(cache))
    return {"`train digits`, seconds": seconds, "Of those, tracing and compiling": float(printed.split()[-1])}


def predict(checkout: Checkout) -> Figures:
    rows = checkout.scratch / "rows.csv"
    command = "-m", "ol_jax", "predict", checkout.run, rows, "--budget", 8
    if not rows.exists():
        digits = load_digits()
        pd.DataFrame(digits.data[:100], columns=digits.feature_names).to_csv(rows, index=False)
        checkout.python("-m", "ol_jax", "train", "digits", "--out", checkout.run, "--resume")
        checkout.python(*command)
    return {"`predict` on 100 rows, seconds": min(checkout.python(*command)[0] for _ in range(2))}


def answering(name: str, checkout: Checkout) -> Figures:
    """By each checkout's own default model, from a data frame, with a full compilation cache."""
    if not (table := checkout.scratch.parent / f"{name}.parquet").exists():
        rows = (dataset := load(name, checkout.data_dir, 0)).train
        pd.DataFrame(rows.cells, columns=dataset.schema.names).assign(y=rows.labels).to_parquet(table)
    command = "-c", ANSWERING, name, *BATCHES[name]
    if not (checkout.scratch / name).exists():
        checkout.python(*command)
    titles = "a batch, rows a second", "one row, ms", "a live step, ms", "the first after `load`, s"
    figures = json.loads(checkout.python(*command)[1])
    return {
        f"{name} at {BATCHES[name][0]}: {title}": each for title, each in zip(titles, figures, strict=True)
    }


def certainty(checkout: Checkout) -> Figures:
    figures = {}
    for net in ("diabetes", "mnist"):
        found = checkout.bench("certainty", "--net", net)
        figures[f"`bench certainty`, {net}, states a second"] = found["states_per_s"]
        figures[f"The same on {net}, percent of the peak"] = 100 * found["share_of_peak"]
    return figures


def train(checkout: Checkout) -> Figures:
    return {"`bench train`, diabetes, transitions a second": checkout.bench("train")["transitions_per_s"]}


MEASURES: dict[str, Callable[[Checkout], Figures]] = {
    measure.__name__: measure for measure in (demo, predict, certainty, train)
} | {name: partial(answering, name) for name in BATCHES}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", action="append", choices=MEASURES)
    given = parser.parse_args()
    header("Medians", "The other", "This", "This over the other", "Lowest", "Highest")
    with tempfile.TemporaryDirectory() as scratch:
        other = Checkout(given.other, Path(scratch, "other"), given.data_dir)
        this = Checkout(Path(__file__).parents[1], Path(scratch, "this"), given.data_dir)
        for name in given.only or MEASURES:
            pairs = [(MEASURES[name](other), MEASURES[name](this)) for _ in range(given.repeats)]
            for title in pairs[0][0]:
                theirs, ours = ([pair[side][title] for pair in pairs] for side in (0, 1))
                ratios = [own / their for their, own in zip(theirs, ours, strict=True)]
                medians = (f"{statistics.median(each):,.2f}" for each in (theirs, ours))
                row(title, *medians, *(f"{of(ratios):.2f}" for of in (statistics.median, min, max)))


if __name__ == "__main__":
    main()
