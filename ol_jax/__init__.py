"""Learn which feature to buy next, and when to stop."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ol_jax.cache import use_compilation_cache
from ol_jax.errors import InputError, InputWarning
from ol_jax.limits import Limits

if TYPE_CHECKING:
    from ol_jax.core.settings import Settings
    from ol_jax.core.stage import HostStage, Stage
    from ol_jax.core.value_model import ValueModel
    from ol_jax.data.prices import Price
    from ol_jax.estimators.classifier import OpportunisticClassifier
    from ol_jax.estimators.detector import AnomalyDetector
    from ol_jax.estimators.loading import load
    from ol_jax.estimators.regressor import OpportunisticRegressor
    from ol_jax.estimators.selector import FeatureSelector
    from ol_jax.estimators.stream import Stream
    from ol_jax.methods.custom import Custom
    from ol_jax.methods.protocol import Method
    from ol_jax.online.case import Case
    from ol_jax.online.fetching import UNAVAILABLE, FetchError
    from ol_jax.storage.migrations.pickles import load_pickle

__all__ = [
    "UNAVAILABLE",
    "AnomalyDetector",
    "Case",
    "Custom",
    "FeatureSelector",
    "FetchError",
    "HostStage",
    "InputError",
    "InputWarning",
    "Limits",
    "Method",
    "OpportunisticClassifier",
    "OpportunisticRegressor",
    "Price",
    "Settings",
    "Stage",
    "Stream",
    "ValueModel",
    "load",
    "load_pickle",
    "use_compilation_cache",
]

# Importing JAX takes seconds, which `ol-jax --help` should not wait for.
_LAZY = {
    "AnomalyDetector": "ol_jax.estimators.detector",
    "Case": "ol_jax.online.case",
    "Custom": "ol_jax.methods.custom",
    "FeatureSelector": "ol_jax.estimators.selector",
    "FetchError": "ol_jax.online.fetching",
    "HostStage": "ol_jax.core.stage",
    "Method": "ol_jax.methods.protocol",
    "OpportunisticClassifier": "ol_jax.estimators.classifier",
    "OpportunisticRegressor": "ol_jax.estimators.regressor",
    "Price": "ol_jax.data.prices",
    "Settings": "ol_jax.core.settings",
    "Stage": "ol_jax.core.stage",
    "Stream": "ol_jax.estimators.stream",
    "UNAVAILABLE": "ol_jax.online.fetching",
    "ValueModel": "ol_jax.core.value_model",
    "load": "ol_jax.estimators.loading",
    "load_pickle": "ol_jax.storage.migrations.pickles",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'ol_jax' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
