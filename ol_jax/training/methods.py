"""Fitting a model in memory, by a built-in method or by the user's own."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ol_jax.core import env
from ol_jax.core.calibration import Calibration
from ol_jax.core.settings import Settings
from ol_jax.core.value_model import ValueModel
from ol_jax.data.dataset import Dataset
from ol_jax.data.encoding import fit_encoder
from ol_jax.data.names import listing
from ol_jax.errors import InputError, InputWarning
from ol_jax.inference.model import Model, env_params
from ol_jax.inference.user_code import NO_CODE, UserCode, check
from ol_jax.methods.auto.settings import MixtureSettings
from ol_jax.methods.epochs import EpochSettings
from ol_jax.methods.opportunistic.ensemble import Ensemble
from ol_jax.methods.opportunistic.settings import OpportunisticSettings
from ol_jax.methods.registry import METHODS, PUBLISHED, setting_names
from ol_jax.training import driver
from ol_jax.training.auto.fitting import fit_pooled
from ol_jax.training.auto.problem import Problem
from ol_jax.training.balancing import with_ratio
from ol_jax.training.calibrate import KNOTS, calibrate
from ol_jax.training.clock import NO_CLOCK, Clock
from ol_jax.training.logs import UNWATCHED, Watcher
from ol_jax.training.published.custom import Custom
from ol_jax.training.published.fitting import fit_published
from ol_jax.training.resolve import checked, resolve, shape_of
from ol_jax.training.time_limit import within

Fit = Callable[[PRNGKeyArray, Dataset, Settings], ValueModel]
Method = str | Fit | Custom

DEFAULTS: dict[str, Any] = {
    "gaps": "charged",
    "overshoot": False,
    "overhead": 0.0,
    "stakes": False,
    "budget": None,
    "balance": "none",
    "calibrate": True,
    "seed": 0,
}
"""Of the settings that all methods share."""
USUAL_SECONDS = 60
"""A longer time limit than this raises the effort, and a shorter one lowers it."""


def method_for(method: str, recipe: str, overrides: Mapping[str, Any], code: UserCode = NO_CODE) -> str:
    """`auto` gives way to `opportunistic` when it is asked for something that only P and Q have."""
    if method not in METHODS:
        raise InputError(f"There is no method {method!r}. Choose from {listing(list(METHODS))}.")
    theirs = setting_names("opportunistic") - setting_names(method)
    asked = [f"The setting {key}" for key in overrides if key in theirs]
    asked += [f"The recipe {recipe}"] * (recipe != "tuned") + ["A reward"] * (code.reward is not None)
    asked += [f"Balancing by {way}" for way in ("undersample", "smote") if overrides.get("balance") == way]
    if asked and method not in ("auto", "opportunistic"):
        raise InputError(f"{asked[0]} is for the method opportunistic. Leave it out, or choose that method.")
    return "opportunistic" if asked else method


def default_settings(method: str, overrides: Mapping[str, Any], time_limit: float | None = None) -> Settings:
    """Of a method that has no recipes."""
    kind, defaults = METHODS[method], dict[str, Any](DEFAULTS, overhead=1.0, stakes=True)
    if method in PUBLISHED:  # As their authors run them.
        defaults = DEFAULTS | {"calibrate": False}
    elif time_limit is not None:
        defaults["effort"] = round(float(np.clip(time_limit / USUAL_SECONDS, 0.1, 1000)), 2)
    for key in sorted(overrides.keys() - setting_names(method)):
        if owners := [each for each in METHODS if key in setting_names(each)]:
            raise InputError(
                f"The setting {key} is for the method {' or '.join(owners)}. Leave it out, or choose that."
            )
    settings = kind(**defaults | checked(kind, overrides))
    if settings.ratio is not None:
        raise InputError(
            "A ratio is for undersampling alone. Choose that with --balance, or leave the ratio out."
        )
    return settings


def fit(
    dataset: Dataset,
    method: Method = "auto",
    recipe: str = "tuned",
    overrides: Mapping[str, Any] | None = None,
    code: UserCode = NO_CODE,
    grouped: bool = False,
    clock: Clock = NO_CLOCK,
    watcher: Watcher = UNWATCHED,
) -> Model:
    """`grouped` says that rows belong together, so that folds must not part them."""
    overrides = overrides or {}
    if isinstance(method, Custom):
        settings: Any = default_settings(method_for(method.method, recipe, overrides, code), overrides)
        check(code, dataset.prices.arrays(), len(dataset.schema.classes))
        return method.fit(dataset, settings, clock, watcher)
    if callable(method):
        if clock.limit is not None:
            raise InputError("time_limit is for the built-in methods. Watch the clock inside your own.")
        return _fit_own(method, dataset, Settings(**DEFAULTS | checked(Settings, overrides)), code)
    settings = settings_for(dataset, method, recipe, overrides, code, grouped, clock)
    if isinstance(settings, OpportunisticSettings):
        return driver.fit(dataset, settings, code, watcher)
    return fit_whole(dataset, settings, clock, watcher)


def settings_for(
    dataset: Dataset,
    method: str,
    recipe: str,
    overrides: Mapping[str, Any],
    code: UserCode,
    grouped: bool,
    clock: Clock,
) -> Settings:
    """Of a built-in method, with what only a trial can settle."""
    if (method := method_for(method, recipe, overrides, code)) != "opportunistic":
        check(code, dataset.prices.arrays(), len(dataset.schema.classes))
        return default_settings(method, overrides, clock.limit)
    settings = resolve(recipe, shape_of(dataset)._replace(grouped=grouped), overrides)
    if clock.limit is not None:
        settings = within(clock.limit, dataset, settings, clock.began, code)
    return with_ratio(dataset, settings, code)


def fit_whole(dataset: Dataset, settings: Settings, clock: Clock, watcher: Watcher = UNWATCHED) -> Model:
    """By a method that has no checkpoints. Under a time limit, the model's settings say how far it got."""
    if isinstance(settings, EpochSettings):
        return fit_published(dataset, settings, clock, watcher)
    assert isinstance(settings, MixtureSettings)
    return fit_pooled(Problem(dataset, settings, clock, watcher))


