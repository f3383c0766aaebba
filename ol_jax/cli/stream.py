"""`ol-jax stream`"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from ol_jax.cli import options
from ol_jax.cli.console import note, print_table
from ol_jax.cli.options import given, listed
from ol_jax.errors import InputError

if TYPE_CHECKING:
    from ol_jax.data.schema import TableOptions
    from ol_jax.data.table import Table
    from ol_jax.online.stream.folder import StreamFolder
    from ol_jax.online.stream.memory import Tally

SECONDS_A_LINE = 5
ODDITIES = ("repeated_samples", "repeated_labels", "conflicting_labels", "unmatched_labels", "drifts")


def stream(
    data: Annotated[str, Argument(metavar="DATA", help="A table, or - for standard input.")] = "-",
    target: options.Target = None,
    start: Annotated[Path | None, Option("--from", help="A run to go on from.", metavar="RUN")] = None,
    costs: Annotated[Path | None, Option(help="Default: the run's, or 1 a feature.", metavar="FILE")] = None,
    budget: options.Budget = None,
    confidence: options.Confidence = None,
    classes: Annotated[list[str] | None, Option(help="Default: those of the warm-up.", metavar="A,B")] = None,
    recipe: options.Recipe = None,
    balance: Annotated[Literal["none", "weights"] | None, Option(help="Weight each class alike.")] = None,
    set_: options.Set = None,
    seed: Annotated[int | None, Option(help="Seeds learning and exploring. Default: 0.", metavar="N")] = None,
    memory: Annotated[
        int | None, Option(help="Samples that await labels. Default: 10000.", metavar="N")
    ] = None,
    warm_up: Annotated[int | None, Option(help="Samples that buy at random first.", metavar="N")] = None,
    frozen: Annotated[bool, Option("--frozen", help="Neither explore nor learn.")] = False,
    no_recency: Annotated[
        bool, Option("--no-recency", help="Keep the latest labels out of predictions.")
    ] = False,
    label_delay: Annotated[int | None, Option(help="Hold each label back N samples.", metavar="N")] = None,
    label_share: Annotated[float | None, Option(help="Use only this share of labels.", metavar="P")] = None,
    out: Annotated[
        Path | None, Option(help="The stream's folder. Default: runs/DATA-stream.", metavar="DIR")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the stream in the folder.")] = False,
    new_rows: Annotated[bool, Option("--new-rows", help="On resuming, take no row for an old one.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the stream that is there.")] = False,
    checkpoint_every: options.CheckpointEvery = 30,
    names: options.Names = None,
    drop: options.Drop = None,
    id_: options.Id = None,
    categorical: options.Categorical = None,
    missing: options.Missing = None,
    positive: options.Positive = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
) -> None:
    """Buy, predict and then learn, row by row. Predictions go to standard output as they are made."""
    from ol_jax.cli.progress import deferred_interrupts
    from ol_jax.data.schema import TableOptions
    from ol_jax.inference.user_code import user_code
    from ol_jax.online.stream import opening
    from ol_jax.online.stream.folder import CHECKPOINT, HEADER, StreamFolder
    from ol_jax.online.stream.process import StreamLoop
    from ol_jax.storage.folder import RunFolder
    from ol_jax.training import runs
    from ol_jax.training.resolve import parse_assignments

    flags = options.table(names, drop, categorical, missing, positive, target=target, id=id_)
    flags |= given(separator=separator, decimal=decimal, encoding=encoding)
    settings = given(seed=seed, balance=balance) | parse_assignments(set_ or ())
    asked = given(budget=budget, confidence=confidence, classes=listed(classes), recipe=recipe, memory=memory)
    asked |= given(
        warm_up=warm_up, label_delay=label_delay, label_share=label_share, settings=settings or None
    )
    asked |= given(frozen=frozen or None, recency=False if no_recency else None)
    code = user_code(settings.get("reward"), settings.get("stop"))
    run = RunFolder(out or options.default_folder("stdin" if data == "-" else data, "-stream"))
    if data != "-" and not Path(data).exists():
        raise InputError(f"There is no file {data}. Give a table, or - for standard input.")
    opening.check_folder(run.path, resume, overwrite)

    with runs.claimed(run.path), _opened(data) as feed:
        if resume and (run.path / CHECKPOINT).exists():
            folder = StreamFolder.open(run.path, code, checkpoint_every)
            terms = opening.resumed(folder.process.terms, asked, flags, costs)
            _emit(HEADER + folder.catch_up())
            folder.process.terms = terms
            note(f"Resuming after {folder.taken.rows:,} rows of the last input.")
            tables = folder.begin_input(feed(terms.options, terms.names), new_rows)
            old = folder.taken.rows
            note(f"Skipping this input's first {old:,} rows." if old else "Taking all of this input as new.")
        else:
            model = RunFolder(start).model() if start else None
            table_options = replace(model.schema.options if model else TableOptions(), **flags)
            tables = feed(table_options, model.schema.names if model else ())
            if (first := next(tables, None)) is None:
                raise InputError(f"{_name(data)} has no rows. It needs a header and a row for each sample.")
            terms, model = opening.terms_for(first, table_options, model, costs, asked, flags)
            print_table(terms.prices.describe(), sys.stderr, names_first=True)
            folder = StreamFolder.begin(run.path, StreamLoop.begin(terms, model, code), checkpoint_every)
            tables = chain([first], tables)
            _emit(HEADER)
        with deferred_interrupts() as busy:
            _follow(folder, tables, busy)


def _name(data: str) -> str:
    return "Standard input" if data == "-" else data


@contextmanager
def _opened(data: str) -> Iterator[Any]:
    from ol_jax.io.files import Request
    from ol_jax.io.formats import read_feed

    with open(sys.stdin.fileno(), "rb", closefd=False) if data == "-" else Path(data).open("rb") as file:

        def feed(options: "TableOptions", features: tuple[str, ...]) -> Iterator["Table"]:
            return read_feed(file, Request(_name(data), options, features, needs_target=not features))

        yield feed


def _follow(folder: "StreamFolder", tables: Iterator["Table"], busy: Any) -> None:
    tally, told_at = folder.process.progress.tally, time.monotonic()
    try:
        for table in tables:
            with busy():
                folder.take(table, _emit)
            if time.monotonic() - told_at >= SECONDS_A_LINE:
                note(_running(tally))
                told_at = time.monotonic()
    except (InputError, KeyboardInterrupt) as cause:
        folder.close()
        note(
            f"{_running(tally)}\nStopped after {folder.taken.rows:,} rows of this input. Go on with --resume."
        )
        if isinstance(cause, KeyboardInterrupt):
            raise typer.Exit(options.INTERRUPTED) from None
        raise
    folder.close()
    note(_running(tally))
    if oddities := [
        f"{name.replace('_', ' ')}: {count:,}"
        for name, count in asdict(tally).items()
        if name in ODDITIES and count
    ]:
        note("; ".join(oddities))
    note(f"The stream is in {folder.path}.")


def _running(tally: "Tally") -> str:
    spend = f"{tally.samples:,} samples, mean cost {tally.mean_cost:.4g} (lately {tally.recent_cost:.4g})"
    if tally.accuracy is None:
        return f"{spend}; no labels yet"
    accuracy = f"accuracy {tally.accuracy:.1%} (lately {tally.recent_accuracy:.1%})"
    return f"{spend}; {tally.labelled:,} labels, {accuracy}"


def _emit(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()
