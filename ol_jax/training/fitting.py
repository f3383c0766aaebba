"""Training from Python: in memory, or into a run folder from which the same call goes on."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ol_jax.core.settings import Settings
from ol_jax.data.dataset import Dataset
from ol_jax.errors import InputError, note, warn
from ol_jax.folders import RUN, check_folder
from ol_jax.inference.model import Model
from ol_jax.inference.user_code import NO_CODE, UserCode
from ol_jax.methods.protocol import Method
from ol_jax.methods.registry import DEFAULT, USUAL_RECIPE, MethodLike, method_for, method_of
from ol_jax.storage.folder import RunFolder
from ol_jax.training import runs
from ol_jax.training.config import Config
from ol_jax.training.driver import Options, Stopped, train
from ol_jax.training.fits import Fit
from ol_jax.training.logs import Record, read_log
from ol_jax.training.resolve import checked, settings_for, shape_of


@dataclass(frozen=True)
class Brief:
    """What to train.

    Args:
        overrides: settings, in place of the method's own choices.
        grouped: whether rows belong together, so that folds must not part them.
        start: a model to go on from. Its method is the default, and what it has built in stays.
    """

    method: MethodLike = DEFAULT
    recipe: str = USUAL_RECIPE
    overrides: Mapping[str, Any] = field(default_factory=dict)
    code: UserCode = NO_CODE
    grouped: bool = False
    start: Model | None = None

    @property
    def chosen(self) -> Method:
        wanted = method_of(self.start) if self.start and self.method == DEFAULT else self.method
        return method_for(wanted, None if self.recipe == USUAL_RECIPE else self.recipe, self.overrides)

    def resolved(self, dataset: Dataset, time_limit: float | None = None) -> tuple[Method, Settings]:
        method, overrides = self.chosen, dict(self.overrides)
        if self.start is not None:
            overrides = _going_on(method, self.start, dataset, overrides)
        shape = shape_of(dataset)
        shape = shape._replace(grouped=self.grouped or shape.grouped)
        return method, settings_for(method, shape, overrides, self.recipe, time_limit)


def _going_on(method: Method, start: Model, dataset: Dataset, overrides: dict[str, Any]) -> dict[str, Any]:
    if method.settings is not type(start.settings):
        raise InputError(
            f"The model to go on from is of the method {method_of(start).name}, not {method.name}. "
            "Choose that, or start anew."
        )
    if dataset.prices.actions != start.prices.actions:
        raise InputError(
            "The prices bundle the features differently than the model to go on from. "
            "Keep its bundles, or start anew."
        )
    stored, overrides = asdict(start.settings), checked(method, overrides)
    if changed := [key for key in method.built_in if overrides.get(key, stored[key]) != stored[key]]:
        raise InputError(f"A trained model cannot change its {changed[0]}. Leave that setting out.")
    kept = *method.built_in, "gaps", "overshoot", "balance", *["folds"] * (start.settings.folds == 1)
    return {key: stored[key] for key in kept} | overrides


def fit(
    dataset: Dataset,
    method: MethodLike = DEFAULT,
    recipe: str = USUAL_RECIPE,
    overrides: Mapping[str, Any] | None = None,
    code: UserCode = NO_CODE,
    options: Options = Options(),  # noqa: B008
) -> Model:
    """Train in memory."""
    return fit_brief(dataset, Brief(method, recipe, overrides or {}, code), options)[0]


def fit_brief(
    dataset: Dataset, brief: Brief, options: Options, run: RunFolder | None = None
) -> tuple[Model, list[Record]]:
    """The model and its log. A `run` of the same data and settings goes on, and any other is refused."""
    method, settings = brief.resolved(dataset, options.clock.limit)
    if options.verbose:
        note(f"Training by the method {method.name}.")
    if run is None:
        train([one := Fit(dataset, method, settings, brief.code, brief.start)], options)
        assert one.model is not None
        return one.model, one.log.records
    check_folder(run.path, RUN, replaces=False)
    run = RunFolder(run.path, method)
    with runs.claimed(run.path):
        is_begun = runs.holds_run(run)
        settings = runs.resumed(run, dataset, settings) if is_begun else settings
        one = Fit(dataset, method, settings, brief.code, brief.start, run)
        if is_begun:
            runs.resume(run, settings)
        else:
            runs.start(
                run,
                Config(table=dataset.schema.options, recipe=brief.recipe),
                dataset,
                method,
                settings,
                brief.start,
            )
        try:
            if not run.finished:
                train([one], options)
        except Stopped:
            raise KeyboardInterrupt(f"The same call goes on from {run.path}.") from None
    return run.model(), read_log(run)


def by_method(name: str, model: Model, rows: Callable[[], Dataset], user: str) -> Model:
    """The model itself if it is of that method, or else one that is, trained on the same rows and terms."""
    if method_of(model).name == name:
        return model
    dataset = replace(rows(), prices=model.prices)
    warn(f"{user} needs a model of the method {name}, so one is trained first.")
    terms = {key: getattr(model.settings, key) for key in ("gaps", "overshoot", "balance", "seed")}
    trained = replace(fit(dataset, name, overrides=terms), rule=model.rule, limits=model.limits)
    return trained if model.own_error_costs is None else trained.with_error_costs(model.own_error_costs)
