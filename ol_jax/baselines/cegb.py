"""Cost-efficient gradient boosting (Peter et al., NeurIPS 2017), as LightGBM implements it.

A row is charged for the features on its paths through the trees, with bundles and discounts counted in its
favour. One booster is trained for each trade-off between loss and cost, and cut at several lengths.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from ol_jax.baselines.tuning import Variant
from ol_jax.core.episode import NO_ACTION
from ol_jax.data.dataset import Dataset
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import NO_LABEL, Rows
from ol_jax.errors import InputError
from ol_jax.model.model import Model
from ol_jax.model.trace import Trace
from ol_jax.training.draws import row_weights

TRADE_OFFS = (0.0, *np.geomspace(1e-5, 1.0, 25).tolist(), 1e12)
"""The last one buys nothing."""
LEAVES = (6, 31)
LENGTHS = (1, 3, 10, 30, 100)
MOST_TREES, PATIENCE = 300, 20
MOST_ROWS = 50_000


class Cegb:
    """Trains boosters on `dataset`, to be tested on `rows`. `model` lends its prices and decision rule."""

    def __init__(self, model: Model, dataset: Dataset, rows: Rows) -> None:
        try:
            import lightgbm
        except (ImportError, OSError):
            raise InputError(
                "CEGB needs LightGBM. Install it with the `baselines` extra, or `pip install lightgbm`."
            ) from None
        self._lightgbm, self._model, self._validation, self._rows = lightgbm, model, dataset.validation, rows
        self._train = dataset.train.take(dataset.train.labels != NO_LABEL).sample(MOST_ROWS)
        action_of, full, _, _, required = map(np.asarray, model.prices.arrays())
        penalties = np.where(required, 0, full) / np.bincount(action_of) / max(full.mean(), 1e-9)
        self._penalties = penalties[action_of]

    def trade_offs(self) -> list[Variant]:
        everything = np.ones(len(self._penalties), bool)
        return [variant for trade_off in TRADE_OFFS for variant in self._variants(trade_off, everything)]

    def limited_to(self, allowed: Bool[np.ndarray, " features"]) -> list[Variant]:
        """CEGB knows no hard budget, so its user would give it only a set of features that fits in one."""
        return list(self._variants(0.0, allowed)) if allowed.any() else []

    def _variants(self, trade_off: float, allowed: Bool[np.ndarray, " features"]) -> Iterator[Variant]:
        for leaves in LEAVES:
            booster, variant = self._fit(trade_off, leaves, allowed), None
            validation, test = (
                _traces(self._model, booster, part) for part in (self._validation, self._rows)
            )
            for pair in zip(validation, test, strict=True):
                yield (variant := Variant(*pair, shorter=variant))

    def _fit(self, trade_off: float, leaves: int, allowed: Bool[np.ndarray, " features"]) -> Any:
        lightgbm, weights = self._lightgbm, self._model.class_weights
        categorical = [
            index for index, feature in enumerate(self._model.schema.features) if feature.categories
        ]

        def table(rows: Rows, reference: Any = None) -> Any:
            cells, weight = np.where(allowed, rows.cells, 0), row_weights(rows.labels, weights)
            return lightgbm.Dataset(cells, rows.labels, reference, weight, categorical_feature=categorical)

        settings = {
            "objective": "binary" if len(weights) == 2 else "multiclass",
            "num_class": 1 if len(weights) == 2 else len(weights),
            "num_leaves": leaves,
            "min_data_in_leaf": min(20, max(len(self._train) // 40, 2)),
            "cegb_tradeoff": trade_off,
            "cegb_penalty_feature_lazy": self._penalties.tolist(),
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": 1,
            "verbose": -1,
        }
        training, stop = table(self._train), lightgbm.early_stopping(PATIENCE, verbose=False)
        return lightgbm.train(
            settings, training, MOST_TREES, [table(self._validation, training)], callbacks=[stop]
        )


def _traces(model: Model, booster: Any, rows: Rows) -> Iterator[Trace]:
    rounds, trees_a_round = booster.current_iteration(), booster.num_model_per_iteration()
    leaves = booster.predict(rows.cells, pred_leaf=True, num_threads=1).reshape(len(rows), -1)
    read = np.zeros(rows.cells.shape, bool)
    for_sale = ~np.isnan(rows.cells) | (model.settings.gaps == "charged")
    for count, tree in enumerate(booster.dump_model()["tree_info"], start=1):
        read |= _read_by_leaf(tree, rows.cells.shape[1])[leaves[:, count - 1]]
        if count / trees_a_round in (*LENGTHS, rounds):
            chances = booster.predict(rows.cells, num_iteration=count // trees_a_round, num_threads=1)
            odds = (np.c_[1 - chances, chances] if chances.ndim == 1 else chances) / model.class_weights
            belief = (odds / odds.sum(1, keepdims=True)).astype(np.float32)
            yield Trace(*charge(model.prices, read & for_sale), belief, model.decide(belief))


def _read_by_leaf(tree: dict[str, Any], features: int) -> Bool[np.ndarray, "leaves features"]:
    read = np.zeros((tree["num_leaves"], features), bool)
    pending: list[tuple[dict[str, Any], list[int]]] = [(tree["tree_structure"], [])]
    while pending:
        node, path = pending.pop()
        if "split_feature" in node:
            pending += [
                (node[side], [*path, node["split_feature"]]) for side in ("left_child", "right_child")
            ]
        else:
            read[node.get("leaf_index", 0), path] = True
    return read


def charge(
    price_list: PriceList, read: Bool[np.ndarray, "rows features"]
) -> tuple[np.ndarray, Float[np.ndarray, " rows"]]:
    """The purchases that reveal what each row read, and the least that they can cost."""
    action_of, full, discounted, group, required = map(np.asarray, price_list.arrays())
    bought = np.tile(required, (len(read), 1))
    np.logical_or.at(bought.T, action_of, read.T)
    owned, bought = bought | (full == 0), bought & (full > 0)
    units = bought @ discounted.astype(np.float64)
    for members in (group == number for number in np.unique(group[group >= 0])):
        forgone = np.where(owned[:, members], (full - discounted)[members], math.inf).min(1)
        units += np.where(np.isfinite(forgone), forgone, 0)
    order = np.argsort(~bought, axis=1, kind="stable")[:, : bought.sum(1).max()]
    purchases = np.where(np.take_along_axis(bought, order, axis=1), order, NO_ACTION).astype(np.int16)
    return purchases, price_list.money(units)
