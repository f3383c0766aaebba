"""The certainty that training uses, beside the obvious ways to write it."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ol_jax.core.backend import Program
from ol_jax.core.task import Classification
from ol_jax.core.tiles import map_tiles
from ol_jax.methods.opportunistic.certainty import as_masks, draw_bank, tiling
from ol_jax.methods.opportunistic.kernels import Workload, choose_kernel, dropout_certainty, random_p_network
from ol_jax.methods.opportunistic.networks import PNetwork
from ol_jax.methods.opportunistic.recipes import TABLE_1, PaperNet, default_precision
from ol_jax.methods.opportunistic.settings import Kernel
from ol_jax.research.bench.problems import parted, try_torch
from ol_jax.research.bench.timing import (
    DROPOUT,
    Machine,
    Rate,
    best,
    certainty_flops,
    machine,
    measure_program,
    on_cpu,
    peak_flops_per_s,
    peak_memory_mb,
)

Inputs = Float[Array, "states inputs"]
Beliefs = Float[Array, "states classes"]


@dataclass(frozen=True)
class CertaintySpeed:
    net: str
    precision: str
    kernel: Kernel
    samples: int
    states: int
    states_per_s: float
    naive_states_per_s: float
    speedup: float
    mean_error: float
    """Of a class's probability, against float32 on the same masks."""
    peak_memory_mb: float | None
    flops_per_s: float
    peak_flops_per_s: float
    share_of_peak: float
    rates: dict[str, Rate]
    skipped: dict[str, str]
    machine: Machine


def fast(
    p_network: PNetwork,
    inputs: Inputs,
    key: PRNGKeyArray,
    samples: int,
    precision: str,
    kernel: Kernel = "xla",
) -> Beliefs:
    """A round's whole work: draw the bank, gather the weights, and evaluate every state."""
    task = Classification(p_network.rest[-1].out_features)
    bank = draw_bank(key, p_network.widths, DROPOUT, samples)
    estimate = dropout_certainty(task, p_network, bank, precision, kernel)
    return map_tiles(lambda tile: estimate(jax.vmap(p_network.first)(tile)), inputs, tiling().path_states)


def naive(p_network: PNetwork, inputs: Inputs, key: PRNGKeyArray, samples: int) -> Beliefs:
    """`vmap` over states and samples, with fresh Bernoulli masks for each, in float32."""

    def probs(inputs: Float[Array, " inputs"], key: PRNGKeyArray) -> Float[Array, " classes"]:
        keys = jax.random.split(key, len(p_network.widths))
        kept = [
            jax.random.bernoulli(key, 1 - DROPOUT, (width,))
            for key, width in zip(keys, p_network.widths, strict=True)
        ]
        masks = [jnp.where(mask, 1 / (1 - DROPOUT), 0.0) for mask in kept]
        return jax.nn.softmax(p_network(p_network.first(inputs), masks)[0])

    keys = jax.random.split(key, (len(inputs), samples))
    return jax.vmap(jax.vmap(probs, (None, 0)))(inputs, keys).mean(1)


def exact(p_network: PNetwork, inputs: Inputs, key: PRNGKeyArray, samples: int) -> Beliefs:
    """The whole network in true float32, under the masks that `fast` draws from this key."""
    all_masks = as_masks(draw_bank(key, p_network.widths, DROPOUT, samples), p_network.widths)

    def certainty(inputs: Float[Array, " inputs"]) -> Float[Array, " classes"]:
        return jax.vmap(lambda masks: jax.nn.softmax(p_network(p_network.first(inputs), masks)[0]))(
            all_masks
        ).mean(0)

    with jax.default_matmul_precision("highest"):
        return jax.lax.map(certainty, inputs)


def default_states() -> int:
    """On an accelerator, a little under a round of the paper recipe on MNIST."""
    return 2048 if on_cpu() else 65_536


def our_rate(net: PaperNet, states: int, samples: int, repeats: int, kernel: Kernel | None = None) -> Rate:
    program = Program(_ours(net, states, samples, kernel), "most").jitted
    return measure_program(program, random_problem(net, states), states, repeats)


def bench_certainty(
    name: str,
    states: int | None,
    samples: int,
    repeats: int,
    kernel: Kernel | None = None,
    torch: bool = False,
) -> CertaintySpeed:
    net, precision, states = TABLE_1[name], default_precision(), states or default_states()
    kernel = kernel or _chosen(net, states, samples)
    ours, memory = our_rate(net, states, samples, repeats, kernel), peak_memory_mb()
    sizes = sorted({min(size, states) for size in _baseline_sizes(net)})
    obvious = jax.jit(partial(naive, samples=samples))
    plain = best([measure_program(obvious, random_problem(net, size), size, repeats) for size in sizes])

    def compiled(device: str) -> Rate:
        from ol_jax.research.bench.pytorch import compiled_rate

        return compiled_rate(net, sizes, samples, precision, repeats, device)

    rates, skipped = parted({"ol_jax": ours, "naive JAX": plain, "torch.compile": try_torch(compiled, torch)})
    precision = "bfloat16" if kernel == "bfloat16" else precision
    flops, peak = ours.median * certainty_flops(net, samples), peak_flops_per_s(precision)
    return CertaintySpeed(
        net=name,
        precision=precision,
        kernel=kernel,
        samples=samples,
        states=states,
        states_per_s=ours.median,
        naive_states_per_s=plain.median,
        speedup=ours.median / plain.median,
        mean_error=_mean_error(net, min(states, 32 if on_cpu() else 1024), samples, kernel),
        peak_memory_mb=memory,
        flops_per_s=flops,
        peak_flops_per_s=peak,
        share_of_peak=flops / peak,
        rates=rates,
        skipped=skipped,
        machine=machine(),
    )


def random_problem(net: PaperNet, states: int) -> tuple[PNetwork, Inputs, PRNGKeyArray]:
    inputs = np.random.default_rng(1).standard_normal((states, net.features), np.float32)
    return jax.device_put(
        (random_p_network(net.features, net.p_widths, net.classes), inputs, jax.random.key(0))
    )


def _chosen(net: PaperNet, states: int, samples: int) -> Kernel:
    return choose_kernel(Workload(net.p_widths, net.classes, DROPOUT, samples, states, default_precision()))


def _ours(net: PaperNet, states: int, samples: int, kernel: Kernel | None) -> partial[Beliefs]:
    kernel = kernel or _chosen(net, states, samples)
    return partial(fast, samples=samples, precision=default_precision(), kernel=kernel)


def _baseline_sizes(net: PaperNet) -> tuple[int, ...]:
    """A baseline holds every sample's activations at once, so it gets the batch size that suits it."""
    if on_cpu():
        return (8, 32, 128)
    return (128, 512, 2048, 8192) if max(net.p_widths) <= 128 else (128, 512, 2048)


def _mean_error(net: PaperNet, states: int, samples: int, kernel: Kernel) -> float:
    problem = random_problem(net, states)
    found = jax.jit(_ours(net, states, samples, kernel))(*problem)
    return float(np.abs(np.subtract(found, jax.jit(partial(exact, samples=samples))(*problem))).mean())
