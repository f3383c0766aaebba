"""A live case as JSON. `docs/live.md` gives the format."""

import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from ol_jax.core.prices import NO_LIMIT
from ol_jax.data.names import listing
from ol_jax.errors import InputError, InputWarning
from ol_jax.inference.model import Model
from ol_jax.online.session import Ledger

FORMAT = 1


@with_config(ConfigDict(ser_json_inf_nan="strings"))
@dataclass(frozen=True)
class SavedCase:
    format: int
    model: str
    """The model's fingerprint."""
    id: str | None
    budget: float | None
    confidence: float | None
    least_worth: float
    error_costs: list[list[float]] | None
    values: dict[str, float | str | None]
    unavailable: list[str]
    paid: dict[str, float]
    """In the order bought. A bundle goes by its first feature, here and in `ordered`."""
    ordered: list[str]
    width: float | None = None


_ADAPTER = TypeAdapter(SavedCase)


def dump(
    model: Model,
    id: str | None,
    confidence: float | None,
    min_gain_per_cost: float,
    ledger: Ledger,
    unseen: Mapping[int, str],
) -> str:
    prices, names = model.prices, model.schema.names

    def value(feature: int) -> float | str | None:
        return unseen.get(feature, model.schema.features[feature].spelled(ledger.cells[feature]))

    record = SavedCase(
        FORMAT,
        model.fingerprint,
        id,
        None if ledger.budget == NO_LIMIT else prices.money(ledger.budget),
        confidence,
        min_gain_per_cost,
        error_costs=None if model.own_error_costs is None else model.own_error_costs.tolist(),
        values={
            names[at]: value(at) for at in np.flatnonzero(ledger.answered & ~ledger.unavailable).tolist()
        },
        unavailable=[names[at] for at in np.flatnonzero(ledger.unavailable)],
        paid={prices.actions[action][0]: prices.money(units) for action, units in ledger.paid.items()},
        ordered=[prices.actions[action][0] for action in ledger.ordered],
        width=model.width,
    )
    return _ADAPTER.dump_json(record, indent=1).decode() + "\n"


def parse(text: str | bytes, source: str) -> SavedCase:
    try:
        fields = json.loads(text)
        if fields["format"] <= FORMAT:
            return _ADAPTER.validate_python(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{source} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}."
        ) from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{source} is not a saved case, or is cut short. Restore it from a copy.") from None
    raise InputError(
        f"{source} has format {fields['format']}, from a later ol_jax than this. Upgrade ol_jax."
    )


def model_for(record: SavedCase, model: Model, source: str) -> Model:
    """`model`, under the case's own error costs or width. What was bought holds for a retrained model too."""
    mentioned = [*record.values, *record.unavailable, *record.paid, *record.ordered]
    if strangers := [name for name in dict.fromkeys(mentioned) if name not in model.schema.names]:
        raise InputError(f"{source} has {listing(strangers)}, which this model lacks. Open it with its own.")
    if not model.fingerprint.startswith(record.model):
        warnings.warn(
            f"{source} began with another model, price list or stopping rule. It keeps what it bought, and "
            "goes on with this one.",
            InputWarning,
            stacklevel=3,
        )
    if record.error_costs is None:
        return replace(model, width=None).with_width(record.width) if record.width != model.width else model
    classes = len(model.schema.classes)
    if [len(row) for row in record.error_costs] != [classes] * classes:
        raise InputError(f"{source} has error costs for other classes. Open it with its own model.")
    return model.with_error_costs(np.array(record.error_costs))


def restore_orders(record: SavedCase, ledger: Ledger) -> None:
    action_of = {name: action for action, names in enumerate(ledger.prices.actions) for name in names}
    ledger.paid = {action_of[name]: ledger.prices.charge(price) for name, price in record.paid.items()}
    ledger.ordered = [action_of[name] for name in record.ordered]
