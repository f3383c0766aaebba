"""The diabetes tasks as a builder for tensorflow-datasets. Importing this module needs that library."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

from ol_jax.data.nhanes_book import RESPONDENT, VARIABLES
from ol_jax.datasets import nhanes

TASKS = {"diabetes": nhanes.diabetes, "diabetes_paper": nhanes.diabetes_paper}
DIAGNOSES = ["normal", "prediabetes", "diabetes"]


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """The library would look for this set's metadata on its own servers."""


class Nhanes(tfds.core.GeneratorBasedBuilder):
    """One split, `train`, in order of respondent. A gap or a refusal is NaN, or -1 in a category."""

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS: ClassVar = [
        tfds.core.BuilderConfig(name=name, description=task.__doc__) for name, task in TASKS.items()
    ]

    def __init__(self, *, survey_dir: Path | None = None, **settings: Any) -> None:
        """`survey_dir` is our data folder. The library's `data_dir` is where the result goes."""
        self._survey_dir = survey_dir
        super().__init__(**{"file_format": "array_record", **settings})

    def _info(self) -> Any:
        answers = {
            variable.name: tfds.features.ClassLabel(names=list(map(str, variable.levels)))
            if variable.levels
            else np.float32
            for variable in VARIABLES
        }
        diagnosis = tfds.features.ClassLabel(names=DIAGNOSES)
        return _LocalInfo(
            builder=self,
            description="Diabetes in NHANES 1999-2016 (US CDC/NCHS), after Kachuee et al. (ICLR 2019).",
            features=tfds.features.FeaturesDict({RESPONDENT: np.int64, **answers, nhanes.TARGET: diagnosis}),
            supervised_keys=({name: name for name in answers}, nhanes.TARGET),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {"train": self._generate_examples(TASKS[self.builder_config.name](self._survey_dir).table)}

    def _generate_examples(self, table: Any) -> Iterator[tuple[int, dict[str, Any]]]:
        columns = {name: cells.to_numpy(zero_copy_only=False) for name, cells in table.columns.items()}
        columns[RESPONDENT] = columns[RESPONDENT].astype(np.int64)
        for variable in VARIABLES:
            cells = columns[variable.name]
            if variable.levels:
                matches = cells[:, None] == np.array(variable.levels)
                columns[variable.name] = np.where(matches.any(axis=1), matches.argmax(axis=1), -1)
            elif variable.cutoff is not None:
                columns[variable.name] = np.where(cells > variable.cutoff, np.nan, cells)
        for number, row in enumerate(zip(*(cells.tolist() for cells in columns.values()), strict=True)):
            yield number, dict(zip(columns, row, strict=True))


def prepare(task: str, folder: Path, survey_dir: Path | None) -> None:
    """Write one task's records under `folder`."""
    builder = Nhanes(config=task, data_dir=folder, survey_dir=survey_dir)
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
