"""Saving a fit while it goes on, and bringing it back on any number of devices.

A checkpoint holds `model`, as far as it has got, and for each of the `members` the results of the stages that
have ended (`fitted`), the steps that each has `taken`, and the `state` of the one under way.
"""

import json
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from ol_jax.core.arrays import filled, named, under
from ol_jax.core.stage import HostStage
from ol_jax.data.schema import Rows
from ol_jax.files import discard, remove, replacing
from ol_jax.inference.budgets import default_budgets
from ol_jax.inference.model import Model
from ol_jax.methods.protocol import Diverged
from ol_jax.storage import checkpoint
from ol_jax.storage.folder import RunFolder
from ol_jax.storage.packing import arrays_of
from ol_jax.training.fits import Fit
from ol_jax.training.members import Member, Paused
from ol_jax.training.outline import outline

JUDGING_ROWS = 1024


class UnderWay(NamedTuple):
    """A member in the middle of a stage."""

    stage: str
    step: int
    taken: int
    state: Any
    result: Any


def restore(fit: Fit) -> int:
    """Bring the members to the run's latest checkpoint, and give its number. With none, that is 0."""
    run = fit.run
    if run is None or not (step := max(run.steps, default=0)):
        return 0
    with run.reading(run.checkpoints / str(step)):
        arrays = run.checkpoint(step, fit.method.encoder(fit.members[0].problem).inputs)
        for number, member in enumerate(fit.members):
            own, shapes = under(f"members-{number}", arrays), dict[tuple[Member, str], Any]()
            member.taken = {name: int(steps) for name, steps in under("taken", own).items()}
            for stage in member.stages:
                if under(f"step-{stage.name}", own):
                    member.paused = Paused(stage.name, int(own[f"step-{stage.name}"]), under("state", own))
            ended = [
                each.name
                for each in member.stages
                if each.name in member.taken and f"step-{each.name}" not in own
            ]
            tracing = outline([member], jax.local_devices()[:1], shapes=shapes)
            for name in ended:
                while (member, name) not in shapes and next(tracing, None):
                    pass
                if (member, name) in shapes:
                    member.fitted[name] = filled(
                        shapes[member, name], under(f"fitted-{name}", own), exact=False
                    )
    return step


class Checkpointer:
    """Orbax writes in the background. Leaving the context waits for it, and raises what it raised.

    Args:
        keep: how many of the latest checkpoints stay, beside the best. At 0, only the latest, until the end.
        together: whether the fit spans processes, which then all write their own shards.
        leads: whether this process is the one that writes all other files.
    """

    def __init__(self, keep: int, together: bool, leads: bool) -> None:
        self._keep, self._together, self._leads = keep, together, leads
        self._writing: list[tuple[Future[None], RunFolder, dict[int, float]]] = []
        self._latest: dict[Fit, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.wait()

    def wait(self) -> None:
        while self._writing:
            self._settle()

    def is_busy(self) -> bool:
        while self._writing and self._writing[0][0].done():
            self._settle()
        return bool(self._writing)

    def has_saved(self, fit: Fit, step: int) -> None:
        self._latest[fit] = step

    def save(self, fit: Fit, step: int, under_way: Mapping[Member, UnderWay]) -> None:
        if fit.run is None or step <= self._latest.get(fit, 0):
            return
        members, results, losses = [], [], {}
        for member in fit.members:
            is_kept = {
                each.name
                for each in member.stages
                if not isinstance(each, HostStage) or each.blank is not None
            }
            fitted = {name: result for name, result in member.fitted.items() if name in is_kept}
            own: dict[str, Any] = {"fitted": fitted, "taken": {name: member.taken[name] for name in fitted}}
            if (now := under_way.get(member)) is not None:
                own |= {
                    "state": now.state,
                    "step": {now.stage: now.step},
                    "taken": own["taken"] | {now.stage: now.taken},
                }
            members.append(own)
            results.append(member.fitted | ({now.stage: now.result} if now else {}))
        arrays = named({"members": members})
        with suppress(Diverged, KeyError):  # A method of the user's may have no model until a later stage.
            model = fit.model_so_far(results)
            arrays |= named({"model": arrays_of(model)})
            if self._keep and self._leads:
                losses[step] = _loss(model, fit.members[0].problem.dataset.validation.sample(JUDGING_ROWS))
        self._latest[fit] = step
        self._writing.append(
            (
                checkpoint.start_writing(fit.run.checkpoints / str(step), arrays, self._together),
                fit.run,
                losses,
            )
        )

    def close(self, run: RunFolder) -> None:
        """Once the model is saved."""
        self.wait()
        if not self._keep and self._leads:
            remove(run.checkpoints)
            remove(run.losses_file)
        if self._leads:
            remove(run.init_folder)

    def _settle(self) -> None:
        """An older checkpoint goes only once a newer one is whole."""
        write, run, losses = self._writing.pop(0)
        write.result()
        if not self._leads:
            return
        losses = {step: loss for step, loss in (run.checkpoint_losses | losses).items() if np.isfinite(loss)}
        kept = {*run.steps[-max(self._keep, 1) :], min(losses, key=losses.__getitem__, default=None)}
        if losses:
            with replacing(run.losses_file) as file:
                file.write(
                    json.dumps({step: losses[step] for step in sorted(losses) if step in kept}).encode()
                )
        for step in {*run.steps} - kept:
            discard(run.checkpoints / str(step))


def _loss(model: Model, rows: Rows) -> float:
    """The mean log loss over the default budgets, which compares checkpoints of any stage."""
    traces = model.run_budgets(rows.cells, default_budgets(model.prices))
    losses = np.mean([model.log_loss(trace.probs, rows.labels) for trace in traces], 0)
    return float(np.average(losses, weights=model.class_weights[rows.labels]))
