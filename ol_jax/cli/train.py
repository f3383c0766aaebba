"""`ol-jax train` and `ol-jax sweep`"""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ol_jax.cli import options
from ol_jax.cli.console import INTERRUPTED, note, print_table
from ol_jax.cli.options import device_flag, flag, given, switch
from ol_jax.cli.progress import on_interrupt, watching
from ol_jax.errors import InputError

if TYPE_CHECKING:
    from ol_jax.core.settings import Settings
    from ol_jax.data.dataset import Dataset
    from ol_jax.inference.user_code import UserCode
    from ol_jax.methods.opportunistic.settings import OpportunisticSettings
    from ol_jax.research.sweep.folder import Job, SweepFolder
    from ol_jax.storage.folder import RunFolder
    from ol_jax.training.batch import Batch
    from ol_jax.training.clock import Clock

Data = Annotated[str | None, typer.Argument(metavar="DATA", help="A table, or a named set such as digits.")]
Balance = Annotated[
    Literal["none", "weights", "undersample", "smote"] | None, flag("A remedy for rare classes or values.")
]


@dataclass
class PruningFlags:
    """The fields of `Pruning`."""

    select: Annotated[str | None, flag("Keep only the features that this picks.", "METHOD")] = None
    keep: options.Keep = None
    price_weight: options.PriceWeight = None
    drop_outliers: Annotated[float | None, flag("Drop this share of the training rows.", "SHARE")] = None
    outlier_method: Annotated[str | None, flag("The detector of outliers. Default: iforest.", "NAME")] = None


@dataclass
class DeviceFlags:
    devices: Annotated[int | None, device_flag("Use only this many on each host. Default: all.", "N")] = None
    distributed: Annotated[
        bool, device_flag("Join the other hosts of a SLURM job or a TPU pod.", None, "--distributed")
    ] = False
    coordinator: Annotated[str | None, device_flag("Or join by hand, at process 0.", "HOST:PORT")] = None
    processes: Annotated[int | None, device_flag("How many processes join.", "N")] = None
    process_id: Annotated[int | None, device_flag("Which one this is, from 0.", "I")] = None

    def join(self, local: bool = False) -> Any:
        """Join any other hosts, and return the devices to use: of all hosts, or only the `local` ones."""
        from ol_jax.training import hosts
        from ol_jax.training.devices import first_devices

        by_hand = self.coordinator, self.processes, self.process_id
        if self.distributed or any(each is not None for each in by_hand):
            hosts.join(*by_hand)
        return first_devices(self.devices, local=local)


