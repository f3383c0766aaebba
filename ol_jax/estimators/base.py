"""What the classifier and the regressor share. `docs/python.md` describes their use."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, Unpack

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.utils.validation import check_is_fitted

from ol_jax.data.dataset import Dataset, Pruned
from ol_jax.data.prices import Price
from ol_jax.data.schema import Rows
from ol_jax.errors import InputError
from ol_jax.estimators import inputs, storage
from ol_jax.estimators.serving import Limits, Serving, trace_frame, with_ids
from ol_jax.estimators.tables import TableEstimator
from ol_jax.inference.model import Model
from ol_jax.inference.operating import OperatingPoint
from ol_jax.inference.trace import Trace
from ol_jax.inference.user_code import Named, UserCode, name_of, user_code
from ol_jax.io.frames import Costs
from ol_jax.methods.opportunistic.settings import Balance
from ol_jax.online.acquire import Bought, Fetch, Fetcher, acquire
from ol_jax.online.case import Case
from ol_jax.online.stream.process import StreamLoop
from ol_jax.training import trainer
from ol_jax.training.balancing import with_ratio
from ol_jax.training.pruning import Pruning, prune
from ol_jax.training.resolve import resolve, shape_of


class BaseOpportunistic(TableEstimator):
    """Buys features for each sample, one after another, and predicts from those alone."""

    LIMITS: ClassVar[tuple[str, ...]]
    """The parameters that hold in every call that does not give its own."""

    costs: Costs
    recipe: str
    balance: Balance | None
    gaps: str | None
    select: str | None
    keep: int | None
    price_weight: float
    drop_outliers: float
    outlier_method: str
    reward: Named
    stop: Named
    settings: Mapping[str, Any] | None
    _prices: tuple[Price, ...] | None = None
    """Of all the columns that `fit` was given."""
    _serving: Serving | None
    _process: StreamLoop | None
    """The stream behind `partial_fit`. While it has news, `_serving` is None."""

    def fit(self, X: Any, y: Any, *, groups: Any = None, validation: tuple[Any, Any] | None = None) -> Self:
        """Rows that share one of `groups` stay on one side when validation rows are held out."""
        table, overrides, code = self._first_table(X), self._overrides(), self._code()
        options = inputs.table_options(table, y, self.categorical, is_regressor(self))
        dataset, classes = inputs.dataset_of(
            table, y, options, self.costs, overrides["seed"], groups, validation
        )
        self._prices = dataset.prices.entries
        dataset = prune(
            dataset, Pruning(**{field.name: getattr(self, field.name) for field in fields(Pruning)})
        )
        settings = resolve(self.recipe, shape_of(dataset)._replace(grouped=groups is not None), overrides)
        model = trainer.fit(dataset, with_ratio(dataset, settings, code), code)
        self._adopt(replace(model, rule=code.stop), dataset, classes)
        return self

    # Stored rows

    def trace(
        self, X: Any, *, ids: Sequence[Any] | None = None, unusual: bool = False, **limits: Unpack[Limits]
    ) -> pd.DataFrame:
        """The columns of `ol-jax predict`: for each row the prediction, its certainty, the cost and more."""
        point, rows = self._point(limits), with_ids(self._rows(X), ids)
        trace, index = point.run(rows), X.index if isinstance(X, pd.DataFrame) else ids
        frame = trace_frame(point.model, trace, self._classes, index)
        if unusual:
            frame["unusual"] = self._served.metric.unusual(rows.cells, point.model.known(trace.purchases))
        return frame

    # Live samples

    def start(
        self,
        known: Mapping[str, Any] | None = None,
        *,
        unavailable: Iterable[str] = (),
        id: Hashable | None = None,
        **limits: Unpack[Limits],
    ) -> Case:
        """Begin one sample. What is `known` costs nothing. With no `id`, a mean cost errs low."""
        point, name = self._point(limits), None if id is None else str(id)
        min_gain_per_cost = point.threshold.for_rows(np.array([name]), mix=name is not None)[0]
        constraints, classes = point.constraints, self._classes.tolist()
        case = Case(
            point.model,
            constraints.budget,
            constraints.confidence,
            min_gain_per_cost,
            name,
            classes,
            self._served.past,
        )
        case.tell({} if known is None else known, unavailable)
        return case

    def resume(self, saved: Path | str, *, costs: Costs = None) -> Case:
        """Go on with a case, from its file or its JSON. Give `costs` again if it began with new prices."""
        model = self._served.point({"costs": costs}, self._columns).model
        is_json = isinstance(saved, str) and saved.lstrip().startswith("{")
        text, source = (str(saved), "The saved case") if is_json else (Path(saved).read_bytes(), str(saved))
        return Case.from_json(text, model, self._classes.tolist(), self._served.past, source)

    def acquire(
        self,
        ids: Iterable[Hashable],
        fetch: Fetch,
        *,
        bought: Bought | None = None,
        batch_size: int | None = None,
        **limits: Unpack[Limits],
    ) -> pd.DataFrame:
        """As `trace`, with `fetch(name, ids)` called for just the cells that are bought, each once.

        Every value fetched is stored in `bought`, and none that is there is fetched again.
        """
        point, ids = self._point(limits), list(ids)
        if not (distinct := list(dict.fromkeys(ids))):
            raise InputError("There are no ids to predict.")
        min_gain_per_cost = point.threshold.for_rows(np.array([str(id) for id in distinct]))
        constraints, fetcher = point.constraints, Fetcher(fetch, bought, batch_size)
        trace = acquire(
            point.model, distinct, fetcher, constraints.budget, constraints.confidence, min_gain_per_cost
        )
        position = {id: row for row, id in enumerate(distinct)}
        return trace_frame(point.model, trace, self._classes, distinct).iloc[[position[id] for id in ids]]

    # Files

    def save(self, path: Path | str) -> None:
        """Write a run folder, in place of any run that is there. `ol_jax.load` and the commands read it."""
        storage.save(Path(path), self._served, storage.EstimatorInfo.of(self))

    def export(
        self, path: Path | str, format: Literal["onnx", "stablehlo"] = "onnx", **limits: Unpack[Limits]
    ) -> None:
        from ol_jax.export import export

        export(self._point(limits), format, Path(path))

    def report(self, path: Path | str, X: Any = None, y: Any = None, *, baselines: bool = False) -> None:
        """Write the HTML report on rows that were not trained on. Default: the test rows of a loaded run."""
        from ol_jax.report.page import write_report

        dataset = self._served.rows()
        if X is not None:
            dataset = replace(dataset, test=self._rows(X, inputs.label_column(y, len(X))))
        write_report(self.model_, dataset, path, title=Path(path).stem, baselines=baselines)

    @property
    def model_(self) -> Model:
        """The trained model, which works on cells as numbers."""
        return self._served.model

    @property
    def pruned_(self) -> Pruned:
        """The features that `select` left out, and the rows that were dropped as outliers, counted from 1."""
        return self._served.rows().pruned

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_classes")

    def __getstate__(self) -> dict[str, Any]:
        return storage.pickled(dict(super().__getstate__()))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(storage.unpickled(state))

    @property
    def _served(self) -> Serving:
        check_is_fitted(self)
        if self._serving is None:
            assert self._process is not None
            self._serving = Serving(replace(self._process.model, rule=self._process.code.stop), self._dataset)
        return self._serving

    def _adopt(self, model: Model, dataset: Dataset | None, classes: np.ndarray) -> None:
        self._serving = Serving(model, dataset)
        self._process = None
        self._dataset, self._classes = dataset, classes

    def _overrides(self) -> dict[str, Any]:
        named = {"balance": self.balance, "gaps": self.gaps}
        named |= {key: name_of(code) for key in ("reward", "stop") if (code := getattr(self, key))}
        return {"seed": self._seed(), **(self.settings or {})} | {
            key: value for key, value in named.items() if value
        }

    def _code(self) -> UserCode:
        settings = self.settings or {}
        return user_code(self.reward or settings.get("reward"), self.stop or settings.get("stop"))

    def _point(self, limits: Limits) -> OperatingPoint:
        own: Any = {name: getattr(self, name) for name in self.LIMITS}
        return self._served.point(own | limits, self._columns)

    def _run(self, X: Any, ids: Sequence[Any] | None, limits: Limits) -> Trace:
        return self._point(limits).run(with_ids(self._rows(X), ids))

    def _rows(self, X: Any, y: Any = None) -> Rows:
        schema = self.model_.schema
        return inputs.rows_of(self._table(X), schema, y)
