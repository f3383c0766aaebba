"""`ol-jax predict`"""

import io
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ol_jax.cli import options
from ol_jax.files import replacing


def predict(
    run: options.Run,
    data: Annotated[str, Argument(metavar="DATA", help="A table, or a named set.", show_default=False)],
    budget: options.Budget = None,
    mean_cost: options.MeanCost = None,
    confidence: options.Confidence = None,
    width: options.Width = None,
    stop: options.Stop = None,
    costs: options.NewCosts = None,
    error_costs: options.ErrorCosts = None,
    min_recall: options.MinRecall = None,
    mix: Annotated[
        bool, Option(help="Meet --mean-cost by mixing two thresholds, or take the cheaper.")
    ] = True,
    unusual: options.Unusual = False,
    out: Annotated[Path | None, Option(help="Default: standard output.", metavar="FILE")] = None,
    data_dir: options.DataDir = None,
    names: options.Names = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
) -> None:
    """Buy features for each row, and write the predictions as CSV."""
    from ol_jax.cli.inputs import priced_model, recall_floors
    from ol_jax.data.schema import Rows, TableOptions
    from ol_jax.datasets.loading import stream_rows
    from ol_jax.inference.operating import Constraints, operating_point
    from ol_jax.inference.predictions import write_predictions
    from ol_jax.inference.trace import Trace
    from ol_jax.preprocessing.anomaly.novelty import NoveltyDetector
    from ol_jax.storage.folder import RunFolder

    options.check_writable("--out", out, [data, *run.glob("*.json"), *run.glob("rows.*"), costs, error_costs])
    folder = RunFolder(run)
    model = priced_model(folder, costs, error_costs, stop)
    constraints = Constraints(budget, confidence, mean_cost, recall_floors(model, min_recall), width)
    file_format = TableOptions(
        names=options.listed(names), separator=separator, decimal=decimal, encoding=encoding
    )
    chunks = stream_rows(data, model.schema, labelled=False, options=file_format, data_dir=data_dir)
    point = operating_point(model, constraints, partial(folder.rows, "validation"))
    metric = NoveltyDetector(model.schema, folder.rows("train").past) if unusual else None

    def run_on(rows: Rows) -> tuple[Trace, Any]:
        trace = point.run(rows, mix)
        return trace, metric and metric.unusual(rows.cells, model.known(trace.purchases))

    traces = map(run_on, chunks)
    if out is None:
        write_predictions(sys.stdout, model, traces)
        return
    with replacing(out) as file, io.TextIOWrapper(file, "utf-8", newline="") as text:
        write_predictions(text, model, traces)
