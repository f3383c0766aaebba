"""The method and the settings with which a stream begins."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ol_jax.data.dataset import Dataset
from ol_jax.errors import InputError
from ol_jax.inference.model import Model
from ol_jax.methods.protocol import Shape, StreamShape
from ol_jax.methods.registry import DEFAULT, FROM_NOTHING, METHODS, method_for, method_of, setting_names
from ol_jax.online.stream.terms import StreamConfig
from ol_jax.training.fitting import by_method
from ol_jax.training.resolve import checked

NOMINAL_ROWS = 10_000
"""A stream has no length, so its networks are sized as for a table of this many rows."""


def new_settings(terms: StreamConfig, classes: int = 2) -> Any:
    method = method_for(FROM_NOTHING, terms.recipe, ())
    return method.stream_settings(_shape(terms, classes), checked(method, terms.settings))


def adapted(model: Model, rows: Callable[[], Dataset], terms: StreamConfig) -> Model:
    """A trained model, set to go on learning. A setting that only another method has asks for that one."""
    foreign = terms.settings.keys() - setting_names(method_of(model))
    if (asked := method_for(DEFAULT, None, foreign)) is METHODS[FROM_NOTHING]:
        model = by_method(asked.name, model, rows, "This stream")
    if model.settings.balance in ("undersample", "smote"):  # Its class weights carry on the same tilt.
        model = replace(model, settings=replace(model.settings, balance="weights", ratio=None))
    given = checked(method := method_of(model), terms.settings)
    if given.get("balance", model.settings.balance) != model.settings.balance:
        raise InputError("A trained model cannot change its balance. Leave that setting out.")
    return method.on_stream(model, _shape(terms, len(model.schema.classes)), given)


def _shape(terms: StreamConfig, classes: int) -> StreamShape:
    sizes, actions = (NOMINAL_ROWS // classes,) * classes, len(terms.prices.disjoint.actions)
    shape = Shape(sizes, len(terms.names), actions, streamed=True, regression=terms.options.is_regression)
    return StreamShape(shape, terms.max_purchases, terms.recipe)
