"""What the classifier and the regressor share. `docs/python.md` describes their use."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.utils.validation import check_is_fitted

from ol_jax.core.settings import Balance
from ol_jax.data.dataset import Dataset, Pruned
from ol_jax.data.images import in_patches
from ol_jax.data.prices import Price
from ol_jax.data.schema import Rows
from ol_jax.errors import InputError
from ol_jax.estimators import inputs, storage
from ol_jax.estimators.serving import OWN, Limit, Recalls, Serving, with_ids
from ol_jax.estimators.tables import TableEstimator, atomic
from ol_jax.inference.mean_cost import Paced
from ol_jax.inference.model import Model
from ol_jax.inference.operating import Constraints, OperatingPoint
from ol_jax.inference.predictions import as_frame, prediction_columns
from ol_jax.inference.trace import Trace
from ol_jax.inference.user_code import Named, UserCode, name_of, user_code
from ol_jax.io.frames import Costs, as_prices
from ol_jax.io.labels import label_column
from ol_jax.online.acquire import Bought, Fetch, Fetcher, acquire
from ol_jax.online.case import Case
from ol_jax.online.stream.process import StreamLoop
from ol_jax.training.clock import Clock
from ol_jax.training.methods import Method, fit
from ol_jax.training.pruning import Pruning, prune


class BaseOpportunistic(TableEstimator):
    """Buys features for each sample, one after another, and predicts from those alone."""

    LIMITS: ClassVar[tuple[str, ...]]
    """The parameters that hold in every call that does not give its own."""

    costs: Costs
    method: Method = "auto"
    time_limit: float | None = None
    patch: int | None = None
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

    @atomic
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        validation: tuple[Any, Any] | None = None,
    ) -> Self:
        """Learn what to buy, and how to predict from it.

        Args:
            X: a data frame, a list of dictionaries or an array, which may have text and gaps; or images,
                as an array of shape (n, height, width) or (n, height, width, channels).
            y: a label for each row. A gap is a row with no label.
            sample_weight: a row of weight 2 counts as two rows.
            groups: rows that share one stay on one side when validation rows are held out.
            validation: a pair (X, y), in place of 15% of the rows.

        Returns:
            This estimator.
        """
        clock = Clock.start(self.time_limit)
        table, overrides, code = self._first_table(X), self._overrides(), self._code()
        prices = in_patches(
            as_prices(self._by_name(self.costs), self._columns), self.patch, self.costs is not None
        )
        options, judged = self._options(table, y, is_regressor(self)), None
        if validation is not None:
            judged = self._table(validation[0]), validation[1]
        dataset, classes = inputs.dataset_of(
            table, y, options, prices, overrides["seed"], groups, judged, sample_weight
        )
        grouped = groups is not None or len(np.unique(dataset.train.ids)) < len(dataset.train)
        self._prices = dataset.prices.entries
        dataset = prune(
            dataset, Pruning(**{field.name: getattr(self, field.name) for field in fields(Pruning)})
        )
        model = fit(dataset, self.method, self.recipe, overrides, code, grouped, clock)
        self._adopt(replace(model, rule=code.stop), dataset, classes)
        return self

    # Stored rows

    def trace(
        self,
        X: Any,
        *,
        ids: Sequence[Any] | None = None,
        unusual: bool = False,
        budget: Limit = OWN,
        mean_cost: Limit = OWN,
        confidence: Limit = OWN,
        width: Limit = OWN,
        min_recall: Recalls = None,
        error_costs: Any = None,
        costs: Costs = None,
    ) -> pd.DataFrame:
        """Buy for each row and predict, with all the details.

        Args:
            X: a data frame, or an array with the columns that `fit` was given.
            ids: a name for each row. Only a mean cost makes use of them.
            unusual: add a column that flags the rows unlike those of training.
            budget: the most to spend on a row.
            mean_cost: what to spend on average.
            confidence: stop once the predicted class is this probable.
            width: stop once the 90% interval of a number is this narrow. These four default to the
                estimator's own, and None lifts one.
            min_recall: for some classes, the recall to reach at the least cost.
            error_costs: what each mistake costs: a file, or a matrix with a row for each true class.
            costs: new prices.

        Returns:
            The columns of `ol-jax predict`: `prediction`, `certainty`, `cost`, `acquired`, and then each
            class's probability or a number's interval.

        Example:
            >>> model.trace(X, budget=5)[["prediction", "cost", "acquired"]]
        """
        point = self._point(budget, mean_cost, confidence, width, min_recall, error_costs, costs)
        rows = with_ids(self._rows(X), ids)
        trace, index = point.run(rows), X.index if isinstance(X, pd.DataFrame) else ids
        frame = as_frame(prediction_columns(point.model, trace, self._classes), index)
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
        budget: Limit = OWN,
        mean_cost: Limit = OWN,
        confidence: Limit = OWN,
        width: Limit = OWN,
        min_recall: Recalls = None,
        error_costs: Any = None,
        costs: Costs = None,
    ) -> Case:
        """Begin one sample. What is `known` costs nothing. With no `id`, a mean cost errs low.

        The limits are those of `trace`. `Case` has an example.
        """
        point = self._point(budget, mean_cost, confidence, width, min_recall, error_costs, costs)
        name = None if id is None else str(id)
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
        model = self._served.point(Constraints(), costs=self._new_prices(costs)).model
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
        budget: Limit = OWN,
        mean_cost: Limit = OWN,
        confidence: Limit = OWN,
        width: Limit = OWN,
        min_recall: Recalls = None,
        error_costs: Any = None,
        costs: Costs = None,
    ) -> pd.DataFrame:
        """As `trace`, with `fetch(name, ids)` called for just the cells that are bought, each once.

        Args:
            ids: the samples.
            fetch: gives one feature's values for some ids, as a list or by id.
            bought: stores every value fetched. None that is there is fetched again.
            batch_size: the most ids for one call of `fetch`.

        Example:
            >>> model.acquire(patients.index, lambda name, ids: patients.loc[ids, name], budget=20)
        """
        point, ids = (
            self._point(budget, mean_cost, confidence, width, min_recall, error_costs, costs),
            list(ids),
        )
        if not (position := {id: row for row, id in enumerate(dict.fromkeys(ids))}):
            raise InputError("There are no ids to predict.")
        trace = acquire(point, list(position), Fetcher(fetch, bought, batch_size))
        frame = as_frame(prediction_columns(point.model, trace, self._classes), list(position))
        return frame.iloc[[position[id] for id in ids]]

    # Files

    def save(self, path: Path | str, *, rows: bool = True) -> None:
        """Write a run folder, in place of any run that is there. `ol_jax.load` and the commands read it.

        Args:
            rows: keep a copy of the table in it. See `without_rows`.
        """
        saved = self if rows else self.without_rows()
        storage.save(Path(path), saved._served, storage.EstimatorInfo.of(saved))

    def without_rows(self) -> Self:
        """A copy that holds no row of the table, to be saved, pickled or shared.

        It keeps the threshold for its own `mean_cost`. Another mean cost, error costs, a floor on recall,
        panels and `unusual` need the rows.
        """
        limits = Constraints(**{name: getattr(self, name) for name in self.LIMITS})
        served, bare = self._served.without_rows(limits), object.__new__(type(self))
        bare.__dict__ = dict(vars(self))
        bare._adopt(served.model, None, self._classes, served.paced)
        return bare

    def export(
        self,
        path: Path | str,
        format: Literal["onnx", "stablehlo"] = "onnx",
        *,
        budget: Limit = OWN,
        mean_cost: Limit = OWN,
        confidence: Limit = OWN,
        width: Limit = OWN,
        min_recall: Recalls = None,
        error_costs: Any = None,
        costs: Costs = None,
    ) -> None:
        """Write one step of buying and predicting, and beside it a manifest with the limits of `trace`."""
        from ol_jax.export import export

        point = self._point(budget, mean_cost, confidence, width, min_recall, error_costs, costs)
        export(point, format, Path(path))

    def report(self, path: Path | str, X: Any = None, y: Any = None, *, baselines: bool = False) -> None:
        """Write the HTML report on rows that were not trained on. Default: the test rows of a loaded run."""
        from ol_jax.report.page import write_report

        dataset = self._served.rows()
        if X is not None:
            table = self._table(X)
            dataset = replace(
                dataset, test=inputs.rows_of(table, dataset.schema, label_column(y, len(table)))
            )
        write_report(self.model_, dataset, path, title=Path(path).stem, baselines=baselines)

    def picture(
        self,
        path: Path | str,
        X: Any,
        *,
        budget: Limit = OWN,
        mean_cost: Limit = OWN,
        confidence: Limit = OWN,
    ) -> None:
        """Draw what is bought of the first ten images in `X`, as PNG, PDF or SVG."""
        from ol_jax.report.images import SHOWN, plot_bought

        point = self._point(budget, mean_cost, confidence, OWN, None, None, None)
        rows = with_ids(self._rows(X), None).take(slice(SHOWN))
        plot_bought(point.model, rows.cells, point.run(rows), Path(path))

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
            self._serving = Serving(self._process.model, self._dataset, self._process.paced)
        return self._serving

    def _adopt(
        self, model: Model, dataset: Dataset | None, classes: np.ndarray, paced: Paced | None = None
    ) -> None:
        self._serving = Serving(model, dataset, paced)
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

    def _point(
        self,
        budget: Limit,
        mean_cost: Limit,
        confidence: Limit,
        width: Limit,
        min_recall: Recalls,
        error_costs: Any,
        costs: Costs,
    ) -> OperatingPoint:
        given = {"budget": budget, "mean_cost": mean_cost, "confidence": confidence, "width": width}
        limits: Any = {
            name: getattr(self, name, None) if each is OWN else each for name, each in given.items()
        }
        return self._served.point(Constraints(**limits), min_recall, error_costs, self._new_prices(costs))

    def _new_prices(self, costs: Costs) -> Costs:
        """Prices by position may be for all the columns that `fit` was given, though it selected some."""
        is_positional = isinstance(costs, list | tuple | np.ndarray) and len(costs) == len(self._columns)
        was_selected = len(self._columns) > len(self.model_.schema.names)
        return as_prices(costs, self._columns) if is_positional and was_selected else self._by_name(costs)

    def _run(self, point: OperatingPoint, X: Any, ids: Sequence[Any] | None) -> Trace:
        return point.run(with_ids(self._rows(X), ids))

    def _rows(self, X: Any, y: Any = None) -> Rows:
        schema = self.model_.schema
        return inputs.rows_of(self._table(X), schema, y)
