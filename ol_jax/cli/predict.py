"""`ol-jax predict` and `ol-jax export`: a trained model at one operating point."""

from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

from ol_jax.cli import options
from ol_jax.cli.console import note
from ol_jax.cli.options import flag
from ol_jax.limits import Limits
from ol_jax.tabular import table_output

Mix = Annotated[bool, flag("Meet --mean-cost by mixing two thresholds, or take the cheaper.")]


def predict(
    run: options.Run,
    data: options.Data,
    policy: options.PolicyFlags,
    file_format: options.FormatFlags,
    limits: Limits,
    mix: Mix = True,
    unusual: options.Unusual = False,
    out: options.Output = None,
    plot: Annotated[Path | None, flag("Draw what is bought of the first images.", "FILE")] = None,
    data_dir: options.DataDir = None,
) -> None:
    """Buy features for each row, and write the predictions as a table."""
    from ol_jax.data.schema import Rows
    from ol_jax.datasets.loading import stream_rows
    from ol_jax.inference.predictions import write_predictions
    from ol_jax.inference.trace import Trace
    from ol_jax.online.session import answer
    from ol_jax.preprocessing.anomaly.novelty import NoveltyDetector

    options.check_outputs([data, policy.costs, policy.error_costs], out, plot)
    folder, table_options = options.open_run(run, policy.method), file_format.table_options()
    model = policy.load(folder)
    chunks = stream_rows(data, model.schema, labelled=False, options=table_options, data_dir=data_dir)
    if is_shared := limits.total_budget is not None:
        chunks = iter([Rows.concatenate([*chunks])])
    point = folder.point(model, limits)
    novelty = unusual and NoveltyDetector(model.schema, model.past(partial(folder.rows, "train")))

    if plot:
        from ol_jax.report.plots import SHOWN, plot_bought

        first = next(chunks)
        shown = first if is_shared else first.take(slice(SHOWN))
        plot_bought(point.model, shown.cells, answer(point, shown, mix=mix), plot)
        chunks = chain([first], chunks)

    def run_on(rows: Rows) -> Trace:
        trace = answer(point, rows, mix=mix)
        return trace.flagged(novelty.unusual(rows.cells, model.known(trace.purchases))) if novelty else trace

    with table_output(out) as file:
        write_predictions(file, point.model, map(run_on, chunks))


def export(
    run: options.Run,
    format: Annotated[Literal["onnx", "stablehlo", "orbax"], flag("The format.", show_default=False)],
    out: Annotated[
        Path, flag("The file, beside PATH.json; for orbax, a folder.", "PATH", show_default=False)
    ],
    policy: options.PolicyFlags,
    limits: options.SampleLimits,
    mix: Mix = True,
) -> None:
    """Write the model as a file that runs without ol-jax, and a JSON manifest."""
    from ol_jax.export import writing
    from ol_jax.inference.operating import Threshold

    folder, manifest = options.open_run(run, policy.method), writing.manifest_path(format, out)
    writing.check_exportable(format, out)
    for path in (out, manifest) if format != "orbax" else ():
        options.check_outputs([policy.costs, policy.error_costs], path)
    point = folder.point(policy.load(folder), limits)
    if not mix:
        point = replace(point, threshold=Threshold(point.threshold.low_cost))
    writing.export(point, format, out)
    note(f"Wrote {out} and {manifest}.")


def share(
    run: options.Run,
    out: Annotated[Path, flag("The new run folder.", "RUN", show_default=False)],
    overwrite: Annotated[bool, options.switch("--overwrite", "Replace the run that is there.")] = False,
    method: options.OwnMethod = None,
) -> None:
    """Copy a run's model without its report, its logs, the path of its table or any rows."""
    from ol_jax.errors import InputError
    from ol_jax.estimators.loading import load
    from ol_jax.storage.folder import RunFolder
    from ol_jax.training import runs

    if out.resolve() == run.resolve():
        raise InputError(
            f"--out {out} is the run itself, whose other files would be lost. Choose another folder."
        )
    runs.check_free(RunFolder(out), overwrite)
    load(run, method=method).without_rows().save(out, overwrite=overwrite)
    note(f"The model is in {out}, with no rows.")
