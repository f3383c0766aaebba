"""The flowchart of a fitted estimator, and that as an estimator of its own."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ol_jax.data.table import Table
from ol_jax.errors import InputError, NoRows, warn
from ol_jax.estimators.fitted import Serving
from ol_jax.estimators.inputs import rows_of
from ol_jax.estimators.loading import serving_as_estimator
from ol_jax.estimators.storage import EstimatorInfo
from ol_jax.inference.model import Model
from ol_jax.io.labels import label_column
from ol_jax.limits import NAMES
from ol_jax.methods.flowchart.tree import Tree
from ol_jax.methods.registry import FLOWCHART, USUAL_RECIPE
from ol_jax.report.flowchart.chart import Chart


@dataclass(frozen=True, eq=False, repr=False)
class Flowchart(Chart):
    """What `flowchart` gives. `print` shows it as text, and a notebook as a picture.

    Attributes:
        estimator: the tree as a fitted classifier or regressor, which does just what is printed.
    """

    estimator: Any = None


def flowchart(
    served: Serving,
    model: Model,
    info: EstimatorInfo,
    table: Table | None,
    y: Any,
    budget: float | None,
    max_leaves: int | None,
) -> Flowchart:
    """`model` is the served one, under the terms of this call."""
    if (table is None) != (y is None):
        raise InputError("A flowchart is scored on rows and their labels. Give both X and y, or neither.")
    dataset, is_tree = None, isinstance(model.value_model, Tree)
    with suppress(NoRows):
        dataset = replace(served.rows(), prices=model.prices)
    if dataset is None and model.summary and not is_tree:
        warn("This model has no rows, so its flowchart is fitted to the made-up ones that stand in for them.")
    rows = dataset.test if dataset else None
    if table is not None:
        rows = rows_of(table, model.schema, label_column(y, len(table)))
    chart = Chart.of(model, dataset, rows, budget, max_leaves)

    tree, settings = (
        chart.model,
        {key: getattr(chart.model.settings, key) for key in ("budget", "max_leaves")},
    )
    parameters = {key: own for key, own in info.parameters.items() if key not in NAMES}
    parameters |= {"method": FLOWCHART, "recipe": USUAL_RECIPE, "settings": settings}
    serving = Serving(
        tree, dataset, is_fresh=not tree.summary and bool(dataset), link=served.link, pruned=served.pruned
    )
    others = (own for own in info.prices or () if own.feature not in model.schema.names)
    prices = info.prices if model.prices == served.model.prices else (*model.prices.listed, *others)
    estimator = serving_as_estimator(serving, replace(info, parameters=parameters, paced=None, prices=prices))
    return Flowchart(tree, chart.budget, chart.test, estimator)
