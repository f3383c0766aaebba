"""A picture of what was bought of some images, and in which order."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ol_jax.core.rollout import NO_ACTION
from ol_jax.data.images import places
from ol_jax.data.schema import Schema
from ol_jax.errors import InputError
from ol_jax.files import replacing
from ol_jax.inference.model import Cells, Model
from ol_jax.inference.trace import Trace

SHOWN = 10
UNBOUGHT = (0.55, 0.7, 0.9)


def is_image(schema: Schema) -> bool:
    return places(schema.names) is not None and not schema.is_category.any()


def plot_bought(model: Model, cells: Cells, trace: Trace, path: Path) -> None:
    """For the first few rows: the image, what the model saw of it, and the order in which it bought that."""
    if (where := places(model.schema.names)) is None or not is_image(model.schema):
        raise InputError("This model was not trained on images, so there is no picture of what it buys.")
    count = min(len(cells), SHOWN)
    cells, purchases = cells[:count], trace.purchases[:count]
    low, high = np.nanmin(cells, initial=0), np.nanmax(cells, initial=0)
    places_in_order = np.full((count, len(model.prices.actions)), np.nan)
    rows, steps = np.nonzero(purchases != NO_ACTION)
    places_in_order[rows, purchases[rows, steps]] = steps + 1
    order = ScalarMappable(Normalize(1, max(steps.max(initial=0) + 1, 2)), "plasma")

    def image(values: Float[np.ndarray, " features"]) -> Float[np.ndarray, "height width channels"]:
        grid = np.full(where.max(0) + 1, np.nan)
        grid[tuple(where.T)] = values
        return np.atleast_3d(grid)

    def colours(values: Float[np.ndarray, " features"]) -> Float[np.ndarray, "height width 3"]:
        grid = image((values - low) / (high - low or 1))
        grid = grid if grid.shape[2] == 3 else grid.mean(2, keepdims=True)
        return np.where(np.isnan(grid).any(2, keepdims=True), UNBOUGHT, grid)

    figure = Figure(figsize=(1.3 * count + 1.6, 4.6), layout="constrained")
    panels, known = figure.subplots(3, count, squeeze=False), model.known(purchases)
    for row, (whole, seen, steps_taken) in enumerate(panels.T):
        whole.imshow(colours(cells[row]))
        seen.imshow(colours(np.where(known[row], cells[row], np.nan)))
        taken = image(places_in_order[row, model.prices.on_host.action_of])[..., 0]
        steps_taken.imshow(taken, cmap=order.cmap, norm=order.norm)
        whole.set_title(
            f"{_answers(model, trace)[row]}\ncost {trace.cost[row]:g}", fontsize=9, parse_math=False
        )
    for axes in panels.flat:
        axes.set(xticks=[], yticks=[])
    for axes, label in zip(panels[:, 0], ("Image", "Bought", "Order"), strict=True):
        axes.set_ylabel(label)
    figure.colorbar(order, ax=panels[2], label="Purchase", ticks=MaxNLocator(4, integer=True), pad=0.01)
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:] or "png", dpi=110)


def _answers(model: Model, trace: Trace) -> Sequence[str]:
    if model.schema.scale:
        return [f"says {value:.3g}" for value in model.forecast_of(trace).value[:SHOWN]]
    return [f"says {model.schema.classes[label]}" for label in trace.prediction[:SHOWN]]
