"""An evaluation as one web page that needs no network and no other file."""

import base64
import hashlib
import html
import json
from importlib import resources
from pathlib import Path
from string import Template

from ol_jax.data.dataset import Dataset
from ol_jax.data.schema import NO_LABEL
from ol_jax.errors import InputError
from ol_jax.evaluation.baselines import DEFAULT_BASELINES, cheapest_first
from ol_jax.evaluation.study import LEARNED, Study, run_study
from ol_jax.files import replacing
from ol_jax.inference.model import Model
from ol_jax.methods.flowchart.fitting import MAX_FEATURES, QUICK
from ol_jax.methods.flowchart.tree import Tree
from ol_jax.report.content import Json, content_of
from ol_jax.report.flowchart.chart import Chart, is_repriced

STYLES = ("page.css", "figures.css", "narrow.css")
SCRIPTS = ("elements.js", "charts.js", "tables.js", "study.js", "answers.js", "cases.js", "page.js")
"""Each list is joined in its order, so the scripts are one module."""


def write_report(
    model: Model,
    dataset: Dataset,
    path: Path | str,
    *,
    title: str = "Report",
    baselines: bool = False,
    cases: bool = False,
) -> None:
    """Evaluate `model` on the test rows of `dataset` at the default budgets, and write the page to `path`.

    Args:
        baselines: add mean costs, the best fixed order and CEGB, which use the training and validation rows.
        cases: show some of the test rows, with their ids, values and labels.
    """
    check_page_path(Path(path))
    rows = dataset.test.take(dataset.test.labels != NO_LABEL)
    if not len(rows):
        raise InputError("There are no labelled test rows to report on. Give rows that were not trained on.")
    study = run_study(model, dataset, rows, baselines=DEFAULT_BASELINES.values() if baselines else ())
    write_page(study, Path(path), title, cases=cases)


def check_page_path(path: Path) -> None:
    """Refuse a bad path before the time is spent."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page, which {path} does not name. End it with .html.")
    if path.is_dir():
        raise InputError(f"The report cannot be written to {path}, which is a folder. Name a file.")
    if not path.parent.is_dir():
        raise InputError(f"The report cannot be written, as there is no folder {path.parent}. Make it first.")


def write_page(
    study: Study, path: Path, title: str, *, source: str | None = None, cases: bool = False
) -> None:
    """The page for a study that has been run. `source` names its rows, unless they are the test rows."""
    study = study.with_fixed_order().with_order("cheapest first", cheapest_first(study.comparison.model))
    content = content_of(study, source, cases)
    data = json.dumps(content, default=vars, separators=(",", ":"), allow_nan=False)
    style, script = ("\n".join(map(_asset, names)) for names in (STYLES, SCRIPTS))
    page = Template(_asset("page.html")).substitute(
        title=html.escape(title),
        flowchart=_flowchart(study, content),
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        data=data.replace("<", "\\u003c"),  # With no "<", no name can end the element that holds it.
    )
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))


def _flowchart(study: Study, content: Json) -> str:
    """That of a model which is one. For any other, a quick fit at the budget on which the slider opens."""
    own, model, opening = study.comparison, study.comparison.model, content["scales"][0]["opening"]
    is_small = content["matrix"] and len(model.schema.names) <= MAX_FEATURES
    if is_repriced(model):
        return ""
    if isinstance(model.value_model, Tree):
        chart, note = Chart.of(model, None, None, None), "This is the model itself."
    elif is_small and own.budgets and len(own.train):
        trace = study.traces[LEARNED].by_budget[opening]
        chart = Chart.of(model, own.dataset, own.rows, own.budgets[opening], None, QUICK, trace)
        note = "A quick imitation of the model. <code>ol-jax flowchart</code> searches harder."
    else:
        return ""
    image = base64.b64encode(chart.to_svg().encode()).decode()
    return Template(_asset("flowchart.html")).substitute(note=note, image=image, text=html.escape(str(chart)))


def _asset(name: str) -> str:
    return (resources.files("ol_jax.report") / "assets" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
