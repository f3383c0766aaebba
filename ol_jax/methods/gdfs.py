"""GDFS: greedy dynamic feature selection (Covert et al., ICML 2023).

A selector learns which one purchase would most lower the predictor's cross-entropy. Its choice is relaxed to
a Concrete sample, so that the one loss trains both networks.
"""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from annotated_types import Gt
from jaxtyping import Array, Float

from ol_jax.core.env import State
from ol_jax.core.noise import Noise
from ol_jax.core.settings import Size
from ol_jax.core.task import Probs
from ol_jax.core.value_model import Gains, entropy
from ol_jax.methods.epochs import EpochMethod, EpochSettings, Objective, horizon_of, new_chooser, new_mlp
from ol_jax.methods.masked import Mask, MaskedNetwork, Mlp, PricedRows, cross_entropy, logits_in, play
from ol_jax.methods.protocol import Problem

NEVER = -1e6
"""The logit of an action that is not on sale."""


@dataclass(frozen=True, kw_only=True)
class GdfsSettings(EpochSettings):
    horizon: Size | None = None
    stages: Size = 5
    last_temperature: Annotated[float, Gt(0)] = 0.1


class Gdfs(NamedTuple):
    predictor: Mlp | MaskedNetwork
    selector: Mlp | MaskedNetwork

    @property
    def buys_parts(self) -> bool:
        return True

    def probs(self, state: State) -> Probs:
        return jax.nn.softmax(logits_in(self.predictor, state))

    def gains(self, state: State) -> Gains:
        """The selector only ranks. Its first choice is given the entropy, so a threshold stops when sure."""
        logits = jnp.where(state.on_sale, logits_in(self.selector, state), NEVER)
        return entropy(self.probs(state)) * jnp.exp(logits - logits.max())


class GdfsMethod(EpochMethod):
    """From a pretrained predictor, in stages of falling temperature."""

    name = "gdfs"
    settings = GdfsSettings
    model_type = Gdfs

    def untrained_model(self, problem: Problem) -> Gdfs:
        return Gdfs(new_mlp(problem, problem.classes), new_chooser(problem))

    def objectives(self, problem: Problem) -> list[Objective]:
        temperatures = np.geomspace(1, problem.settings.last_temperature, problem.settings.stages)
        return [
            Objective(soft_loss, np.full(horizon_of(problem), each, np.float32), hard_loss)
            for each in temperatures
        ]


def soft_loss(
    model: Gdfs, batch: PricedRows, noise: Noise, temperatures: Float[Array, " steps"]
) -> Float[Array, " rows"]:
    """No gradient passes from step to step, so the episodes are played first, and all steps learn at once."""
    masks = _play(jax.lax.stop_gradient(model.selector), batch, noise.fold(0), len(temperatures))[:-1]
    logits = model.selector(batch.cells, masks, noise.fold(1))
    gumbel = -jnp.log(-jnp.log(noise.fold(2).uniform(logits.shape)))
    logits = jnp.where((batch.start | batch.on_sale)[None], logits, NEVER)
    sample = jax.nn.softmax((logits + gumbel) / temperatures[:, None, None])
    outputs = model.predictor(batch.cells, jnp.maximum(masks, sample), noise.fold(3))
    return cross_entropy(outputs, batch.labels).mean(0)


def hard_loss(
    model: Gdfs, batch: PricedRows, noise: Noise, temperatures: Float[Array, " steps"]
) -> Float[Array, " rows"]:
    masks = _play(model.selector, batch, None, len(temperatures))[1:]
    return cross_entropy(model.predictor(batch.cells, masks), batch.labels).mean(0)


def _play(selector: MaskedNetwork, batch: PricedRows, noise: Noise | None, steps: int) -> Mask:
    return play(lambda mask, step: selector(batch.cells, mask, noise and noise.fold(step)), batch, steps)
