"""An evaluation for Python: as data frames, as a figure, and as a notebook shows it."""

import base64
import html
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ol_jax.evaluation.curves import ClassPoint, RegressionPoint
from ol_jax.evaluation.metrics import Estimate
from ol_jax.evaluation.study import LEARNED, Evaluation, Study
from ol_jax.report.page import check_page_path, write_page
from ol_jax.report.plots import ShownFigure, evaluation_figure, save_plot


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """The scores that `evaluate` found, as data frames, a figure and a web page.

    An estimate in the column `x` has its 95% interval in `x_low` and `x_high`.
    """

    study: Study

    @property
    def evaluation(self) -> Evaluation:
        """All the figures, as `ol-jax evaluate --json` has them."""
        return self.study.evaluation

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each policy and limit. `score` is the headline, and `lead` the learned policy's in it."""
        return pd.DataFrame(
            {"policy": curve.policy, "kind": kind, "limit": point.limit, **_flat(self._scores(point))}
            for kind, curves in self.evaluation.by_limit.items()
            for curve in curves
            for point in curve.points
        )

    @property
    def subgroups(self) -> pd.DataFrame:
        """A row for each limit and subgroup of `by`."""
        return self._details(lambda detail: map(vars, detail.subgroups))

    @property
    def empty(self) -> pd.DataFrame:
        """For each limit and purchase, the share that came back empty."""
        return self._details(
            lambda detail: ({"purchase": name, "empty": own} for name, own in detail.empty.items())
        )

    @property
    def guarantees(self) -> pd.DataFrame:
        """A row for each guarantee that was asked for: its bound, and the outcome on these rows."""
        return pd.DataFrame(_flat(vars(own)) for own in self.evaluation.guarantees)

    @property
    def weighted(self) -> pd.DataFrame:
        """With `gaps="unavailable"`: cost and error if everything could be had, beside the plain ones."""
        return self._details(lambda detail: [vars(detail.weighted)] if detail.weighted else [])

    def plot(self, path: Path | str | None = None) -> ShownFigure:
        """The score against cost, and calibration. With a `path`, it is saved as PNG, PDF or SVG too."""
        figure = evaluation_figure(self.evaluation, "")
        if path is not None:
            save_plot(figure, Path(path))
        return figure

    def report(self, path: Path | str, *, cases: bool = False) -> None:
        """Write the HTML report. With `cases`, it shows some rows, with their ids, values and labels."""
        check_page_path(Path(path))
        write_page(self.study, Path(path), Path(path).stem, cases=cases)

    def __repr__(self) -> str:
        return f"{self._title}\n{self._summary.to_string()}"

    def _repr_html_(self) -> str:
        png = base64.b64encode(self.plot()._repr_png_()).decode()
        image = (
            f'<img src="data:image/png;base64,{png}" alt="The score against cost" style="max-width: 100%">'
        )
        return f"<p>{html.escape(self._title)}</p>{image}{self._summary.to_html()}"

    @property
    def _title(self) -> str:
        return f"{self.evaluation.rows:,} rows: {self.evaluation.headline}, with a 95% interval."

    @property
    def _summary(self) -> pd.DataFrame:
        frame = self.frame.set_index(["kind", "limit"])
        learned = frame[frame.policy == LEARNED][["spent", "score", "score_low", "score_high"]]
        learned = learned.set_axis(["spent", LEARNED, "low", "high"], axis=1)
        others = {name: own.score for name, own in frame.groupby("policy", sort=False) if name != LEARNED}
        return learned.join(pd.DataFrame(others)).round(3) if others else learned.round(3)

    def _scores(self, point: ClassPoint | RegressionPoint) -> dict[str, Any]:
        shared = {"spent": point.mean_cost, "score": point.headline(self.evaluation.balanced)}
        shared |= {"lead": point.learned_lead, "calibration_error": point.calibration_error}
        if isinstance(point, ClassPoint):
            return shared | point.metrics
        return shared | {
            "rmse": point.overall.rmse,
            "mae": point.overall.mae,
            "coverage": point.overall.coverage,
        }

    def _details(self, records: Any) -> pd.DataFrame:
        return pd.DataFrame(
            {"kind": kind, "limit": detail.limit, **_flat(record)}
            for kind, details in self.evaluation.details.items()
            for detail in details
            for record in records(detail)
        )


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for name, value in record.items():
        parts = (
            asdict(value)
            if isinstance(value, Estimate)
            else {"value": float("nan") if value is None else value}
        )
        columns |= {name if part == "value" else f"{name}_{part}": number for part, number in parts.items()}
    return columns
