"""`ol-jax sweep`"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from ol_jax.cli import options
from ol_jax.cli.console import note, print_table
from ol_jax.cli.options import given
from ol_jax.errors import InputError

if TYPE_CHECKING:
    from ol_jax.inference.user_code import UserCode
    from ol_jax.research.sweep.folder import Job, SweepFolder
    from ol_jax.training.batch import Batch


def sweep(
    data: options.Data = None,
    target: options.Target = None,
    task: options.Task = None,
    seeds: Annotated[int | None, Option(help="Seeds 0 to N - 1. Default: 3.", metavar="N", min=1)] = None,
    vary: Annotated[list[str] | None, Option(help="A setting, recipe or costs.", metavar="KEY=A,B")] = None,
    at: Annotated[list[float] | None, Option(help="A budget to score every run at.", metavar="B")] = None,
    config: Annotated[Path | None, Option(help="As for train, with seeds and vary.", metavar="FILE")] = None,
    costs: options.Costs = None,
    validation: options.Validation = None,
    test: options.Test = None,
    recipe: options.Recipe = None,
    balance: options.Balance = None,
    set_: options.Set = None,
    split_seed: options.SplitSeed = None,
    out: Annotated[Path | None, Option(help="Default: runs/DATA-sweep.", metavar="DIR")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the sweep, or add seeds to it.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the sweep that is there.")] = False,
    memory: Annotated[
        float | None, Option(help="The most for a batch on a device.", metavar="GB", min=1e-6)
    ] = None,
    checkpoint_every: options.CheckpointEvery = 60,
    devices: options.Devices = None,
    distributed: options.Distributed = False,
    coordinator: options.Coordinator = None,
    processes: options.Processes = None,
    process_id: options.ProcessId = None,
    data_dir: options.DataDir = None,
    names: options.Names = None,
    drop: options.Drop = None,
    id_: options.Id = None,
    categorical: options.Categorical = None,
    missing: options.Missing = None,
    positive: options.Positive = None,
    split_by: options.SplitBy = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
) -> None:
    """Train many runs at once, over seeds, settings and prices, and compare them."""
    import jax

    from ol_jax.inference.user_code import check, require, user_code
    from ol_jax.research.sweep import training
    from ol_jax.research.sweep.folder import SweepFolder
    from ol_jax.research.sweep.grid import Grid, first_seeds, parse_variations, read_grid
    from ol_jax.training import hosts, runs
    from ol_jax.training.config import Config
    from ol_jax.training.devices import first_devices
    from ol_jax.training.resolve import parse_assignments

    if resume and overwrite:
        raise InputError("--resume keeps a sweep and --overwrite replaces it. Give one of them.")
    if distributed or given(coordinator=coordinator, processes=processes, process_id=process_id):
        hosts.join(coordinator, processes, process_id)
    own_devices = first_devices(devices, local=True)
    table = options.table(
        names, drop, categorical, missing, positive, target=target, id=id_, split_by=split_by
    )
    table |= given(separator=separator, decimal=decimal, encoding=encoding, task=task)
    flags = given(data=data, data_dir=data_dir, costs=costs, validation=validation, test=test)
    flags |= given(split_seed=split_seed, recipe=recipe)
    overrides = given(balance=balance) | parse_assignments(set_ or ())
    code = user_code(overrides.get("reward"), overrides.get("stop"))

    grid = read_grid(config) if config else Grid(Config())
    folder = SweepFolder(out or options.default_folder(data or grid.base.data, "-sweep"))
    folder.check_free(resume or overwrite)
    stored = read_grid(folder.grid_file) if resume and folder.holds_sweep else None
    grid = stored if stored and not config else grid
    grid = Grid(
        grid.base.overridden(flags, table, overrides),
        first_seeds(seeds or grid.seeds),
        grid.vary | parse_variations(vary or ()),
    ).anchored()
    if stored and (
        replace(grid, seeds=stored.seeds).to_json() != stored.to_json()
        or grid.seeds[: len(stored.seeds)] != stored.seeds
    ):
        raise InputError(
            f"{folder.path} began as another sweep, and only seeds can be added. Choose another --out."
        )
    jobs = folder.jobs(grid, bool(stored), code)
    for budget in at or ():
        jobs[0].dataset.prices.budget(budget)
    for job in jobs:
        require(code, job.settings.reward, job.settings.stop)
    check(code, jobs[0].dataset.prices.arrays(), len(jobs[0].dataset.schema.classes))

    hosts.wait_for_all()
    with runs.claimed(folder.path) if hosts.is_leader() else nullcontext():
        if hosts.is_leader():
            folder.start(grid, jobs, resuming=bool(stored))
        hosts.wait_for_all()
        share = jobs[jax.process_index() :: jax.process_count()]
        note(f"{len(share):,} runs, of which {sum(job.run.finished for job in share):,} are finished.")
        max_bytes = math.ceil(memory * 1e9) if memory else training.free_bytes(own_devices)
        finished = training.train_all(share, code, own_devices, max_bytes, checkpoint_every, _watch)
        if hosts.anywhere(not finished)[0]:
            note(f"Stopped. Go on with `ol-jax sweep --out {folder.path} --resume`.")
            raise typer.Exit(options.INTERRUPTED)
        if hosts.is_leader():
            _report(folder, jobs, at or [], code)
        hosts.wait_for_all()


@contextmanager
def _watch(jobs: Sequence["Job"], batch: "Batch") -> Iterator[Callable[[], bool]]:
    from ol_jax.cli.progress import watching

    note(f"A batch of {len(jobs):,}, from {jobs[0].point.name}.")
    with watching(batch.trainers[0]) as go_on:
        yield go_on


def _report(folder: "SweepFolder", jobs: Sequence["Job"], budgets: list[float], code: "UserCode") -> None:
    from ol_jax.research.sweep.plots import plot_summary
    from ol_jax.research.sweep.results import results, summary, write_table

    if not any(job.run.finished for job in jobs):
        raise InputError("Every run diverged. Sweep again with a lower --set learning_rate.")
    note("Evaluating.")
    write_table(table := results(jobs, budgets, code), folder.results_file)
    write_table(means := summary(table), folder.summary_file)
    measure = "accuracy" if jobs[0].settings.balance == "none" else "balanced_accuracy"
    measure = "r2" if jobs[0].dataset.schema.scale else measure
    plot_summary(means, measure, folder.path.resolve().name, folder.plot_file)
    print(f"Validation {measure.replace('_', ' ')} in percent, with 95% intervals over seeds.\n")
    shown = means[(means["rows"] == "validation") & (means["measure"] == measure)]
    first = shown["variant"].iloc[0]
    lines: list[Sequence[str]] = [("variant", "budget", "mean", "paired difference")]
    for row in shown.to_dict("records"):
        difference = "" if row["variant"] == first else _interval(row, "difference", "difference_", "+")
        lines.append((row["variant"], f"{row['at_budget']:g}", _interval(row, "mean", "", ""), difference))
    print_table(lines, names_first=True)
    note(f"The tables and the plot are in {folder.path}, and each run is a folder in {folder.runs}.")


def _interval(row: Any, column: str, prefix: str, sign: str) -> str:
    mean, low, high = (f"{100 * row[key]:{sign}.1f}" for key in (column, f"{prefix}low", f"{prefix}high"))
    return f"{mean} ({low}, {high})" if row["seeds"] > 1 else mean
