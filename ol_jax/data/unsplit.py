"""Loading a table whole, with or without a target."""

import re
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from ol_jax.data import roles
from ol_jax.data.chunks import Chunks, chunks_of, joined
from ol_jax.data.features import find_features, read_rows
from ol_jax.data.labels import find_classes
from ol_jax.data.named import open_source
from ol_jax.data.samples import Sample
from ol_jax.data.schema import Rows, Schema, TableOptions
from ol_jax.data.table import Table
from ol_jax.errors import InputWarning


def load_unsplit(source: str, flags: TableOptions, data_dir: Path | None = None) -> tuple[Schema, Rows]:
    """Of a large table, a sample. A named set's own target is read only if a flag asks for it."""
    origin = open_source(source, flags, data_dir)
    table, options = _in_memory(origin.table), origin.options
    if not (flags.target or flags.positive):
        label = options.target or _label_apart(table)
        options = replace(options, target=None, positive=(), drop=(*options.drop, *filter(None, [label])))
    options = roles.resolve(replace(options, task=None), table, needs_target=bool(options.positive))
    features = find_features(table, roles.feature_names(options, table), options, origin.categories)
    classes = (
        find_classes(roles.column(table, options.target, options), options.positive) if options.target else ()
    )
    schema = Schema(features, classes, options)
    return schema, read_rows(table, schema, labelled=bool(classes))


def _in_memory(table: Table | Chunks) -> Table:
    if not isinstance(table, Chunks):
        return table
    sample = Sample(len(next(chunks_of(table)).columns), joined)
    for chunk in table:
        sample.add(chunk, np.arange(len(chunk)))
    return sample.taken()


def _label_apart(table: Table) -> str | None:
    """Formats that keep a label apart call it y, beside x0, x1... It must not pass for a feature."""
    if [name for name in table.columns if not re.fullmatch(r"x[0-9]+", name)] != [
        "y"
    ] or "x0" not in table.columns:
        return None
    message = f"{table.source}: 'y' is left out, as a label. To measure against it, add --target y."
    warnings.warn(message, InputWarning, stacklevel=3)
    return "y"
