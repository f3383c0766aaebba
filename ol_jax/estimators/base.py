"""What the classifier and the regressor share. `docs/python.md` describes their use."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.utils.validation import check_is_fitted

from ol_jax.core.settings import Balance
from ol_jax.data.images import in_patches
from ol_jax.errors import InputError
from ol_jax.estimators import inputs, storage
from ol_jax.estimators.fitted import Serving, for_batches, for_samples, taking, with_ids
from ol_jax.estimators.live import Live
from ol_jax.estimators.tables import Columns, atomic
from ol_jax.inference.predictions import as_frame, prediction_columns
from ol_jax.inference.user_code import Named, UserCode, name_of, user_code
from ol_jax.io.frames import Costs, as_prices
from ol_jax.limits import GUARANTEES, NAMES, NO_LIMITS, STOPPING
from ol_jax.methods.registry import DEFAULT, FLOWCHART, MethodLike
from ol_jax.storage.folder import RunFolder
from ol_jax.training.driver import Options
from ol_jax.training.fitting import Brief, fit_brief
from ol_jax.training.progress import Clock
from ol_jax.training.pruning import Pruning, prune

if TYPE_CHECKING:
    from ol_jax.estimators.flowchart import Flowchart
    from ol_jax.report.results import Results


@dataclass(eq=False, repr=False)
class BaseOpportunistic(Live):
    """The parameters and the methods that do not depend on whether a class or a number is predicted."""

    costs: Costs = None
    _: KW_ONLY
    budget: float | None = None
    mean_cost: float | None = None
    max_rounds: int | None = None
    method: MethodLike = DEFAULT
    time_limit: float | None = None
    patch: int | None = None
    recipe: Literal["tuned", "paper"] = "tuned"
    balance: Balance | None = None
    gaps: Literal["charged", "unavailable"] | None = None
    categorical: Columns = None
    as_feature: Columns = None
    split: str | None = None
    select: str | None = None
    keep: int | None = None
    price_weight: float = 0.0
    drop_outliers: float = 0.0
    outlier_method: str = "iforest"
    reward: Named = None
    stop: Named = None
    settings: Mapping[str, Any] | None = None
    random_state: int | np.random.RandomState | None = 0
    verbose: bool = False
    warm_start: bool = False

    @atomic
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        validation: tuple[Any, Any] | None = None,
        checkpoint: Path | str | None = None,
        keep_checkpoints: int = 0,
        init: Path | str | None = None,
    ) -> Self:
        """Learn what to buy, and how to predict from it.

        Args:
            X: a data frame, a list of dictionaries or an array, which may have text and gaps; or images,
                as an array of shape (n, height, width) or (n, height, width, channels).
            y: a label for each row. A gap is a row with no label.
            sample_weight: a row of weight 2 counts as two rows.
            groups: rows that share one stay on one side when validation rows are held out.
            validation: a pair (X, y), in place of 15% of the rows.
            checkpoint: a run folder to train into. The same call goes on from where that was stopped.
            keep_checkpoints: how many of the latest stay in that folder, beside the best.
            init: a run to go on from, as `warm_start` goes on from this estimator's own model.

        Returns:
            This estimator.
        """
        clock = Clock.start(self.time_limit)
        before = self._to_go_on_from(init)
        start = before and before._trained.model
        table, overrides, code = (
            self._first_table(X) if before is None else self._table(X),
            self._overrides(),
            self._code(),
        )
        options, judged = self._options(table, y, is_regressor(self)), None
        if start is not None and (self.costs is None or len(self._columns) > len(start.schema.names)):
            prices = start.prices
        else:
            prices = (
                as_prices(self._by_name(self.costs), start.schema.names)
                if start
                else self._price_list(self.costs, table, options)
            )
            prices = in_patches(prices, self.patch, self.costs is not None)
        if validation is not None:
            judged = self._table(validation[0]), validation[1]
        dataset, classes = inputs.dataset_of(
            table,
            y,
            options,
            prices,
            overrides["seed"],
            groups,
            judged,
            sample_weight,
            start and start.schema,
        )
        grouped = groups is not None or len(np.unique(dataset.train.ids)) < len(dataset.train)
        pruning = Pruning(**{field.name: getattr(self, field.name) for field in fields(Pruning)})
        if before is None:
            self._prices, self._runs = dataset.prices.listed, frozenset()
        else:  # Its selection stands.
            self._runs = before._runs
            classes, pruning = before._classes, replace(pruning, select=None, keep=None, price_weight=0.0)
        dataset = prune(dataset, pruning)
        run = None if checkpoint is None else RunFolder(checkpoint)
        model, self._history = fit_brief(
            dataset,
            Brief(self.method, self.recipe, overrides, code, grouped, start),
            Options(clock, verbose=self.verbose, keep_checkpoints=keep_checkpoints),
            run,
        )
        model = replace(model, rule=code.stop)
        self._adopt(Serving(model, dataset, is_fresh=not model.summary, pruned=dataset.pruned), classes)
        if run is not None:
            storage.write_info(run, storage.EstimatorInfo.of(self))
            self._runs |= {str(run.identity())}
        return self

    # Stored rows

    @for_batches
    def trace(
        self, X: Any, *, ids: Sequence[Any] | None = None, unusual: bool = False, **limits: Any
    ) -> pd.DataFrame:
        """Buy for each row and predict, with all the details.

        Args:
            X: a data frame, or an array with the columns that `fit` was given.
            ids: a name for each row. Only a mean cost makes use of them.
            unusual: flag also the rows whose values, though in range, are together unlike those of training.
            **limits: any of `Limits`. Each defaults to the estimator's own, and None lifts it. `budget` may
                be one for each row. Two more change the terms: `costs` gives new prices, and `error_costs`
                what each mistake costs, as a file or as a matrix with a row for each true class.

        Returns:
            The columns of `ol-jax predict`: `prediction`, `certainty`, `cost`, `acquired`, each
            class's probability or a number's interval, `undecided` and `set` under a guarantee, and
            `unusual`.

        Example:
            >>> model.trace(X_new, budget=5).columns[:4].tolist()
            ['prediction', 'certainty', 'cost', 'acquired']
        """
        model, rows, trace = self._answer(X, ids, limits, ordered=True)
        if unusual:
            trace = trace.flagged(self._served.metric.unusual(rows.cells, model.known(trace.purchases)))
        index = X.index if isinstance(X, pd.DataFrame) else ids
        return as_frame(prediction_columns(model, trace, self._classes), index)

    @taking(*STOPPING, *GUARANTEES, "assurance", "costs")
    def evaluate(
        self,
        X: Any = None,
        y: Any = None,
        *,
        budget: float | Sequence[float] = (),
        mean_cost: float | Sequence[float] = (),
        by: Any = (),
        baselines: bool = False,
        **limits: Any,
    ) -> "Results":
        """Score the model at several limits, beside a random order and the best fixed one.

        Args:
            X: rows that were not trained on. Default: the test rows of a loaded run.
            y: their labels.
            budget: each is a point of a curve. With no limits at all, round amounts up to the full price.
            mean_cost: likewise.
            by: subgroups to score: the names of columns of `X`, or a value for each row.
            baselines: add CEGB and cheapest first.
            **limits: those that end an episode, which hold at every point, and new `costs`. Of the
                estimator's own limits, only `max_rounds` holds. A guarantee is shown beside its outcome.

        Returns:
            The scores, as data frames and as a report.

        Example:
            >>> results = model.evaluate(X_new, y_new, budget=[1, 10], by="sex")
            >>> len(results.subgroups)
            4
        """
        from ol_jax.estimators.evaluating import evaluate

        promised = {name: limits.pop(name, None) for name in (*GUARANTEES, "assurance")}
        point = self._point(**dict.fromkeys({*NAMES} - {"max_rounds"}) | limits)
        table = None if X is None else self._table(X)
        curves = (np.ravel(each).tolist() for each in (budget, mean_cost))
        return evaluate(
            self._served, point.model, replace(point.limits, **promised), table, y, by, baselines, *curves
        )

    @taking("budget", "error_costs", "costs")
    def flowchart(
        self, X: Any = None, y: Any = None, *, max_leaves: int | None = None, **limits: Any
    ) -> "Flowchart":
        """Fit a small tree to this model, for a person to follow. A model that is one gives that very tree.

        Args:
            X: rows that were not trained on, to tell what the tree loses. Default: a loaded run's test rows.
            y: their labels.
            max_leaves: the most predictions to end in, by default 12. Validation rows may choose fewer.
            **limits: the `budget` that every path keeps, by default the estimator's own; new `costs`; and
                `error_costs`, as for `trace`.

        Returns:
            The flowchart, which prints itself, has `save`, and has the tree as a fitted `estimator`.

        Example:
            >>> chart = model.flowchart(X_new, y_new, budget=10, max_leaves=4)
            >>> chart.save("chart.svg")
            >>> float(chart.estimator.trace(X_new).cost.max()) <= 10
            True
        """
        from ol_jax.estimators.flowchart import flowchart

        served, budget = self._served, limits.get("budget", self.budget)
        if budget is not None and np.ndim(budget):
            raise InputError("A flowchart is for one budget. Make one for each.")
        model = served.point(NO_LIMITS, costs=self._new_prices(limits.get("costs"))).model
        if (errors := served._error_costs(limits.get("error_costs"))) is not None:
            model = model.with_error_costs(errors)
        table = None if X is None else self._table(X)
        return flowchart(served, model, storage.EstimatorInfo.of(self), table, y, budget, max_leaves)

    # Files

    def save(self, path: Path | str, *, rows: bool | None = None, overwrite: bool = False) -> None:
        """Write a run folder, which `ol_jax.load` and the commands read.

        Args:
            path: a new folder, or a run that this model came from or was saved as.
            rows: keep a copy of the table in it. By default there is none, unless the model is saved where it
                came from, and that run has one.
            overwrite: replace another model's run.
        """
        info = storage.EstimatorInfo.of(self)
        self._runs |= {storage.save(Path(path), self._served, info, rows, self._runs, overwrite)}

    def without_rows(self) -> Self:
        """A copy that has no row of the table even in memory, and does not name its file."""
        served, bare = self._served, object.__new__(type(self))
        bare.__dict__ = vars(self) | {"_runs": frozenset()}
        bare._adopt(Serving(served.summarised, None, served.paced, pruned=served.pruned), self._classes)
        return bare

    @for_samples
    def export(
        self, path: Path | str, format: Literal["onnx", "stablehlo", "orbax"] = "onnx", **limits: Any
    ) -> None:
        """Write one step of buying and predicting as a file that runs without this package.

        Args:
            path: the file or, for "orbax", the folder. A JSON manifest beside it says how to drive the step.
            format: "onnx", "stablehlo" for `jax.export`, or "orbax" for the parameters as a tree.
            **limits: as for `trace`. They become the manifest's defaults.

        Example:
            >>> model.export("model.bin", "stablehlo", budget=5)
            >>> Path("model.bin.json").exists()
            True
        """
        from ol_jax.export import export

        point = self._point(**limits)
        if point.budgets is not None:
            raise InputError("A manifest holds one budget. Give the file each row's as its input.")
        export(point, format, Path(path))

    def report(
        self, path: Path | str, X: Any = None, y: Any = None, *, baselines: bool = False, cases: bool = False
    ) -> None:
        """Evaluate the model, and write the result as one web page that needs no network.

        Args:
            path: the HTML file.
            X: rows that were not trained on. Default: the test rows of a loaded run.
            y: their labels.
            baselines: add CEGB and cheapest first.
            cases: show some of the rows on the page, with their ids, values and labels.
        """
        from ol_jax.report.page import check_page_path

        check_page_path(Path(path))
        self.evaluate(X, y, baselines=baselines).report(path, cases=cases)

    @for_samples
    def picture(self, path: Path | str, X: Any, **limits: Any) -> None:
        """Draw what is bought of the first ten images in `X`, as PNG, PDF or SVG."""
        from ol_jax.report.plots import SHOWN, plot_bought

        point = self._point(**limits)
        rows = with_ids(self._rows(X), None).take(slice(SHOWN))
        plot_bought(point.model, rows.cells, point.run(rows), Path(path))

    @property
    def history_(self) -> pd.DataFrame:
        """The figures of `fit`, as in a run's `log.jsonl`: a row for each step and member."""
        check_is_fitted(self)
        return pd.DataFrame(self._history)

    def _pickled(self, state: dict[str, Any]) -> dict[str, Any]:
        return storage.pickled(state)

    def _unpickled(self, state: dict[str, Any]) -> dict[str, Any]:
        return storage.unpickled(state)

    def _to_go_on_from(self, init: Path | str | None) -> Any:
        """A fitted estimator, whose columns this one then expects, or None."""
        if init is None:
            return self if self.warm_start and self.__sklearn_is_fitted__() else None
        from ol_jax.estimators.loading import load

        before = load(init, method=None if self.method == DEFAULT else self.method)
        if type(before) is not type(self):
            raise InputError(f"{init} holds an {type(before).__name__}. Go on from it with one of those.")
        self._expect(before._columns, getattr(before, "feature_names_in_", None))
        self._labels, self._prices = before._labels, before._prices
        return before

    def _overrides(self) -> dict[str, Any]:
        named: dict[str, str | None] = {"balance": self.balance, "gaps": self.gaps}
        named |= {key: name_of(code) for key in ("reward", "stop") if (code := getattr(self, key))}
        budget = {"budget": self.budget} if self.method == FLOWCHART else {}
        return {"seed": self._seed(), **budget, **(self.settings or {})} | {
            key: value for key, value in named.items() if value
        }

    def _code(self) -> UserCode:
        settings = self.settings or {}
        return user_code(self.reward or settings.get("reward"), self.stop or settings.get("stop"))
