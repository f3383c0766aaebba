"""The NHANES sets in the form that Kachuee et al. (ICLR 2019) sold them. `datasets/nhanes.py` reads them."""

from dataclasses import replace

import numpy as np

from ol_jax.data.dataset import Dataset
from ol_jax.data.prices import Price, PriceList
from ol_jax.data.schema import UNSEEN, Feature, Rows


def one_column_per_level(dataset: Dataset) -> Dataset:
    """The authors' protocol: each level of a category is a column, sold alone at its variable's price.

    Such a column has the one category "yes", so that the networks see an unscaled 1 for it, and 0 for any
    other level or a gap.
    """
    features: list[Feature] = []
    entries: list[Price] = []
    for feature, price in zip(dataset.schema.features, dataset.prices.entries, strict=True):
        own = [Feature(f"{feature.name}={level}", ("yes",)) for level in feature.categories or ()]
        features += own or [Feature(feature.name)]
        entries += (replace(price, feature=each.name) for each in own or [feature])

    def expand(rows: Rows) -> Rows:
        columns = [
            np.where(cells[:, None] == np.arange(len(feature.categories)), 0, UNSEEN)
            if feature.categories
            else cells[:, None]
            for feature, cells in zip(dataset.schema.features, rows.cells.T, strict=True)
        ]
        return replace(rows, cells=np.hstack(columns, dtype=np.float32))

    schema, price_list = replace(dataset.schema, features=tuple(features)), PriceList(tuple(entries))
    train, validation, test = map(expand, (dataset.train, dataset.validation, dataset.test))
    return replace(dataset, schema=schema, prices=price_list, train=train, validation=validation, test=test)
