"""Certainty under `torch.compile`: a baseline for `ol-jax bench certainty`."""

from collections.abc import Iterable
from dataclasses import replace

import torch

from ol_jax.methods.opportunistic.recipes import PaperNet
from ol_jax.research.bench.timing import Rate, best, measure
from ol_jax.research.bench.torch_algorithm1 import TorchNetworks, finish


@torch.no_grad()
def compiled_rate(
    net: PaperNet, sizes: Iterable[int], samples: int, precision: str, repeats: int, device: str
) -> Rate:
    """States a second at the best of `sizes`, each compiled for its own shape, in our precision."""
    dtype = getattr(torch, precision)
    certainty = torch.compile(TorchNetworks(*net).to(device, dtype).certainty, dynamic=False, fullgraph=True)

    def rate(size: int) -> Rate:
        inputs = torch.randn(size, net.features, device=device, dtype=dtype)
        if device == "cuda":
            torch.cuda.reset_peak_memory_stats()
        found = measure(lambda: certainty(inputs, samples), size, repeats, finish)
        return replace(found, memory_mb=torch.cuda.max_memory_allocated() / 1e6 if device == "cuda" else None)

    return best([rate(size) for size in sizes])
