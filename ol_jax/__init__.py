"""Learn which feature to buy next, and when to stop."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ol_jax import _compat
from ol_jax.cache import use_compilation_cache
from ol_jax.errors import InputError, InputWarning

if TYPE_CHECKING:
    from ol_jax.core.value_model import ValueModel
    from ol_jax.data.prices import Price
    from ol_jax.estimators.classifier import OpportunisticClassifier
    from ol_jax.estimators.detector import AnomalyDetector
    from ol_jax.estimators.loading import load
    from ol_jax.estimators.regressor import OpportunisticRegressor
    from ol_jax.estimators.selector import FeatureSelector
    from ol_jax.estimators.stream import Stream
    from ol_jax.online.case import Case
    from ol_jax.online.fetching import UNAVAILABLE, FetchError
    from ol_jax.training.published.custom import Custom

_compat.install()

__all__ = [
    "UNAVAILABLE",
    "AnomalyDetector",
    "Case",
    "Custom",
    "FeatureSelector",
    "FetchError",
    "InputError",
    "InputWarning",
    "OpportunisticClassifier",
    "OpportunisticRegressor",
    "Price",
    "Stream",
    "ValueModel",
    "load",
    "use_compilation_cache",
]

# Importing JAX takes seconds, which `ol-jax --help` should not wait for.
_LAZY = {
    "AnomalyDetector": "ol_jax.estimators.detector",
    "Case": "ol_jax.online.case",
    "Custom": "ol_jax.training.published.custom",
    "FeatureSelector": "ol_jax.estimators.selector",
    "FetchError": "ol_jax.online.fetching",
    "OpportunisticClassifier": "ol_jax.estimators.classifier",
    "OpportunisticRegressor": "ol_jax.estimators.regressor",
    "Price": "ol_jax.data.prices",
    "Stream": "ol_jax.estimators.stream",
    "UNAVAILABLE": "ol_jax.online.fetching",
    "ValueModel": "ol_jax.core.value_model",
    "load": "ol_jax.estimators.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'ol_jax' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
