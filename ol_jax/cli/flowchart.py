"""`ol-jax flowchart`"""

from pathlib import Path
from typing import Annotated

from ol_jax.cli import options
from ol_jax.cli.console import note
from ol_jax.cli.options import flag, switch
from ol_jax.errors import InputError


def flowchart(
    run: options.Run,
    budget: Annotated[float | None, flag("The most that any path may cost.", "B")] = None,
    max_leaves: Annotated[int | None, flag("The most predictions to end in. Default: 12.", "N")] = None,
    out: Annotated[
        Path | None, flag("As .svg, .txt or .json. Default: text on standard output.", "FILE")
    ] = None,
    save: Annotated[Path | None, flag("Also save the flowchart as a run.", "RUN")] = None,
    overwrite: Annotated[bool, switch("--overwrite", "Replace the run that is there.")] = False,
    costs: Annotated[Path | None, flag("Prices to use in place of the run's.", "FILE")] = None,
    error_costs: Annotated[Path | None, flag("What each kind of mistake costs.", "FILE")] = None,
    method: options.OwnMethod = None,
) -> None:
    """Turn a model into a small tree that a person can follow."""
    from ol_jax.estimators.loading import load
    from ol_jax.report.flowchart.chart import check_chart_path
    from ol_jax.report.flowchart.wording import compared
    from ol_jax.storage.folder import RunFolder
    from ol_jax.training import runs

    if out:
        options.check_outputs([costs, error_costs], out)
        check_chart_path(out)
    if save:
        if save.resolve() == run.resolve():
            raise InputError(f"--save {save} is the run itself, which would be lost. Choose another folder.")
        runs.check_free(RunFolder(save), overwrite)
    terms = options.given(budget=budget, costs=costs, error_costs=error_costs)
    chart = load(run, method=method).flowchart(max_leaves=max_leaves, **terms)
    if out:
        chart.save(out)
        note(
            f"Wrote {out}. {compared(chart.test) if chart.test else 'There are no test rows to score it on.'}"
        )
    else:
        print(chart)
    if save:
        chart.estimator.save(save, overwrite=overwrite)
        note(f"The flowchart is a run in {save}.")
