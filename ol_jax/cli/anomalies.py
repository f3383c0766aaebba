"""`ol-jax anomalies`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

from typer import Argument, Option

from ol_jax.cli import options
from ol_jax.cli.console import note, print_table
from ol_jax.cli.options import given
from ol_jax.errors import InputError
from ol_jax.files import replacing

if TYPE_CHECKING:
    from ol_jax.report.anomalies import Findings

METHODS = "iforest, knn, dbscan, gmm, pca, nmf, autoencoder or supervised"


def anomalies(
    data: Annotated[
        str, Argument(metavar="DATA", help="The table to fit, or a named set.", show_default=False)
    ],
    method: Annotated[str, Option(help=f"{METHODS}.", metavar="NAME")] = "iforest",
    score: Annotated[str | None, Option(help="The table to score. Default: DATA.", metavar="FILE")] = None,
    share: Annotated[
        float | None, Option(help="Set the threshold to flag this share of DATA. Default: 0.05.", metavar="S")
    ] = None,
    threshold: Annotated[float | None, Option(help="Or flag scores above this.", metavar="T")] = None,
    out: Annotated[Path | None, Option(help="Default: standard output.", metavar="FILE")] = None,
    plot: options.Plot = None,
    seed: Annotated[int, Option(help="Seeds the fit.", metavar="N", min=0, max=2**31 - 1)] = 0,
    data_dir: options.DataDir = None,
    target: Annotated[str | None, options.table_flag("The column that marks known anomalies.", "COL")] = None,
    positive: Annotated[
        list[str] | None, options.table_flag("Its values that mean an anomaly. Default: the rarer.", "A,B")
    ] = None,
    names: options.Names = None,
    drop: options.Drop = None,
    id_: options.Id = None,
    categorical: options.Categorical = None,
    missing: options.Missing = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
) -> None:
    """Score how strange each row is, and write the scores as CSV."""
    import numpy as np
    import pandas as pd

    from ol_jax.data.schema import TableOptions
    from ol_jax.datasets.unsplit import Unsplit
    from ol_jax.inference.predictions import as_text
    from ol_jax.preprocessing.anomaly.detector import anomalous_class, check_method, fit_detector, flagged
    from ol_jax.report.anomalies import Findings, plot_anomalies
    from ol_jax.report.plots import check_plot_path

    check_method(method)
    if threshold is not None and (share is not None or np.isnan(threshold)):
        raise InputError("Give either a --share or a number for --threshold.")
    for flag, path in (("--out", out), ("--plot", plot)):
        options.check_writable(flag, path, [data, score])
    if plot:
        check_plot_path(plot)
    table = options.table(names, drop, categorical, missing, positive, target=target, id=id_)
    flags = TableOptions(**table, **given(separator=separator, decimal=decimal, encoding=encoding))
    known = Unsplit.open(data, flags, data_dir)
    new = known.alike(score, data_dir) if score else known
    if target and not (known.has_target or new.has_target):
        raise InputError(f"{score or data} has no column {target!r} (named by --target).")
    judge = known if known.schema.classes else new
    anomalous = anomalous_class(judge.schema, judge.sample) if judge.schema.classes else 1
    if judge.schema.classes:
        note(f"Anomalies are the rows of class {judge.schema.classes[anomalous]!r}.")
    detector = fit_detector(method, known.schema, flagged(known.sample, anomalous), share, seed)

    scored = [
        (detector.scores(rows.cells), flagged(rows, anomalous).labels, rows.ids) for rows in new.chunks()
    ]
    scores, truth, ids = map(np.concatenate, zip(*scored, strict=True))
    findings = Findings(scores, truth, detector.threshold if threshold is None else threshold)
    frame = pd.DataFrame({"score": scores, "anomaly": (scores > findings.threshold).astype(int)})
    if id_:
        frame.insert(0, "id", [*map(as_text, ids)])
    text = frame.to_csv(index=False, float_format="%.7g", lineterminator="\n")
    if out:
        with replacing(out) as file:
            file.write(text.encode())
    else:
        sys.stdout.write(text)
    _summarise(findings, sys.stdout if out else sys.stderr)
    if plot:
        plot_anomalies(findings, f"{method} on {Path(score or data).name}", plot)
        note(f"The plot is {plot}.")


def _summarise(findings: "Findings", file: TextIO) -> None:
    count = int((findings.scores > findings.threshold).sum())
    print(
        f"{count:,} of {len(findings.scores):,} rows score above the threshold, {findings.threshold:.7g}.",
        file=file,
    )
    if labelled := findings.labelled:
        print_table(
            [(name, f"{value:.3f}") for name, value in labelled.measures().items()], file, names_first=True
        )
