"""The methods by name. No other code outside a method's own folder names one, but the paper's research."""

import copy
from collections.abc import Collection
from dataclasses import fields
from typing import Any, cast

from ol_jax.data.names import did_you_mean, listing
from ol_jax.errors import InputError, either
from ol_jax.inference.model import Model
from ol_jax.inference.user_code import imported
from ol_jax.methods.aaco import AacoMethod
from ol_jax.methods.auto.method import Auto, MixtureMethod
from ol_jax.methods.dime import DimeMethod
from ol_jax.methods.epochs import Judge
from ol_jax.methods.flowchart.method import FlowchartMethod
from ol_jax.methods.function import FitFunction, FunctionMethod
from ol_jax.methods.gdfs import GdfsMethod
from ol_jax.methods.opportunistic.method import Opportunistic
from ol_jax.methods.protocol import Method
from ol_jax.methods.sefa import SefaMethod

MethodLike = str | Method | type[Method] | FitFunction
"""A built-in method's name, `MODULE:NAME`, or what that may name."""

_BUILT_IN = (
    Auto,
    MixtureMethod,
    Opportunistic,
    GdfsMethod,
    DimeMethod,
    SefaMethod,
    AacoMethod,
    FlowchartMethod,
)
METHODS: dict[str, Method] = {method.name: method for method in (kind() for kind in _BUILT_IN)}
DEFAULT = "auto"
SWEPT = FROM_NOTHING = "opportunistic"
"""The default of `sweep`, and the method of a stream that begins with no model."""
TAKE_STREAMS = ("auto", "mixture", FROM_NOTHING)
"""With one of these, `partial_fit` may begin with no model, by the last of them."""
PUBLISHED = ("gdfs", "dime", "sefa", "aaco")
"""Other authors' methods, which also serve as baselines."""
FLOWCHART = FlowchartMethod.name
"""It is fitted for one budget, and can be printed."""
JUDGE: Method = Judge()
"""The predictor that a comparison shares among all methods."""
RECIPES = {recipe: name for name, method in METHODS.items() for recipe in method.recipes}
"""The method of each recipe."""
USUAL_RECIPE = "tuned"


def find_method(method: MethodLike) -> Method:
    """Imports one that is named as `MODULE:NAME`."""
    if isinstance(method, str) and ":" in method:
        found = imported("method", method)
        if not isinstance(found, Method) and not callable(found):
            raise InputError(
                f"{method} is no method. Name a `Method`, a `Custom`, or a function of (key, data, settings)."
            )
        vars(named := copy.copy(find_method(found)))["name"] = method
        return named
    if isinstance(method, str):
        if method not in METHODS:
            hint = (
                did_you_mean(method, METHODS)
                or f" Choose from {listing(list(METHODS))}, or give MODULE:NAME."
            )
            raise InputError(f"There is no method {method!r}.{hint}")
        return METHODS[method]
    if isinstance(method, type) and issubclass(method, Method):
        return method()
    if not isinstance(method, Method) and not callable(method):
        raise InputError(
            f"{method!r} is no method. Give a name, a `Method`, or a function of (key, data, settings)."
        )
    return method if isinstance(method, Method) else FunctionMethod(cast(Any, method))


def stored_method(name: str, named: Collection[str], source: str) -> Method:
    """The method that a file names. One of the user's is imported only if the user has `named` it too."""
    if ":" in name and name not in named:
        again = either(f"--method {name}", f"method={name!r}, or the method itself")
        raise InputError(
            f"{source} has your own method {name}, and code is imported only when you ask. "
            f"If you trust it, add {again}."
        )
    return find_method(name)


def method_for(method: MethodLike, recipe: str | None, keys: Collection[str]) -> Method:
    """The default gives way to the one method that has the `recipe`, or that alone has all the settings."""
    found = find_method(method)
    if recipe is not None and recipe not in RECIPES:
        raise InputError(f"There is no recipe {recipe!r}. Choose from {listing(list(RECIPES))}.")
    if found.name == DEFAULT and recipe is not None:
        return METHODS[RECIPES[recipe]]
    if recipe is not None and recipe not in found.recipes:
        raise InputError(
            f"The recipe {recipe} is for the method {RECIPES[recipe]}. Leave it out, or choose that method."
        )
    if found.name == DEFAULT and not {*keys} <= setting_names(found):
        theirs = {key for key in keys if owners_of(key)}
        owners = [each for each in METHODS.values() if theirs <= setting_names(each)]
        return owners[0] if len(owners) == 1 else found
    return found


def method_of(model: Model) -> Method:
    return model.own_method or next(
        each for each in METHODS.values() if each.settings is type(model.settings)
    )


def is_own(method: Method) -> bool:
    return METHODS.get(method.name) is not method


def setting_names(method: Method) -> set[str]:
    return {field.name for field in fields(method.settings)}


def owners_of(setting: str) -> list[str]:
    return [name for name, method in METHODS.items() if setting in setting_names(method)]
