"""The built-in methods, each with the type of its settings."""

from dataclasses import fields

from ol_jax.core.settings import Settings
from ol_jax.methods.auto.settings import AutoSettings, MixtureSettings
from ol_jax.methods.opportunistic.settings import OpportunisticSettings

METHODS: dict[str, type[Settings]] = {
    "auto": AutoSettings,
    "mixture": MixtureSettings,
    "opportunistic": OpportunisticSettings,
}


def method_of(settings: Settings) -> str:
    return {kind: name for name, kind in METHODS.items()}[type(settings)]


def setting_names(method: str) -> set[str]:
    return {field.name for field in fields(METHODS[method])}
