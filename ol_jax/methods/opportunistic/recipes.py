"""The two recipes. Each is a choice of settings for the one learner."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ol_jax.core.backend import is_old_gpu, platform
from ol_jax.data.names import listing
from ol_jax.errors import InputError
from ol_jax.methods.opportunistic.kernels import Workload, choose_kernel
from ol_jax.methods.opportunistic.rewards import REWARDS
from ol_jax.methods.opportunistic.settings import Kernel, OpportunisticSettings
from ol_jax.methods.protocol import Shape

Choices = dict[str, Any]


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


LARGE_ROWS = 40_000


def default_precision() -> str:
    return "float32" if platform() == "cpu" or is_old_gpu() else "bfloat16"


def _common(given: Mapping[str, Any]) -> Choices:
    return {
        "gaps": "charged",
        "overshoot": False,
        "empty_flags": True,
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
    choices = {
        **_common(given),
        "overhead": 0.0,
        "stakes": False,
        "bins": 0,
        "cuts": 0,
        "known_flags": False,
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
        "balance": "none" if shape.regression else "weights",
        "warm_up": 0.1,
        "exploration": 1.0,
        "epsilon": 0.1,
        "replay_rounds": math.ceil(replay_episodes / envs),
        "batch": batch,
        "masked": 0,
        "candidates": 0,
        "mask_density": 1.0,
        "early_bias": 1.0,
        "learning_rate": 1e-3,
        "schedule": "steps",
        "random_stops": True,
        "checks": 0,
        "calibrate": False,
        "weight_decay": 0.0,
        "sparsity": 0.0,
        "target_rate": 1 - 0.999 ** (batch / 128),
    }
    chosen = {**choices, **given, "horizon": horizon}
    transitions = envs * _mean_purchases(max(shape.actions - shape.free, 1), chosen)
    return choices | {
        "updates": math.ceil(transitions * rows_a_transition / batch),
        "kernel": given.get("kernel") or _kernel(shape, chosen),
    }


def _mean_purchases(actions: int, choices: Choices) -> float:
    """Of an episode, over a whole run. Exploration picks the stop as often as any one action on sale."""
    steps = min(choices["horizon"], actions)
    if not choices["random_stops"]:
        return steps
    fallen = (np.linspace(0, 1, 101) - choices["warm_up"]) / max(choices["exploration"], 1e-9)
    epsilons = choices["epsilon"] ** np.clip(fallen, 0, 1)
    goes_on = 1 - epsilons[:, None] / (1 + actions - np.arange(steps))
    return float(np.cumprod(goes_on, axis=1).sum(1).mean())


def _kernel(shape: Shape, choices: Choices) -> Kernel:
    if choices["certainty"] != "dropout" or shape.regression:
        return "xla"
    widths, dropout, samples = choices["p_widths"], choices["dropout"], choices["samples"]
    states = choices["envs"] * (choices["horizon"] + 1)
    return choose_kernel(
        Workload(widths, len(shape.class_sizes), dropout, samples, states, choices["precision"])
    )


def tuned(shape: Shape, given: Mapping[str, Any]) -> Choices:
    """What measured best on validation rows, scaled to the data. `BUILD_NOTES.md` gives the reasons."""
    rows = sum(shape.class_sizes)
    bins = given.get("bins", _clip(1500 // shape.features, 1, 8))
    bootstrap = given.get("discount", 0) > 0
    size = _large(shape) if rows >= LARGE_ROWS else _small(shape)
    bounded = given.get("bounded", not bootstrap and given.get("reward", "kl") in ("kl", "loss"))
    return {
        **_common(given),
        **size,
        "overhead": 1.0,
        "stakes": not bootstrap,
        "bins": bins,
        "cuts": 2,
        "known_flags": True,
        "q_reads_dropout": False,
        "certainty": "softmax",
        "samples": 128,
        "predict_samples": 32,
        "reward": "kl",
        "bounded": bounded,
        "balance": "none",
        "warm_up": 0.0,
        "exploration": 0.15,
        "epsilon": 0.03,
        "random_stops": False,
        "replay_rounds": 8,
        "candidates": 0 if bootstrap else 16,
        "mask_density": min(1.0, 200 / shape.actions),
        "early_bias": 2.0,
        "schedule": "cosine",
        "target_rate": 0.02,
        "checks": 8,
        "calibrate": True,
    }


def _small(shape: Shape) -> Choices:
    """Rows are the limit: a small learner, held back further where they are scarce."""
    rows = sum(shape.class_sizes)
    has_small_class = min(shape.class_sizes) < 100 and not shape.regression
    scarce = rows < 1000 or has_small_class
    return {
        "p_widths": (128, 64),
        "q_widths": (64, 64),
        "dropout": 0.05 if shape.regression else 0.2,
        "rounds": _clip(round(1.3 * math.sqrt(rows)), 30, 120) * _clip(shape.actions // 100, 1, 3),
        "envs": _clip(rows // 50, 128, 512),
        "horizon": 32,
        "updates": 20,
        "batch": 128,
        "masked": 128,
        "learning_rate": 3e-3,
        "sparsity": 1 / max(rows, 1) if scarce else 0.0,
        "weight_decay": 1.0 if scarce else 0.05,
    }


def _large(shape: Shape) -> Choices:
    """Time is the limit: a larger learner, for as long as the device affords."""
    on_cpu = platform() == "cpu"
    return {
        "p_widths": (256, 256) if on_cpu else (512, 512),
        "q_widths": (128, 128) if on_cpu else (512, 256),
        "dropout": 0.1 if on_cpu else 0.3,
        "rounds": 400 if on_cpu else 2000,
        "envs": _clip(50_000 // shape.features, 256, 1024) if on_cpu else 1024,
        "horizon": 50,
        "updates": 30 if on_cpu else 50,
        "batch": 256 if on_cpu else 512,
        "masked": 128 if on_cpu else 512,
        "learning_rate": 2e-3 if on_cpu else 1e-3,
        "sparsity": 0.0,
        "weight_decay": 0.05,
    }


def _clip(value: int, low: int, high: int) -> int:
    return max(low, min(value, high))


RECIPES: dict[str, Recipe] = {"tuned": tuned, "paper": paper}


def resolved(recipe: str, shape: Shape, given: Mapping[str, Any]) -> Choices:
    """The recipe's settings for data of this shape. What it derives follows those that are `given`."""
    choices = RECIPES[recipe](shape, given) | dict(given)
    for key in ("horizon", "candidates"):
        choices[key] = min(choices[key], shape.actions)
    settings = OpportunisticSettings(**choices)
    if ":" not in settings.reward and settings.reward not in REWARDS:
        raise InputError(
            f"There is no reward {settings.reward!r}. Choose from {listing(list(REWARDS))}, "
            "or set reward=module:function."
        )
    conflicts = {
        "With sharing, p_widths and q_widths need the same number of layers.": (
            settings.shared and len(settings.p_widths) != len(settings.q_widths)
        ),
        "That reward has no bound. Set bounded=false.": (
            settings.bounded and settings.reward in REWARDS and REWARDS[settings.reward].bound is None
        ),
        "A discount above 0 needs bootstrap=true.": settings.discount > 0 and not settings.bootstrap,
        "A discounted sum has no bound and no candidates. Set bounded=false and candidates=0.": (
            settings.bootstrap and (settings.bounded or settings.candidates > 0)
        ),
    }
    if conflict := next((message for message, found in conflicts.items() if found), None):
        raise InputError(conflict)
    return choices
