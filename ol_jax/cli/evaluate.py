"""`ol-jax evaluate`"""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ol_jax.cli import options
from ol_jax.cli.console import note
from ol_jax.errors import InputError


def evaluate(
    run: options.Run,
    data: Annotated[
        str | None, Argument(metavar="DATA", help="Labelled rows. Default: the test rows.")
    ] = None,
    budget: Annotated[list[float] | None, Option(help="A budget for each sample.", metavar="B")] = None,
    mean_cost: Annotated[
        list[float] | None, Option(help="An amount to spend on average.", metavar="C")
    ] = None,
    baselines: Annotated[bool, Option("--baselines", help="Compare with fixed orders and CEGB.")] = False,
    baseline: Annotated[
        list[str] | None, Option(help="Compare with these in their place, or with all.", metavar="NAME,...")
    ] = None,
    ndcg: Annotated[
        int | None, Option(help="Rank within the groups of --split-by, and score NDCG@K.", metavar="K", min=1)
    ] = None,
    costs: options.NewCosts = None,
    error_costs: options.ErrorCosts = None,
    min_recall: options.MinRecall = None,
    plot: options.Plot = None,
    report: Annotated[Path | None, Option(help="Write the evaluation as a web page.", metavar="FILE")] = None,
    no_cases: Annotated[bool, Option("--no-cases", help="Show no real rows on the page.")] = False,
    as_json: options.Json = False,
    data_dir: options.DataDir = None,
    names: options.Names = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
) -> None:
    """Accuracy against cost, AUACC and calibration."""
    from ol_jax.cli.inputs import priced_model, recall_floors
    from ol_jax.cli.tables import print_evaluation
    from ol_jax.data.schema import TableOptions
    from ol_jax.datasets.loading import load_test_rows
    from ol_jax.evaluation.curves import default_budgets, default_mean_costs
    from ol_jax.evaluation.study import choose, run_study
    from ol_jax.inference.operating import Constraints
    from ol_jax.report.page import check_page_path, write_page
    from ol_jax.report.plots import check_plot_path, plot_evaluation
    from ol_jax.research.baselines.registry import find_baselines
    from ol_jax.storage.folder import RunFolder

    if plot:
        check_plot_path(plot)
    if ndcg and (report or error_costs or min_recall):
        raise InputError(
            "--report, --error-costs and --min-recall judge classes, not ranks. Leave out --ndcg."
        )
    folder = RunFolder(run)
    rivals = find_baselines(options.listed(baseline) or baselines, folder.manifest.schema)
    if rivals and not (data or costs or error_costs or ndcg) and os.access(run, os.W_OK):
        plot, report = plot or folder.baselines_file, report or folder.report_file
    if report:
        check_page_path(report)
    elif no_cases:
        raise InputError("--no-cases applies to a page, and none is being written. Add --report FILE.")
    model = priced_model(folder, costs, error_costs)
    dataset, floors = folder.dataset(), recall_floors(model, min_recall)
    file_format = TableOptions(
        names=options.listed(names), separator=separator, decimal=decimal, encoding=encoding
    )
    rows = dataset.test if data is None else load_test_rows(data, model.schema, file_format, data_dir)
    if not len(rows):
        raise InputError(f"{run} has no test rows, as it was fitted in Python. Give DATA.")
    budgets, mean_costs = (
        sorted({*map(model.prices.finite, limits or ())}) for limits in (budget, mean_cost)
    )
    if (floors or error_costs) and (len(budgets) > 1 or len(mean_costs) > 1):
        raise InputError(
            "--error-costs and --min-recall choose one operating point. Give each limit at most once."
        )
    constraints = Constraints(
        budget=max(budgets, default=None), mean_cost=max(mean_costs, default=None), min_recall=floors
    )
    chosen = choose(model, constraints, dataset.validation, rows) if floors or error_costs else None
    if not budgets and not mean_costs:
        budgets = default_budgets(model.prices)
        mean_costs = default_mean_costs(model.prices) if rivals else []
    study = run_study(model, dataset, rows, budgets, mean_costs, rivals, ndcg)
    evaluation, title = replace(study.evaluation, chosen=chosen), run.resolve().name
    if as_json:
        print(evaluation.to_json().decode(), end="")
    else:
        print_evaluation(evaluation)
    if plot:
        plot_evaluation(evaluation, title, plot)
        note(f"The plot is {plot}.")
    if report:
        source = Path(data).name if data else None
        write_page(study, report, title, source=source, chosen=chosen, cases=not no_cases)
        note(f"The report is {report}.")
