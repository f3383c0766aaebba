"""Reading the Orbax checkpoints in which run folders of format 1 hold their arrays."""

import json
from pathlib import Path

import numpy as np
import tensorstore


def read_checkpoint(folder: Path) -> tuple[dict[str, np.ndarray], str]:
    """The arrays, and the checksum that was saved with them.

    Orbax's own reader takes a path for a glob pattern. So the files go through memory, and no path is parsed.
    """
    context, state = tensorstore.Context(), folder / "state"
    files = tensorstore.KvStore.open("memory://", context=context).result()
    for path in filter(Path.is_file, state.rglob("*")):
        files[path.relative_to(state).as_posix()] = path.read_bytes()
    layout = json.loads((state / "_METADATA").read_bytes())

    def read(name: str) -> np.ndarray:
        store = {"driver": "ocdbt", "base": "memory://", "path": name}
        spec = {"driver": "zarr3" if layout["use_zarr3"] else "zarr", "kvstore": store}
        return tensorstore.open(spec, context=context).result().read().result()

    names = [entry["key_metadata"][0]["key"] for entry in layout["tree_metadata"].values()]
    digest = json.loads((folder / "_CHECKPOINT_METADATA").read_bytes())["custom_metadata"]["sha256"]
    return {name: read(name) for name in names}, digest
