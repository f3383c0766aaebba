"""`ol-jax evaluate`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ol_jax.cli import options
from ol_jax.cli.tables import print_evaluation
from ol_jax.errors import InputError


def evaluate(
    run: options.Run,
    data: Annotated[
        str | None, Argument(metavar="DATA", help="Labelled rows. Default: the test rows.")
    ] = None,
    budget: Annotated[list[float] | None, Option(help="A budget for each sample.", metavar="B")] = None,
    costs: options.NewCosts = None,
    plot: Annotated[Path | None, Option(help="Draw the curves as PNG, PDF or SVG.", metavar="FILE")] = None,
    as_json: options.Json = False,
    data_dir: options.DataDir = None,
    names: options.Names = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
) -> None:
    """Accuracy against cost, AUACC and calibration."""
    from ol_jax.cli.inputs import priced_model
    from ol_jax.data.dataset import load_test_rows
    from ol_jax.data.schema import TableOptions
    from ol_jax.evaluation.curves import default_budgets
    from ol_jax.model.folder import RunFolder
    from ol_jax.report import evaluation as report

    if plot and plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"--plot {plot} names no format. End it with .png, .pdf or .svg.")
    folder = RunFolder(run)
    model = priced_model(folder, costs)
    file_format = TableOptions(
        names=options.listed(names), separator=separator, decimal=decimal, encoding=encoding
    )
    rows = folder.rows("test") if data is None else load_test_rows(data, model.schema, file_format, data_dir)
    budgets = (
        sorted({model.prices.finite(each) for each in budget}) if budget else default_budgets(model.prices)
    )
    evaluation = report.evaluate(model, rows, budgets)
    if as_json:
        print(evaluation.to_json().decode(), end="")
    else:
        print_evaluation(evaluation)
    if plot:
        from ol_jax.report.plots import plot_evaluation

        plot_evaluation(evaluation, run.resolve().name, plot)
