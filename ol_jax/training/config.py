"""What to train on and how: the contents of `--config` and of a run's config.json."""

import json
import tomllib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from ol_jax.core.settings import Settings
from ol_jax.data.dataset import Dataset
from ol_jax.data.schema import TableOptions
from ol_jax.datasets.loading import load_dataset
from ol_jax.datasets.named import is_named
from ol_jax.errors import InputError
from ol_jax.files import replacing
from ol_jax.inference.model import Model
from ol_jax.methods.protocol import DEFAULTS, Method
from ol_jax.methods.registry import DEFAULT, METHODS, USUAL_RECIPE, method_for, setting_names
from ol_jax.storage.migrations import runs as old
from ol_jax.storage.table_link import TableLink, checksum_of
from ol_jax.training.pruning import Pruning, prune

SETTINGS = {key for method in METHODS.values() for key in setting_names(method)}
KEPT = ("gaps", "balance", "seed", "stop")
"""These say what the user wants, so they hold when a run is repeated by another method."""


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Config:
    data: str | None = None
    data_dir: Path | None = None
    costs: Path | None = None
    validation: Path | None = None
    test: Path | None = None
    split_seed: int = 0
    patch: int | None = None
    table: TableOptions = field(default_factory=TableOptions)
    pruning: Pruning = field(default_factory=Pruning)
    method: str = DEFAULT
    recipe: str = USUAL_RECIPE
    settings: dict[str, Any] = field(default_factory=dict)
    """Those that override the method or its recipe. A run stores all of them."""
    init: Path | None = None
    """The run to go on from."""

    def overridden(self, fields: dict[str, Any], table: dict[str, Any], settings: dict[str, Any]) -> Self:
        """A run's settings are of its own method. Under another, only those that are `KEPT` hold."""
        stored = self.settings
        if "recipe" in fields:
            fields = fields | {"method": method_for(fields.get("method", DEFAULT), fields["recipe"], ()).name}
        if stored.keys() >= DEFAULTS.keys():
            asked = method_for(DEFAULT, None, settings.keys() - stored.keys()).name
            fields = {"method": self.method if asked == DEFAULT or ":" in self.method else asked} | fields
            if fields["method"] != self.method:
                stored, fields = {key: stored.get(key) for key in KEPT}, {"recipe": USUAL_RECIPE} | fields
            elif fields.get("recipe", self.recipe) != self.recipe:
                raise InputError(
                    f"The stored settings are those of the recipe {self.recipe}. Leave --recipe out."
                )
        if settings.get("balance", "undersample") != "undersample" and "ratio" in stored:
            stored = stored | {"ratio": None}
        return replace(self, **fields, table=replace(self.table, **table), settings=stored | settings)

    def holding(self, method: Method, settings: Settings) -> Self:
        """As a run stores it."""
        return replace(self, method=method.name, settings=asdict(settings))

    def anchored(self) -> Self:
        """With absolute paths, so that it can be repeated from any folder."""
        paths: dict[str, Any] = {
            key: path.resolve() for key, path in vars(self).items() if isinstance(path, Path)
        }
        if self.data is not None and not is_named(self.data):
            paths["data"] = str(Path(self.data).resolve())
        return replace(self, **paths)

    def link(self, dataset: Dataset) -> TableLink:
        """By which a run finds again the `dataset` that `load` gave."""
        files = self.data, self.data_dir, self.validation, self.test
        return TableLink(checksum_of(dataset), *files, self.split_seed, self.table, dataset.dropped)

    def load(self, held_out_share: float | None = None, start: Model | None = None) -> Dataset:
        """The rows of a model to `start` from are read as its own were, and by default at its prices."""
        if start is not None and self.pruning.select:
            raise InputError("A model that goes on keeps its features. Leave out --select, or --init.")
        if self.data is None:
            raise InputError("There is nothing to train on. Give a file or a named data set, such as digits.")
        dataset = load_dataset(
            self.data,
            self.table,
            costs=self.costs,
            validation=self.validation,
            test=self.test,
            split_seed=self.split_seed,
            data_dir=self.data_dir,
            patch=self.patch,
            held_out_share=held_out_share,
            like=(start.schema, start.prices) if start else None,
        )
        return prune(dataset, self.pruning)


def read_config(path: Path) -> Config:
    """A JSON or TOML file, or the config.json in a run folder. Settings may also stand at the top level."""
    path = path / "config.json" if path.is_dir() else path
    return config_from(read_fields(path), path)


def read_fields(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text("utf-8-sig")
        fields = tomllib.loads(text) if path.suffix.lower() == ".toml" else json.loads(text)
    except FileNotFoundError:
        raise InputError(f"There is no file {path}. Give --config a JSON or TOML file, or a run.") from None
    except ValueError as error:
        raise InputError(f"{path} cannot be read as UTF-8 JSON or TOML: {error}.") from None
    if not isinstance(fields, dict):
        raise InputError(f'{path} holds no object. Write it as {{"recipe": "tuned", "settings": {{}}}}.')
    return fields


def config_from(fields: dict[str, Any], path: Path) -> Config:
    fields = old.config(fields)
    loose = {key: fields.pop(key) for key in SETTINGS & set(fields)}
    try:
        config = TypeAdapter(Config).validate_python(fields)
    except ValidationError as error:
        first = error.errors()[0]
        cause = "There is no such key" if first["type"] == "unexpected_keyword_argument" else first["msg"]
        raise InputError(f"{path}: {'.'.join(map(str, first['loc']))}: {cause}.") from None
    return replace(config, settings=config.settings | loose)


def write_config(path: Path, config: Config) -> None:
    with replacing(path) as file:
        file.write(TypeAdapter(Config).dump_json(config, indent=1))
