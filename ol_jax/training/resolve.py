"""From a method and the user's overrides to checked settings."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from ol_jax.core.settings import Settings
from ol_jax.data.dataset import Dataset
from ol_jax.data.names import did_you_mean
from ol_jax.errors import InputError
from ol_jax.methods.protocol import Method, Shape
from ol_jax.methods.registry import DEFAULT, METHODS, USUAL_RECIPE, method_for, owners_of, setting_names
from ol_jax.storage.migrations.runs import DELETED_SETTINGS


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Each `KEY=VALUE`, with the value read as JSON where it is that, and as text where it is not."""
    parsed = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set {assignment} has no value. Write --set {key}=VALUE.")
        try:
            parsed[key] = json.loads(f"[{text}]" if key.endswith("widths") and text[:1] != "[" else text)
        except json.JSONDecodeError:
            parsed[key] = text
    return parsed


def shape_of(dataset: Dataset) -> Shape:
    schema, prices = dataset.schema, dataset.prices.disjoint
    return Shape(
        tuple(dataset.class_sizes.tolist()),
        len(schema.features),
        len(prices.actions),
        schema.options.split_by is not None,
        dataset.store is not None,
        schema.scale is not None,
        int((prices.on_host.full == 0).sum()),
        dataset.is_shuffled,
    )


def resolve(recipe: str, shape: Shape, overrides: Mapping[str, Any] | None = None) -> Any:
    """The recipe's settings for data of this shape. What it derives follows the `overrides`."""
    return settings_for(method_for(DEFAULT, recipe, ()), shape, overrides, recipe)


def settings_for(
    method: Method,
    shape: Shape,
    overrides: Mapping[str, Any] | None = None,
    recipe: str = USUAL_RECIPE,
    time_limit: float | None = None,
) -> Any:
    """The method's own choices for data of this shape, under the `overrides`."""
    if not (isinstance(method.settings, type) and issubclass(method.settings, Settings)):
        raise InputError(
            f"The settings of the method {method.name} must be a dataclass that extends ol_jax.Settings."
        )
    # A stored run that does not name `holdout` had none, so the field's own default is False.
    own: dict[str, Any] = {"holdout": True} | method.defaults(
        shape, checked(method, overrides), recipe, time_limit
    )
    settings = method.settings(**own)
    conflicts = {
        "There are more folds than labelled training rows. Ask for fewer.": settings.folds
        > sum(shape.class_sizes),
        "Folds would part the rows that a group keeps together. Set folds to 1.": settings.folds > 1
        and shape.grouped,
        "Cross-fitting takes at least three folds. Set folds to 5, say.": settings.cross_fit
        and settings.folds < 3,
        "A table that is streamed has no folds. Set folds to 1.": settings.folds > 1 and shape.streamed,
        f"Balancing by {settings.balance} needs all rows in memory. Balance streamed ones by weights.": (
            settings.balance in ("undersample", "smote") and shape.streamed
        ),
        "A ratio is for undersampling alone. Choose that with --balance, or leave the ratio out.": (
            settings.ratio is not None and settings.balance != "undersample"
        ),
    }
    if conflict := next((message for message, found in conflicts.items() if found), None):
        raise InputError(conflict)
    return settings


def checked(method: Method, overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    """Each value in its setting's own type."""
    types = get_type_hints(method.settings, include_extras=True)
    return {key: _checked(method, types, key, value) for key, value in (overrides or {}).items()}


def _checked(method: Method, types: Mapping[str, Any], key: str, value: Any) -> Any:
    if key not in types and key in DELETED_SETTINGS:
        raise InputError(
            f"The setting {key} is gone, since `tuned` is one learner with no planner. Leave it out."
        )
    if key not in types and (owners := owners_of(key)):
        raise InputError(
            f"The setting {key} is for the method {' or '.join(owners)}, not {method.name}. "
            "Leave it out, or choose one with --method."
        )
    if key not in types:
        of_any_method = sorted({*types}.union(*map(setting_names, METHODS.values())))
        hint = did_you_mean(key, of_any_method) or f" Those of {method.name} are {', '.join(types)}."
        raise InputError(f"There is no setting {key!r}.{hint}")
    try:
        return TypeAdapter(types[key], config=ConfigDict(allow_inf_nan=False)).validate_python(value)
    except ValidationError as error:
        raise InputError(f"The setting {key} cannot be {value!r}. {error.errors()[0]['msg']}.") from None
