"""`ol-jax train`"""

import sys
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Option

from ol_jax.cli import options
from ol_jax.cli.console import note, print_table
from ol_jax.cli.options import given
from ol_jax.errors import InputError

if TYPE_CHECKING:
    from ol_jax.data.dataset import Dataset
    from ol_jax.methods.opportunistic.settings import OpportunisticSettings
    from ol_jax.storage.folder import RunFolder
    from ol_jax.training.trainer import Trainer


def train(
    data: options.Data = None,
    target: options.Target = None,
    task: options.Task = None,
    costs: options.Costs = None,
    validation: options.Validation = None,
    test: options.Test = None,
    recipe: options.Recipe = None,
    balance: options.Balance = None,
    select: Annotated[
        str | None, Option(help="Keep only the features that this picks.", metavar="METHOD")
    ] = None,
    keep: options.Keep = None,
    price_weight: options.PriceWeight = None,
    drop_outliers: Annotated[
        float | None, Option(help="Drop this share of the training rows, the strangest.", metavar="SHARE")
    ] = None,
    outlier_method: Annotated[
        str | None, Option(help="A detector. Default: iforest.", metavar="NAME")
    ] = None,
    gaps: Annotated[
        Literal["charged", "unavailable"] | None, Option(help="Whether empty cells sell.")
    ] = None,
    config: Annotated[Path | None, Option(help="JSON, TOML, or a run to repeat.", metavar="FILE")] = None,
    set_: options.Set = None,
    folds: Annotated[
        int | None, Option(help="Validate across K folds. Default: from the data.", metavar="K")
    ] = None,
    time_limit: Annotated[
        float | None, Option(help="Train less, so as to end in time.", metavar="SECONDS", min=0)
    ] = None,
    seed: Annotated[int | None, Option(help="Seeds training. Default: 0.", metavar="N")] = None,
    split_seed: options.SplitSeed = None,
    out: Annotated[Path | None, Option(help="The run folder. Default: runs/DATA.", metavar="RUN")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the run's last checkpoint.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run that is there.")] = False,
    checkpoint_every: options.CheckpointEvery = 30,
    profile: Annotated[bool, Option("--profile", help="Trace three rounds into the run's folder.")] = False,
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
    """Learn what to buy from a table and a price list."""
    began = time.monotonic()
    from ol_jax.inference.user_code import check, require, user_code
    from ol_jax.storage.folder import RunFolder
    from ol_jax.training import hosts, runs
    from ol_jax.training.balancing import ratios_to_try, with_ratio
    from ol_jax.training.config import Config, read_config
    from ol_jax.training.devices import first_devices
    from ol_jax.training.resolve import parse_assignments, resolve, shape_of
    from ol_jax.training.time_limit import within
    from ol_jax.training.trainer import Trainer

    if resume and overwrite:
        raise InputError("--resume keeps a run and --overwrite replaces it. Give one of them.")
    if distributed or given(coordinator=coordinator, processes=processes, process_id=process_id):
        hosts.join(coordinator, processes, process_id)
    mesh = first_devices(devices)
    table = options.table(
        names, drop, categorical, missing, positive, target=target, id=id_, split_by=split_by
    )
    table |= given(separator=separator, decimal=decimal, encoding=encoding, task=task)
    pruning = given(select=select, keep=keep, price_weight=price_weight)
    pruning |= given(drop_outliers=drop_outliers, outlier_method=outlier_method)
    sources = given(data=data, data_dir=data_dir, costs=costs, validation=validation, test=test)
    flags = sources | given(split_seed=split_seed, recipe=recipe)
    overrides = given(seed=seed, balance=balance, gaps=gaps, folds=folds) | parse_assignments(set_ or ())

    code = user_code(overrides.get("reward"), overrides.get("stop"))

    base = read_config(config) if config else Config()
    run = RunFolder(out or options.default_folder(data or base.data))
    resuming = hosts.from_leader(lambda: resume and runs.holds_run(run))
    if resuming and not config:
        base = read_config(run.config_file)
    wanted = base.overridden(flags | {"pruning": replace(base.pruning, **pruning)}, table, overrides)

    if resuming:
        dataset = (
            wanted.load()
            if config or table or pruning or sources or split_seed is not None
            else run.dataset()
        )
        settings = resolve(wanted.recipe, shape_of(dataset), wanted.settings)
        runs.check_unchanged(run, dataset, settings := with_ratio(dataset, settings, code))
    elif resume and wanted.data is None:
        raise InputError(f"{run.path} holds no run to resume. Give its folder with --out, or give DATA.")
    else:
        hosts.from_leader(lambda: runs.check_free(run, overwrite))
        dataset = wanted.load()
        settings = resolve(wanted.recipe, shape_of(dataset), wanted.settings)
    require(code, settings.reward, settings.stop)
    check(code, dataset.prices.arrays(), len(dataset.schema.classes))
    _describe(dataset)
    if time_limit is not None and not resuming:
        settings = within(time_limit, dataset, settings, began, code, mesh)
    if tried := ratios_to_try(dataset, settings):
        note(f"Trying to undersample at ratios of {', '.join(map('{:g}'.format, tried))} to 1.")
        settings = with_ratio(dataset, settings, code)
        note(f"The validation rows prefer {settings.ratio:g}.")

    def begin() -> tuple["OpportunisticSettings", bool]:
        if resuming:
            runs.resume(run, settings)
        else:
            runs.check_free(run, overwrite)  # Another process may have begun while the data was read.
            runs.start(run, wanted.anchored(), dataset, settings)
        return run.manifest.settings, run.finished

    hosts.wait_for_all()
    with runs.claimed(run.path) if hosts.is_leader() else nullcontext():
        settings, finished = hosts.from_leader(begin)
        if not finished:
            _train(run, Trainer(dataset, settings, code, mesh), resuming, checkpoint_every, profile)
        if hosts.is_leader():
            _report(run, dataset)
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


def _train(
    run: "RunFolder", trainer: "Trainer", resuming: bool, checkpoint_every: float, profile: bool
) -> None:
    from ol_jax.cli.progress import watching
    from ol_jax.training import driver
    from ol_jax.training.checkpoints import restore

    if resuming:
        restore(run, trainer)
    if trainer.rounds_done:
        note(f"Resuming after round {trainer.rounds_done}.")
    with watching(trainer) as go_on:
        finished = driver.train(trainer, [run], go_on, checkpoint_every, profile)
    if not finished:
        note(
            f"Stopped after round {trainer.rounds_done}. Go on with `ol-jax train --out {run.path} --resume`."
        )
        raise typer.Exit(options.INTERRUPTED)


def _report(run: "RunFolder", dataset: "Dataset") -> None:
    from ol_jax.cli.tables import print_evaluation
    from ol_jax.evaluation.curves import default_budgets
    from ol_jax.evaluation.study import run_study
    from ol_jax.files import replacing
    from ol_jax.report.page import write_page
    from ol_jax.report.plots import plot_evaluation

    note("Evaluating on the test rows.")
    study = run_study(run.model(), dataset, dataset.test, default_budgets(dataset.prices))
    evaluation, title = study.evaluation, run.path.resolve().name
    with replacing(run.evaluation_file) as file:
        file.write(evaluation.to_json())
    plot_evaluation(evaluation, title, run.plot_file)
    write_page(study, run.report_file, title)
    print_evaluation(evaluation)
    note(f"The run is in {run.path}. Its plot is {run.plot_file}, and its report is {run.report_file}.")
