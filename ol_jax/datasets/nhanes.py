"""Diabetes from the NHANES survey, with the variables and prices of Kachuee et al. (ICLR 2019)."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ol_jax.data.prices import Price, PriceList, exact
from ol_jax.data.schema import UNSEEN, Feature, Rows, TableOptions
from ol_jax.data.table import Table
from ol_jax.datasets.nhanes_book import GLUCOSE, NAMES, RESPONDENT, VARIABLES
from ol_jax.datasets.nhanes_survey import read_survey
from ol_jax.datasets.source import Source

if TYPE_CHECKING:
    from ol_jax.data.dataset import Dataset

TARGET = "diagnosis"


def diabetes(data_dir: Path | None) -> Source:
    """Only the people whose glucose was measured."""
    survey = read_survey(data_dir).dropna(subset=GLUCOSE)
    glucose = survey[GLUCOSE]
    return _source("diabetes", survey, normal=glucose < 100, diabetic=glucose > 125)


def diabetes_paper(data_dir: Path | None) -> Source:
    """The authors' labels. The mean makes everyone unmeasured pre-diabetic, so gaps leak the label."""
    survey = read_survey(data_dir)
    glucose = survey[GLUCOSE].fillna(survey[GLUCOSE].mean())
    return _source("diabetes-paper", survey, normal=glucose <= 100, diabetic=glucose >= 125)


def one_column_per_level(dataset: "Dataset") -> "Dataset":
    """The authors' protocol: each level of a category is a column, sold alone at its variable's price.

    Such a column has the one category "yes", so that the networks see an unscaled 1 for it, and 0 for any
    other level or a gap.
    """
    features = dataset.schema.features
    prices = tuple(
        replace(price, feature=name)
        for feature, price in zip(features, dataset.prices.entries, strict=True)
        for name in [f"{feature.name}={level}" for level in feature.categories or ()] or [feature.name]
    )

    def expand(rows: Rows) -> Rows:
        columns = [
            np.where(cells[:, None] == np.arange(len(feature.categories)), 0, UNSEEN)
            if feature.categories
            else cells[:, None]
            for feature, cells in zip(features, rows.cells.T, strict=True)
        ]
        return replace(rows, cells=np.hstack(columns, dtype=np.float32))

    return replace(
        dataset,
        schema=replace(
            dataset.schema,
            features=tuple(
                Feature(price.feature, None if price.feature in dataset.schema.names else ("yes",))
                for price in prices
            ),
        ),
        prices=PriceList(prices),
        train=expand(dataset.train),
        validation=expand(dataset.validation),
        test=expand(dataset.test),
    )


def prices() -> list[Price]:
    return [Price(variable.name, exact(float(variable.price), "A price")) for variable in VARIABLES]


def _source(name: str, survey: pd.DataFrame, normal: pd.Series, diabetic: pd.Series) -> Source:
    columns = {variable: survey[variable].to_numpy() for variable in (RESPONDENT, *NAMES)}
    columns[TARGET] = np.select([normal, diabetic], ["normal", "diabetes"], "prediabetes")
    categories = {
        variable.name: tuple(map(str, variable.levels)) for variable in VARIABLES if variable.levels
    }
    # As options, the codes for "refused" and "don't know" are stored with a model and apply to new rows too.
    refusals = tuple(
        f"{variable.name}={code:g}"
        for variable in VARIABLES
        if variable.cutoff is not None
        for code in np.unique(columns[variable.name][columns[variable.name] > variable.cutoff])
    )
    return Source(
        Table.from_arrays(name, columns),
        TableOptions(target=TARGET, id=RESPONDENT, categorical=tuple(categories), missing=refusals),
        prices=prices(),
        categories=categories,
    )
