"""How a run that holds no rows finds its table again."""

import hashlib
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ol_jax.data.dataset import Dataset
from ol_jax.data.schema import TableOptions
from ol_jax.datasets.loading import load_dataset
from ol_jax.datasets.named import is_named
from ol_jax.errors import InputError, InputWarning, NoRows
from ol_jax.inference.model import Model
from ol_jax.storage.packing import Manifest


@dataclass(frozen=True)
class TableLink:
    """The contents of `table.json`: where a table was, how it was read and split, and what that gave."""

    checksum: str
    data: str | None = None
    """None for rows that were given in Python."""
    data_dir: Path | None = None
    validation: Path | None = None
    test: Path | None = None
    split_seed: int = 0
    table: TableOptions = field(default_factory=TableOptions)
    outliers: tuple[int, ...] = ()
    """The places, among the training rows, of those that were dropped."""

    def dataset(self, trained: Manifest | Model) -> Dataset:
        assert self.data is not None
        for name in ("data", "validation", "test"):
            if (path := getattr(self, name)) and not is_named(str(path)) and not Path(path).exists():
                raise NoRows(
                    f"The run was trained on {path}, which has moved or is gone. Put it back, or write its "
                    f'new path under "{name}" in the run\'s table.json.'
                )
        changed = f"{self.data} has changed since the run was trained on it"
        try:
            with warnings.catch_warnings(action="ignore", category=InputWarning):  # Training gave these.
                dataset = load_dataset(
                    self.data,
                    self.table,
                    validation=self.validation,
                    test=self.test,
                    split_seed=self.split_seed,
                    data_dir=self.data_dir,
                    like=(trained.schema, trained.prices),
                )
        except InputError as error:
            raise NoRows(f"{changed}, or cannot be read: {error}") from None
        train = dataset.train.take(~np.isin(np.arange(len(dataset.train)), self.outliers))
        dataset = replace(dataset, schema=trained.schema, train=train, dropped=self.outliers)
        if checksum_of(dataset) != self.checksum:
            raise NoRows(f"{changed}. Restore it, or train again.")
        return dataset


def checksum_of(dataset: Dataset) -> str:
    """Of the rows as they were read and split, so that a file may be saved again in another way."""
    content = hashlib.sha256((dataset.store.checksum if dataset.store else "").encode())
    for rows in (dataset.train, dataset.validation, dataset.test):
        for numbers in (rows.cells, rows.labels, rows.values):
            if numbers is not None:  # Gaps and zeros each have several patterns of bits.
                content.update(np.nan_to_num(numbers + numbers.dtype.type(0), nan=np.inf).tobytes())
    return content.hexdigest()
