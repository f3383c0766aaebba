"""A function of one sample as a `jax.export` file, for any number of rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax

from ol_jax.core.backend import compiling_for
from ol_jax.export.step import Arrays, Shapes

PLATFORMS = ("cpu", "cuda", "tpu")
FRAMES = "jax_traceback_in_locations_limit"


def to_stablehlo(function: Callable[[Arrays], Arrays], inputs: Shapes) -> bytes:
    return serialized(jax.vmap(function), for_any_rows(inputs))


def for_any_rows(inputs: Shapes) -> Shapes:
    rows = jax.export.symbolic_shape("rows")
    return {name: jax.ShapeDtypeStruct((*rows, *one.shape), one.dtype) for name, one in inputs.items()}


def serialized(function: Callable[..., Arrays], *arguments: Any, vjp_order: int = 0) -> bytes:
    """With a `vjp_order` of 1, the file also holds the function's gradient."""
    # The gradient is traced last, outside any context that the function itself opens.
    with jax.default_matmul_precision("float32"), compiling_for("cpu"), _without_source_paths():
        exported = jax.export.export(jax.jit(function), platforms=PLATFORMS)(*arguments)
        return bytes(exported.serialize(vjp_order))


@contextmanager
def _without_source_paths() -> Iterator[None]:
    """JAX would note where each operation was written, and so this machine's folders."""
    frames = getattr(jax.config, FRAMES)
    jax.config.update(FRAMES, 0)
    try:
        yield
    finally:
        jax.config.update(FRAMES, frames)