def train(
    source: options.DatasetFlags,
    pruning_flags: PruningFlags,
    cluster: DeviceFlags,
    data: Data = None,
    method: Annotated[str | None, flag("auto, mixture or opportunistic. Default: auto.", "NAME")] = None,
    recipe: options.Recipe = None,
    balance: Balance = None,
    gaps: Annotated[Literal["charged", "unavailable"] | None, flag("Whether empty cells sell.")] = None,
    config: Annotated[Path | None, flag("JSON, TOML, or a run to repeat.", "FILE")] = None,
    set_: options.Set = None,
    folds: Annotated[int | None, flag("Validate across K folds. Default: from the data.", "K")] = None,
    time_limit: Annotated[float | None, flag("Train for at most this long.", "SECONDS", min=0)] = None,
    seed: Annotated[int | None, flag("Seeds training. Default: 0.", "N")] = None,
    out: Annotated[Path | None, flag("The run folder. Default: runs/DATA.", "RUN")] = None,
    resume: Annotated[bool, switch("--resume", "Go on from the run's last checkpoint.")] = False,
    overwrite: Annotated[bool, switch("--overwrite", "Replace the run that is there.")] = False,
    checkpoint_every: options.CheckpointEvery = 30,
    profile: Annotated[bool, switch("--profile", "Trace three rounds into the run's folder.")] = False,
) -> None:
    """Learn what to buy from a table and a price list."""
    began = time.monotonic()
    from ol_jax.inference.user_code import check, require, user_code
    from ol_jax.methods.opportunistic.settings import OpportunisticSettings
    from ol_jax.storage.folder import RunFolder
    from ol_jax.training import hosts, runs
    from ol_jax.training.clock import Clock
    from ol_jax.training.config import Config, read_config
    from ol_jax.training.resolve import parse_assignments

    if resume and overwrite:
        raise InputError("--resume keeps a run and --overwrite replaces it. Give one of them.")
    mesh = cluster.join()
    sources, table, pruning = source.config_fields(data), source.table_fields(), given(**vars(pruning_flags))
    overrides = given(seed=seed, balance=balance, gaps=gaps, folds=folds) | parse_assignments(set_ or ())
    code = user_code(overrides.get("reward"), overrides.get("stop"))

    base = read_config(config) if config else Config()
    run = RunFolder(out or options.default_folder(data or base.data))
    resuming = hosts.from_leader(lambda: resume and runs.holds_run(run))
    if resuming and not config:
        base = read_config(run.config_file)
    if recipe or profile or cluster != DeviceFlags():
        if method not in (None, "auto", "opportunistic"):
            raise InputError(
                f"--recipe, --profile and the flags for devices do not go with --method {method}."
            )
        method = "opportunistic"
    fields = sources | given(method=method, recipe=recipe, pruning=replace(base.pruning, **pruning))
    wanted = base.overridden(fields, table, overrides)

    if resuming:
        dataset = wanted.load() if config or table or pruning or sources else run.dataset()
    elif resume and wanted.data is None:
        raise InputError(f"{run.path} holds no run to resume. Give its folder with --out, or give DATA.")
    else:
        hosts.from_leader(lambda: runs.check_free(run, overwrite))
        dataset = wanted.load()
    clock = Clock(time_limit, began)
    settings = wanted.resolved(dataset, time_limit)
    require(code, getattr(settings, "reward", None), settings.stop)
    check(code, dataset.prices.arrays(), len(dataset.schema.classes))
    _describe(dataset)
    if isinstance(settings, OpportunisticSettings):
        settings = _measured(settings, dataset, code, mesh, Clock(None if resuming else time_limit, began))
    if resuming:
        runs.check_unchanged(run, dataset, settings)

    def begin() -> tuple["Settings", bool]:
        if resuming:
            runs.resume(run, settings)
        else:
            runs.check_free(run, overwrite)  # Another process may have begun while the data was read.
            runs.start(run, wanted.anchored(), dataset, settings)
        return run.manifest.settings, run.finished

    with _claimed(run.path):
        settings, finished = hosts.from_leader(begin)
        if not finished and isinstance(settings, OpportunisticSettings):
            _take_rounds(run, dataset, settings, code, mesh, checkpoint_every, profile)
        elif not finished:
            _fit_whole(run, dataset, settings, clock)
        if hosts.is_leader():
            _report(run, dataset)


def _measured(
    settings: "OpportunisticSettings", dataset: "Dataset", code: "UserCode", mesh: Any, clock: "Clock"
) -> "OpportunisticSettings":
    """With what only a trial can settle: the rounds that fit in the time, and the ratio of undersampling."""
    from ol_jax.training.balancing import ratios_to_try, with_ratio
    from ol_jax.training.time_limit import within

    if clock.limit is not None:
        settings = within(clock.limit, dataset, settings, clock.began, code, mesh)
    if tried := ratios_to_try(dataset, settings):
        note(f"Trying to undersample at ratios of {', '.join(map('{:g}'.format, tried))} to 1.")
        settings = with_ratio(dataset, settings, code)
        note(f"The validation rows prefer {settings.ratio:g}.")
    return settings


