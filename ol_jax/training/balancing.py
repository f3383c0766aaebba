"""Chooses how far to undersample, by short runs that are judged on the validation rows."""

import math
from collections.abc import Hashable
from dataclasses import replace

import jax
import numpy as np

from ol_jax.core.encoder import Encoder
from ol_jax.data.dataset import Dataset
from ol_jax.evaluation.curves import default_budgets
from ol_jax.inference.user_code import NO_CODE, UserCode
from ol_jax.methods.opportunistic.settings import OpportunisticSettings
from ol_jax.preprocessing.imbalance.remedies import class_weights, ratios
from ol_jax.training.driver import take_rounds
from ol_jax.training.trainer import Trainer

PILOT_SHARE = 0.5
MAX_JUDGING_ROWS = 5000


def ratios_to_try(dataset: Dataset, settings: OpportunisticSettings) -> list[float]:
    is_open = settings.balance == "undersample" and settings.ratio is None
    return ratios(dataset.class_sizes, dataset.schema.scale) if is_open else []


def with_ratio(
    dataset: Dataset, settings: OpportunisticSettings, code: UserCode = NO_CODE
) -> OpportunisticSettings:
    """The ratio that leaves the least balanced error over the default budgets, unless one is set."""
    if not (tried := ratios_to_try(dataset, settings)):
        return settings
    sizes, scale = dataset.class_sizes, dataset.schema.scale
    rows, budgets = dataset.validation.sample(MAX_JUDGING_ROWS), default_budgets(dataset.prices)
    weights = class_weights(sizes, "weights", scale=scale)[rows.labels]
    pilot = replace(
        settings, trials=settings.trials[:1], folds=1, rounds=math.ceil(PILOT_SHARE * settings.rounds)
    )
    encoders: dict[Hashable, Encoder] = {}

    def error(ratio: float) -> float:
        trainer = Trainer(dataset, replace(pilot, ratio=ratio), code, jax.local_devices()[:1], encoders)
        take_rounds(trainer)
        model = trainer.ensemble()
        traces = model.run_budgets(rows.cells, budgets)
        return float(np.mean([model.errors(trace, rows) * weights for trace in traces]))

    return replace(settings, ratio=min(tried, key=error) if len(tried) > 1 else tried[0])
