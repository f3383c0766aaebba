"""A folder with a model's parameters as an Orbax tree, and a differentiable step that takes them."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from ol_jax.core.encoder import Bins, Encoder
from ol_jax.core.value_model import ValueModel, gain_unit, params_of, with_params
from ol_jax.errors import InputError
from ol_jax.export.step import LARGEST, Arrays, Json, Shapes, for_any_rows, serialized, step
from ol_jax.files import PARTIAL, naming, remove
from ol_jax.folders import check_output
from ol_jax.inference.policy import PolicyParams
from ol_jax.storage import checkpoint

Tree = dict[str, Any]
"""Nested dictionaries of arrays."""

PARAMS, MANIFEST, STEP = "params", "manifest.json", "step.stablehlo"
OF_GAINS, INTERVAL = ("scores", "values"), {"low", "high"}


def write(folder: Path, policy: PolicyParams, kind: type[ValueModel], inputs: Shapes, manifest: Json) -> None:
    """`kind` is the class of the method's value model, which the policy may have wrapped in another."""
    (value_model,) = (node for node in _nodes(policy.value_model, kind).values() if isinstance(node, kind))
    weights = _weights(value_model)

    def policy_with(tree: Tree) -> PolicyParams:
        changed = _with_weights(value_model, _nodes(tree))
        return replace(policy, value_model=_swapped(policy.value_model, kind, changed))

    function = partial(_differentiable_step, policy_with)
    content = serialized(function, checkpoint.nested(weights), for_any_rows(inputs), vjp_order=1)
    added = {"gain_unit": gain_unit(value_model), "encoders": _encoders(value_model)}
    text = json.dumps(manifest | added, indent=1, allow_nan=False)
    with _replacing(folder) as draft:
        checkpoint.write(draft / PARAMS, weights)
        (draft / STEP).write_bytes(content)
        (draft / MANIFEST).write_text(f"{text}\n", encoding="utf-8")


def check_replaceable(folder: Path) -> None:
    """Refuse all but a new folder, an empty one, and one that holds an earlier export and nothing else."""
    if not folder.parent.is_dir() or (folder.exists() and not folder.is_dir()):
        raise InputError(f"{folder} cannot be written. Name a folder in one that exists.")
    check_output(folder)
    held = {path.name for path in folder.glob("*")} - {".DS_Store"}
    if held and not (held <= {PARAMS, MANIFEST, STEP} and _format_in(folder) == "orbax"):
        raise InputError(f"{folder} holds files that are not part of an Orbax export. Name another folder.")
    if Path.cwd().is_relative_to(folder.resolve()):
        raise InputError(f"{folder} cannot be replaced while you work in it. Name a new folder.")


def _format_in(folder: Path) -> str | None:
    with suppress(KeyError, OSError, TypeError, ValueError):
        return json.loads((folder / MANIFEST).read_bytes())["format"]
    return None


def _nodes(tree: Any, *whole: type) -> dict[str, Any]:
    """The leaves by their paths, joined by "-". An instance of one of the `whole` classes counts as one."""
    found = jax.tree.leaves_with_path(tree, lambda node: isinstance(node, whole))
    return {_name(path): node for path, node in found}


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="-")


def _swapped(tree: Any, kind: type, new: Any) -> Any:
    return jax.tree.map(
        lambda node: new if isinstance(node, kind) else node,
        tree,
        is_leaf=lambda node: isinstance(node, kind),
    )


def _weights(value_model: ValueModel) -> Arrays:
    """What an optimiser may change. The rest, with how cells are read, becomes part of the step."""
    nodes = _nodes(params_of(value_model), nnx.Variable, Encoder, Bins).items()
    arrays = {name: node.get_value() if isinstance(node, nnx.Variable) else node for name, node in nodes}
    return {name: array for name, array in arrays.items() if _is_weight(array)}


def _is_weight(node: Any) -> bool:
    """In a table, an infinity or a NaN is a mark. A mask that drifted from 0 would show unbought cells."""
    if not isinstance(node, jax.Array) or not jnp.issubdtype(node.dtype, jnp.floating):
        return False
    values = np.asarray(node)
    return bool(np.isfinite(values).all()) and not np.array_equal(np.unique(values), [0, 1])


def _with_weights(value_model: ValueModel, weights: Arrays) -> ValueModel:
    def fill(path: jax.tree_util.KeyPath, node: Any) -> Any:
        return jax.tree.map(lambda old: weights.get(_name(path), old), node)

    params = params_of(value_model)
    return with_params(
        value_model, jax.tree.map_with_path(fill, params, is_leaf=lambda node: isinstance(node, nnx.Variable))
    )


def _encoders(value_model: ValueModel) -> Json:
    return {
        name.replace("-", "/"): {
            field: np.nan_to_num(np.asarray(column), posinf=LARGEST, neginf=-LARGEST).tolist()
            for field, column in node._asdict().items()
        }
        for name, node in _nodes(value_model, Encoder).items()
        if isinstance(node, Encoder)
    }


def _differentiable_step(policy_with: Callable[[Tree], PolicyParams], tree: Tree, state: Arrays) -> Arrays:
    """A file's gradient passes through every output, if only as 0, and 0 times an infinity is NaN.

    So the gains get a pass of their own, where they cannot spoil the gradient of the probabilities. The
    compiler merges what the two passes share. An interval, which divides by probabilities, gets no gradient.
    """
    # Without the barrier, JAX cannot fix the number of rows if a caller's `jit` has `state` as a constant.
    state = jax.lax.optimization_barrier(jax.lax.stop_gradient(state))

    def outputs() -> Arrays:
        policy = policy_with(_with_finite_gradient(tree))
        return jax.vmap(partial(step, policy))(state)

    answers, gains = outputs(), outputs()
    fixed = {name: jax.lax.stop_gradient(answers[name]) for name in answers.keys() & INTERVAL}
    return answers | fixed | {name: gains[name] for name in OF_GAINS}


@jax.custom_vjp
def _with_finite_gradient(tree: Tree) -> Tree:
    """Where a gap in the cells leaves a derivative undefined, it is 0."""
    return tree


_with_finite_gradient.defvjp(
    lambda tree: (tree, None),
    lambda _, gradient: (jax.tree.map(lambda leaf: jnp.where(jnp.isfinite(leaf), leaf, 0), gradient),),
)


@contextmanager
def _replacing(folder: Path) -> Iterator[Path]:
    """A draft that takes the place of `folder` once it is whole. The old one is removed only after that."""
    target = folder.resolve()
    draft, old = (target.with_name(f".{target.name}.{role}{PARTIAL}") for role in ("new", "old"))
    try:
        with naming(folder):
            remove(draft)
            draft.mkdir()
            yield draft
            if target.exists():
                remove(old)
                target.rename(old)
            draft.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        remove(draft)
        remove(old)
