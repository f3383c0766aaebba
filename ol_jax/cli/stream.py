"""`ol-jax stream`"""

import sys
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument

from ol_jax.cli import options
from ol_jax.cli.console import INTERRUPTED, note, print_table
from ol_jax.cli.options import flag, given, listed, switch
from ol_jax.errors import InputError
from ol_jax.training.progress import on_interrupt

if TYPE_CHECKING:
    from ol_jax.data.table import Table
    from ol_jax.online.stream.folder import StreamFolder
    from ol_jax.online.stream.memory import Tally

SECONDS_A_LINE = 5
EVENTS = ("repeated_samples", "repeated_labels", "conflicting_labels", "unmatched_labels", "drifts")


def stream(
    table: options.TaskFlags,
    limits: options.StreamLimits,
    data: Annotated[str, Argument(metavar="DATA", help="A table, or - for standard input.")] = "-",
    start: Annotated[Path | None, flag("A run to go on from.", "RUN", "--from")] = None,
    method: options.OwnMethod = None,
    costs: Annotated[Path | None, flag("Default: the run's, or 1 a feature.", "FILE")] = None,
    classes: Annotated[list[str] | None, flag("Default: those of the warm-up.", "A,B")] = None,
    recipe: options.Recipe = None,
    balance: Annotated[Literal["none", "weights"] | None, flag("Weight each class alike.")] = None,
    set_: options.Set = None,
    seed: Annotated[int | None, flag("Seeds learning and exploring. Default: 0.", "N")] = None,
    memory: Annotated[int | None, flag("Samples that await labels. Default: 10000.", "N")] = None,
    warm_up: Annotated[int | None, flag("Samples that buy at random first.", "N")] = None,
    frozen: Annotated[bool, switch("--frozen", "Neither explore nor learn.")] = False,
    no_recency: Annotated[bool, switch("--no-recency", "Keep the latest labels out of predictions.")] = False,
    label_delay: Annotated[int | None, flag("Hold each label back N samples.", "N")] = None,
    label_share: Annotated[float | None, flag("Use only this share of labels.", "P")] = None,
    out: Annotated[Path | None, flag("The stream's folder. Default: runs/DATA-stream.", "DIR")] = None,
    resume: Annotated[bool, switch("--resume", "Go on with the stream in the folder.")] = False,
    new_rows: Annotated[bool, switch("--new-rows", "On resuming, take no row for an old one.")] = False,
    overwrite: Annotated[bool, switch("--overwrite", "Replace the stream that is there.")] = False,
    keep_rows: Annotated[bool, switch("--keep-rows", "Keep the latest samples when the input ends.")] = False,
    checkpoint_every: options.CheckpointEvery = 30,
) -> None:
    """Buy, predict and then learn, row by row. Predictions go to standard output as they are made."""
    from ol_jax.data.schema import TableOptions
    from ol_jax.inference.operating import operating_point
    from ol_jax.inference.user_code import user_code
    from ol_jax.io.files import Request
    from ol_jax.io.formats import read_feed
    from ol_jax.methods.registry import find_method
    from ol_jax.online.stream import opening
    from ol_jax.online.stream.folder import CHECKPOINT, StreamFolder, header
    from ol_jax.online.stream.process import StreamLoop
    from ol_jax.storage.folder import RunFolder
    from ol_jax.training import runs
    from ol_jax.training.resolve import parse_assignments

    flags, name = table.table_fields(), "Standard input" if data == "-" else data
    settings = given(seed=seed, balance=balance) | parse_assignments(set_ or ())
    asked = limits.given() | given(classes=listed(classes), recipe=recipe, memory=memory, warm_up=warm_up)
    asked |= given(label_delay=label_delay, label_share=label_share)
    asked |= given(settings=settings or None, frozen=frozen or None, recency=False if no_recency else None)
    code = user_code(settings.get("reward"), settings.get("stop"))._replace(
        method=method and find_method(method)
    )
    run = RunFolder(out or options.default_folder("stdin" if data == "-" else data, "-stream"))
    if data != "-" and not Path(data).exists():
        raise InputError(f"There is no file {data}. Give a table, or - for standard input.")
    opening.check_folder(run.path, resume, overwrite)

    source = sys.stdin.fileno() if data == "-" else data
    with runs.claimed(run.path), open(source, "rb", closefd=data != "-") as file:

        def feed(table_options: TableOptions, features: tuple[str, ...]) -> Iterator["Table"]:
            return read_feed(file, Request(name, table_options, features, needs_target=not features))

        if resume and (run.path / CHECKPOINT).exists():
            folder = StreamFolder.open(run.path, code, checkpoint_every)
            terms = opening.resumed(folder.process.terms, asked, flags, costs)
            _emit(header(terms.options.is_regression) + folder.catch_up())
            folder.process.terms, folder.keeps_rows = terms, folder.keeps_rows or keep_rows
            note(f"Resuming after {folder.taken.rows:,} rows of the last input.")
            tables = folder.begin_input(feed(terms.options, terms.names), new_rows)
            old = folder.taken.rows
            note(f"Skipping this input's first {old:,} rows." if old else "Taking all of this input as new.")
        else:
            model = RunFolder(start, code.method).model() if start else None
            table_options = replace(model.schema.options if model else TableOptions(), **flags)
            tables = feed(table_options, model.schema.names if model else ())
            if (first := next(tables, None)) is None:
                raise InputError(f"{name} has no rows. It needs a header and a row for each sample.")
            terms, model = opening.terms_for(first, table_options, model, costs, asked, flags)
            print_table(terms.prices.describe(), sys.stderr, names_first=True)
            trained, threshold = RunFolder(start or "", code.method), None
            if model and limits.mean_cost is not None and (model.summary or trained.rows_file.exists()):
                threshold = operating_point(model, limits, lambda: trained.rows("validation")).threshold
            process = StreamLoop.begin(terms, model, trained.dataset, code, threshold)
            folder = StreamFolder.begin(run.path, process, checkpoint_every, keep_rows)
            tables = chain([first], tables)
            _emit(header(terms.options.is_regression))
        _follow(folder, tables)


