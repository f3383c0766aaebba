"""From a data set to each published method's value model."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ol_jax.core.backend import Program
from ol_jax.core.value_model import ValueModel
from ol_jax.data.dataset import Dataset
from ol_jax.data.encoding import inputs_of_actions
from ol_jax.inference.model import Model
from ol_jax.methods import aaco, dime, gdfs, sefa
from ol_jax.methods.aaco import Aaco, AacoSettings
from ol_jax.methods.auto.network import Layers, new_layers
from ol_jax.methods.dime import Dime, DimeSettings
from ol_jax.methods.epochs import EpochSettings, Objective, descend, weights_of
from ol_jax.methods.gdfs import Gdfs, GdfsSettings
from ol_jax.methods.masked import MaskedNetwork, Predictor, masked_loss
from ol_jax.methods.sefa import Quantiles, Sefa, SefaSettings
from ol_jax.training.clock import NO_CLOCK, Clock
from ol_jax.training.logs import UNWATCHED, Watcher
from ol_jax.training.published.table import EpochTable

QUANTILE_ROWS = 20_000
FIRST_ROWS = 1000
"""AACO chooses its first purchase on this many training rows."""


def fit_published(
    dataset: Dataset, settings: EpochSettings, clock: Clock = NO_CLOCK, watcher: Watcher = UNWATCHED
) -> Model:
    table = EpochTable(dataset.disjoint, settings, 1 + getattr(settings, "stages", 0), clock, watcher)
    value_model: ValueModel
    if isinstance(settings, SefaSettings):
        value_model = _sefa(table, settings)
    elif isinstance(settings, AacoSettings):
        value_model = _aaco(table, settings, pretrained(table))
    else:
        value_model = fit_pair(table, pretrained(table))
    return replace(table.model(value_model), prices=dataset.prices)


def pretrained(
    table: EpochTable, predictor: MaskedNetwork | None = None, least_density: float = 0.0
) -> MaskedNetwork:
    """On random masks. One with no weights to learn stays as it is."""
    predictor = predictor or table.mlp(len(table.dataset.schema.classes))
    if not weights_of(predictor):
        table.done.append(0)
        return predictor
    return descend(predictor, Objective(masked_loss, np.float32(least_density)), table, table.settings)


def fit_pair(table: EpochTable, predictor: MaskedNetwork, chooser: MaskedNetwork | None = None) -> ValueModel:
    """A network that chooses, trained along with a pretrained one that predicts: by GDFS or by DIME."""
    settings, chooser = table.settings, chooser or table.mlp(len(table.dataset.prices.actions))
    if isinstance(settings, GdfsSettings):
        return gdfs.fit(Gdfs(predictor, chooser), table, settings, table.horizon(settings.horizon))
    assert isinstance(settings, DimeSettings)
    return dime.fit(Dime(predictor, chooser), table, settings, table.horizon(settings.horizon), table.costs)


def masked_predictor(dataset: Dataset, settings: EpochSettings, least_density: float = 0.0) -> Model:
    """One that has no policy of its own."""
    table = EpochTable(dataset.disjoint, settings)
    return replace(
        table.model(Predictor(pretrained(table, least_density=least_density))), prices=dataset.prices
    )


def _sefa(table: EpochTable, settings: SefaSettings) -> Sefa:
    schema, prices, rng = table.dataset.schema, table.dataset.prices.on_host, table.rng
    schema.require_classes("The method sefa", "Choose another method.")
    rows = table.rows.sample(QUANTILE_ROWS)
    knots = [
        np.quantile(own[~np.isnan(own)], sefa.LEVELS) if np.isfinite(own).any() else 0 * sefa.LEVELS
        for own in rows.cells.T
    ]
    quantiles = Quantiles(np.array(knots, np.float32), schema.is_category)
    encoder = table.encoder_of(replace(rows, cells=np.asarray(_scores(quantiles, rows.cells))))
    blocks, latent = inputs_of_actions(encoder, prices), prices.actions * settings.latent

    def new_encoder() -> Layers:
        layers = new_layers(rng, blocks.shape[1] + 1, settings.encoder_width, 2 * settings.latent)
        # With zeros here as well as in the classifier's last layer, neither would get a gradient for long.
        weights = rng.standard_normal(layers.last.weights.shape, np.float32) / settings.encoder_width**0.5
        return layers._replace(last=layers.last._replace(weights=weights))

    encoders = jax.tree.map(lambda *each: np.stack(each), *(new_encoder() for _ in range(prices.actions)))
    classifier = new_layers(rng, latent, settings.width, len(schema.classes))
    draws = rng.standard_normal((settings.predict_samples, latent), np.float32)
    model = jax.device_put(Sefa(quantiles, encoder, prices.action_of, blocks, encoders, classifier, draws))
    normals = rng.standard_normal((settings.samples, latent + sefa.SPARE_NORMALS), np.float32)
    terms = jax.device_put(sefa.SefaTerms(np.float32(settings.beta), normals))
    return descend(model, Objective(sefa.loss, terms), table, settings)


def _aaco(table: EpochTable, settings: AacoSettings, predictor: MaskedNetwork) -> Aaco:
    prices, rng = table.dataset.prices.on_host, table.rng
    count = min(len(table.rows), settings.max_rows)
    shuffled = rng.permutation(len(table.rows))  # Of rows that are equally near, the first is taken.
    rows, neighbours = table.rows.take(shuffled[:count]), min(settings.neighbours, count)
    sets = aaco.candidate_sets(rng, prices.actions, settings.sets)
    model = Aaco(
        predictor,  # type: ignore[arg-type]
        rows.cells,
        rows.labels,
        sets,
        np.arange(neighbours, dtype=np.int32),
        table.class_weights,
        np.zeros(prices.actions, np.float32),
        np.float32(settings.alpha),
        np.float32(max(prices.full.mean(), 1e-6)),
    )
    losses = np.asarray(_losses_alone(model, np.arange(min(count, FIRST_ROWS))))
    return model._replace(first_gains=np.maximum(losses[0] - losses[1:], aaco.LEAST_GAIN))


_scores = Program(lambda quantiles, cells: jax.lax.map(quantiles.scores, cells, batch_size=256))


@Program
def _losses_alone(model: Aaco, rows: Int[Array, " rows"]) -> Float[Array, " sets"]:
    """With nothing, and with each action alone."""
    actions = model.sets.shape[1]
    return model.losses(rows, jnp.zeros(actions), model.sets[: actions + 1])
