"""Learn which feature to buy next, and when to stop."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ol_jax.errors import InputError, InputWarning

if TYPE_CHECKING:
    from ol_jax.model.folder import load

__all__ = ["InputError", "InputWarning", "load"]

# Importing JAX takes seconds, which `ol-jax --help` should not wait for.
_LAZY = {"load": "ol_jax.model.folder"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'ol_jax' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
