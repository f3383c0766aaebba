"""The Python twin of `ol-jax stream`. `docs/streams.md` describes its use."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from ol_jax.data.schema import TableOptions
from ol_jax.data.table import Table
from ol_jax.errors import InputError
from ol_jax.estimators import inputs
from ol_jax.estimators.classifier import OpportunisticClassifier
from ol_jax.estimators.loading import around
from ol_jax.estimators.storage import EstimatorInfo
from ol_jax.files import replacing
from ol_jax.inference.user_code import Named, name_of, user_code
from ol_jax.io.frames import (
    Costs,
    LabelKind,
    as_prices,
    as_table,
    has_names,
    label_kind,
    label_text,
    typed_label,
)
from ol_jax.online.acquire import Bought, Fetch, Fetcher
from ol_jax.online.stream.arrivals import StreamRows
from ol_jax.online.stream.fetching import fetch_purchases, id_text
from ol_jax.online.stream.memory import Tally
from ol_jax.online.stream.process import Answer, StreamLoop
from ol_jax.online.stream.snapshot import read_snapshot, write_snapshot
from ol_jax.online.stream.terms import StreamConfig


class Stream:
    """Buys for each sample, predicts, and learns from what it bought once the label comes.

    Args:
        model: a fitted estimator to go on from. It lends its limits, and is not changed.
        features: the columns. Default: the model's, or the names in `costs`.
        classes: every label that may come. Default: those seen in the warm-up.
        memory: how many of the latest samples wait for their labels.
        warm_up: how many samples are bought for at random before there is a model.
        frozen: neither explore nor learn.
        recency: let the latest labels tilt each prediction.

    The others are those of `OpportunisticClassifier`.
    """

    def __init__(
        self,
        model: OpportunisticClassifier | None = None,
        *,
        costs: Costs = None,
        features: Sequence[str] | None = None,
        budget: float | None = None,
        confidence: float | None = None,
        classes: Sequence[Any] = (),
        categorical: Sequence[str] = (),
        recipe: str = "tuned",
        reward: Named = None,
        stop: Named = None,
        settings: Mapping[str, Any] | None = None,
        memory: int = 10_000,
        warm_up: int | None = None,
        frozen: bool = False,
        recency: bool = True,
    ) -> None:
        if model is not None:
            model.model_.schema.require_classes("A stream", "Use `predict`, or live cases.")
            budget = model.budget if budget is None else budget
            confidence = model.confidence if confidence is None else confidence
            reward, stop = reward or model._code().reward, stop or model._code().stop
        given = dict(settings or {}) | {
            key: name_of(code) for key, code in (("reward", reward), ("stop", stop)) if code
        }
        code = user_code(reward or given.get("reward"), stop or given.get("stop"))
        start, options = None, TableOptions(target="y", categorical=tuple(categorical))
        if model is not None:
            start = model._served.point({"costs": costs}).model
            prices, options, classes = start.prices, start.schema.options, model.classes_.tolist()
        elif features is not None or isinstance(costs, Mapping):
            prices = as_prices(costs, [*map(str, costs if features is None else features)])  # type: ignore[arg-type]
        else:
            raise InputError("A stream needs to know its features. Give a model, features, or costs by name.")
        names = inputs.class_names(classes)
        terms = StreamConfig(
            prices, options, budget, confidence, names, recipe, given, memory, warm_up, frozen, recency
        )
        self._process = StreamLoop.begin(terms, start, code)
        self._columns = terms.names if model is None else model._columns
        self._kind: LabelKind | None = label_kind(classes) if names else None

    def predict(self, X: Any, ids: Iterable[Hashable] | None = None) -> pd.DataFrame:
        """Answer these samples, and hold them for `label`. With no `ids`, they are numbered from 1 on."""
        return self.run(X, None, ids)

    def label(self, ids: Iterable[Hashable], labels: Iterable[Any]) -> None:
        """Hand in labels, in any order. One that is repeated counts once."""
        ids = _ids(ids)
        for id, text in zip(ids, self._texts(labels, len(ids)), strict=True):
            if text is not None:
                self._process.label(id, text)

    def run(self, X: Any, y: Any, ids: Iterable[Hashable] | None = None) -> pd.DataFrame:
        """`predict` each row, then `label` it, one after another. A gap in `y` is a label yet to come."""
        X = inputs.checked(X)
        table = as_table(X, None if has_names(X) else self._columns)
        labels = [None] * len(table) if y is None else self._texts(y, len(table))
        return self._take(table, None if ids is None else list(ids), labels)

    def acquire(
        self,
        ids: Iterable[Hashable],
        fetch: Fetch,
        *,
        bought: Bought | None = None,
        batch_size: int | None = None,
    ) -> pd.DataFrame:
        """`predict`, with `fetch(name, ids)` called for just the cells that are bought."""
        ids = list(ids)
        fetcher, progress = Fetcher(fetch, bought, batch_size), self._process.progress
        table = fetch_purchases(self._process, ids, fetcher)
        # A label that came early must wait for the last sample, or learning would change what that one buys.
        early = {id: progress.memory.early.pop(id) for id in _ids(ids) if id in progress.memory.early}
        progress.tally.unmatched_labels -= len(early)
        try:
            with fetcher.reading():
                return self._take(table, ids, [None] * len(ids))
        finally:
            for id, label in early.items():
                self._process.label(id, label)

    @property
    def tally(self) -> Tally:
        """The running totals: `samples`, `accuracy`, `mean_cost` and more."""
        return replace(self._process.progress.tally)

    @property
    def model(self) -> OpportunisticClassifier:
        """The networks as they stand, as an estimator to predict with, save or export."""
        terms = self._process.terms
        parameters = {
            key: value for key in ("budget", "confidence") if (value := getattr(terms, key)) is not None
        }
        model = replace(self._process.model, rule=self._process.code.stop)
        return around(model, None, EstimatorInfo(self._kind or "text", parameters=parameters))

    def save(self, path: Path | str) -> None:
        """Write the whole state to one file, at once or not at all."""
        with replacing(Path(path)) as file:
            write_snapshot(file, self._process, {"labels": self._kind, "columns": self._columns})

    @classmethod
    def load(cls, path: Path | str, *, reward: Named = None, stop: Named = None) -> Self:
        """A stream that goes on as the saved one would have. Functions of your own must be given again."""
        stream = cls.__new__(cls)
        with Path(path).open("rb") as file:
            stream._process, keeper = read_snapshot(file, str(path), user_code(reward, stop))
        stream._kind = keeper.get("labels")
        stream._columns = tuple(keeper.get("columns", stream._process.terms.names))
        return stream

    def _texts(self, labels: Any, count: int) -> list[str | None]:
        column = inputs.label_column(labels if hasattr(labels, "__array__") else list(labels), count)
        if self._kind is None and not pd.isna(column).all():
            self._kind = label_kind(column)
        return [label_text(label) for label in column]

    def _take(self, table: Table, ids: list[Hashable] | None, labels: Sequence[str | None]) -> pd.DataFrame:
        if ids is not None and len(ids) != len(table):
            raise InputError(f"There are {len(ids):,} ids for {len(table):,} rows. Give one for each.")
        arrivals = StreamRows(
            self._process.terms, table, [""] * len(table) if ids is None else _ids(ids), labels
        )
        arrivals.check(self._process.schema)
        answers = [(row, answer) for row, answer in enumerate(self._process.take(arrivals)) if answer]
        index = [int(answer.id) if ids is None else ids[row] for row, answer in answers]
        columns = ["prediction", "certainty", "cost", "acquired"]
        return pd.DataFrame(
            [self._cells(answer) for _, answer in answers], pd.Index(index, name="id"), columns
        )

    def _cells(self, answer: Answer) -> tuple[Any, float, float, list[str]]:
        sample = answer.sample
        acquired = self._process.terms.prices.features_of(sample.purchases)
        return typed_label(sample.prediction, self._kind or "text"), sample.certainty, sample.cost, acquired


def _ids(ids: Iterable[Hashable]) -> list[str]:
    if isinstance(ids, str):
        raise InputError(f"The ids are one string, {ids!r}. Give a list of them.")
    return [*map(id_text, ids)]
