"""All that depends on the kind of device: compiler options, the precision of products, loop or `vmap`."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial, wraps
from typing import Any, Generic, Literal, TypeVar

import jax
import jaxlib

In = TypeVar("In")
Out = TypeVar("Out")
Effort = Literal["least", "little", "usual", "most"]
"""How hard a CPU's compiler works on a program.

"least" takes a fifth of the usual time, and leaves all but matrix products unvectorised. "little" takes half,
for programs that are compiled side by side. "most" takes a third longer, and runs up to a tenth faster.
"""

CPU_OPTIONS = {
    # YNNPACK is kept to matrix products. In JAX 0.10 its reductions make a softmax 15 times slower.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    # It would split each sum into three kernels, and compiling takes its time by the kernel.
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
    "xla_cpu_copy_insertion_use_region_analysis": True,  # Or a loop copies what its inner loop only reads.
    "xla_cpu_prefer_vector_width": 512,
}

_PLAIN_LOOPS = {"xla_cpu_use_fusion_emitters": False} if jaxlib.__version__.startswith("0.10.") else {}
"""XLA's older way to write a kernel compiles in half the time, and runs the default's stages no slower."""
_AHEAD = _PLAIN_LOOPS | {"xla_cpu_parallel_codegen_split_count": 1}
EFFORTS: dict[Effort, dict[str, Any]] = {
    "least": _AHEAD | {"xla_backend_optimization_level": 0},
    "little": _AHEAD | {"xla_backend_optimization_level": 1},
    "usual": {"xla_backend_optimization_level": 1},
    "most": {},
}

compiling_for = jax.make_user_context()
"""`with compiling_for("gpu")` traces the programs that a GPU would run, whatever device is at hand."""


def platform() -> str:
    return compiling_for.value or jax.default_backend()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def is_old_gpu() -> bool:
    """NVIDIA's GPUs multiply in bfloat16, and run Triton's kernels, from compute capability 8 on."""
    return str(getattr(jax.local_devices()[0], "compute_capability", "")).startswith(("5.", "6.", "7."))


def matmul_precision(precision: str) -> AbstractContextManager[None]:
    """Left alone, a GPU would multiply in TF32 and a TPU in bfloat16. Sums are in float32 either way."""
    is_halved = precision == "bfloat16" and not is_old_gpu()
    return jax.default_matmul_precision("BF16_BF16_F32" if is_halved else "float32")


def _not_set_by_user(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in os.environ.get("XLA_FLAGS", "")}


class Program(Generic[Out]):
    """`jax.jit` with this project's compiler options, and with products in float32 unless it says otherwise.

    JAX takes compiler options only for an outermost function, so one program cannot call another.
    """

    def __init__(self, function: Callable[..., Out], effort: Effort = "usual", **options: Any) -> None:
        @wraps(function)
        def traced(*args: Any, **kwargs: Any) -> Out:
            with matmul_precision("float32"):
                return function(*args, **kwargs)

        jit = partial(jax.jit, traced, **options)
        self._on_cpu, self._on_accelerator = (
            jit(compiler_options=_not_set_by_user(CPU_OPTIONS | EFFORTS[effort])),
            jit(),
        )

    @property
    def jitted(self) -> Any:
        return self._on_cpu if platform() == "cpu" else self._on_accelerator

    def __call__(self, *args: Any, **kwargs: Any) -> Out:
        return self.jitted(*args, **kwargs)


@jax.tree_util.register_pytree_node_class
class Packed(Generic[In]):
    """A pytree, flattened once. Walking Flax's modules takes longer than a small program runs."""

    def __init__(self, leaves: Sequence[Any], structure: Any) -> None:
        self._leaves, self._structure = leaves, structure

    @staticmethod
    def of(tree: Out) -> "Packed[Out]":
        return Packed(*jax.tree.flatten(jax.device_put(tree)))

    @property
    def tree(self) -> In:
        return self._structure.unflatten(self._leaves)

    def tree_flatten(self) -> tuple[Sequence[Any], Any]:
        return self._leaves, self._structure

    @classmethod
    def tree_unflatten(cls, structure: Any, leaves: Sequence[Any]) -> "Packed[In]":
        return cls(leaves, structure)


def map_stacked(function: Callable[[In], Out], stacked: In) -> Out:
    """`vmap`, which launches each kernel once; or on a CPU a loop, whose plain products stay in cache."""
    return jax.lax.map(function, stacked) if platform() == "cpu" else jax.vmap(function)(stacked)
