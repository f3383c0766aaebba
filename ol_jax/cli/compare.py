"""`ol-jax compare`"""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ol_jax.cli import options
from ol_jax.cli.console import INTERRUPTED, note, print_table
from ol_jax.cli.options import flag, given, switch
from ol_jax.training.progress import on_interrupt

if TYPE_CHECKING:
    import pandas as pd


def compare(
    data: options.Data,
    source: options.DatasetFlags,
    stopping: options.Stopping,
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    method: Annotated[
        list[str] | None, flag("Methods or baselines. The first is the reference.", "NAME...")
    ] = None,
    protocol: Annotated[Literal["afabench", "sefa"], flag("How to split and to score.")] = "afabench",
    splits: Annotated[int, flag("How many times to split the rows.", "N", min=1)] = 5,
    budget: Annotated[list[float] | None, flag("A hard budget.", "B")] = None,
    mean_cost: Annotated[list[float] | None, flag("A soft budget: what to spend on average.", "C")] = None,
    metric: Annotated[str | None, flag("Such as auroc. Default: the protocol's.", "NAME")] = None,
    priced: Annotated[bool, switch("--priced", "Keep a named set's prices. Default: 1 each.")] = False,
    balance: Annotated[Literal["none", "weights"] | None, flag("Whether methods weigh rare classes.")] = None,
    set_: Annotated[list[str] | None, flag("Override a setting.", "[NAME.]KEY=VALUE", "--set")] = None,
    max_rows: Annotated[int | None, flag("Use only so many rows.", "N", min=5)] = None,
    time_limit: Annotated[float | None, flag("The most for each fit.", "SECONDS", min=0)] = None,
    out: Annotated[Path | None, flag("Default: runs/DATA-compare.", "DIR")] = None,
    resume: Annotated[bool, switch("--resume", "Go on with what is there, as is the default.")] = False,
    overwrite: Annotated[bool, switch("--overwrite", "Replace the comparison that is there.")] = False,
    as_json: options.Json = False,
) -> None:
    """Compare methods on repeated splits, under the protocol of AFABench or of SEFA."""
    from ol_jax.errors import InputError
    from ol_jax.research.compare import folder
    from ol_jax.research.compare.terms import Terms
    from ol_jax.training.config import Config
    from ol_jax.training.resolve import parse_assignments

    if resume and overwrite:
        raise InputError("--resume keeps a comparison and --overwrite replaces it. Give one of them.")
    config = Config().overridden(source.config_fields(data), source.table_fields(), {})
    limits = tuple(budget or ()), tuple(mean_cost or ())
    terms = Terms(config, protocol, *limits, priced or bool(source.costs), max_rows, time_limit, stopping)
    names, path = (
        options.listed([*(method or ()), *(more or ())]),
        out or options.default_folder(data, "-compare"),
    )
    settings = given(balance=balance) | parse_assignments(set_ or ())

    try:
        with on_interrupt():
            summary = folder.compare(terms, names, path, splits, settings, metric, overwrite, note)
    except KeyboardInterrupt:
        note("Stopped. The same command, without --overwrite, goes on from here.")
        raise typer.Exit(INTERRUPTED) from None
    if as_json:
        print(summary.to_json(orient="records", indent=1))
    else:
        _print(summary)
    note(f"The tables, the plot and the traces are in {path}.")


def _print(summary: "pd.DataFrame") -> None:
    from ol_jax.evaluation.metrics import METRICS

    metric, first = METRICS[summary["metric"].iloc[0]], summary["method"].iloc[0]
    scale, digits = (100, 1) if metric.higher_is_better else (1, 3)
    over = f"{count} splits" if (count := summary["splits"].iloc[0]) > 1 else "the rows"
    print(f"{metric.title} on test rows. Differences are from {first}, with 95% intervals over {over}.\n")

    def cells(row: Any) -> list[str]:
        parts = (f"{scale * row[f'difference{end}']:+.{digits}f}" for end in ("", "_low", "_high"))
        return [f"{scale * row['score']:.{digits}f}", "{} ({}, {})".format(*parts) * (row["method"] != first)]

    shown = summary[summary["limit"].isna() | (summary["limit_kind"] != "purchases")]
    shown = shown.sort_values(["limit_kind", "limit"], kind="stable")
    own, shared = (shown[shown["predictor"] == name].to_dict("records") for name in ("own", "shared"))
    lines = [
        ["limit", "method", "own predictor", "difference", "shared", "difference", "spent", "fit s", "buy s"]
    ]
    for row, other in zip(own, shared, strict=True):
        amount = "(all)" if math.isnan(row["limit"]) else f"{row['limit']:g}"
        limit = f"{row['limit_kind'].replace('_', ' ')} {amount}"
        figures = f"{row['mean_cost']:.1f}", f"{row['fit_seconds']:.1f}", f"{row['buy_seconds']:.1f}"
        lines.append([limit * (row["method"] == first), row["method"], *cells(row), *cells(other), *figures])
    print_table(lines, names_first=True)
