"""`ol-jax select`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ol_jax.cli import options
from ol_jax.cli.console import note, print_table
from ol_jax.cli.options import given

if TYPE_CHECKING:
    from ol_jax.preprocessing.selection.candidates import SubsetScore

METHODS = "communities, correlation, mi, lasso, trees, rfe, shap, pca, or all"


def select(
    data: Annotated[str, Argument(metavar="DATA", help="A table, or a named set.", show_default=False)],
    target: options.Target = None,
    task: options.Task = None,
    method: Annotated[
        list[str] | None, Option(help=f"{METHODS}. Default: trees.", metavar="NAME,...")
    ] = None,
    keep: options.Keep = None,
    budget: Annotated[float | None, Option(help="The most that the set may cost.", metavar="B")] = None,
    price_weight: options.PriceWeight = None,
    costs: options.Costs = None,
    validation: options.Validation = None,
    test: options.Test = None,
    split_seed: options.SplitSeed = None,
    out: Annotated[Path | None, Option(help="Write every feature's rank as CSV.", metavar="FILE")] = None,
    plot: options.Plot = None,
    data_dir: options.DataDir = None,
    names: options.Names = None,
    drop: options.Drop = None,
    id_: options.Id = None,
    categorical: options.Categorical = None,
    missing: options.Missing = None,
    positive: options.Positive = None,
    split_by: options.SplitBy = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
) -> None:
    """Rank the features, pick one set for all samples, and show its score against its cost."""
    import pandas as pd

    from ol_jax.data.schema import TableOptions
    from ol_jax.preprocessing.selection.candidates import Candidates
    from ol_jax.preprocessing.selection.ranking import PCA, Selection, method_names, sizes_up_to
    from ol_jax.report.plots import check_plot_path
    from ol_jax.report.selection import plot_selection, ranking_table
    from ol_jax.research.sweep.results import write_table
    from ol_jax.training.config import Config

    for flag, path in (("--out", out), ("--plot", plot)):
        options.check_writable(flag, path, [data, costs, validation, test])
    if plot:
        check_plot_path(plot)
    methods = method_names(options.listed(method) or ["trees"])
    table = options.table(
        names, drop, categorical, missing, positive, target=target, id=id_, split_by=split_by
    )
    table |= given(separator=separator, decimal=decimal, encoding=encoding, task=task)
    dataset = Config(data, data_dir, costs, validation, test, split_seed or 0, TableOptions(**table)).load()
    candidates = Candidates(dataset, price_weight or 0.0)
    choices = {name: Selection(candidates, name, keep, budget) for name in methods if name != PCA}

    chosen, curves = {}, {}
    for name, choice in choices.items():
        note(f"Ranking by {name}.")
        chosen[name], curves[name] = choice.score, choice.curve() if plot else []
    if PCA in methods:
        curves[PCA] = candidates.score_pca([keep] if keep else sizes_up_to(1, len(dataset.schema.features)))
        chosen[PCA] = min(curves[PCA], key=lambda score: score.loss)

    print(f"The {candidates.metric} of boosted trees on each set, in percent.\n")
    print_table(
        [("method", "keeps", "cost", "validation", "test"), *map(_row, chosen, chosen.values())],
        names_first=True,
    )
    for name, choice in choices.items():
        print(f"\n{name}, best first: {', '.join(choice.features)}")
    if out and choices:
        write_table(pd.concat(map(ranking_table, choices.values())), out)
    elif out:
        note(f"PCA ranks no features, so {out} is not written.")
    if plot:
        plot_selection(curves, chosen, candidates.metric, Path(data).name, plot)
        note(f"The plot is {plot}.")


def _row(method: str, score: "SubsetScore") -> tuple[str, ...]:
    size = f"{score.size:,}" + " components" * (method == "pca")
    return (
        method,
        size,
        f"{score.cost:.10g}",
        f"{100 * score.validation:.1f}",
        f"{100 * (score.test or 0):.1f}",
    )
