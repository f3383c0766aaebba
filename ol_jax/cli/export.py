"""`ol-jax export`"""

from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from ol_jax.cli import options
from ol_jax.cli.console import note
from ol_jax.errors import InputError


class Format(StrEnum):
    onnx = "onnx"
    stablehlo = "stablehlo"


def export(
    run: options.Run,
    format: Annotated[Format, Option(help="The kind of file.", show_default=False)],
    out: Annotated[Path, Option(help="The manifest goes to PATH.json.", metavar="PATH", show_default=False)],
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
) -> None:
    """Write the model as a file that runs without ol-jax, and a JSON manifest."""
    from ol_jax.cli.inputs import priced_model, recall_floors
    from ol_jax.export import writing
    from ol_jax.inference.mean_cost import Threshold
    from ol_jax.inference.operating import Constraints, operating_point
    from ol_jax.storage.folder import RunFolder

    folder, manifest = RunFolder(run), writing.manifest_path(out)
    writing.check_exportable(format.value, out)
    own = [folder.manifest_file, folder.config_file, *folder.row_files, folder.evaluation_file]
    _check_spared(
        [out, manifest], [*own, *folder.model_folder.rglob("*"), *filter(None, (costs, error_costs))]
    )
    model = priced_model(folder, costs, error_costs, stop)
    constraints = Constraints(budget, confidence, mean_cost, recall_floors(model, min_recall), width)
    point = operating_point(model, constraints, partial(folder.rows, "validation"))
    if not mix:
        point = replace(point, threshold=Threshold(point.threshold.low_cost))
    writing.export(point, format.value, out)
    note(f"Wrote {out} and {manifest}.")


def _check_spared(outputs: list[Path], inputs: list[Path]) -> None:
    for output in filter(Path.exists, outputs):
        if any(path.exists() and path.samefile(output) for path in inputs):
            raise InputError(f"{output} is one of the inputs, and would be lost. Give another --out.")
