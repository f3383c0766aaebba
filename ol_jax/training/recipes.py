"""The two recipes. Each is a choice of settings for the one learner."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax

Choices = dict[str, Any]


class Shape(NamedTuple):
    """All that a recipe may know of the data."""

    rows: int
    features: int
    actions: int
    classes: int


Recipe = Callable[[Shape, Mapping[str, Any]], Choices]
"""Chooses every setting, given those that the user has fixed."""


class PaperNet(NamedTuple):
    features: int
    classes: int
    p_widths: tuple[int, ...]
    q_widths: tuple[int, ...]


TABLE_1 = {
    "diabetes": PaperNet(45, 3, (64, 32, 16), (64, 16, 10)),
    "ltrc": PaperNet(519, 5, (128, 32), (128, 8)),
    "mnist": PaperNet(784, 10, (512, 512, 128, 64), (512, 256, 65, 16)),
}


def default_precision() -> str:
    return "float32" if jax.default_backend() == "cpu" else "bfloat16"


def _common(given: Mapping[str, Any]) -> Choices:
    return {
        "gaps": "charged",
        "overshoot": False,
        "budget": None,
        "shared": True,
        "precision": default_precision(),
        "discount": 0.0,
        "bootstrap": given.get("discount", 0) > 0,
        "seed": 0,
    }


def paper(shape: Shape, given: Mapping[str, Any]) -> Choices:
    """Sections 3.2 and 4.1 and, where they are silent, the authors' code."""
    net = min(TABLE_1.values(), key=lambda net: abs(net.features - shape.features))
    horizon = min(given.get("horizon", shape.actions), shape.actions)
    replay_episodes = math.ceil(1000 * shape.features / horizon)
    envs = given.get("envs", min(replay_episodes // 10, 100))
    batch = given.get("batch", 512 * math.ceil(shape.features / 100))
    rows_a_transition = 128 / (1 + shape.features / 100)
    return _common(given) | {
        "reserve": False,
        "bins": 0,
        "flags": False,
        "p_widths": net.p_widths,
        "q_widths": net.q_widths,
        "dropout": 0.5,
        "q_reads_dropout": True,
        "certainty": "dropout",
        "samples": 1000,
        "predict_samples": 100,
        "reward": "l1",
        "bounded": False,
        "rounds": math.ceil(40_000 / envs),
        "envs": envs,
        "horizon": horizon,
        "balance": "weights",
        "warm_up": 0.1,
        "exploration": 0.9,
        "epsilon": 0.1,
        "replay_rounds": math.ceil(replay_episodes / envs),
        "updates": math.ceil(envs * horizon * rows_a_transition / batch),
        "batch": batch,
        "masked": 0,
        "candidates": 0,
        "mask_density": 1.0,
        "early_bias": 1.0,
        "learning_rate": 1e-3,
        "anneal": False,
        "weight_decay": 0.0,
        "target_rate": 1 - 0.999 ** (batch / 128),
    }


def tuned(shape: Shape, given: Mapping[str, Any]) -> Choices:
    return _common(given) | {
        "reserve": True,
        "bins": 8,
        "flags": True,
        "p_widths": (128, 64),
        "q_widths": (64, 64),
        "dropout": 0.2,
        "q_reads_dropout": False,
        "certainty": "softmax",
        "samples": 128,
        "predict_samples": 32,
        "reward": "kl",
        "bounded": True,
        "rounds": 100,
        "envs": 256,
        "horizon": min(shape.actions, 32),
        "balance": "none",
        "warm_up": 0.0,
        "exploration": 0.15,
        "epsilon": 0.03,
        "replay_rounds": 8,
        "updates": 20,
        "batch": 128,
        "masked": 128,
        "candidates": min(shape.actions, 16),
        "mask_density": 1.0,
        "early_bias": 2.0,
        "learning_rate": 3e-3,
        "anneal": True,
        "weight_decay": 0.05,
        "target_rate": 0.02,
    }


RECIPES: dict[str, Recipe] = {"tuned": tuned, "paper": paper}
