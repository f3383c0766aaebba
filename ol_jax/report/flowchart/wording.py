"""The words of a flowchart, box by box, and those as plain text."""

import math
import unicodedata
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from ol_jax.data.scale import Scale
from ol_jax.data.spelling import written
from ol_jax.inference.model import Model
from ol_jax.inference.predictions import money
from ol_jax.report.flowchart.description import BRANCHES, Json, nodes_of

Style = Literal["strong", "plain", "faint"]
Line = list[tuple[Style, str]]

MAX_LISTED = 8


class Box(NamedTuple):
    """A node. Each follows its parent, and the branches of its parent that come before."""

    depth: int
    branch: tuple[str, ...]
    lines: list[Line]
    kind: Literal["order", "question", "answer"]
    label: int = 0
    """The number of the class that it answers with."""


class Wording(NamedTuple):
    title: str
    notes: list[str]
    boxes: list[Box]
    key: list[str]

    def __str__(self) -> str:
        lines, open_ = [self.title, *self.notes, ""], list[bool]()
        for number, box in enumerate(self.boxes):
            later = next((own.depth for own in self.boxes[number + 1 :] if own.depth <= box.depth), None)
            open_[box.depth :] = [later == box.depth]
            stem = "".join("|   " if own else "    " for own in open_[1:])
            first, *others = (" ".join(text for _, text in line) for line in box.lines)
            lines.append(f"{stem[:-4]}+- {' '.join(box.branch)}: {first}" if box.depth else first)
            lines += [stem + line for line in others]
        return "\n".join(map(printable, [*lines, "", *self.key]))


def printable(text: str) -> str:
    """A control character in a name would move a terminal's cursor, and has no place in XML."""
    return "".join(
        " " if unicodedata.category(own) in ("Cc", "Cs") or own in "\ufffe\uffff" else own for own in text
    )


def worded(model: Model, chart: Json) -> Wording:
    scale, classes, root = model.schema.scale, model.schema.classes, chart["root"]
    target = chart["target"] or "the target"
    # Of two classes, the risk is that of the rarer or, if they are about as common, of the second.
    outcome = classes[root["probabilities"][classes[1]] < 0.6] if len(classes) == 2 and not scale else None

    def named(label: str) -> str:
        return f"{target} = {label}" if label.lstrip("-").replace(".", "").isdigit() else label

    def answer(node: Json) -> tuple[str, str]:
        if scale:
            value, low, high = (_number(scale, node[key]) for key in ("prediction", "low", "high"))
            return value, f"90% between {low} and {high}"
        label, probs = named(node["prediction"]), node["probabilities"]
        if outcome is None:
            return label, f"{_percent(probs[node['prediction']])} likely"
        word = "risk" if root["probabilities"][outcome] <= 0.5 else "chance"
        return label, f"{_percent(probs[outcome])} {word} of {named(outcome)}"

    def boxes(node: Json, depth: int, branch: tuple[str, ...]) -> Iterator[Box]:
        (label, risk), cost = answer(node), f"cost {money(node['cost'])}"
        if "order" not in node:
            facts = f"({risk}; {cost}; {_percent(node['share']) if depth else 'all'} of cases)"
            number = 0 if scale else classes.index(node["prediction"])
            yield Box(depth, branch, [[("strong", f"Predict {label}"), ("plain", facts)]], "answer", number)
            return
        lines: list[Line] = [[("strong", f"Order {_orders(node['order'])}.")]] if node["order"] else []
        lines += [[("plain", node["question"]["text"])]] if "question" in node else []
        if node["feature"] in may_lack or (node["order"] and "unavailable" not in node):
            lines.append([("faint", f"If it cannot be had, predict {label} ({risk}; {cost}).")])
        yield Box(depth, branch, lines, "order" if node["order"] else "question")
        for key in BRANCHES:
            if key in node:
                is_empty = key == node.get("question", {}).get("if_empty")
                words = {"next": ("then",), "unavailable": ("cannot", "be had")}.get(key, (key,))
                yield from boxes(node[key], depth + 1, (*words, *["or empty"] * is_empty))

    nodes = [*nodes_of(root)]
    unasked = [*chart["required"], *(each for node in nodes for each in node.get("order", ())[1:])]
    may_lack = {name for order in unasked for name in order["features"]} - {*chart["free"]}
    budget = "no budget" if chart["budget"] is None else f"a budget of {money(chart['budget'])}"
    free = [name for name in chart["free"] if any(node.get("feature") == name for node in nodes)]
    notes = [f"Known from the start, at no cost: {', '.join(free)}."] * bool(free)
    notes += (
        [f"First order what is required: {_orders(chart['required'], ', ')}."] if chart["required"] else []
    )
    key = [
        "Start at the top, and follow the answers until you reach a prediction.",
        "A cost is the total for that path. A question with no order is about something that is known "
        "already.",
        'An empty result follows "or empty". A category that a question does not name is a no.',
    ]
    if not scale and (model.error_costs != 1 - np.eye(len(classes))).any():
        key.append("Some mistakes count more than others, so a prediction need not be the likeliest class.")
    if "test" in chart:
        key.append(compared(chart["test"]))
    title = f"Flowchart for {target}, with {budget}"
    return Wording(title, notes, [*boxes(root, 0, ())], key)


def compared(test: Json) -> str:
    own = f"On {test['rows']:,} test rows, its {test['measure']} is {test['score']:.1%}"
    own += f" at a mean cost of {_rough(test['cost'])}."
    if "full" not in test:
        return own
    loss, (low, high) = 100 * test["loss"], (100 * end for end in test["loss_interval"])
    change = f"loses {loss:.1f} points (95% interval {low:.1f} to {high:.1f})"
    if loss < 0:
        change = f"gains {-loss:.1f} points (95% interval {-high:.1f} to {-low:.1f})"
    full = test["full"]
    return (
        f"{own} The full model has {full['score']:.1%} at {_rough(full['cost'])}, so the flowchart {change}."
    )


def _orders(orders: list[Json], link: str = ", and with it ") -> str:
    def one(order: Json) -> str:
        names = order["features"]
        parts = f": {', '.join(names)}" if names != [order["name"]] and len(names) <= MAX_LISTED else ""
        return f"{order['name']}{parts} (price {money(order['price'])})"

    return link.join(map(one, orders))


def _rough(cost: float) -> str:
    return money(float(f"{cost:.4g}"))


def _percent(share: float) -> str:
    return "under 1%" if share < 0.005 else "over 99%" if share >= 0.995 else f"{share:.0%}"


def _number(scale: Scale, value: float) -> str:
    """To about a thousandth of the target's span."""
    span = scale.highest - scale.lowest
    if scale.time:
        step = 86400 if span > 100 * 86400 else 60 if span > 6000 else 1
        return written(round(value / step) * step, scale.time)
    decimals = 2 - math.floor(math.log10(span))
    return f"{round(value, decimals) + 0:,.{max(decimals, 0)}f}"
