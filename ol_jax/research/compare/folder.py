"""A comparison's folder. Each method and split is one file of traces, so a kill loses only one fit."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from ol_jax.errors import InputError
from ol_jax.evaluation.metrics import find_metrics
from ol_jax.folders import COMPARISON, check_folder
from ol_jax.limits import STOPPING
from ol_jax.research.compare.results import plot_comparison, tabulate
from ol_jax.research.compare.running import Entry, SplitRunner, entries, write_traces
from ol_jax.research.compare.terms import Terms, digest
from ol_jax.research.jobs import Job, run_jobs
from ol_jax.research.results import ResultsFolder
from ol_jax.training import runs
from ol_jax.training.config import read_fields
from ol_jax.training.progress import Clock

FORMAT = 1
TRACES = "traces"


def compare(
    terms: Terms,
    methods: Sequence[str],
    folder: Path,
    splits: int = 5,
    settings: Mapping[str, Any] | None = None,
    metric: str | None = None,
    overwrite: bool = False,
    note: Callable[[str], None] = print,
) -> pd.DataFrame:
    """Run whatever the folder lacks, and write its tables and its plot.

    Args:
        terms: the table, the protocol and the limits.
        methods: by name, or as `module:name`. The first is the reference.
        folder: where the traces, the tables and the plot go.
        splits: how many times the rows are split. Each split seeds its fits too.
        settings: for every method that has them or, as `NAME.KEY`, for one.
        metric: of the summary. Default: the protocol's.
        overwrite: begin again, in place of going on.
        note: is told of each fit as it starts.

    Returns:
        The summary: a row for each method, predictor and limit.

    Example:
        >>> compare(Terms(Config("cube"), budgets=(3, 5)), ["auto", "dime"], Path("cube"))  # doctest: +SKIP
    """
    Clock.start(terms.time_limit)
    chosen, first = entries(methods, settings or {}, terms), terms.split(0)
    terms = terms.with_limits(first.prices)
    metric = find_metrics([metric or terms.usual_metric(first)], first.schema)[0]
    terms.stopping.check_task(is_regression=False)
    record = {key: value for key, value in asdict(terms).items() if key not in ("config", "stopping")}
    record |= {name: getattr(terms.stopping, name) for name in STOPPING} | {"data": digest(first)}
    check_folder(folder, COMPARISON)
    with runs.claimed(folder):
        _begin(home := ResultsFolder(folder, COMPARISON), record, chosen, overwrite)
        files: dict[tuple[str, int], Path] = {}

        def job(split: SplitRunner, entry: Entry) -> Job:
            files[entry.name, split.number] = path = _traces_file(folder, entry.name, split.number)
            title = f"Split {split.number + 1} of {splits}: {entry.name}."
            return Job(title, lambda: write_traces(path, split, split.run(entry)), path.exists)

        runners = (SplitRunner(terms, number) for number in range(splits))
        run_jobs((job(split, entry) for split in runners for entry in chosen), note=note)
        results, summary = tabulate(files, terms, metric)
        home.write_results(results, summary, plot_comparison(summary, Path(str(terms.config.data)).name))
    return summary


def _traces_file(folder: Path, method: str, split: int | str) -> Path:
    return folder / TRACES / f"{quote(method, safe='')}-split{split}.parquet"


def _begin(folder: ResultsFolder, terms: dict[str, Any], chosen: Sequence[Entry], overwrite: bool) -> None:
    """Methods and splits may be added to a comparison, and nothing else may change."""
    record = json.loads(
        json.dumps({"format": FORMAT, **terms, "methods": {own.name: own.settings for own in chosen}})
    )
    if overwrite:
        folder.clear(f"{TRACES}/*-split*.parquet")
    elif folder.record_file.exists():
        stored = read_fields(folder.record_file)
        changed = [
            key.replace("_", " ") for key in record if key != "methods" and stored.get(key) != record[key]
        ]
        for name, own in record["methods"].items():
            pattern = _traces_file(folder.path, name, "*")
            if stored["methods"].get(name, own) != own and any(pattern.parent.glob(pattern.name)):
                changed.append(f"settings for {name}")
        if changed:
            raise InputError(
                f"{folder.path} began with other {', '.join(changed)}. Give the same as then, replace it "
                "with --overwrite, or choose another folder with --out."
            )
        record["methods"] = stored["methods"] | record["methods"]
    folder.write_record(json.dumps(record, indent=1).encode())
    (folder.path / TRACES).mkdir(exist_ok=True)