def _follow(folder: "StreamFolder", tables: Iterator["Table"]) -> None:
    """An interrupt stops the wait for rows at once, but lets rows that have come be finished."""
    tally, logged_at = folder.process.progress.tally, time.monotonic()
    is_busy = interrupted = False

    def interrupt() -> None:
        nonlocal interrupted
        interrupted = True
        if not is_busy:
            raise KeyboardInterrupt

    with on_interrupt(interrupt):
        try:
            for table in tables:
                is_busy = True
                folder.take(table, _emit)
                is_busy = False
                if interrupted:
                    raise KeyboardInterrupt
                if time.monotonic() - logged_at >= SECONDS_A_LINE:
                    note(_running(tally))
                    logged_at = time.monotonic()
        except (InputError, KeyboardInterrupt) as cause:
            folder.close()
            note(_running(tally))
            note(f"Stopped after {folder.taken.rows:,} rows of this input. Go on with --resume.")
            note(f"Until the stream reaches the end of an input, {folder.path} holds its latest samples.")
            if isinstance(cause, KeyboardInterrupt):
                raise typer.Exit(INTERRUPTED) from None
            raise
        folder.finish()
    note(_running(tally))
    if counts := {name: count for name, count in asdict(tally).items() if name in EVENTS and count}:
        note("; ".join(f"{name.replace('_', ' ')}: {count:,}" for name, count in counts.items()))
    note(f"The stream is in {folder.path}.{_kept(folder)}")


def _kept(folder: "StreamFolder") -> str:
    """Which samples are still there, and why."""
    held = folder.process.progress.memory.held
    if folder.keeps_rows:
        return " It holds the latest samples, as --keep-rows asks."
    if folder.process.learner is None:
        return f" It holds its {len(held):,} samples until the warm-up ends, as it has no model yet."
    if waiting := sum(bool(sample.values) for sample in held.values()):
        return (
            f" It holds the bought cells of {waiting:,} samples that await their labels. "
            "To share the model without them, use ol_jax.load and save."
        )
    return ""


def _running(tally: "Tally") -> str:
    spend = f"{tally.samples:,} samples, mean cost {tally.mean_cost:.4g} (lately {tally.recent_cost:.4g})"
    if tally.accuracy is None:
        return f"{spend}; no labels yet"
    if tally.rmse is not None:
        errors = f"RMSE {tally.rmse:.4g}, {tally.accuracy:.1%} within their intervals"
        return f"{spend}; {tally.labelled:,} values, {errors}"
    accuracy = f"accuracy {tally.accuracy:.1%} (lately {tally.recent_accuracy:.1%})"
    return f"{spend}; {tally.labelled:,} labels, {accuracy}"


def _emit(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()
