"""One run: its members, and the model that they come to."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from ol_jax.core import env
from ol_jax.core.arrays import flatten
from ol_jax.core.averaged import Averaged
from ol_jax.core.calibration import Calibration
from ol_jax.core.extent import Extent, Trend
from ol_jax.core.settings import Settings
from ol_jax.core.stage import Stage
from ol_jax.core.value_model import ValueModel, params_of
from ol_jax.data.dataset import Dataset
from ol_jax.errors import InputError
from ol_jax.inference.budgets import default_budgets
from ol_jax.inference.held_out import for_fitting, judging
from ol_jax.inference.model import Model, env_params
from ol_jax.inference.user_code import NO_CODE, UserCode, check, require
from ol_jax.methods.protocol import Diverged, Fitted, Method, Problem
from ol_jax.methods.registry import is_own
from ol_jax.preprocessing.imbalance import class_weights, ratios
from ol_jax.storage.folder import RunFolder
from ol_jax.training import runs
from ol_jax.training.devices import room_for_cells, shapes_of
from ol_jax.training.finishing import KNOTS, calibrate, fit_trend, usual_extent
from ol_jax.training.logs import History
from ol_jax.training.members import Member

MAX_JUDGING_ROWS = 5000


class Fit:
    """A method, set to learn from a table.

    It has a member for each fold and, where the ratio of undersampling is left open, for each ratio to try.

    Args:
        code: the user's own reward and stopping rule.
        start: a model to go on from.
        run: the folder to train into, which has been begun. Default: none.
        cache: shared by fits of the same table, so that they summarise it once.
    """

    def __init__(
        self,
        dataset: Dataset,
        method: Method,
        settings: Settings,
        code: UserCode = NO_CODE,
        start: Model | None = None,
        run: RunFolder | None = None,
        cache: dict[Hashable, Any] | None = None,
    ) -> None:
        require(code, getattr(settings, "reward", None), settings.stop)
        check(code, dataset.prices.arrays(), len(dataset.schema.classes))
        self.dataset, self.method, self.settings, self.run = dataset, method, settings, run
        self.log, self.model = History(), None
        is_open = settings.balance == "undersample" and settings.ratio is None
        tried: Sequence[Any] = (
            ratios(dataset.class_sizes, dataset.schema.scale) if is_open else [settings.ratio]
        )
        before = jax.device_get(start.value_model) if start else None
        starts = before.folds if isinstance(before, Averaged) else (before,)
        # Fits of one table share the rows that they see, and so whatever is worked out from those.
        cache, key = {} if cache is None else cache, (id(dataset.train), settings.holdout, settings.cross_fit)
        seen = cache.setdefault(key, for_fitting(dataset, settings))
        seen = replace(dataset, train=seen.train, validation=seen.validation)
        whole = Problem(seen, settings, seen.train, np.ones(0), seen.validation, code=code, cache=cache)
        problems = (
            replace(
                whole, settings=replace(settings, ratio=ratio), fold=fold, start=starts[fold % len(starts)]
            )
            for ratio in tried
            for fold in range(settings.folds)
        )
        self.members = [Member(method, problem, room_for_cells()) for problem in problems]

    log: History
    model: Model | None
    """Once it is trained, unless it has been written to its run folder."""

    def steps_before(self, index: int) -> int:
        """Logs and checkpoints number the steps through all stages. One with no steps counts as one."""
        names = (stage.name for stage in self.members[0].stages[:index] if isinstance(stage, Stage))
        return sum(max(1, *(member.taken.get(name, 0) for member in self.members)) for name in names)

    def cut(self, stage: str, steps: int, writes: bool) -> None:
        """Record what the clock decided, so that the settings repeat the fit."""
        cuts = dict(self.settings.stage_steps or ()) | {stage: steps}
        self.settings = replace(self.settings, stage_steps=tuple(sorted(cuts.items())))
        if self.run and writes:
            runs.record(self.run, self.settings)

    def model_so_far(self, fitted: Sequence[Fitted]) -> Model:
        """From each member's results. It has no temperatures and, of the ratios on trial, the mildest."""
        folds = self.settings.folds
        return self._merged(self.members[-folds:], fitted[-folds:])

    def final_model(self) -> Model:
        """With the ratio that leaves the least balanced error over the default budgets, and calibrated."""
        dataset, folds = self.dataset, self.settings.folds
        tried = (self.members[start : start + folds] for start in range(0, len(self.members), folds))
        models = [self._merged(members, [member.fitted for member in members]) for members in tried]
        for each in models:
            if not all(
                np.isfinite(leaf).all()
                for name, leaf in flatten(params_of(each.value_model)).items()
                if name.endswith("kernel")
            ):
                raise Diverged
        held = judging(dataset, self.settings)
        rows = (sample := held.sample(MAX_JUDGING_ROWS)).rows
        weights = class_weights(dataset.class_sizes, "weights", scale=dataset.schema.scale)[rows.labels]

        def error(model: Model) -> float:
            traces = sample.traces(model, default_budgets(model.prices))
            return float(np.mean([model.errors(trace, rows) * weights for trace in traces]))

        model = min(models, key=error) if len(models) > 1 else models[0]
        is_calibrated = self.method.calibrates and folds == 1
        return calibrate(model, held) if self.settings.calibrate and not is_calibrated else model

    def _merged(self, members: Sequence[Member], fitted: Sequence[Fitted]) -> Model:
        method, problem = self.method, members[0].problem
        models = [
            method.model(
                member.problem, {each.name: own[each.name] for each in member.stages if each.name in own}
            )
            for member, own in zip(members, fitted, strict=True)
        ]
        if is_own(method):
            _check_shapes(models[0], problem)
        return Model(
            self.dataset.schema,
            self.dataset.prices,
            replace(self.settings, ratio=problem.settings.ratio),
            method.encoder(problem),
            jax.device_put(method.merged(models) if len(models) > 1 else models[0]),
            Calibration(problem.class_weights, np.ones(KNOTS, np.float32)),
            own_method=method if is_own(method) else None,
            extent=self._beyond[0],
            trend=self._beyond[1],
        )

    @cached_property
    def _beyond(self) -> tuple[Extent, Trend | None]:
        schema, rows = self.dataset.schema, self.dataset.train
        return usual_extent(schema, rows), fit_trend(schema, rows)


def _check_shapes(model: ValueModel, problem: Problem) -> None:
    prices = (
        problem.dataset.prices.disjoint if getattr(model, "buys_parts", False) else problem.dataset.prices
    )
    reset = lambda cells: env.reset(env_params(prices, problem.settings), cells, 0)  # noqa: E731
    for name, size in (("probs", problem.classes), ("gains", len(prices.actions))):
        try:
            cells = shapes_of(problem.train.cells[0])
            shape = jax.eval_shape(
                lambda own, cells, name=name: getattr(own, name)(reset(cells)), model, cells
            ).shape
        except (AttributeError, TypeError) as error:
            raise InputError(
                f"A value model must be a pytree of arrays, such as a NamedTuple, whose {name}(state) "
                f"runs under jax.jit. This one raised: {error}"
            ) from error
        if shape != (size,):
            raise InputError(
                f"The value model's {name}(state) has the shape {shape}, and must have ({size},)."
            )
