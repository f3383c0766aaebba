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


def cegb_variants(model: Model, dataset: Dataset, rows: Rows) -> list[Variant]:
    """`model` lends only its prices, class weights and decision rule."""
    try:
        import lightgbm
    except (ImportError, OSError):
        raise InputError(
            "CEGB needs LightGBM. Install it with the `baselines` extra, or `pip install lightgbm`."
        ) from None

    weights, prices = model.class_weights, model.prices.arrays()
    train = dataset.train.take(dataset.train.labels != NO_LABEL).sample(MOST_ROWS)
    action_of, full = np.asarray(prices.action_of), np.asarray(prices.full, np.float64)
    penalties = full[action_of] / np.bincount(action_of)[action_of] / max(full.mean(), 1e-9)
    penalties[np.asarray(prices.required)[action_of]] = 0  # They are paid for in any case.
    categorical = [index for index, feature in enumerate(model.schema.features) if feature.categories]
    objective = (
        {"objective": "binary"}
        if len(weights) == 2
        else {"objective": "multiclass", "num_class": len(weights)}
    )

    def table(rows: Rows, reference: Any = None) -> Any:
        weight = row_weights(rows.labels, weights)
        return lightgbm.Dataset(rows.cells, rows.labels, reference, weight, categorical_feature=categorical)

    def boosters() -> Iterator[Any]:
        for leaves in LEAVES:
            for trade_off in TRADE_OFFS:
                settings = objective | {
                    "num_leaves": leaves,
                    "min_data_in_leaf": min(20, max(len(train) // 40, 2)),
                    "cegb_tradeoff": trade_off,
                    "cegb_penalty_feature_lazy": penalties.tolist(),
                    "deterministic": True,
                    "force_col_wise": True,
                    "num_threads": 1,
                    "verbose": -1,
                }
                training = table(train)
                stop = lightgbm.early_stopping(PATIENCE, verbose=False)
                yield lightgbm.train(
                    settings, training, MOST_TREES, [table(dataset.validation, training)], callbacks=[stop]
                )

    variants: list[Variant] = []
    for booster in boosters():
        shorter = None
        for pair in zip(
            _traces(model, booster, dataset.validation), _traces(model, booster, rows), strict=True
        ):
            variants.append(shorter := Variant(*pair, shorter))
    return variants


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
