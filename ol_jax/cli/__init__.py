"""The `ol-jax` command. Each command imports what it needs as it runs, so that `--help` is quick."""

import gc
import os
import sys
import warnings

import typer

from ol_jax.cache import use_compilation_cache
from ol_jax.cli.ask import ask
from ol_jax.cli.compare import compare
from ol_jax.cli.console import BAD_INPUT, failure, note, warning_printer
from ol_jax.cli.evaluate import evaluate
from ol_jax.cli.flowchart import flowchart
from ol_jax.cli.options import with_flag_groups
from ol_jax.cli.predict import export, predict, share
from ol_jax.cli.preprocessing import anomalies, select
from ol_jax.cli.research import bench, reproduce
from ol_jax.cli.serve import serve
from ol_jax.cli.stream import stream
from ol_jax.cli.sweep import sweep
from ol_jax.cli.train import train
from ol_jax.errors import in_command

TRAINING = ("train", "sweep", "compare", "reproduce")

app = typer.Typer(
    help="Learn which feature to buy next for each sample, and when to stop.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
COMMANDS = (
    train,
    evaluate,
    predict,
    ask,
    serve,
    stream,
    sweep,
    compare,
    export,
    share,
    select,
    anomalies,
    reproduce,
)
for command in COMMANDS:
    app.command()(with_flag_groups(command))
app.command()(flowchart)
app.add_typer(bench, name="bench")


@app.callback()
def prepare(context: typer.Context) -> None:
    if context.invoked_subcommand not in TRAINING:  # JAX would take three quarters of a GPU's memory.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def main(arguments: list[str] | None = None) -> None:
    use_compilation_cache()
    with warnings.catch_warnings(), in_command():
        warnings.showwarning = warning_printer()
        warnings.filterwarnings("ignore", "Error (writing|reading) persistent compilation cache")
        try:
            app(arguments, prog_name="ol-jax")
        except Exception as error:
            if (line := failure(error)) is None:
                raise
            note(f"error: {line}")
            sys.exit(BAD_INPUT)


def run() -> None:
    """`main`, as the whole of a process.

    Imports and tracing make millions of objects that live to the end. Searching them for cycles, as they
    come and again on leaving, would take a quarter of a short command's time.
    """
    gc.set_threshold(200_000)
    # Otherwise JAX writes a Python stack into each operation of a program, even one that is in the cache.
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
    try:
        main()
    finally:
        gc.freeze()
