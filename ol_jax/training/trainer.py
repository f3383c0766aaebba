"""The loop around the pure learner: it feeds rows to one compiled call a round."""

import math

import jax
import jax.numpy as jnp

from ol_jax.core import learner as core
from ol_jax.core.dropout import draw_bank
from ol_jax.core.settings import Settings
from ol_jax.data.dataset import Dataset
from ol_jax.data.encoding import fit_encoder, inputs_of_actions
from ol_jax.model.model import Model, new_agent
from ol_jax.training.draws import Draws, class_weights

_init = jax.jit(core.init)
_round = jax.jit(core.train_round, donate_argnames="state")
_draw_bank = jax.jit(draw_bank, static_argnums=(1, 2, 3))


class Trainer:
    """One training run. All that changes as it goes is in `state`, which is what a checkpoint holds."""

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        self.dataset, self.settings = dataset, settings
        schema, prices, rows = dataset.schema, dataset.prices, dataset.train
        encoder = fit_encoder(schema, rows.cells, settings.bins, settings.flags)
        agent = new_agent(schema, prices, settings, encoder)
        budget = prices.units(math.inf if settings.budget is None else settings.budget)
        learner_key, self._bank_key = jax.random.split(jax.random.key(settings.seed))
        inputs_of = inputs_of_actions(encoder, agent.market.prices)
        self._learner = jax.device_put(core.Learner(agent, inputs_of, jnp.int32(budget), learner_key))
        self._class_weights = class_weights(rows.labels, len(schema.classes), settings.balance)
        self._draws = Draws(rows.labels, self._class_weights, settings.seed)
        self.state = _init(self._learner, rows.cells[0], rows.labels[0])

    @property
    def rounds_done(self) -> int:
        return int(self.state.round)

    @property
    def done(self) -> bool:
        return self.rounds_done >= self.settings.rounds

    def step(self) -> core.RoundInfo:
        rows, drawn = self.dataset.train, self._draws(self.rounds_done, self.settings.envs)
        self.state, info = _round(self._learner, self.state, rows.cells[drawn], rows.labels[drawn])
        return info

    def model(self) -> Model:
        settings = self.settings
        return Model(
            schema=self.dataset.schema,
            prices=self.dataset.prices,
            settings=settings,
            encoder=self._learner.agent.encoder,
            networks=jax.tree.map(jnp.copy, self.state.target),  # The next round donates the state's buffers.
            bank=_draw_bank(self._bank_key, settings.p_widths, settings.dropout, settings.predict_samples),
            class_weights=self._class_weights,
        )


def fit(dataset: Dataset, settings: Settings) -> Model:
    """Train in memory, with no run folder."""
    trainer = Trainer(dataset, settings)
    while not trainer.done:
        trainer.step()
    return trainer.model()
