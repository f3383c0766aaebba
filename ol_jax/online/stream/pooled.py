"""The methods `auto` and `mixture` on a stream. They are given only the cells that were bought."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from ol_jax.inference.model import Model
from ol_jax.inference.user_code import UserCode
from ol_jax.methods.auto.online import Labelled, adapt, start_adapting
from ol_jax.methods.auto.pooled import Pooled
from ol_jax.online.stream.learner import Actor, OnlineLearner
from ol_jax.online.stream.memory import HeldSample
from ol_jax.online.stream.settings import ROUND

EPSILON = 0.03


class PooledLearner(OnlineLearner):
    def __init__(self, model: Model, confidence: float | None, code: UserCode) -> None:
        super().__init__(model, confidence, code, ROUND, EPSILON)
        self.states = start_adapting(cast(Pooled, model.value_model), len(model.schema.features))

    @property
    def model(self) -> Model:
        return replace(self._start, value_model=self._params.value_model)

    def actor(self, epsilon: float) -> Actor:
        return Actor(self._params.env, self._key, np.float32(epsilon), self._params)

    def learn(self, samples: Sequence[HeldSample]) -> None:
        cells, purchases, labels = self._arrays(samples, len(self._start.prices.actions))
        new, params = Labelled(cells, self._start.known(purchases), labels), self._params
        learned, self.states = adapt(self._key, params.env.prices, params.value_model, self.states, new)
        self._params = replace(params, value_model=learned)
