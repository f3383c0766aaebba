"""What a recipe changes on a stream."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from ol_jax.core.settings import Settings
from ol_jax.data.dataset import Dataset
from ol_jax.errors import InputError
from ol_jax.inference.model import Model, agent_of, ensemble_of
from ol_jax.methods.auto.pooled import Pooled
from ol_jax.methods.opportunistic.ensemble import Ensemble
from ol_jax.methods.opportunistic.settings import OpportunisticSettings
from ol_jax.online.stream.terms import StreamConfig
from ol_jax.training.methods import method_for, with_networks
from ol_jax.training.recipes import Shape
from ol_jax.training.resolve import checked, resolve

NOMINAL_ROWS = 10_000
"""A stream has no length, so its networks are sized as for a table of this many rows."""
BUILT_IN = (
    "p_widths",
    "q_widths",
    "shared",
    "bins",
    "cuts",
    "known_flags",
    "empty_flags",
    "dropout",
    "predict_samples",
    "bounded",
    "bootstrap",
    "balance",
)
"""The settings that a trained model cannot change."""
ROUND = 16
SMALL_ROUNDS = {
    "updates": 4,
    "batch": 64,
    "masked": 32,
    "candidates": 0,
    "mask_density": 1.0,
    "replay_rounds": 64,
    "learning_rate": 1e-3,
    "target_rate": 0.2,
}
"""What `tuned` changes on a stream."""


def new_settings(terms: StreamConfig, classes: int = 2) -> OpportunisticSettings:
    shape = _shape(terms, classes)
    recipe = resolve(terms.recipe, shape, {"planner_updates": 0, "calibrate": False} | terms.settings)
    return resolve(terms.recipe, shape, asdict(recipe) | _changes(recipe, terms))


def adapted(model: Model, rows: Callable[[], Dataset], terms: StreamConfig) -> Model:
    """A trained model, set to go on learning."""
    if isinstance(model.value_model, Pooled) and method_for("auto", "tuned", terms.settings) == "auto":
        given = checked(Settings, terms.settings)
        if given.get("balance", model.settings.balance) != model.settings.balance:
            raise InputError("A trained model cannot change its balance. Leave that setting out.")
        return replace(model, settings=replace(model.settings, **given))
    model = with_networks(model, rows, "This stream")
    if model.settings.balance in ("undersample", "smote"):  # Its class weights carry on the same tilt.
        model = replace(model, settings=replace(model.settings, balance="weights", ratio=None))
    agent, ensemble = agent_of(model), ensemble_of(model)
    stored = asdict(model.settings)
    settings = resolve(
        "tuned", _shape(terms, len(model.schema.classes)), stored | _changes(agent.settings, terms)
    )
    if fixed := [key for key in BUILT_IN if getattr(settings, key) != stored[key]]:
        raise InputError(f"A trained model cannot change its {fixed[0]}. Leave that setting out.")
    ensemble = Ensemble.of(replace(agent, settings=settings), ensemble.members, ensemble.bank)
    return replace(model, settings=settings, value_model=ensemble)


def _shape(terms: StreamConfig, classes: int) -> Shape:
    sizes, actions = (NOMINAL_ROWS // classes,) * classes, len(terms.prices.disjoint.actions)
    return Shape(sizes, len(terms.names), actions, streamed=True, regression=terms.options.is_regression)


def _changes(settings: OpportunisticSettings, terms: StreamConfig) -> dict[str, Any]:
    """`paper` keeps the size of its replay, and its replayed rows a transition."""
    shorter = settings.envs * settings.horizon / (ROUND * terms.max_purchases)
    scaled = {
        "updates": math.ceil(settings.updates / shorter),
        "replay_rounds": math.ceil(settings.replay_rounds * settings.envs / ROUND),
    }
    endless = {"envs": ROUND, "horizon": terms.max_purchases, "schedule": "constant", "warm_up": 0.0}
    alone = {"trials": (), "folds": 1, "checks": 0}
    return endless | alone | (SMALL_ROUNDS if settings.reads_whole_rows else scaled) | terms.settings
