"""Taking features and outlying rows out of a table before training. Only training rows are fitted."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from pydantic import ConfigDict, with_config

from ol_jax.core.prices import actions_with_any
from ol_jax.data.dataset import Dataset
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import NO_LABEL, Rows, Schema
from ol_jax.errors import InputError, InputWarning
from ol_jax.inference.held_out import choosing

MAX_OF_A_CLASS, WORRYING_SHARE = 0.5, 0.25


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Pruning:
    """Each field is the flag of the same name."""

    select: str | None = None
    keep: int | None = None
    price_weight: float = 0.0
    drop_outliers: float = 0.0
    outlier_method: str = "iforest"


def prune(dataset: Dataset, pruning: Pruning) -> Dataset:
    """Features go first, since noise among them hides outliers."""
    if pruning.select:
        # These imports take a second, which a plain run should not wait for.
        from ol_jax.preprocessing.selection.candidates import Candidates
        from ol_jax.preprocessing.selection.ranking import Selection

        choice = Selection(Candidates(choosing(dataset), pruning.price_weight), pruning.select, pruning.keep)
        prices, chosen = dataset.prices, np.isin(dataset.schema.names, choice.features)
        actions = actions_with_any(prices.on_host, chosen)
        needed = prices.features_of(np.flatnonzero(prices.with_prerequisites(actions) & ~actions))
        dataset = narrowed(dataset, {*choice.features, *needed})
    elif pruning.keep is not None or pruning.price_weight:
        raise InputError("--keep and --price-weight steer a selection. Name its method with --select.")
    if pruning.drop_outliers:
        dataset = without_outliers(dataset, pruning.outlier_method, pruning.drop_outliers)
    return dataset


def narrowed(dataset: Dataset, names: Collection[str]) -> Dataset:
    """As if all other features had been named by --drop."""
    schema = dataset.schema
    kept = np.flatnonzero([name in names for name in schema.names])
    dropped = tuple(name for name in schema.names if name not in names)
    options = replace(schema.options, drop=schema.options.drop + dropped)
    train, validation, test = (
        replace(rows, cells=np.ascontiguousarray(rows.cells[:, kept]))
        for rows in (dataset.train, dataset.validation, dataset.test)
    )
    return Dataset(
        replace(schema, features=tuple(schema.features[at] for at in kept), options=options),
        PriceList.for_features([schema.names[at] for at in kept], dataset.prices.entries, dropped),
        train,
        validation,
        test,
        dataset.store and dataset.store.narrowed(kept),
        replace(dataset.pruned, features=dropped),
        dataset.split,
        is_shuffled=dataset.is_shuffled,
    )


def without_outliers(dataset: Dataset, method: str, share: float) -> Dataset:
    """A rare class is often outlying as a whole, so none loses more than half of its rows."""
    from ol_jax.preprocessing.anomaly.detector import fit_detector

    if dataset.store:
        raise InputError(
            "A table that is streamed cannot have outliers dropped. Find them with `ol-jax anomalies`."
        )
    if method == "supervised":
        raise InputError(
            "The target does not say which rows are outliers. Choose a method that needs no labels."
        )
    rows = dataset.train
    detector = fit_detector(method, dataset.schema, rows, share)
    scores, kinds = detector.scores(rows.cells), _kinds(dataset.schema, rows)
    is_kept, outliers = np.ones(len(rows), bool), {}
    for kind, members in kinds.items():
        strangest = members[np.argsort(-scores[members], kind="stable")][: int(MAX_OF_A_CLASS * len(members))]
        dropped = np.sort(strangest[scores[strangest] > detector.threshold])
        is_kept[dropped], outliers[kind] = False, tuple(rows.ids[dropped].tolist())
        if len(dropped) > max(WORRYING_SHARE, 2 * share) * len(members):
            warnings.warn(
                f"{len(dropped):,} of the {len(members):,} training rows of {kind!r} are dropped as "
                "outliers. They may be just what there is to learn: compare a run that keeps them.",
                InputWarning,
                stacklevel=2,
            )
    pruned, places = replace(dataset.pruned, outliers=outliers), tuple(np.flatnonzero(~is_kept).tolist())
    return replace(dataset, train=rows.take(is_kept), pruned=pruned, dropped=places)


def _kinds(schema: Schema, rows: Rows) -> dict[str, np.ndarray]:
    """The rows of each class, or those of rare and of common values, and any that have no label."""
    names = (
        np.where(schema.scale.is_rare, "rare values", "common values")
        if schema.scale
        else np.array(schema.classes)
    )
    kinds = np.where(rows.labels == NO_LABEL, "(no label)", names[rows.labels])
    found = {str(name): np.flatnonzero(kinds == name) for name in (*names, "(no label)")}
    return {name: members for name, members in found.items() if len(members)}
