"""Models with random weights. They take no training, and their choices vary more than a trained one's."""

from dataclasses import replace

import jax
import numpy as np

from ol_jax.core.calibration import Calibration
from ol_jax.data.encoding import fit_encoder
from ol_jax.data.schema import UNSEEN, Feature
from ol_jax.inference.model import Model
from ol_jax.inference.policy import Dense, Planner, PlannerNetwork
from ol_jax.methods.opportunistic.agent import blank_networks
from ol_jax.methods.opportunistic.building import new_agent
from ol_jax.methods.opportunistic.certainty import kept_units
from ol_jax.methods.opportunistic.ensemble import Ensemble, stack
from ol_jax.training.finishing import KNOTS
from tests import probes


def ward():
    """`probes.clinic`, in which x6 is a colour and -9 marks a gap in x7."""
    clinic = probes.clinic(600)
    for rows in (clinic.train, clinic.validation, clinic.test):
        rows.cells[:, 6] = np.clip(np.round(rows.cells[:, 6]), UNSEEN, 2)
    features = list(clinic.schema.features)
    features[6] = Feature("x6", ("red", "green", "blue"))
    options = replace(clinic.schema.options, missing=("x7=-9",))
    return replace(clinic, schema=replace(clinic.schema, features=tuple(features), options=options))


def random_model(data, settings, members=1, plans=False):
    rng, schema, prices = np.random.default_rng(0), data.schema, data.prices
    encoder = fit_encoder(schema, data.train, np.ones(len(data.train)), settings.bins, 0, True, True)
    agent = new_agent(schema, prices, settings, encoder)

    def weights(path, leaf):
        return rng.normal(0, 0.03 if "bias" in str(path) else 0.3, leaf.shape).astype("f")

    def drawn(build):
        return jax.tree.map_with_path(weights, jax.eval_shape(build))

    def masks(width):
        units = np.tile(np.arange(width, dtype=np.int32), (settings.predict_samples, 1))
        return rng.permuted(units, axis=1)[:, : kept_units(width, settings.dropout)]

    networks = drawn(lambda: stack([blank_networks(agent)] * members))
    calibration = Calibration(*(rng.uniform(0.7, 2, n).astype("f") for n in (len(schema.classes), KNOTS)))
    ensemble = Ensemble.of(agent, networks, tuple(map(masks, settings.p_widths)))
    model = Model(schema, prices, settings, encoder, ensemble, calibration)
    if not plans:
        return model
    levels = np.int32([0, *np.geomspace(10, 2000, 19)])
    sizes = (48, len(prices.actions) * 20), (encoder.inputs, 96), (48, 20), (96, 48)
    network = drawn(lambda: PlannerNetwork(*(Dense(np.zeros(shape[1]), np.zeros(shape)) for shape in sizes)))
    return replace(model, planner=Planner(network, levels, np.float32(0.5), encoder))
