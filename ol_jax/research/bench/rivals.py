"""The baselines in PyTorch, which is optional."""

import importlib
from collections.abc import Callable

from ol_jax.research.bench.machine import on_cpu
from ol_jax.research.bench.timing import Rate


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
