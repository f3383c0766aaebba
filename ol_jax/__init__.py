"""Learn which feature to buy next, and when to stop."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ol_jax.cache import use_compilation_cache
from ol_jax.errors import InputError, InputWarning

if TYPE_CHECKING:
    from ol_jax.data.prices import Price
    from ol_jax.estimator.classifier import OpportunisticClassifier
    from ol_jax.estimator.detector import AnomalyDetector
    from ol_jax.estimator.loading import load
    from ol_jax.estimator.regressor import OpportunisticRegressor
    from ol_jax.estimator.selector import FeatureSelector
    from ol_jax.estimator.stream import Stream
    from ol_jax.live.acquire import FetchError
    from ol_jax.live.case import UNAVAILABLE, Case

__all__ = [
    "UNAVAILABLE",
    "AnomalyDetector",
    "Case",
    "FeatureSelector",
    "FetchError",
    "InputError",
    "InputWarning",
    "OpportunisticClassifier",
    "OpportunisticRegressor",
    "Price",
    "Stream",
    "load",
    "use_compilation_cache",
]

# Importing JAX takes seconds, which `ol-jax --help` should not wait for.
_LAZY = {
    "AnomalyDetector": "ol_jax.estimator.detector",
    "Case": "ol_jax.live.case",
    "FeatureSelector": "ol_jax.estimator.selector",
    "FetchError": "ol_jax.live.acquire",
    "OpportunisticClassifier": "ol_jax.estimator.classifier",
    "OpportunisticRegressor": "ol_jax.estimator.regressor",
    "Price": "ol_jax.data.prices",
    "Stream": "ol_jax.estimator.stream",
    "UNAVAILABLE": "ol_jax.live.case",
    "load": "ol_jax.estimator.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'ol_jax' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