def _take_rounds(
    run: "RunFolder",
    dataset: "Dataset",
    settings: "OpportunisticSettings",
    code: "UserCode",
    mesh: Any,
    checkpoint_every: float,
    profile: bool,
) -> None:
    from ol_jax.training import driver
    from ol_jax.training.checkpoints import restore
    from ol_jax.training.trainer import Trainer

    restore(run, trainer := Trainer(dataset, settings, code, mesh))
    if trainer.rounds_done:
        note(f"Resuming after round {trainer.rounds_done}.")
    with watching(trainer) as go_on:
        finished = driver.train(trainer, [run], go_on, checkpoint_every, profile)
    if not finished:
        command = f"ol-jax train --out {run.path} --resume"
        note(f"Stopped after round {trainer.rounds_done}. Go on with `{command}`.")
        raise typer.Exit(INTERRUPTED)


def _fit_whole(run: "RunFolder", dataset: "Dataset", settings: "Settings", clock: "Clock") -> None:
    from ol_jax.training import runs
    from ol_jax.training.logs import TrainingLog, Watcher
    from ol_jax.training.methods import fit_whole

    def stop() -> None:
        raise KeyboardInterrupt

    try:
        with on_interrupt(stop), closing(TrainingLog(run, 0)) as log:
            model = fit_whole(dataset, settings, clock, Watcher(note, log.add))
    except KeyboardInterrupt:
        note(f"Stopped. `ol-jax train --out {run.path} --resume` begins this fit again.")
        raise typer.Exit(INTERRUPTED) from None
    runs.record(run, model.settings)
    run.write_model(model)


@contextmanager
def _claimed(path: Path) -> Iterator[None]:
    """The leader locks the folder, and all hosts enter and leave together."""
    from ol_jax.training import hosts, runs

    hosts.wait_for_all()
    with runs.claimed(path) if hosts.is_leader() else nullcontext():
        yield
        hosts.wait_for_all()


def _describe(dataset: "Dataset") -> None:
    schema, pruned = dataset.schema, dataset.pruned
    if pruned.features:
        note(f"Selection keeps {len(schema.features):,} features, and leaves out {len(pruned.features):,}.")
    if pruned.outliers:
        counts = (f"{len(ids):,} of {name!r}" for name, ids in pruned.outliers.items())
        note(f"Training rows dropped as outliers: {', '.join(counts)}.")
    target = f"{len(schema.classes):,} classes"
    if schema.scale:
        target = f"a number from {schema.scale.lowest:g} to {schema.scale.highest:g}"
    if dataset.store:
        note(f"All {len(dataset.store):,} training rows are streamed from disk. In memory are samples:")
    note(
        f"{len(dataset.train):,} training, {len(dataset.validation):,} validation and "
        f"{len(dataset.test):,} test rows; {len(schema.features):,} features; {target}. Prices:"
    )
    print_table(dataset.prices.describe(), sys.stderr, names_first=True)


def _report(run: "RunFolder", dataset: "Dataset") -> None:
    from ol_jax.cli.tables import print_evaluation
    from ol_jax.evaluation.study import run_study
    from ol_jax.files import replacing
    from ol_jax.report.page import write_page
    from ol_jax.report.plots import plot_evaluation

    note("Evaluating on the test rows.")
    study = run_study(run.model(), dataset, dataset.test)
    evaluation, title = study.evaluation, run.path.resolve().name
    with replacing(run.evaluation_file) as file:
        file.write(evaluation.to_json())
    plot_evaluation(evaluation, title, run.plot_file)
    write_page(study, run.report_file, title)
    print_evaluation(evaluation)
    note(f"The run is in {run.path}. Its plot is {run.plot_file}, and its report is {run.report_file}.")


