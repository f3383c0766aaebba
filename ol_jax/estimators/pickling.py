"""What keeps a pickle readable when the code changes: a format number, and no module paths."""

import copyreg
from typing import Any, TypeVar

from ol_jax.data.prices import Price
from ol_jax.errors import InputError
from ol_jax.methods.custom import Custom
from ol_jax.online.fetching import UNAVAILABLE
from ol_jax.storage.migrations.pickles import upgraded

FORMAT, FORMAT_KEY = 1, "_ol_jax_format"
"""Of the attributes in a pickle. A model or a stream among them has a format of its own."""

Attributes = dict[str, Any]
Named = TypeVar("Named")


def public(named: Named) -> Named:
    """Pickles will call it `ol_jax.NAME`, which holds wherever its file moves."""
    named.__module__ = "ol_jax"
    return named


def with_format(state: Attributes) -> Attributes:
    return state | {FORMAT_KEY: FORMAT}


def in_present_format(state: Attributes) -> Attributes:
    """The attributes of any pickle, without its format number."""
    if FORMAT_KEY not in state:
        return upgraded(state)
    if (version := state[FORMAT_KEY]) > FORMAT:
        raise InputError(f"The pickle has format {version}, from a later ol_jax than this. Upgrade ol_jax.")
    return {name: value for name, value in state.items() if name != FORMAT_KEY}


# An estimator's parameters hold the first two, and what `acquire` has bought holds the last.
public(Price)
public(Custom)
copyreg.pickle(type(public(UNAVAILABLE)), lambda _: "UNAVAILABLE")
