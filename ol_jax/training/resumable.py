"""Training into a run folder, with a log, so that what is stopped can go on."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from ol_jax.core.settings import Settings
from ol_jax.data.dataset import Dataset
from ol_jax.errors import InputError, note
from ol_jax.folders import RUN, check_folder
from ol_jax.inference.model import Model
from ol_jax.inference.user_code import NO_CODE, UserCode
from ol_jax.methods.opportunistic.settings import OpportunisticSettings
from ol_jax.storage.folder import RunFolder
from ol_jax.training import driver, runs
from ol_jax.training.checkpoints import restore
from ol_jax.training.clock import Clock
from ol_jax.training.config import Config
from ol_jax.training.logs import TrainingLog, Watcher
from ol_jax.training.methods import Method, fit_whole, settings_for
from ol_jax.training.progress import on_interrupt, watching
from ol_jax.training.trainer import Trainer

CHECKPOINT_EVERY = 30


def fit_resumably(
    run: RunFolder,
    dataset: Dataset,
    method: Method,
    recipe: str,
    overrides: Mapping[str, Any],
    code: UserCode,
    grouped: bool,
    clock: Clock,
    verbose: bool,
) -> Model:
    """`fit`, into a folder. It goes on with a run of the same data and settings, and refuses any other."""
    if not isinstance(method, str):
        raise InputError("A run folder holds no code, so a method of your own can have no checkpoint.")
    check_folder(run.path, RUN, replaces=False)
    with runs.claimed(run.path):
        if runs.holds_run(run) and clock.limit is not None:  # A clock settled some of them.
            settings = run.manifest.settings
        else:
            settings = settings_for(dataset, method, recipe, overrides, code, grouped, clock)
        if runs.holds_run(run):
            runs.check_unchanged(run, dataset, settings)
            runs.resume(run, settings)
        else:
            runs.start(run, Config(table=dataset.schema.options, recipe=recipe), dataset, settings)
        if not run.finished and train_into(run, dataset, settings, clock, code, verbose) is not None:
            raise KeyboardInterrupt(f"The same call goes on from {run.path}.")
    return run.model()


def train_into(
    run: RunFolder,
    dataset: Dataset,
    settings: Settings,
    clock: Clock,
    code: UserCode = NO_CODE,
    verbose: bool = True,
    devices: Any = None,
    checkpoint_every: float = CHECKPOINT_EVERY,
    profile: bool = False,
) -> int | None:
    """Finish the run that is begun in the folder.

    Returns:
        None or, after an interrupt, the rounds that are saved. Only `opportunistic` saves any.
    """
    if isinstance(settings, OpportunisticSettings):
        restore(run, trainer := Trainer(dataset, settings, code, devices))
        if trainer.rounds_done and verbose:
            note(f"Resuming after round {trainer.rounds_done}.")
        with watching(trainer, verbose) as go_on:
            finished = driver.train(trainer, [run], go_on, checkpoint_every, profile)
        return None if finished else trainer.rounds_done
    try:
        with on_interrupt(), closing(TrainingLog(run, 0)) as log:
            model = fit_whole(dataset, settings, clock, Watcher.of(log.add, verbose))
    except KeyboardInterrupt:
        return 0
    runs.record(run, model.settings)
    run.write_model(model)
    return None