def sweep(
    source: options.DatasetFlags,
    cluster: DeviceFlags,
    data: Data = None,
    seeds: Annotated[int | None, flag("Seeds 0 to N - 1. Default: 3.", "N", min=1)] = None,
    vary: Annotated[list[str] | None, flag("A setting, recipe or costs.", "KEY=A,B")] = None,
    at: Annotated[list[float] | None, flag("A budget to score every run at.", "B")] = None,
    config: Annotated[Path | None, flag("As for train, with seeds and vary.", "FILE")] = None,
    recipe: options.Recipe = None,
    balance: Balance = None,
    set_: options.Set = None,
    out: Annotated[Path | None, flag("Default: runs/DATA-sweep.", "DIR")] = None,
    resume: Annotated[bool, switch("--resume", "Go on with the sweep, or add seeds to it.")] = False,
    overwrite: Annotated[bool, switch("--overwrite", "Replace the sweep that is there.")] = False,
    memory: Annotated[float | None, flag("The most for a batch on a device.", "GB", min=1e-6)] = None,
    checkpoint_every: options.CheckpointEvery = 60,
) -> None:
    """Train many runs at once, over seeds, settings and prices, and compare them."""
    import jax

    from ol_jax.inference.user_code import check, require, user_code
    from ol_jax.research.sweep import training
    from ol_jax.research.sweep.folder import SweepFolder
    from ol_jax.research.sweep.grid import Grid, first_seeds, parse_variations, read_grid
    from ol_jax.training import hosts
    from ol_jax.training.config import Config
    from ol_jax.training.resolve import parse_assignments

    if resume and overwrite:
        raise InputError("--resume keeps a sweep and --overwrite replaces it. Give one of them.")
    devices = cluster.join(local=True)
    overrides = given(balance=balance) | parse_assignments(set_ or ())
    code = user_code(overrides.get("reward"), overrides.get("stop"))

    grid = read_grid(config) if config else Grid(Config())
    folder = SweepFolder(out or options.default_folder(data or grid.base.data, "-sweep"))
    folder.check_free(resume or overwrite)
    stored = read_grid(folder.grid_file) if resume and folder.holds_sweep else None
    grid = stored if stored and not config else grid
    fields = source.config_fields(data) | given(recipe=recipe)
    base = grid.base.overridden(fields, source.table_fields(), overrides)
    grid = Grid(base, first_seeds(seeds or grid.seeds), grid.vary | parse_variations(vary or ())).anchored()
    if stored and (
        replace(grid, seeds=stored.seeds).to_json() != stored.to_json()
        or grid.seeds[: len(stored.seeds)] != stored.seeds
    ):
        raise InputError(f"{folder.path} began as another sweep, and only seeds can be added. Change --out.")
    jobs = folder.jobs(grid, bool(stored), code)
    for budget in at or ():
        jobs[0].dataset.prices.budget(budget)
    for job in jobs:
        require(code, job.settings.reward, job.settings.stop)
    check(code, jobs[0].dataset.prices.arrays(), len(jobs[0].dataset.schema.classes))

    with _claimed(folder.path):
        if hosts.is_leader():
            folder.start(grid, jobs, resuming=bool(stored))
        hosts.wait_for_all()
        share = jobs[jax.process_index() :: jax.process_count()]
        note(f"{len(share):,} runs, of which {sum(job.run.finished for job in share):,} are finished.")
        max_bytes = math.ceil(memory * 1e9) if memory else training.free_bytes(devices)
        finished = training.train_all(share, code, devices, max_bytes, checkpoint_every, _watch)
        if hosts.anywhere(not finished)[0]:
            note(f"Stopped. Go on with `ol-jax sweep --out {folder.path} --resume`.")
            raise typer.Exit(INTERRUPTED)
        if hosts.is_leader():
            _report_sweep(folder, jobs, at or [], code)


def _watch(jobs: Sequence["Job"], batch: "Batch") -> AbstractContextManager[Callable[[], bool]]:
    note(f"A batch of {len(jobs):,}, from {jobs[0].point.name}.")
    return watching(batch.trainers[0])


def _report_sweep(folder: "SweepFolder", jobs: list["Job"], budgets: list[float], code: "UserCode") -> None:
    from ol_jax.research.sweep.results import plot_summary, results, summary, write_table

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
