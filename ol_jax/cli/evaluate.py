"""`ol-jax evaluate`"""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument

from ol_jax.cli import options
from ol_jax.cli.console import note
from ol_jax.cli.options import flag
from ol_jax.errors import InputError


def evaluate(
    run: options.Run,
    policy: options.PolicyFlags,
    limits: options.CurveLimits,
    file_format: options.FormatFlags,
    data: Annotated[str | None, Argument(metavar="DATA", help="Labelled rows. Default: test rows.")] = None,
    budget: Annotated[list[float] | None, flag("A budget for each sample.", "B")] = None,
    mean_cost: Annotated[list[float] | None, flag("An amount to spend on average.", "C")] = None,
    by: options.By = None,
    baselines: options.Baselines = False,
    baseline: options.Baseline = None,
    metric: Annotated[
        list[str] | None, flag("Also tabulate these, such as auroc, or all.", "NAME,...")
    ] = None,
    ndcg: Annotated[int | None, flag("Rank within the groups of --split-by: NDCG@K.", "K", min=1)] = None,
    plot: options.Plot = None,
    report: Annotated[Path | None, flag("Write the evaluation as a web page.", "FILE")] = None,
    cases: Annotated[bool, flag("Show some rows on the page, with their ids and labels.")] = False,
    as_json: options.Json = False,
    data_dir: options.DataDir = None,
) -> None:
    """Accuracy against cost, AUACC and calibration."""
    import numpy as np

    from ol_jax.cli.tables import print_evaluation
    from ol_jax.data.dataset import Dataset
    from ol_jax.data.schema import Rows
    from ol_jax.datasets.loading import load_test_rows
    from ol_jax.errors import NoRows
    from ol_jax.evaluation.metrics import find_metrics
    from ol_jax.evaluation.study import run_study
    from ol_jax.evaluation.subgroups import grouped
    from ol_jax.report.page import check_page_path, write_page
    from ol_jax.report.plots import plot_evaluation
    from ol_jax.research.baselines.registry import find_baselines

    options.check_outputs((), None, plot)
    if ndcg and (report or policy.error_costs or limits.guarantees):
        raise InputError("--report, --error-costs and guarantees judge classes. Leave out --ndcg.")
    folder = options.open_run(run, policy.method)
    compared = find_baselines(options.listed(baseline) or baselines, folder.manifest.schema)
    metrics = find_metrics(options.listed(metric), folder.manifest.schema)
    if (
        compared
        and not (data or ndcg or policy.costs or policy.error_costs or policy.step)
        and os.access(run, os.W_OK)
    ):
        plot = plot or folder.baselines_file
        if not (budget or mean_cost or limits.given()) and policy == options.PolicyFlags(
            method=policy.method
        ):
            report = report or folder.report_file
    if report:
        check_page_path(report)
    elif cases:
        raise InputError("--cases applies to a page, and none is being written. Add --report FILE.")

    model = policy.load(folder)
    try:
        dataset = folder.dataset()
    except NoRows as error:
        needs_thresholds = mean_cost or policy.error_costs or limits.guarantees
        if compared or not data or (needs_thresholds and not model.summary):
            raise
        note(f"The best fixed order is left out. {error}")
        none = Rows(np.empty((0, len(model.schema.features)), np.float32), np.empty(0, np.int32), np.empty(0))
        dataset = Dataset(model.schema, model.prices, none, none, none)
    schema = dataset.schema
    columns = options.listed(by) or [own for own in schema.options.by if not data or own in schema.names]
    if data:
        schema = replace(schema, options=replace(schema.options, by=tuple(columns)))
    rows = load_test_rows(data, schema, file_format.table_options(), data_dir) if data else dataset.test
    if not len(rows):
        raise InputError(f"{run} has no test rows, as it was fitted in Python. Give DATA.")
    groups = grouped(schema, rows, columns)
    study = run_study(model, dataset, rows, budget or (), mean_cost or (), compared, ndcg, limits, groups)

    if as_json:
        print(study.evaluation.to_json().decode(), end="")
    else:
        print_evaluation(study.evaluation, metrics)
    if plot:
        plot_evaluation(study.evaluation, run.resolve().name, plot)
        note(f"The plot is {plot}.")
    if report:
        write_page(study, report, run.resolve().name, source=data and Path(data).name, cases=cases)
        note(f"The report is {report}.")
