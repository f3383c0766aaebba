"""The run folder: JSON and arrays only, so loading one runs no code. `docs/training.md` gives the format."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import TypeAdapter, ValidationError

from ol_jax.core.arrays import Arrays, DamagedArrays, under
from ol_jax.data.chunks import Store
from ol_jax.data.dataset import Dataset, Pruned
from ol_jax.data.names import listing
from ol_jax.data.schema import Rows, Schema
from ol_jax.errors import InputError, NoRows
from ol_jax.files import replacing
from ol_jax.inference.model import Model, digest
from ol_jax.inference.operating import OperatingPoint, operating_point
from ol_jax.limits import Limits
from ol_jax.methods.protocol import Method
from ol_jax.storage import checkpoint
from ol_jax.storage.migrations import runs as old
from ol_jax.storage.packing import Manifest, Refused, arrays_of, model_from, pack, unpack
from ol_jax.storage.table_link import TableLink, checksum_of

Part = Literal["train", "validation", "test"]
PARTS: tuple[Part, ...] = ("train", "validation", "test")
OPTIONAL = ("groups", "values", "subgroups")


class RunFolder:
    """A run, finished or not.

    Args:
        path: its folder.
        method: the method that trained it, if that is the user's own.
    """

    def __init__(self, path: Path | str, method: Method | None = None) -> None:
        self.path, self.method = Path(path), method
        self.manifest_file = self.path / "run.json"
        self.config_file = self.path / "config.json"
        self.estimator_file = self.path / "estimator.json"
        self.rows_file = self.path / "rows.npz"
        self.store_file = self.path / "rows.bin"
        self.table_file = self.path / "table.json"
        self.pruned_file = self.path / "pruned.json"
        self.model_folder = self.path / "model"
        self.checkpoints = self.path / "checkpoints"
        self.losses_file = self.path / "checkpoints.json"
        self.init_folder = self.path / "init"
        self.evaluation_file = self.path / "evaluation.json"
        self.baselines_file = self.path / "baselines.png"
        self.log_file = self.path / "log.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.profile = self.path / "profile"
        self.plot_file = self.path / "curve.png"
        self.picture_file = self.path / "bought.png"
        self.report_file = self.path / "report.html"

    @property
    def finished(self) -> bool:
        return self.model_folder.exists()

    @property
    def row_files(self) -> list[Path]:
        """Those of `write_table` that exist, in the order to write them."""
        files = self.store_file, self.pruned_file, self.rows_file, self.table_file
        return [path for path in files if path.exists()]

    @property
    def steps(self) -> list[int]:
        """Those that have a checkpoint, in order."""
        return sorted(int(path.name) for path in self.checkpoints.glob("*") if path.name.isdigit())

    @property
    def checkpoint_losses(self) -> dict[int, float]:
        """On validation rows, of the checkpoints that were judged."""
        with self.reading(self.losses_file):
            return (
                TypeAdapter(dict[int, float]).validate_json(self.losses_file.read_bytes())
                if self.losses_file.exists()
                else {}
            )

    @cached_property
    def manifest(self) -> Manifest:
        if not self.manifest_file.is_file():
            found = "has no run.json" if self.path.exists() else "does not exist"
            raise InputError(f"{self.path} {found}. Give a folder that `ol-jax train` wrote.")
        with self.reading(self.manifest_file):
            return Manifest.from_json(self.manifest_file.read_bytes(), str(self.path), self.method)

    def write_manifest(self, manifest: Manifest) -> None:
        self.manifest, self.method = manifest, manifest.method
        with replacing(self.manifest_file) as file:
            file.write(self.manifest.to_json())

    def write_table(self, dataset: Dataset, link: TableLink, keep_rows: bool) -> None:
        self.write_pruned(dataset.pruned if keep_rows else shareable(dataset.pruned, dataset.schema))
        if keep_rows:
            self._write_rows(dataset)
        self.write_link(link)

    def write_pruned(self, pruned: Pruned) -> None:
        if pruned != Pruned():
            with replacing(self.pruned_file) as file:
                file.write(TypeAdapter(Pruned).dump_json(pruned, indent=1))

    def write_link(self, link: TableLink) -> None:
        with replacing(self.table_file) as file:
            file.write(TypeAdapter(TableLink).dump_json(link, indent=1, exclude_defaults=True))

    @property
    def link(self) -> TableLink | None:
        """None for a run that was learned from a stream, or saved with no table."""
        if not self.table_file.exists():
            return TableLink(checksum_of(self.dataset())) if self.rows_file.exists() else None
        with self.reading(self.table_file):
            return TypeAdapter(TableLink).validate_json(self.table_file.read_bytes())

    @property
    def pruned(self) -> Pruned:
        if not self.pruned_file.exists():
            return Pruned()
        with self.reading(self.pruned_file):
            return TypeAdapter(Pruned).validate_json(self.pruned_file.read_bytes())

    def _write_rows(self, dataset: Dataset) -> None:
        arrays = {
            f"{part}_{name}": array
            for part in PARTS
            for name, array in vars(getattr(dataset, part)).items()
            if array is not None
        }
        if (store := dataset.store) is not None:
            store.save(self.store_file)
            arrays |= {"store_counts": store.counts, "store_checksum": np.array(store.checksum)}
        with replacing(self.rows_file) as file:
            np.savez_compressed(file, allow_pickle=False, **arrays)

    def rows(self, part: Part) -> Rows:
        if not self.rows_file.exists():
            return getattr(self.dataset(), part)
        with self.reading(self.rows_file), self.rows_file.open("rb") as file:
            arrays = np.load(file, allow_pickle=False)
            cells, labels, ids = (arrays[f"{part}_{name}"] for name in ("cells", "labels", "ids"))
            rows = Rows(cells, labels, ids, *(arrays.get(f"{part}_{name}") for name in OPTIONAL))
            if rows.cells.shape != (len(rows.labels), len(self.manifest.schema.features)):
                raise DamagedArrays("its rows do not fit the features")
            return rows

    def store(self) -> Store | None:
        with self.reading(self.rows_file), self.rows_file.open("rb") as file:
            arrays, features = np.load(file, allow_pickle=False), len(self.manifest.schema.features)
            if "store_counts" not in arrays:
                return None
            return Store(self.store_file, arrays["store_counts"], features, str(arrays["store_checksum"]))

    def dataset(self) -> Dataset:
        """The rows that the run keeps, or else those of its table, which is read again."""
        if not self.rows_file.exists():
            if (link := self.link) is None or link.data is None:
                raise NoRows(
                    f"This needs the rows that {self.path} was trained on. It holds none, and names no "
                    "table: it was learned from a stream, or saved without rows=True."
                )
            return replace(link.dataset(self.manifest), pruned=self.pruned)
        train, validation, test = map(self.rows, PARTS)
        manifest = self.manifest
        return Dataset(manifest.schema, manifest.prices, train, validation, test, self.store(), self.pruned)

    def point(self, model: Model, limits: Limits) -> OperatingPoint:
        """This run's `model` under some limits. The table is read only if the model needs its rows."""
        return operating_point(model, limits, partial(self.rows, "validation"), self.dataset)

    def write_model(self, model: Model) -> None:
        checkpoint.write(self.model_folder, arrays_of(model))

    def model(self, step: int | None = None) -> Model:
        """The trained model or, also while training goes on, the one in the checkpoint of a `step`."""
        manifest, steps = self.manifest, self.steps
        others = (
            f"It has checkpoints at the steps {listing([*map(str, steps)])}."
            if steps
            else "It has no checkpoint."
        )
        if step is None and not self.finished:
            raise InputError(
                f"{self.path} has no model, as its training did not finish. Go on with "
                f"`ol-jax train --out {self.path} --resume`. {others}"
                + " Choose one with --step."
                * bool(steps)
            )
        if step is None:
            with self.reading(self.model_folder):
                return model_from(manifest, self._model_arrays())
        if step not in steps:
            raise InputError(
                f"{self.path} has no checkpoint at step {step}. {others} "
                "Training keeps more under --keep-checkpoints."
            )
        with self.reading(self.checkpoints / str(step)):
            if arrays := under("model", self.checkpoint(step)):
                return model_from(manifest, arrays)
        raise InputError(
            f"The checkpoint at step {step} of {self.path} holds no model, only what resuming needs. {others}"
        )

    def identity(self) -> str | None:
        """Tells the models of runs apart, without restoring one. None if there is no whole model."""
        with suppress(*_DAMAGE):
            table = json.loads(self.manifest_file.read_bytes())
            described = np.frombuffer(json.dumps([table["schema"], table["prices"]]).encode(), np.uint8)
            return digest([described, self._model_arrays()])
        return None

    def _model_arrays(self) -> Arrays:
        return old.read(folder) if old.is_old(folder := self.model_folder) else checkpoint.read(folder)

    def checkpoint(self, step: int, inputs: int = 0) -> Arrays:
        """An old one needs the number of the network's `inputs`."""
        if old.is_old(folder := self.checkpoints / str(step)):
            return old.checkpoint(old.read(folder), self.manifest.settings.folds, inputs)
        return checkpoint.read(folder)

    def write_start(self, model: Model) -> None:
        checkpoint.write(self.init_folder, pack(model))

    def start(self) -> Model | None:
        """The model that an unfinished run goes on from."""
        with self.reading(self.init_folder):
            return (
                unpack(checkpoint.read(self.init_folder), self.method) if self.init_folder.exists() else None
            )

    @contextmanager
    def reading(self, path: Path) -> Iterator[None]:
        """Turns whatever a damaged file raises into one message."""
        try:
            yield
        except Refused:
            raise
        except _DAMAGE as error:
            raise InputError(
                f"The run {self.path} is damaged: {path.relative_to(self.path)}: {_cause(error)}. "
                "Restore it from a copy, or train again."
            ) from None


def shareable(pruned: Pruned, schema: Schema) -> Pruned:
    """Without the outliers, if it names them by the user's ids and not by their row numbers."""
    return replace(pruned, outliers={}) if schema.options.id else pruned


_DAMAGE = (
    DamagedArrays,
    EOFError,
    FileNotFoundError,
    KeyError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    if isinstance(error, FileNotFoundError):
        return "it is missing"
    return str(error) if isinstance(error, DamagedArrays) else "it cannot be read"
