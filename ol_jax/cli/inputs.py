"""The model, and the wishes for it, that `evaluate` and `predict` are given."""

from pathlib import Path

from ol_jax.data import roles
from ol_jax.errors import InputError
from ol_jax.inference.model import Model
from ol_jax.inference.user_code import with_rule
from ol_jax.io.costs import find_class, read_error_costs, read_prices
from ol_jax.storage.folder import RunFolder


def priced_model(
    run: RunFolder, costs: Path | None, error_costs: Path | None, stop: str | None = None
) -> Model:
    model = with_rule(run.model(), stop)
    if error_costs:
        model.schema.require_classes("--error-costs")
    if costs:
        model = model.with_prices(
            read_prices(costs, model.schema.names, roles.set_aside(model.schema.options))
        )
    return (
        model.with_error_costs(read_error_costs(error_costs, model.schema.classes)) if error_costs else model
    )


def recall_floors(model: Model, assignments: list[str] | None) -> dict[int, float]:
    floors = {}
    for assignment in assignments or ():
        model.schema.require_classes("--min-recall")
        name, _, number = assignment.rpartition("=")
        try:
            floor = float(number) if name else None
        except ValueError:
            floor = None
        if floor is None:
            raise InputError(
                f"--min-recall {assignment} is not CLASS=R. Write, say, {model.schema.classes[-1]}=0.9."
            )
        floors[find_class(name.strip(), model.schema.classes, "--min-recall")] = floor
    return floors
