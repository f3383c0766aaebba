"""A flowchart in the user's names and units. This is its JSON, from which the text and the SVG are made."""

from decimal import Decimal
from typing import Any

import jax
import numpy as np

from ol_jax.core.calibration import unweighted
from ol_jax.data.schema import Feature
from ol_jax.data.spelling import written
from ol_jax.inference.model import Model
from ol_jax.methods.flowchart.purse import Purse
from ol_jax.methods.flowchart.thresholds import value_of
from ol_jax.methods.flowchart.tree import ANY_VALUE, NO, UNAVAILABLE, YES, Tree

Json = dict[str, Any]

VERSION = 1
BRANCHES = ("yes", "no", "next", "unavailable")


def described(model: Model, budget: float | None) -> Json:
    """What the flowchart `model` does under a budget. A node that this cannot pay for becomes a leaf."""
    tree: Tree = jax.device_get(model.value_model)
    schema, prices, probs = model.schema, model.prices, node_probs(model)
    units = min(prices.budget(budget), int(tree.budget))

    def orders(before: Purse, after: Purse) -> list[Json]:
        return [
            {
                "name": prices.names[action],
                "features": [*prices.actions[action]],
                "price": prices.money(price),
            }
            for action, price in after.orders[len(before.orders) :]
        ]

    def node(number: int, purse: Purse) -> Json:
        own = _answer(model, probs[number]) | {"cost": prices.money(purse.spent)}
        own["share"] = round(float(tree.share[number]), 4)
        children = {
            int(tree.branch[each]): int(each) for each in np.flatnonzero(tree.parent == number) if each
        }
        feature = tree.feature[number]
        after = purse if not children or purse.state.known[feature] else purse.after(int(tree.action[number]))
        if not children or after.spent > units:
            return own
        own |= {"order": orders(purse, after), "feature": schema.names[feature]}
        if NO in children:
            own["question"] = _question(schema.features[feature], tree, number)
            own |= {"yes": node(children[YES], after), "no": node(children[NO], after)}
        else:
            own["next"] = node(children[YES], after)
        if UNAVAILABLE in children and "order" in (other := node(children[UNAVAILABLE], purse)):
            own["unavailable"] = other
        return own

    start = Purse(prices)
    return {
        "version": VERSION,
        "target": schema.options.target,
        **({} if schema.scale else {"classes": [*schema.classes]}),
        "budget": None if budget is None else float(budget),
        "gaps": model.settings.gaps,
        "free": [name for name, is_known in zip(schema.names, start.state.known, strict=True) if is_known],
        "required": orders(start, start.settled),
        "root": node(0, start.settled),
    }


def node_probs(model: Model) -> np.ndarray:
    tree: Any = model.value_model
    return np.array([unweighted(own, model.class_weights) for own in np.asarray(tree.answers)])


def nodes_of(root: Json) -> list[Json]:
    return [root, *(node for key in BRANCHES if key in root for node in nodes_of(root[key]))]


def _answer(model: Model, probs: np.ndarray) -> Json:
    if model.schema.scale:
        value, _, low, high = map(float, model.forecast(probs))
        return {"prediction": value, "low": low, "high": high}
    shares = {name: float(f"{own:.6g}") for name, own in zip(model.schema.classes, probs, strict=True)}
    return {"prediction": model.schema.classes[int(model.decide(probs))], "probabilities": shares}


def _question(feature: Feature, tree: Tree, node: int) -> Json:
    name, empty = feature.name, {"if_empty": "yes" if tree.if_empty[node] else "no"}
    if feature.categories is not None:
        *others, last = listed = [feature.categories[code] for code in np.flatnonzero(tree.categories[node])]
        return {"text": f"Is {name} {', '.join(others)}{' or ' * bool(others)}{last}?", "in": listed} | empty
    if tree.threshold[node] == ANY_VALUE:
        return {"text": f"Does {name} have a value?"} | empty
    value, is_strict = value_of(feature, tree.threshold[node]), bool(tree.is_strict[node])
    words = ("at least", "above")[is_strict]
    plain: float | str = int(value) if value == int(value) else float(value)
    if feature.time == "duration":
        shown = written(float(value), feature.time).removesuffix(" 00:00:00").removeprefix("0 days ")
    elif feature.time:
        shown = plain = written(float(value), feature.time)
        words = ("on or after", "after")[is_strict]
    elif (unit := feature.writing.unit) == "%":
        shown = f"{_digits(100 * value)}%"
    else:
        shown = f"{_digits(value)} {unit}".rstrip()
    return {"text": f"Is {name} {words} {shown}?", "above" if is_strict else "at_least": plain} | empty


def _digits(value: Decimal) -> str:
    return f"{value.normalize():f}"
