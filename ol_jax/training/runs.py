"""Claiming a run folder, and writing a run into it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ol_jax.core.settings import Settings
from ol_jax.data.dataset import Dataset
from ol_jax.errors import InputError, InputWarning, either
from ol_jax.files import PARTIAL, discard, move_in, remove
from ol_jax.folders import LOCK, NEXT, RUN, already_holds, check_folder
from ol_jax.inference.model import Model
from ol_jax.methods.protocol import Method
from ol_jax.storage.folder import RunFolder
from ol_jax.storage.packing import FORMAT, Manifest
from ol_jax.storage.table_link import checksum_of
from ol_jax.training.config import Config, read_config, write_config

OF_THE_DEVICE = ("precision", "kernel")
"""These settings may change on resuming, since the device may."""
DECIDED = ("ratio", "stage_steps")
"""A run fills these in as it goes."""


def holds_run(run: RunFolder) -> bool:
    """False for a folder whose `start` was cut short, since that has nothing to lose or to go on from."""
    begun = run.table_file, run.rows_file, run.model_folder, run.checkpoints
    return run.manifest_file.exists() and any(path.exists() for path in begun)


def check_free(run: RunFolder, overwrite: bool) -> None:
    check_folder(run.path, RUN, replaces=overwrite)
    if holds_run(run) and not overwrite:
        raise already_holds(run.path, RUN)


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Keeps a second process out of the folder. The lock ends with this one, however it ends."""
    path.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(path / LOCK, blocking=False):
            yield
    except Timeout:
        raise InputError(f"Another process is writing to {path}. Wait for it, or stop it.") from None


def start(
    run: RunFolder,
    config: Config,
    dataset: Dataset,
    method: Method,
    settings: Settings,
    model: Model | None = None,
    keep_rows: bool = False,
) -> None:
    """Write all that training needs, over any run that is there. Files that are not a run's own stay.

    A `model` to go on from is kept until the run is finished.
    """
    run.path.mkdir(parents=True, exist_ok=True)
    clear(run)
    run.write_manifest(
        Manifest(method, settings, dataset.schema, dataset.prices, Manifest.of(model).kind if model else None)
    )
    write_config(run.config_file, config.holding(method, settings))
    if model is not None:
        run.write_start(model)
    run.write_table(dataset, config.link(dataset), keep_rows)


def successor(run: RunFolder) -> RunFolder:
    """Where `--overwrite` trains, so that the old model stays until the new one is whole."""
    return RunFolder(run.path / NEXT, run.method)


def replace_by(run: RunFolder, new: RunFolder) -> None:
    """`new` lies inside `run`, and stays whole until `run` is."""
    clear(run)
    move_in(new.path, run.path, last=new.model_folder.name)


@contextmanager
def saving(run: RunFolder, model: Model, recipe: str) -> Iterator[RunFolder]:
    """A draft of a model that was trained in memory. It replaces `run` only once it has been loaded."""
    manifest = Manifest.of(model)
    draft = RunFolder(run.path / f".run{PARTIAL}", manifest.method)
    remove(draft.path)
    draft.path.mkdir()
    try:
        draft.write_model(model)
        draft.write_manifest(manifest)
        config = Config(table=model.schema.options, recipe=recipe)
        write_config(draft.config_file, config.holding(manifest.method, model.settings))
        yield draft
        (written := RunFolder(draft.path, manifest.method)).model()
        if written.rows_file.exists():
            written.dataset()
    except BaseException:
        remove(draft.path)
        raise
    replace_by(run, draft)


def save(run: RunFolder, model: Model, dataset: Dataset | None, recipe: str) -> None:
    """Write a model, with the rows of `dataset` if that is given."""
    with saving(run, model, recipe) as draft:
        if dataset is not None:
            dataset = replace(dataset, store=None)
            draft.write_table(dataset, Config().link(dataset), keep_rows=True)


def resume(run: RunFolder, settings: Settings) -> None:
    """Record what may change on resuming: the device's settings, and the format of what is written next."""
    if not run.finished and (run.manifest.settings, run.manifest.format) != (settings, FORMAT):
        record(run, settings)


def record(run: RunFolder, settings: Settings, model: Model | None = None) -> None:
    """What training has decided so far."""
    manifest = replace(run.manifest, settings=settings, format=FORMAT)
    write_config(run.config_file, read_config(run.config_file).holding(manifest.method, settings))
    run.write_manifest(replace(manifest, kind=Manifest.of(model).kind) if model else manifest)


def resumed(run: RunFolder, dataset: Dataset, settings: Any) -> Settings:
    """The settings to go on with. Other data or settings than the run began with are refused."""
    stored = run.manifest
    changed = ["method"]
    if type(settings) is type(stored.settings):
        settings = replace(
            settings,
            **{key: getattr(stored.settings, key) for key in DECIDED if getattr(settings, key) is None},
        )
        settings = replace(settings, holdout=settings.holdout and stored.settings.holdout)
        changed = [key for key in vars(settings) if getattr(stored.settings, key) != getattr(settings, key)]
    if moved := [key for key in changed if key in OF_THE_DEVICE]:
        message = (
            f"{run.path} goes on with another {' and '.join(moved)}, so it will not equal an unbroken run."
        )
        warnings.warn(message, InputWarning, stacklevel=2)
    changed = [key for key in changed if key not in OF_THE_DEVICE]
    if dataset.prices != stored.prices:
        changed.append("prices")
    if (dataset.schema, checksum_of(dataset)) != (stored.schema, run.link and run.link.checksum):
        changed.append("data")
    if changed:
        command = f"Go on as it began with `ol-jax train --out {run.path} --resume`, or choose another folder"
        remedy = either(f"{command} with --out.", "Give the same as then, or choose another folder.")
        raise InputError(f"{run.path} began with other {', '.join(changed)}. {remedy}")
    return settings


def clear(run: RunFolder) -> None:
    if run.finished:
        discard(run.model_folder)
    for path in (
        run.checkpoints,
        run.losses_file,
        run.init_folder,
        run.rows_file,
        run.store_file,
        run.table_file,
        run.pruned_file,
        run.config_file,
        run.estimator_file,
        run.evaluation_file,
        run.plot_file,
        run.picture_file,
        run.baselines_file,
        run.report_file,
        run.log_file,
        run.tensorboard,
        run.profile,
    ):
        remove(path)
