"""What a program needs to know to drive an exported model, as JSON."""

import math
from contextlib import suppress
from typing import Any

import jax
import numpy as np

from ol_jax.data.schema import Feature, TableOptions
from ol_jax.data.spelling import NUMBER_GAPS
from ol_jax.export.step import Shapes
from ol_jax.inference.model import Model
from ol_jax.inference.operating import OperatingPoint

Json = dict[str, Any]

VERSION = 1
NEVER_CERTAIN, NEVER_NARROW = 2.0, -1.0
LARGEST = float(np.finfo(np.float32).max)
"""Stands for an infinite threshold, which JSON cannot spell."""
MIX_RULE = (
    "A sample takes this least_worth if the 8-byte BLAKE2b digest of its id in UTF-8, "
    "read as a big-endian integer and divided by 2^64, is below share."
)


def manifest(point: OperatingPoint, format: str, inputs: Shapes, outputs: Shapes) -> Json:
    model, limits, threshold = point.model, point.limits, point.threshold
    mix = {
        "least_worth": min(threshold.high_cost, LARGEST),
        "share": threshold.high_cost_share,
        "rule": MIX_RULE,
    }
    sure_enough = {"confidence": NEVER_CERTAIN if limits.confidence is None else float(limits.confidence)}
    if scale := model.schema.scale:
        sure_enough = {"width": NEVER_NARROW if limits.width is None else float(limits.width)}
    return {
        "version": VERSION,
        "format": format,
        "jax": jax.__version__,
        **({"edges": scale.edges, "origin": scale.origin} if scale else {"classes": model.schema.classes}),
        "features": [_feature(feature, model.schema.options) for feature in model.schema.features],
        "usual": [_usual(model, feature) for feature in range(len(model.schema.features))],
        "actions": _actions(model),
        "unit": model.prices.money(1),
        "gaps": model.settings.gaps,
        "empty": sorted(NUMBER_GAPS | {"nat"}),
        "limits": {
            "budget": model.prices.budget(limits.budget),
            "least_worth": min(threshold.low_cost, LARGEST),
            **sure_enough,
            **({"rounds_left": model.limits.max_rounds} if limits.max_rounds else {}),
        },
        "mix": mix if threshold.high_cost_share else None,
        "inputs": _tensors(inputs),
        "outputs": _tensors(outputs),
    }


def _feature(feature: Feature, options: TableOptions) -> Json:
    prefix = f"{feature.name}="
    codes = [rule.removeprefix(prefix) for rule in options.missing if rule.startswith(prefix)]
    return {
        "name": feature.name,
        "categories": feature.categories,
        "missing": list(map(_as_number, codes)) if feature.categories is None else codes,
        **({"time": "duration" if feature.time == "duration" else "date"} if feature.time else {}),
        **({"origin": feature.origin} if feature.origin else {}),
    }


def _usual(model: Model, feature: int) -> list[float] | None:
    bounds = [float(each[feature]) for each in model.extent or ()]
    return bounds if bounds and np.isfinite(bounds).all() else None


def _as_number(code: str) -> float | str:
    with suppress(ValueError):
        if math.isfinite(number := float(code.replace(",", "."))):
            return number
    return code


def _actions(model: Model) -> list[Json]:
    prices = model.prices.on_host
    return [
        {
            "name": terms.bundle or terms.feature,
            "features": model.prices.columns[action].tolist(),
            "price": int(prices.full[action]),
            "discounted": int(prices.discounted[action]),
            "group": terms.group,
            "required": terms.required,
        }
        for action, terms in enumerate(model.prices.terms)
    ]


def _tensors(shapes: Shapes) -> Json:
    return {name: {"type": one.dtype.name, "shape": ["rows", *one.shape]} for name, one in shapes.items()}
