"""A live case as JSON. `docs/live.md` gives the format."""

import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from ol_jax.core.guarantee import Guarantee
from ol_jax.core.prices import NO_LIMIT
from ol_jax.data.names import listing
from ol_jax.data.prices import PriceList
from ol_jax.errors import InputError, InputWarning
from ol_jax.inference.model import Model
from ol_jax.limits import NAMES, STOPPING, Limits
from ol_jax.online.session import Ledger
from ol_jax.storage.migrations import runs as old

FORMAT = 3


@with_config(ConfigDict(ser_json_inf_nan="strings"))
@dataclass(frozen=True)
class SavedCase(Limits):
    format: int
    model: str
    """The model's fingerprint."""
    id: str | None
    least_worth: float
    error_costs: list[list[float]] | None
    values: dict[str, float | str | None]
    unavailable: list[str]
    paid: dict[str, float]
    """In the order bought. Here and in `ordered`, a bundle goes by its first feature, unless any overlap."""
    ordered: list[str]
    rounds: int = 0
    guarantee: dict[str, float | list[list[float]]] | None = None
    """The parts of the model's `Guarantee`."""


_ADAPTER = TypeAdapter(SavedCase)


def dump(
    model: Model,
    id: str | None,
    min_gain_per_cost: float,
    ledger: Ledger,
    unseen: Mapping[int, str],
) -> str:
    prices, names, keys, bought = model.prices, model.schema.names, _keys(model.prices), ledger.purchases()
    (answered,), (unavailable,), (budget,) = ledger.answered, ledger.unavailable, ledger.budgets

    def value(feature: int) -> float | str | None:
        return unseen.get(feature, model.schema.features[feature].spelled(ledger.cells[0, feature]))

    record = SavedCase(
        FORMAT,
        model.fingerprint,
        id,
        min_gain_per_cost,
        budget=None if budget == NO_LIMIT else prices.money(budget),
        **model.limits.given(),
        error_costs=None if model.own_error_costs is None else model.own_error_costs.tolist(),
        values={names[at]: value(at) for at in np.flatnonzero(answered & ~unavailable).tolist()},
        unavailable=[names[at] for at in np.flatnonzero(unavailable)],
        paid={
            keys[action]: prices.money(units)
            for action, units in zip(bought.purchases[0], bought.paid[0], strict=True)
        },
        ordered=[keys[action] for action in ordered(ledger)],
        rounds=int(ledger.rounds[0]),
        guarantee=model.guarantee
        and {name: own.tolist() for name, own in model.guarantee._asdict().items() if own is not None},
    )
    unused = {*NAMES, *["guarantee"] * (not model.guarantee)} - {"budget", *STOPPING}
    return _ADAPTER.dump_json(record, indent=1, exclude=unused).decode() + "\n"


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
    """`model`, under the case's error costs and limits. What was bought holds for a retrained model too."""
    mentioned = [*record.values, *record.unavailable, *record.paid, *record.ordered]
    if strangers := [
        name for name in dict.fromkeys(mentioned) if name not in (*model.schema.names, *_keys(model.prices))
    ]:
        raise InputError(f"{source} has {listing(strangers)}, which this model lacks. Open it with its own.")
    if not (model.fingerprint if record.format == FORMAT else old.fingerprint(model)).startswith(
        record.model
    ):
        warnings.warn(
            f"{source} began with another model, price list or stopping rule. It keeps what it bought, and "
            "goes on with this one." + " Its guarantee no longer holds." * bool(record.guarantee),
            InputWarning,
            stacklevel=3,
        )
    model, classes, guarantee = model.under(record), len(model.schema.classes), record.guarantee or {}
    for costs in (record.error_costs, guarantee.get("decision_costs")):
        if costs is not None and not (isinstance(costs, list) and [*map(len, costs)] == [classes] * classes):
            raise InputError(f"{source} has error costs for other classes. Open it with its own model.")
    if guarantee:
        parts = {name: np.float32(guarantee[name]) for name in Guarantee._fields if name in guarantee}  # type: ignore[arg-type]
        model = replace(model, guarantee=Guarantee(**parts))
    return model if record.error_costs is None else model.with_error_costs(np.array(record.error_costs))


def restore_orders(record: SavedCase, ledger: Ledger) -> None:
    prices, row = ledger.prices, ledger.rows
    action_of = {
        price.feature: int(own[0]) for price, own in zip(prices.entries, prices.sellers, strict=True)
    }
    action_of |= {key: action for action, key in enumerate(_keys(prices))}
    for action, price in {action_of[name]: price for name, price in record.paid.items()}.items():
        ledger.charge(row, action, prices.charge(price))
    for name in record.ordered:
        ledger.order(row, action_of[name])
    ledger.rounds[:] = record.rounds


def ordered(ledger: Ledger) -> list[int]:
    """The actions that a case has on order, first to last."""
    actions = np.flatnonzero(ledger.queue[0])
    return actions[np.argsort(ledger.queue[0, actions])].tolist()


def _keys(prices: PriceList) -> Sequence[str]:
    return prices.names if prices.more else [names[0] for names in prices.actions]
