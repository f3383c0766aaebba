"""Random tables of the paper's shapes, and the optional baselines that run on them."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ol_jax.data.dataset import Dataset
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import Feature, Rows, Schema, TableOptions
from ol_jax.inference.model import Model
from ol_jax.methods.opportunistic.method import Opportunistic
from ol_jax.methods.opportunistic.recipes import TABLE_1
from ol_jax.research.bench.timing import Rate, on_cpu
from ol_jax.training.devices import Devices, first_devices
from ol_jax.training.fits import Fit
from ol_jax.training.programs import Group
from ol_jax.training.resolve import resolve, shape_of

# Random tables of the paper's shapes. Speed does not depend on the values.

ROWS = 2048
CPU_ENVS = {"mnist": 8}
"""The recipe's own round of 100 MNIST episodes takes minutes on a CPU."""
STEADY = {"warm_up": 0, "random_stops": False, "rounds": 10**6}
"""Every episode buys every feature, every update teaches Q, and the run does not end."""


def paper_rounds(net: str, seeds: int = 1, devices: int = 1, **overrides: Any) -> Group:
    """The recipe's stage, begun for each seed. An override of None is left to the recipe."""
    given = {"envs": CPU_ENVS[net]} if on_cpu() and net in CPU_ENVS else {}
    given |= {key: value for key, value in overrides.items() if value is not None}
    dataset, placed = random_dataset(net), first_devices(devices, local=True)
    settings = resolve("paper", shape_of(dataset), STEADY | given)
    group = rounds_of(dataset, [replace(settings, seed=seed) for seed in range(seeds)], placed)
    group.start()
    return group


def rounds_of(dataset: Dataset, settings: Sequence[Any], devices: Devices) -> Group:
    cache: dict[Any, Any] = {}
    members = [
        member for own in settings for member in Fit(dataset, Opportunistic(), own, cache=cache).members
    ]
    return Group(members, 0, settings[0].rounds, devices)


def untrained_model(dataset: Dataset, settings: Any) -> Model:
    fit = Fit(dataset, Opportunistic(), settings)
    return fit.model_so_far([{"rounds": member.stages[0].constants[1]} for member in fit.members])


def tuned_model(net: str) -> tuple[Model, Rows]:
    dataset = random_dataset(net)
    return untrained_model(dataset, resolve("tuned", shape_of(dataset))), dataset.test


def random_dataset(net: str) -> Dataset:
    features, classes = TABLE_1[net].features, TABLE_1[net].classes
    rng = np.random.default_rng(0)
    cells = rng.standard_normal((ROWS, features), np.float32)
    rows = Rows(cells, rng.integers(classes, size=ROWS, dtype=np.int32), np.arange(ROWS).astype(str))
    schema = Schema(
        tuple(Feature(f"x{n}") for n in range(features)), tuple(map(str, range(classes))), TableOptions()
    )
    return Dataset(schema, PriceList.flat(schema.names), rows, rows, rows)


# The baselines in PyTorch, which is optional.


def try_torch(measured: Callable[[str], Rate], wanted: bool) -> Rate | str:
    """The rate on the kind of device that JAX uses, or the reason why there is none."""
    if not wanted:
        return "add --torch to run it"
    try:
        torch = importlib.import_module("torch")
    except (ImportError, OSError) as error:
        return f"PyTorch cannot be imported ({error}); install the `torch` extra"
    if not on_cpu() and not torch.cuda.is_available():
        return "this build of PyTorch cannot use the accelerator"
    try:
        return measured("cpu" if on_cpu() else "cuda")
    except RuntimeError as error:  # Such as no C++ compiler, or no memory left.
        return "PyTorch failed: " + str(error).partition("\n")[0]


def parted(outcomes: dict[str, Rate | str]) -> tuple[dict[str, Rate], dict[str, str]]:
    """Those that were measured, and the reasons for the others."""
    rates = {name: each for name, each in outcomes.items() if isinstance(each, Rate)}
    return rates, {name: each for name, each in outcomes.items() if isinstance(each, str)}
