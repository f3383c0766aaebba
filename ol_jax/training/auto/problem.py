"""What every step of a fit needs to know: the rows, the classes' weights, and how much work it may do."""

import math
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from jaxtyping import Bool, Float

from ol_jax.core.calibration import Calibration
from ol_jax.core.encoder import Encoder
from ol_jax.core.prices import actions_with_any, features_of
from ol_jax.core.value_model import ValueModel
from ol_jax.data.dataset import Dataset
from ol_jax.data.encoding import fit_encoder, padded
from ol_jax.data.schema import NO_LABEL, Rows
from ol_jax.evaluation.curves import default_budgets
from ol_jax.inference.model import Model
from ol_jax.methods.auto.settings import MixtureSettings
from ol_jax.preprocessing.imbalance.remedies import class_weights
from ol_jax.training.clock import NO_CLOCK, Clock
from ol_jax.training.logs import UNWATCHED, Watcher

Known = Bool[np.ndarray, "rows features"]

USUAL_CELLS, MAX_SCALE = 500_000, 6
MOST_SPENT = 0.7
SUMMARY_CELLS = 4_000_000
"""Bins and inputs are fitted to this many cells."""


@dataclass(frozen=True, eq=False)
class Problem:
    dataset: Dataset
    settings: MixtureSettings
    clock: Clock = NO_CLOCK
    watcher: Watcher = UNWATCHED

    def rng(self, *purpose: int | str) -> np.random.Generator:
        """Each step has numbers of its own, which do not depend on how long another step ran."""
        return np.random.default_rng([self.settings.seed, *repr(purpose).encode()])

    @cached_property
    def train(self) -> Rows:
        rows = self.dataset.train
        return rows.take(rows.labels != NO_LABEL) if NO_LABEL in rows.labels else rows

    @cached_property
    def summary(self) -> Rows:
        return self.train.sample(max(SUMMARY_CELLS // self.features, 5000))

    @property
    def features(self) -> int:
        return len(self.dataset.schema.features)

    @property
    def classes(self) -> int:
        return len(self.dataset.schema.classes)

    @cached_property
    def class_weights(self) -> Float[np.ndarray, " classes"]:
        dataset = self.dataset
        return np.asarray(
            class_weights(dataset.class_sizes, self.settings.balance, scale=dataset.schema.scale), np.float32
        )

    @cached_property
    def work(self) -> float:
        """Multiplies every allowance of arithmetic. It grows smoothly with the table."""
        cells = self.dataset.class_sizes.sum() * self.features
        return self.settings.effort * float(np.clip(math.sqrt(cells / USUAL_CELLS), 1, MAX_SCALE))

    @cached_property
    def budgets(self) -> list[float]:
        """Those under which the choice of purchases matters most."""
        prices = self.dataset.prices
        budgets, most = default_budgets(prices), self.settings.budget
        if most is not None:
            return [*(budget for budget in budgets if prices.required < budget < most), prices.finite(most)]
        return [
            budget for budget in budgets if prices.required < budget <= MOST_SPENT * prices.total
        ] or budgets[-1:]

    def standardised(self, values: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        """Values of a regression's target."""
        targets = np.asarray(self.train.values, np.float64)
        return ((values - targets.mean()) / targets.std()).astype(np.float32)

    @cached_property
    def values(self) -> Float[np.ndarray, " classes"] | None:
        scale = self.dataset.schema.scale
        return None if scale is None else self.standardised(scale.ranges.means)

    def known(
        self, cells: Float[np.ndarray, "rows features"], wanted: Bool[np.ndarray, "#rows actions"]
    ) -> Known:
        """What a buyer of the `wanted` actions knows: also the free features, and no gap that is not sold."""
        prices = self.dataset.prices.on_host
        if self.settings.gaps == "unavailable":
            wanted = wanted & actions_with_any(prices, ~np.isnan(cells))
        return np.broadcast_to(features_of(prices, wanted | (prices.full == 0)), cells.shape)

    @cached_property
    def encoder(self) -> Encoder:
        rows = self.summary
        ramps = int(np.clip(min(math.sqrt(len(self.train)) / 4, 500 / self.features), 1, 32))
        weights = self.class_weights[rows.labels]
        return padded(fit_encoder(self.dataset.schema, rows, weights, ramps, 2, True, True))

    def model(self, value_model: ValueModel) -> Model:
        """The pools hold the temperatures, so calibration only takes the class weights out."""
        calibration, dataset = Calibration(self.class_weights, np.ones(1, np.float32)), self.dataset
        return Model(
            dataset.schema,
            dataset.prices,
            self.settings,
            self.encoder,
            jax.device_put(value_model),
            calibration,
        )