def with_networks(model: Model, rows: Callable[[], Dataset], user: str) -> Model:
    """The model itself if it has P and Q, or else one that has, trained on the same rows and terms."""
    if isinstance(model.value_model, Ensemble):
        return model
    dataset = replace(rows(), prices=model.prices)
    warnings.warn(
        f"{user} needs the networks P and Q, so they are trained first. The method opportunistic has them.",
        InputWarning,
        stacklevel=2,
    )
    terms = {key: getattr(model.settings, key) for key in ("gaps", "overshoot", "balance", "seed")}
    trained = replace(fit(dataset, "opportunistic", overrides=terms), rule=model.rule, width=model.width)
    return trained if model.own_error_costs is None else trained.with_error_costs(model.own_error_costs)


def _fit_own(method: Fit, dataset: Dataset, settings: Settings, code: UserCode) -> Model:
    schema, prices, rows = dataset.schema, dataset.prices, dataset.train
    if settings.balance != "none":
        raise InputError("balance is for the built-in methods. Weigh the classes inside your own.")
    check(code, prices.arrays(), len(schema.classes))
    value_model = method(jax.random.key(settings.seed), dataset, settings)
    state = env.reset(env_params(prices, settings), jax.device_put(rows.cells[0]), 0)
    for name, size in (("probs", len(schema.classes)), ("gains", len(prices.actions))):
        try:
            shape = jax.eval_shape(lambda model, name=name: getattr(model, name)(state), value_model).shape
        except (AttributeError, TypeError) as error:
            raise InputError(
                f"A value model must be a pytree of arrays, such as a NamedTuple, whose {name}(state) "
                f"runs under jax.jit. This one raised: {error}"
            ) from error
        if shape != (size,):
            raise InputError(
                f"The value model's {name}(state) has the shape {shape}, and must have ({size},)."
            )
    encoder = fit_encoder(schema, rows, np.ones(len(rows)), 0, 0, True, True)
    calibration = Calibration(np.ones(len(schema.classes), np.float32), np.ones(KNOTS, np.float32))
    model = Model(schema, prices, settings, encoder, value_model, calibration)
    return calibrate(model, dataset.validation) if settings.calibrate else model
