"""From a recipe and the user's overrides to checked settings."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from ol_jax.core.settings import Settings
from ol_jax.data.dataset import Dataset
from ol_jax.data.names import did_you_mean, listing
from ol_jax.errors import InputError
from ol_jax.methods.opportunistic.rewards import REWARDS
from ol_jax.methods.opportunistic.settings import OpportunisticSettings
from ol_jax.methods.registry import METHODS, setting_names
from ol_jax.training.recipes import RECIPES, Shape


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
    )


def resolve(recipe: str, shape: Shape, overrides: Mapping[str, Any] | None = None) -> OpportunisticSettings:
    """The recipe's settings for data of this shape. What it derives follows the `overrides`."""
    if recipe not in RECIPES:
        raise InputError(f"There is no recipe {recipe!r}. Choose from {listing(list(RECIPES))}.")
    given = checked(OpportunisticSettings, overrides)
    choices = RECIPES[recipe](shape, given) | given
    for key in ("horizon", "candidates"):
        choices[key] = min(choices[key], shape.actions)
    if ":" in choices["reward"]:  # A reward of the user's own is not on trial.
        choices["trials"] = tuple(trial._replace(reward=choices["reward"]) for trial in choices["trials"])
    settings = OpportunisticSettings(**choices)
    _check_together(settings, shape)
    return settings


def checked(kind: type[Settings], overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    """Each value in its setting's own type."""
    types = get_type_hints(kind, include_extras=True)
    return {key: _checked(types, key, value) for key, value in (overrides or {}).items()}


def _checked(types: Mapping[str, Any], key: str, value: Any) -> Any:
    if key not in types:
        of_any_method = sorted(set().union(*map(setting_names, METHODS)) - {key})
        hint = did_you_mean(key, of_any_method) or f" The settings are {', '.join(types)}."
        raise InputError(f"There is no setting {key!r}.{hint}")
    try:
        return TypeAdapter(types[key], config=ConfigDict(allow_inf_nan=False)).validate_python(value)
    except ValidationError as error:
        raise InputError(f"The setting {key} cannot be {value!r}. {error.errors()[0]['msg']}.") from None


def _check_together(settings: OpportunisticSettings, shape: Shape) -> None:
    rewards = [settings.reward, *(trial.reward for trial in settings.trials)]
    own = [settings.reward] if ":" in settings.reward else []
    if unknown := [reward for reward in rewards if reward not in (*REWARDS, *own)]:
        raise InputError(
            f"There is no reward {unknown[0]!r}. Choose from {listing(list(REWARDS))}, "
            "or set reward=module:function."
        )
    conflicts = {
        "With sharing, p_widths and q_widths need the same number of layers.": (
            settings.shared and len(settings.p_widths) != len(settings.q_widths)
        ),
        "That reward has no bound. Set bounded=false.": (
            settings.bounded and any(REWARDS[name].bound is None for name in rewards if name in REWARDS)
        ),
        "The planner needs a bounded Q. Set planner_updates=0.": settings.planner_updates > 0
        and not settings.bounded,
        "There are more folds than labelled training rows. Ask for fewer.": settings.folds
        > sum(shape.class_sizes),
        "Folds would part the rows that a group keeps together. Set folds to 1.": settings.folds > 1
        and shape.grouped,
        "A table that is streamed has no folds. Set folds to 1.": settings.folds > 1 and shape.streamed,
        f"Balancing by {settings.balance} needs all rows in memory. Balance streamed ones by weights.": (
            settings.balance in ("undersample", "smote") and shape.streamed
        ),
        "A ratio is for undersampling alone. Choose that with --balance, or leave the ratio out.": (
            settings.ratio is not None and settings.balance != "undersample"
        ),
        "A discount above 0 needs bootstrap=true.": settings.discount > 0 and not settings.bootstrap,
        "A discounted sum has no bound and no candidates. Set bounded=false and candidates=0.": (
            settings.bootstrap and (settings.bounded or settings.candidates > 0)
        ),
    }
    for message, found in conflicts.items():
        if found:
            raise InputError(message)
