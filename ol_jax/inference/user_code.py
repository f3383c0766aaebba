"""A reward or a stopping rule of the user's own. Nothing here runs because a file names it."""

import importlib
import inspect
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ol_jax.core import env
from ol_jax.core.env import EnvParams
from ol_jax.core.prices import Prices
from ol_jax.core.stopping import StopRule
from ol_jax.errors import InputError, InputWarning, either
from ol_jax.inference.model import Model

Named = str | Callable[..., Any] | None
"""A function, or `module:function`."""

FORMS = {"reward": ("before", "after", "label"), "stop": ("state", "probs")}


class UserCode(NamedTuple):
    reward: Callable[..., Any] | None = None
    stop: StopRule | None = None
    method: Any = None
    """The user's own `Method`, where a stored stream needs it."""


NO_CODE = UserCode()


def user_code(reward: Named = None, stop: Named = None) -> UserCode:
    """Imports what is named. A built-in reward needs no code."""
    built_in = isinstance(reward, str) and ":" not in reward
    return UserCode(None if built_in else _function("reward", reward), _function("stop", stop))


def name_of(function: str | Callable[..., Any]) -> str:
    if isinstance(function, str):
        return function
    return f"{function.__module__}:{getattr(function, '__qualname__', type(function).__name__)}"


def with_rule(model: Model, stop: Named) -> Model:
    """A model that stops by the user's rule. One that it was trained with must be named again."""
    code = user_code(stop=stop)
    check(code, model.prices.arrays(), len(model.schema.classes))
    if (trained := model.settings.stop) and not code.stop:
        warnings.warn(
            f"This model was trained with the stopping rule {trained}, which is imported only when you ask. "
            f"To stop by it, add {either(f'--stop {trained}', f'stop={trained!r}')}.",
            InputWarning,
            stacklevel=2,
        )
    return model if code.stop is model.rule else replace(model, rule=code.stop)


def require(code: UserCode, reward: str | None, stop: str | None) -> None:
    """Settings only name code. To train with it, the user must name it too."""
    for key, name, function in (("reward", reward, code.reward), ("stop", stop, code.stop)):
        if name is not None and (key == "stop" or ":" in name) and function is None:
            raise InputError(
                f"These settings use your own {key}, {name}, and code is imported only when you ask. "
                f"If you trust it, add {either(f'--set {key}={name}', f'{key}={name!r}')}."
            )


def check(code: UserCode, prices: Prices, classes: int) -> None:
    """Trace each function once, so that a fault in it is told plainly and not from the depths of a round."""
    probs, sample = np.ones(classes, np.float32), np.zeros(len(prices.action_of), np.float32)
    if code.reward:
        _trace("reward", code.reward, "number", probs, probs, np.int32(0))
    if code.stop:
        _trace(
            "stop",
            code.stop,
            "boolean",
            jax.eval_shape(lambda: env.reset(EnvParams(prices), jnp.asarray(sample), 0)),
            probs,
        )


def _trace(key: str, function: Callable[..., Any], kind: str, *arguments: Any) -> None:
    place = f"The {key} {name_of(function)}"
    try:
        result = jax.eval_shape(lambda *given: jnp.asarray(function(*given)), *arguments)
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{place} raised {type(error).__name__}: {cause} It runs under jax.jit: write it with jax.numpy."
        ) from error
    if result.shape or (result.dtype == bool) != (kind == "boolean"):
        raise InputError(f"{place} must give one {kind}, not {result.dtype}{list(result.shape)}.")


def _function(key: str, given: Named) -> Any:
    if given is None:
        return None
    function = given if callable(given) else imported(key, str(given))
    try:
        inspect.signature(function).bind(*FORMS[key])
    except (TypeError, ValueError):
        forms = "; ".join(f"{name}= takes a function of ({', '.join(form)})" for name, form in FORMS.items())
        raise InputError(f"{name_of(given)} cannot be a {key}: {forms}.") from None
    return function


def imported(key: str, name: str) -> Any:
    module, _, attribute = name.partition(":")
    if not module or not attribute:
        raise InputError(f"{key}={name} names nothing. Write module:name.")
    # An installed command, unlike `python`, does not look in the current folder.
    sys.path.append(str(Path.cwd()))
    try:
        return getattr(importlib.import_module(module.removesuffix(".py")), attribute)
    except Exception as error:
        raise InputError(f"{key}={name} cannot be imported: {type(error).__name__}: {error}.") from error
    finally:
        sys.path.remove(str(Path.cwd()))
