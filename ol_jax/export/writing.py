"""Writes the exported step and its manifest."""

import json
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Literal

import jax

from ol_jax.errors import InputError
from ol_jax.export import orbax
from ol_jax.export.step import exported, input_shapes, manifest, step, to_stablehlo
from ol_jax.files import replacing
from ol_jax.folders import check_output
from ol_jax.inference.operating import OperatingPoint

PACKAGES = {"onnx": ("onnx", "onnxruntime"), "stablehlo": ("flatbuffers",), "orbax": ("flatbuffers",)}
"""What each format needs installed."""


def export(point: OperatingPoint, format: Literal["onnx", "stablehlo", "orbax"], path: Path) -> None:
    """Write one step of buying and predicting to `path`, and its manifest to that name plus `.json`.

    With "orbax", `path` is a folder that holds both, and the parameters that the step takes as an argument.
    An ONNX file that does not compute what JAX does is refused, and nothing is written.
    """
    check_exportable(format, path)
    model = point.model
    if getattr(model.own_method, "runs_on_host", False):
        raise InputError("The frozen predictor runs in Python, so no file can hold it. Pickle the estimator.")
    function, inputs = partial(step, exported(model)), input_shapes(model)
    described = manifest(point, format, inputs, jax.eval_shape(function, inputs))
    if format == "orbax":
        orbax.write(path, exported(model), type(model.value_model), inputs, described)
        return
    text = json.dumps(described, indent=1, allow_nan=False)
    if format == "onnx":
        from ol_jax.export.onnx.checking import check
        from ol_jax.export.onnx.translation import to_onnx

        content = to_onnx(function, inputs, {"manifest": text})
        check(content, model, described["limits"])
    else:
        content = to_stablehlo(function, inputs)
    with replacing(manifest_path(format, path)) as manifest_file, replacing(path) as file:
        manifest_file.write(f"{text}\n".encode())
        file.write(content)


def manifest_path(format: str, path: Path) -> Path:
    return path / orbax.MANIFEST if format == "orbax" else Path(f"{path}.json")


def check_exportable(format: str, path: Path) -> None:
    if format not in PACKAGES:
        raise InputError(f"There is no export format {format!r}. Choose onnx, stablehlo or orbax.")
    try:
        for package in PACKAGES[format]:
            import_module(package)
    except ImportError:
        raise InputError(
            f"Exporting to {format} needs the package {package}. "
            f"Install it with the `export` extra, or `pip install {package}`."
        ) from None
    if format == "orbax":
        orbax.check_replaceable(path)
        return
    for target in (path, manifest_path(format, path)):
        if not target.parent.is_dir() or (target.exists() and not target.is_file()):
            raise InputError(f"{target} cannot be written. Name a plain file in a folder that exists.")
        check_output(target)
