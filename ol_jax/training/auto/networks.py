"""Trains the network in rounds, for as long as that helps on validation rows."""

import math

import jax
import numpy as np
from jaxtyping import Float

from ol_jax.core.task import Regression
from ol_jax.inference.model import map_rows
from ol_jax.methods.auto.network import (
    MaskedBatch,
    Network,
    Rates,
    learn,
    log_probs_of_rows,
    new_layers,
    start_learning,
)
from ol_jax.training.auto.problem import Problem
from ol_jax.training.auto.states import Episodes, States, draw_states

BATCH, MAX_UPDATES = 256, 200
"""A round is about one pass over the rows in each of two states, and at most this many updates."""
WORK = 8e11
DECAY, LASSO = 2000, 600
"""Each is divided by the number of rows."""
PATIENCE = 0.35
"""Training ends once this share of its rounds, and at least four, have brought nothing."""
LEAST_GAIN, MAX_STOPPING_STATES = 1e-4, 6144


class NetworkTrainer:
    def __init__(self, problem: Problem, width: int | None) -> None:
        self._problem, rows, inputs = problem, problem.dataset.class_sizes.sum(), problem.encoder.inputs
        width = width or 64 * int(
            np.clip(
                round(math.sqrt(rows * problem.classes) / 120), 2, 4 * max(problem.settings.effort, 1) ** 0.25
            )
        )
        layers = new_layers(problem.rng("network"), inputs, width, problem.classes)
        readout = None if problem.values is None else Regression(problem.classes).readout
        self.best = jax.device_put(Network(problem.encoder, layers, readout))
        self._learning = jax.device_put(start_learning(layers))
        self._updates = int(np.clip(2 * rows / BATCH, 10, MAX_UPDATES))
        self._rates = Rates(
            1e-3 * min(1 + rows * problem.classes / 50_000, 2.5),
            min(DECAY / rows, 2.0),
            min(LASSO / rows, 0.15),
        )
        self._rounds = 0
        operations = 6 * BATCH * self._updates * (width * (inputs + width) + 20_000)
        self.affordable_rounds = math.ceil(WORK * problem.work / operations)

    def train(self, episodes: Episodes, validation: States, most: int, time_share: float) -> int:
        """Take at most `most` rounds, and say how many. `best` is then the best network on `validation`."""
        problem, before, validation = self._problem, self._rounds, validation.sample(MAX_STOPPING_STATES)
        least, best_round = self._loss(self.best, validation), before
        batches = self._batches(episodes)
        while self._rounds < before + most and (problem.clock.before(time_share) or not self._rounds):
            self._learning = learn(self.best, self._learning, batches, problem.values, self._rates)
            self._rounds += 1
            batches = self._batches(episodes)  # While the device is busy.
            network = self.best._replace(layers=self._learning.averaged)
            if (loss := self._loss(network, validation)) < least - LEAST_GAIN:
                self.best, least, best_round = network, loss, self._rounds
            problem.watcher.round(self._rounds, {"held_out_loss": loss, "best_held_out_loss": least})
            if self._rounds - best_round >= max(PATIENCE * self._rounds, 4):
                break
        return self._rounds - before

    def _batches(self, episodes: Episodes) -> MaskedBatch:
        rows, known = draw_states(self._problem, episodes, self._updates * BATCH, "network", self._rounds)
        cells, known = (each.reshape(self._updates, BATCH, -1).swapaxes(1, 2) for each in (rows.cells, known))
        return MaskedBatch(cells, known, rows.labels.reshape(-1, BATCH))

    def _loss(self, network: Network, states: States) -> float:
        return float(
            np.average(
                network_losses(self._problem, network, states),
                weights=self._problem.class_weights[states.rows.labels],
            )
        )


def network_log_probs(network: Network, states: States) -> Float[np.ndarray, "rows classes"]:
    return map_rows(
        lambda *tile: log_probs_of_rows(network, *tile), states.rows.cells, states.known, size=1024
    )


def network_losses(problem: Problem, network: Network, states: States) -> Float[np.ndarray, " rows"]:
    """The log loss or, of a number, the squared error."""
    log_probs, labels = network_log_probs(network, states), states.rows.labels
    if problem.values is None:
        return -log_probs[np.arange(len(labels)), labels]
    return (np.exp(log_probs) @ problem.values - problem.values[labels]) ** 2
