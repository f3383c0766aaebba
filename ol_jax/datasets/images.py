"""Handwritten digits as tables, with a feature for each pixel, from 0 (blank) to 1."""

import struct
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int, UInt8

from ol_jax.data.schema import TableOptions
from ol_jax.data.table import Table
from ol_jax.datasets.source import Source, locate
from ol_jax.errors import InputError
from ol_jax.io.files import read_bytes

OPTIONS = TableOptions(target="digit")


def digits(data_dir: Path | None) -> Source:
    from sklearn.datasets import load_digits

    bundled = load_digits()
    return Source(_pixel_table("digits", bundled.images / 16, bundled.target), OPTIONS)


def mnist(data_dir: Path | None) -> Source:
    def table(part: str) -> Table:
        images = _read_idx(locate(f"mnist/{part}-images-idx3-ubyte.gz", data_dir), dimensions=3)
        labels = _read_idx(locate(f"mnist/{part}-labels-idx1-ubyte.gz", data_dir), dimensions=1)
        if len(images) != len(labels):
            raise InputError(f"MNIST's {part} files differ in length. Replace them with the originals.")
        return _pixel_table(f"mnist ({part})", images / np.float32(255), labels)

    return Source(table("train"), OPTIONS, test=table("t10k"))


def _pixel_table(
    source: str, images: Float[np.ndarray, "rows height width"], labels: Int[np.ndarray, " rows"]
) -> Table:
    pixels = {f"pixel_{y}_{x}": images[:, y, x] for y, x in np.ndindex(images.shape[1:])}
    return Table.from_arrays(source, {**pixels, "digit": labels})


def _read_idx(path: Path, dimensions: int) -> UInt8[np.ndarray, "..."]:
    content = read_bytes(path)
    header = struct.Struct(f">4x{dimensions}I")
    try:
        return np.frombuffer(content, np.uint8, offset=header.size).reshape(header.unpack_from(content))
    except (ValueError, struct.error):
        raise InputError(f"{path} is not a whole idx file. Replace it with the original.") from None
