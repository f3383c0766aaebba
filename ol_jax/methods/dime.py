"""DIME: discriminative mutual information estimation (Gadgil et al., ICLR 2024).

A value network learns how far each purchase will lower the predictor's cross-entropy, which for the best
predictor is the information that it gives about the label.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ol_jax.core.env import State
from ol_jax.core.noise import Noise
from ol_jax.core.settings import Share, Size
from ol_jax.core.task import Probs
from ol_jax.core.value_model import Gains, GainUnit, entropy
from ol_jax.methods.epochs import EpochMethod, EpochSettings, Objective, horizon_of, new_chooser, new_mlp
from ol_jax.methods.masked import Mask, MaskedNetwork, Mlp, PricedRows, cross_entropy, logits_in, play
from ol_jax.methods.protocol import Problem

EPSILON_DECAY = 0.2


@dataclass(frozen=True, kw_only=True)
class DimeSettings(EpochSettings):
    horizon: Size | None = None
    stages: Size = 5
    epsilon: Share = 0.05


class Dime(NamedTuple):
    predictor: Mlp | MaskedNetwork
    values: Mlp | MaskedNetwork
    """The logit of the share of the present entropy that each action removes."""

    @property
    def buys_parts(self) -> bool:
        return True

    @property
    def gain_unit(self) -> GainUnit:
        return "nats"

    def probs(self, state: State) -> Probs:
        return jax.nn.softmax(logits_in(self.predictor, state))

    def gains(self, state: State) -> Gains:
        return entropy(self.probs(state)) * jax.nn.sigmoid(logits_in(self.values, state))


class DimeTerms(NamedTuple):
    epsilons: Float[Any, " steps"]
    costs: Float[Any, " actions"]
    """In mean prices."""


class DimeMethod(EpochMethod):
    """From a pretrained predictor, in stages of falling ε."""

    name = "dime"
    settings = DimeSettings
    model_type = Dime

    def untrained_model(self, problem: Problem) -> Dime:
        return Dime(new_mlp(problem, problem.classes), new_chooser(problem))

    def objectives(self, problem: Problem) -> list[Objective]:
        full = problem.dataset.prices.disjoint.on_host.full
        costs = np.where(full > 0, full / max(full.mean(), 1e-6), 1).astype(np.float32)
        epsilons = problem.settings.epsilon * EPSILON_DECAY ** np.arange(problem.settings.stages)
        terms = (DimeTerms(np.full(horizon_of(problem), each, np.float32), costs) for each in epsilons)
        return [Objective(loss, each, greedy_loss) for each in terms]


def loss(model: Dime, batch: PricedRows, noise: Noise, terms: DimeTerms) -> Float[Array, " rows"]:
    """The predictor's cross-entropy in each state, and the squared error of each chosen value.

    Entropy scales all values of a state alike, so playing needs no predictor, and all steps learn at once.
    """
    masks = _play(jax.lax.stop_gradient(model.values), batch, noise.fold(0), terms)
    outputs, chosen = model.predictor(batch.cells, masks, noise.fold(1)), masks[1:] - masks[:-1]
    losses = cross_entropy(outputs, batch.labels)
    log_probs, falls = jax.lax.stop_gradient((jax.nn.log_softmax(outputs[:-1]), losses[:-1] - losses[1:]))
    shares = jax.nn.sigmoid(jnp.sum(chosen * model.values(batch.cells, masks[:-1], noise.fold(2)), -1))
    errors = shares * -jnp.sum(jnp.exp(log_probs) * log_probs, -1) - falls
    return losses.mean(0) + jnp.mean(chosen.sum(-1) * errors**2, 0)


def greedy_loss(model: Dime, batch: PricedRows, noise: Noise, terms: DimeTerms) -> Float[Array, " rows"]:
    masks = _play(model.values, batch, None, terms)
    return cross_entropy(model.predictor(batch.cells, masks), batch.labels).mean(0)


def _play(values: MaskedNetwork, batch: PricedRows, noise: Noise | None, terms: DimeTerms) -> Mask:
    """ε-greedily, by value per cost."""

    def scores(mask: Mask, step: Array) -> Mask:
        own = noise and noise.fold(step)
        per_cost = jax.nn.sigmoid(values(batch.cells, mask, own)) / terms.costs[None]
        if own is None:
            return per_cost
        explores = own.fold(2).uniform((len(mask), 1)) < terms.epsilons[step]
        return jnp.where(explores, own.fold(3).uniform(per_cost.shape), per_cost)

    return play(scores, batch, len(terms.epsilons))
