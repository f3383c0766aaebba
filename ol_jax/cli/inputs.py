"""The model and rows that `evaluate` and `predict` work on."""

from pathlib import Path

from ol_jax.data import roles
from ol_jax.data.price_files import read_prices
from ol_jax.model.folder import RunFolder
from ol_jax.model.model import Model


def priced_model(run: RunFolder, costs: Path | None) -> Model:
    model = run.model()
    if costs is None:
        return model
    return model.with_prices(read_prices(costs, model.schema.names, roles.set_aside(model.schema.options)))
