"""`ol-jax select` and `ol-jax anomalies`"""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from ol_jax.cli import options
from ol_jax.cli.console import note, print_table
from ol_jax.cli.options import flag, table_flag
from ol_jax.errors import InputError
from ol_jax.tabular import table_output

SELECTORS = "communities, correlation, mi, lasso, trees, rfe, shap, pca, or all"
DETECTORS = "iforest, knn, dbscan, gmm, pca, nmf, autoencoder or supervised"


def select(
    data: options.Data,
    source: options.DatasetFlags,
    method: Annotated[list[str] | None, flag(f"{SELECTORS}. Default: trees.", "NAME,...")] = None,
    keep: options.Keep = None,
    budget: Annotated[float | None, flag("The most that the set may cost.", "B")] = None,
    price_weight: options.PriceWeight = None,
    out: Annotated[Path | None, flag("Write every feature's rank as CSV.", "FILE")] = None,
    plot: options.Plot = None,
) -> None:
    """Rank the features, pick one set for all samples, and show its score against its cost."""
    import pandas as pd

    from ol_jax.inference.predictions import as_text
    from ol_jax.preprocessing.selection.candidates import Candidates
    from ol_jax.preprocessing.selection.ranking import PCA, Selection, method_names, sizes_up_to
    from ol_jax.report.preprocessing import plot_selection, ranking_table
    from ol_jax.training.config import Config

    options.check_outputs([data, source.costs, source.validation, source.test], out, plot)
    methods = method_names(options.listed(method) or ["trees"])
    dataset = Config(**source.config_fields(data), table=source.table_options()).load()
    candidates = Candidates(dataset, price_weight or 0.0)
    selections = {name: Selection(candidates, name, keep, budget) for name in methods if name != PCA}

    chosen, curves = {}, {}
    for name, selection in selections.items():
        note(f"Ranking by {name}.")
        chosen[name], curves[name] = selection.score, selection.curve() if plot else []
    if PCA in methods:
        curves[PCA] = candidates.score_pca([keep] if keep else sizes_up_to(1, len(dataset.schema.features)))
        chosen[PCA] = min(curves[PCA], key=lambda subset: subset.loss)

    print(f"The {candidates.metric} of boosted trees on each set, in percent.\n")
    rows = [["method", "keeps", "cost", "validation", "test"]]
    for name, subset in chosen.items():
        size = f"{subset.size:,}" + " components" * (name == PCA)
        scores = (f"{100 * score:.1f}" for score in (subset.validation, subset.test or 0))
        rows.append([name, size, f"{subset.cost:.10g}", *scores])
    print_table(rows, names_first=True)
    for name, selection in selections.items():
        print(f"\n{name}, best first: {', '.join(selection.features)}")
    if out and selections:
        ranks = pd.concat(map(ranking_table, selections.values()))
        with table_output(out) as file:
            text = ranks.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell)
            text.to_csv(file, index=False, float_format="%.6g", lineterminator="\n")
    elif out:
        note(f"PCA ranks no features, so {out} is not written.")
    if plot:
        plot_selection(curves, chosen, candidates.metric, Path(data).name, plot)
        note(f"The plot is {plot}.")


@dataclass
class AnomalyTableFlags(options.TableFlags):
    target: Annotated[str | None, table_flag("The column that marks known anomalies.", "COL")] = None
    positive: Annotated[list[str] | None, table_flag("Its anomalous values. Default: the rarer.", "A,B")] = (
        None
    )


def anomalies(
    data: options.Data,
    table: AnomalyTableFlags,
    method: Annotated[str, flag(f"{DETECTORS}.", "NAME")] = "iforest",
    score: Annotated[str | None, flag("The table to score. Default: DATA, which is fitted.", "FILE")] = None,
    share: Annotated[float | None, flag("Flag this share of DATA. Default: 0.05.", "S")] = None,
    threshold: Annotated[float | None, flag("Or flag scores above this.", "T")] = None,
    out: options.Output = None,
    plot: options.Plot = None,
    seed: Annotated[int, flag("Seeds the fit.", "N", min=0, max=2**32 - 1)] = 0,
    data_dir: options.DataDir = None,
) -> None:
    """Score how strange each row is, and write the scores as CSV."""
    import numpy as np
    import pandas as pd

    from ol_jax.data.labels import warn_if_gaps_predict_label
    from ol_jax.datasets.loading import Unsplit
    from ol_jax.inference.predictions import as_text
    from ol_jax.preprocessing.anomaly.detector import anomalous_class, check_method, fit_detector, flagged
    from ol_jax.report.preprocessing import AnomalyScores, plot_anomalies

    check_method(method)
    if threshold is not None and (share is not None or np.isnan(threshold)):
        raise InputError("Give either a --share or a number for --threshold.")
    options.check_outputs([data, score], out, plot)
    known = Unsplit.open(data, table.table_options(), data_dir)
    new = known.alike(score, data_dir) if score else known
    if table.target and not (known.has_target or new.has_target):
        raise InputError(f"{score or data} has no column {table.target!r} (named by --target).")
    with_labels = known if known.schema.classes else new
    anomalous = anomalous_class(with_labels.schema, with_labels.sample) if with_labels.schema.classes else 1
    if with_labels.schema.classes:
        note(f"Anomalies are the rows of class {with_labels.schema.classes[anomalous]!r}.")
    warn_if_gaps_predict_label(known.sample, known.schema, known.head.source)
    detector = fit_detector(method, known.schema, flagged(known.sample, anomalous), share, seed)
    threshold = detector.threshold if threshold is None else threshold

    parts = [
        (detector.scores(rows.cells), flagged(rows, anomalous).labels, rows.ids) for rows in new.chunks()
    ]
    scores, labels, ids = map(np.concatenate, zip(*parts, strict=True))
    frame = pd.DataFrame({"score": scores, "anomaly": (scores > threshold).astype(int)})
    if table.id:
        frame.insert(0, "id", [*map(as_text, ids)])
    with table_output(out) as file:
        frame.to_csv(file, index=False, float_format="%.7g", lineterminator="\n")

    result, log = AnomalyScores(scores, labels, threshold), sys.stdout if out else sys.stderr
    count = frame["anomaly"].sum()
    print(f"{count:,} of {len(scores):,} rows score above the threshold, {threshold:.7g}.", file=log)
    if labelled := result.labelled:
        rows = [(name, f"{value:.3f}") for name, value in labelled.metrics().items()]
        print_table(rows, log, names_first=True)
    if plot:
        plot_anomalies(result, f"{method} on {Path(score or data).name}", plot)
        note(f"The plot is {plot}.")
