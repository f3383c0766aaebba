"""The method `flowchart`, and the flowchart of a model that is trained already."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, Literal

import jax
import numpy as np
from annotated_types import Ge, Le

from ol_jax.core.arrays import DamagedArrays
from ol_jax.core.calibration import Calibration
from ol_jax.core.encoder import Encoder
from ol_jax.core.settings import Settings
from ol_jax.core.stage import Given, HostStage, Stage
from ol_jax.data.dataset import Dataset
from ol_jax.errors import InputError
from ol_jax.inference.held_out import for_fitting
from ol_jax.inference.model import Model
from ol_jax.methods.auto.method import Auto, MixtureMethod
from ol_jax.methods.auto.settings import AutoSettings
from ol_jax.methods.flowchart.fitting import THOROUGH, Effort, fit_tree, stump
from ol_jax.methods.flowchart.tree import Tree
from ol_jax.methods.protocol import Fitted, Method, Problem, Shape, Stored

USUAL_LEAVES, MAX_LEAVES = 12, 32
TEACHERS: dict[str, Method] = {"auto": Auto(), "mixture": MixtureMethod()}
ONE_TREE = {"folds": 1, "cross_fit": False}


@dataclass(frozen=True, kw_only=True)
class FlowchartSettings(AutoSettings):
    """Those of `auto` are the teacher's. `budget` is what every path keeps."""

    max_leaves: Annotated[int, Ge(1), Le(MAX_LEAVES)] = USUAL_LEAVES
    teacher: Literal["auto", "mixture"] = "auto"


class FlowchartMethod(Method):
    """Trains a teacher, fits a tree to it, and keeps only the tree."""

    name = "flowchart"
    settings = FlowchartSettings
    model_type = Tree
    calibrates = True

    def defaults(
        self, shape: Shape, given: Mapping[str, Any], recipe: str, time_limit: float | None
    ) -> dict[str, Any]:
        if any(given.get(key, value) != value for key, value in ONE_TREE.items()):
            raise InputError(
                "A flowchart is one tree, and has no folds. Train another method on folds, and draw the "
                "flowchart of that model."
            )
        # The teacher is asked for its probabilities, so it needs no plans of its own.
        own = {"plans": "none", "scale_gains": False} | dict(given) | ONE_TREE
        return TEACHERS[given.get("teacher", "auto")].defaults(shape, own, recipe, time_limit)

    def stages(self, problem: Problem) -> list[Stage | HostStage]:
        if problem.start is not None:
            raise InputError("A flowchart cannot go on from a trained one. Fit it anew, on all the rows.")
        dataset, settings, method = problem.dataset, problem.settings, TEACHERS[problem.settings.teacher]
        dataset.prices.budget(settings.budget)
        taught = replace(problem, settings=replace(settings, budget=None))
        stages = method.stages(taught)
        names = tuple(stage.name for stage in stages)

        def grow(given: Given, go_on: Callable[[], bool], *results: Any) -> Tree:
            value_model = jax.device_put(method.model(taught, dict(zip(names, results, strict=True))))
            calibration = Calibration(problem.class_weights, np.ones(1, np.float32))
            teacher = Model(
                dataset.schema, dataset.prices, settings, self.encoder(problem), value_model, calibration
            )
            return fit_tree(teacher, dataset, settings.budget, settings.max_leaves)

        return [*stages, HostStage("flowchart", grow, needs=names, share=0)]

    def model(self, problem: Problem, fitted: Fitted) -> Tree:
        masses = problem.dataset.class_sizes * problem.class_weights
        return fitted["flowchart"] if "flowchart" in fitted else stump(masses / masses.sum())

    def restore(self, stored: Stored) -> Tree:
        tree: Any = super().restore(stored)
        if tree.answers.shape[1] != len(stored.schema.classes) or tree.feature.max() >= len(
            stored.schema.names
        ):
            raise DamagedArrays("its arrays do not fit the features and classes")
        return tree

    def encoder(self, problem: Problem) -> Encoder:
        return TEACHERS[problem.settings.teacher].encoder(problem)


def flowchart_of(
    teacher: Model,
    dataset: Dataset | None,
    budget: float | None,
    max_leaves: int = USUAL_LEAVES,
    effort: Effort = THOROUGH,
) -> Model:
    """A model of the method `flowchart`, from any `teacher` and the table that it learned from."""
    if not (isinstance(max_leaves, int | np.integer) and 1 <= max_leaves <= MAX_LEAVES):
        raise InputError(
            f"--max-leaves cannot be {max_leaves!r}. Give a whole number from 1 to {MAX_LEAVES}."
        )
    teacher.prices.budget(budget)
    before = teacher.settings
    own: dict[str, Any] = {each.name: getattr(before, each.name) for each in fields(Settings)} | ONE_TREE
    own |= {
        "stop": None,
        "stage_steps": None,
        "stakes": True,
        "overshoot": False,
        "max_leaves": int(max_leaves),
    }
    # A cross-fitted teacher has learned from every row, so none is left that the tree owes nothing to.
    own["holdout"] = before.holdout and not before.cross_fit
    own["budget"] = None if budget is None or np.isinf(budget) else float(budget)
    settings = FlowchartSettings(**own)
    tree = fit_tree(teacher, dataset and for_fitting(dataset, settings), budget, max_leaves, effort)
    calibration = Calibration(teacher.class_weights, np.ones_like(teacher.calibration.sharpness))
    return Model(
        teacher.schema,
        teacher.prices,
        settings,
        teacher.encoder,
        tree,
        calibration,
        extent=teacher.extent,
        summary=None if dataset else teacher.summary,
    )
