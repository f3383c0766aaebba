"""`ol-jax train`"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ol_jax.cli import options
from ol_jax.cli.console import INTERRUPTED, note, print_table
from ol_jax.cli.options import device_flag, flag, given, switch
from ol_jax.errors import InputError
from ol_jax.folders import RUN, check_folder
from ol_jax.limits import Limits

if TYPE_CHECKING:
    from ol_jax.data.dataset import Dataset
    from ol_jax.storage.folder import RunFolder

Data = Annotated[str | None, typer.Argument(metavar="DATA", help="A table, or a named set such as digits.")]
Balance = Annotated[
    Literal["none", "weights", "undersample", "smote"] | None, flag("A remedy for rare classes or values.")
]
KeepRows = Annotated[bool, switch("--keep-rows", "Keep a copy of the table, with its ids, in the run.")]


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
        from ol_jax import hosts
        from ol_jax.training.devices import first_devices

        by_hand = self.coordinator, self.processes, self.process_id
        if self.distributed or any(each is not None for each in by_hand):
            hosts.join(*by_hand)
        return first_devices(self.devices, local=local)


def train(
    source: options.DatasetFlags,
    pruning_flags: PruningFlags,
    cluster: DeviceFlags,
    stopping: Annotated[Limits, "max_rounds"],
    data: Data = None,
    method: Annotated[str | None, flag(f"{options.METHODS}. Default: auto.", "NAME")] = None,
    recipe: options.Recipe = None,
    balance: Balance = None,
    gaps: Annotated[Literal["charged", "unavailable"] | None, flag("Whether empty cells sell.")] = None,
    config: Annotated[Path | None, flag("JSON, TOML, or a run to repeat.", "FILE")] = None,
    set_: options.Set = None,
    folds: Annotated[int | None, flag("Train a model on each of K folds, and average them.", "K")] = None,
    init: Annotated[Path | None, flag("Go on from this run's model, on the new rows.", "RUN")] = None,
    time_limit: Annotated[float | None, flag("Train for at most this long.", "SECONDS", min=0)] = None,
    by: options.By = None,
    seed: Annotated[int | None, flag("Seeds training. Default: 0.", "N")] = None,
    out: Annotated[Path | None, flag("The run folder. Default: runs/DATA.", "RUN")] = None,
    resume: Annotated[bool, switch("--resume", "Go on from the run's last checkpoint.")] = False,
    overwrite: Annotated[bool, switch("--overwrite", "Replace the run that is there.")] = False,
    checkpoint_every: options.CheckpointEvery = 30,
    keep_checkpoints: options.KeepCheckpoints = 0,
    keep_rows: KeepRows = False,
    profile: Annotated[
        bool, switch("--profile", "Trace a few steps of each stage into the run's folder.")
    ] = False,
) -> None:
    """Learn what to buy from a table and a price list."""
    began = time.monotonic()
    from ol_jax import hosts
    from ol_jax.inference.user_code import user_code
    from ol_jax.methods.registry import DEFAULT, method_of, stored_method
    from ol_jax.training import driver, runs
    from ol_jax.training.config import Config, read_config
    from ol_jax.training.fits import Fit
    from ol_jax.training.fitting import Brief
    from ol_jax.training.progress import Clock
    from ol_jax.training.resolve import parse_assignments

    if resume and overwrite:
        raise InputError("--resume keeps a run and --overwrite replaces it. Give one of them.")
    devices = cluster.join()
    sources, table, pruning = source.config_fields(data), source.table_fields(), given(**vars(pruning_flags))
    table |= given(by=options.listed(by))
    overrides = given(seed=seed, balance=balance, gaps=gaps, folds=folds) | parse_assignments(set_ or ())
    code, own = (
        user_code(overrides.get("reward"), overrides.get("stop")),
        method if ":" in (method or "") else None,
    )

    base = read_config(config) if config else Config()
    home = options.open_run(out or options.default_folder(data or base.data), own)
    hosts.from_leader(lambda: check_folder(home.path, RUN, replaces=False))
    is_next = hosts.from_leader(
        lambda: runs.holds_run(runs.successor(home)) if resume else overwrite and runs.holds_run(home)
    )
    run = runs.successor(home) if is_next else home
    resuming = hosts.from_leader(lambda: resume and runs.holds_run(run))
    if resuming and not config:
        base = read_config(run.config_file)
    if resume and not resuming and not (data or base.data):
        raise InputError(f"{run.path} holds no run to resume. Give its folder with --out, or give DATA.")
    if not resuming:
        hosts.from_leader(lambda: runs.check_free(home, overwrite))
    fields = sources | given(
        method=method, recipe=recipe, init=init, pruning=replace(base.pruning, **pruning)
    )
    wanted = base.overridden(fields, table, overrides)

    start = run.start() if resuming else None
    if wanted.init and not start and (not resuming or config or table or pruning or sources):
        start = options.open_run(wanted.init, own).model()
    if start and wanted.method == DEFAULT and not method:
        wanted = replace(wanted, method=method_of(start).name)
    asked = stored_method(wanted.method, [method or ""], str(config or run.path))
    brief = Brief(asked, wanted.recipe, wanted.settings, code, start=start)
    if hosts.is_leader():
        note(f"Training by the method {brief.chosen.name}.")
    is_as_stored = resuming and not (config or table or pruning or sources)
    dataset = run.dataset() if is_as_stored else wanted.load(start=start)
    chosen, settings = brief.resolved(dataset, time_limit)
    _describe(dataset)
    settings = runs.resumed(run, dataset, settings) if resuming else settings
    fit = Fit(dataset, chosen, settings, code, start, run)

    def begin() -> bool:
        if resuming:
            runs.resume(run, settings)
        else:
            runs.check_free(home, overwrite)  # Another process may have begun while the data was read.
            runs.start(run, wanted.anchored(), dataset, chosen, settings, start, keep_rows)
        return run.finished

    how = driver.Options(
        Clock(time_limit, began), devices, 0, True, checkpoint_every, keep_checkpoints, profile
    )
    with claimed(home.path):
        if not hosts.from_leader(begin):
            with stoppable(f"ol-jax train --out {home.path} --resume" + f" --method {own}" * bool(own)):
                driver.train([fit], how)
        if hosts.is_leader():
            if is_next:
                runs.replace_by(home, run)
            _report(options.open_run(home.path, own), dataset, stopping)


@contextmanager
def stoppable(again: str) -> Iterator[None]:
    """`again` is the command that resumes."""
    try:
        yield
    except KeyboardInterrupt:
        note(f"Stopped. Go on with `{again}`.")
        raise typer.Exit(INTERRUPTED) from None


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """The leader locks the folder, and all hosts enter and leave together."""
    from ol_jax import hosts
    from ol_jax.training import runs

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
    if dataset.split:
        note(dataset.split)
    if dataset.store:
        note(f"All {len(dataset.store):,} training rows are streamed from disk. In memory are samples:")
    note(
        f"{len(dataset.train):,} training, {len(dataset.validation):,} validation and "
        f"{len(dataset.test):,} test rows; {len(schema.features):,} features; {target}. Prices:"
    )
    print_table(dataset.prices.describe(), sys.stderr, names_first=True)


def _report(run: "RunFolder", dataset: "Dataset", stopping: Limits) -> None:
    from ol_jax.cli.tables import print_evaluation
    from ol_jax.evaluation.study import run_study
    from ol_jax.evaluation.subgroups import grouped
    from ol_jax.files import replacing
    from ol_jax.report.page import write_page
    from ol_jax.report.plots import SHOWN, is_image, plot_bought, plot_evaluation

    note("Evaluating on the test rows.")
    by = grouped(dataset.schema, dataset.test, dataset.schema.options.by)
    study = run_study(run.model(), dataset, dataset.test, limits=stopping, by=by)
    evaluation, title = study.evaluation, run.path.resolve().name
    with replacing(run.evaluation_file) as file:
        file.write(evaluation.to_json())
    plot_evaluation(evaluation, title, run.plot_file)
    write_page(study, run.report_file, title, cases=run.rows_file.exists())
    print_evaluation(evaluation)
    if is_image(dataset.schema):
        # The middle budget shows a choice: the first buys nothing, and the last most of the image.
        model, budgets = study.comparison.model, study.comparison.budgets
        is_real = run.rows_file.exists() or not model.summary
        cells = (dataset.test.cells if is_real else model.past(lambda: dataset.train))[:SHOWN]
        plot_bought(model, cells, model.run(cells, budget=budgets[len(budgets) // 2]), run.picture_file)
        note(f"What it buys of some {'' if is_real else 'made-up '}images is drawn in {run.picture_file}.")
    note(f"The run is in {run.path}. Its plot is {run.plot_file}, and its report is {run.report_file}.")
