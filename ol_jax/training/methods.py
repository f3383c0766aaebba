"""Fitting a model in memory, by a built-in method or by the user's own."""

from collections.abc import Callable, Mapping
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
from ol_jax.errors import InputError
from ol_jax.inference.model import Model, env_params
from ol_jax.inference.user_code import NO_CODE, UserCode, check
from ol_jax.training import driver
from ol_jax.training.balancing import with_ratio
from ol_jax.training.calibrate import KNOTS, calibrate
from ol_jax.training.resolve import checked, resolve, shape_of

Fit = Callable[[PRNGKeyArray, Dataset, Settings], ValueModel]
Method = str | Fit

METHODS = ("auto", "opportunistic")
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
"""For a method of the user's."""


def fit(
    dataset: Dataset,
    method: Method = "auto",
    recipe: str = "tuned",
    overrides: Mapping[str, Any] | None = None,
    code: UserCode = NO_CODE,
    grouped: bool = False,
) -> Model:
    """`grouped` says that rows belong together, so that folds must not part them."""
    if callable(method):
        return _fit_own(method, dataset, Settings(**DEFAULTS | checked(Settings, overrides)), code)
    if method not in METHODS:
        raise InputError(
            f"There is no method {method!r}. Choose from {listing(METHODS)}, or give a function."
        )
    settings = resolve(recipe, shape_of(dataset)._replace(grouped=grouped), overrides)
    return driver.fit(dataset, with_ratio(dataset, settings, code), code)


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
