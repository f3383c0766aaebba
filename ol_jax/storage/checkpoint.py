"""Named arrays as an Orbax checkpoint, which plain `orbax.checkpoint.v1.load` gives as nested dictionaries.

Each process has Orbax write its part to a draft of its own. The leader gathers the parts, adds the checksum
of every file, reads it all back and renames it. Processes meet in the key-value store of `jax.distributed`,
not at Orbax's barriers, so that no device is involved and a failure in one reaches the others at once.
"""

import functools
import hashlib
import itertools
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tensorstore
from jax._src.distributed import global_state
from jaxtyping import Shaped

from ol_jax.core.arrays import Arrays, DamagedArrays
from ol_jax.errors import InputError
from ol_jax.files import PARTIAL, naming, remove

Leaves = Mapping[str, Shaped[np.ndarray | jax.Array, "..."]]

CHECKSUMS = "_SHA256"
PATIENCE_MS = 20 * 60 * 1000
"""How long one process waits for another's part."""

# One thread, so that checkpoints appear in the order in which they were started.
_writer = ThreadPoolExecutor(1, thread_name_prefix="checkpoint")
_meetings = itertools.count()


def start_writing(folder: Path, arrays: Leaves, together: bool = False) -> Future[None]:
    """Write in the background. `folder` appears only once it has been read back whole.

    Args:
        folder: Where to write. It must not exist.
        arrays: Named by their paths, joined by "-". NumPy's are copied; JAX's must not be donated later.
        together: Every process of the job makes this call, in the same order, and writes its own shards.
            Process 0 writes the arrays that are not sharded. If there are others, all must share the disk.

    Returns:
        A future to wait for before the program ends. It fails with an `OSError` or an `InputError` that names
        `folder`, and under `together` does so in every process.
    """
    leaves = {name: leaf if isinstance(leaf, jax.Array) else np.array(leaf) for name, leaf in arrays.items()}
    meeting = f"ol_jax/checkpoint/{next(_meetings)}" if together and jax.process_count() > 1 else None
    return _writer.submit(_write, folder, folder.absolute(), leaves, meeting)


def write(folder: Path, arrays: Leaves, together: bool = False) -> None:
    """`start_writing`, and wait until it is done."""
    start_writing(folder, arrays, together).result()


def read(folder: Path) -> Arrays:
    """The arrays that were written, in this process alone.

    The bytes that passed their checksums go to TensorStore, Orbax's own store, through memory. So no path is
    parsed, and a command that only loads a model does not wait for Orbax to be imported.

    Raises:
        DamagedArrays: A file is missing or has changed.
    """
    context = tensorstore.Context()
    files = tensorstore.KvStore.open("memory://", context=context).result()
    try:
        for name, checksum in json.loads((folder / CHECKSUMS).read_bytes()).items():
            files[name] = content = (folder / name).read_bytes()
            if hashlib.sha256(content).hexdigest() != checksum:
                raise DamagedArrays("its checksum does not match")
        reading = {}
        for entry in json.loads(files["_METADATA"])["tree_metadata"].values():
            if not entry["value_metadata"]["skip_deserialize"]:
                keys = [part["key"] for part in entry["key_metadata"]]
                spec = {"driver": "zarr", "kvstore": {"driver": "memory", "path": ".".join(keys)}}
                store = tensorstore.open(spec | {"fill_missing_data_reads": False}, context=context)
                reading["-".join(keys)] = store.result().read()
        return {name: array.result() for name, array in reading.items()}
    except (AttributeError, FileNotFoundError, KeyError, NotADirectoryError, ValueError) as error:
        raise DamagedArrays("its files cannot be read") from error


def nested(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The tree that is on disk: `{"a-b": x}` gives `{"a": {"b": x}}`."""
    tree: dict[str, Any] = {}
    for name, leaf in sorted(arrays.items()):
        *parents, last = name.split("-")
        branch = tree
        for parent in parents:
            if not isinstance(branch := branch.setdefault(parent, {}), dict):
                raise ValueError(f"the name {name} goes on from that of another array")
        branch[last] = leaf
    return tree or {"empty": None}  # Orbax refuses a tree with no key.


def _write(shown: Path, folder: Path, arrays: Leaves, meeting: str | None) -> None:
    me, count = (jax.process_index(), jax.process_count()) if meeting else (0, 1)
    drafts = [folder.with_name(f".{folder.name}.{process}{PARTIAL}") for process in range(count)]
    parts = [draft / "part" for draft in drafts]
    shards = {
        name: leaf
        for name, leaf in arrays.items()
        if isinstance(leaf, jax.Array) and leaf.size and not leaf.is_fully_replicated
    }
    try:
        with _reporting(shown, meeting, me):
            if not meeting and not all(leaf.is_fully_addressable for leaf in shards.values()):
                raise ValueError("other processes hold some of its shards, and all must write together")
            if me == 0:
                _save(parts[0], {name: np.asarray(arrays[name]) for name in arrays.keys() - shards} | shards)
                _hear(meeting, range(1, count))
                _gather(parts if shards else parts[:1])
                _verify(parts[0], arrays)
                parts[0].rename(folder)
                _sync(folder.parent)
            elif shards:
                _save(parts[me], shards)
        if me != 0:
            with _reporting(shown, None, me):
                _hear(meeting, [0])
    finally:
        with suppress(OSError):  # The next write of this name tries again.
            remove(drafts[me])


@contextmanager
def _reporting(folder: Path, meeting: str | None, me: int) -> Iterator[None]:
    """Make any failure name `folder`, and tell the other processes how this one fared."""
    outcome = ""
    try:
        yield
    except Exception as error:
        outcome = str(error) or repr(error)
        # TensorStore raises a ValueError, with the system's error in its text.
        found = re.search(r"\[(?:os_error_code='|Errno )(\d+)", outcome)
        if found:
            with naming(folder):
                raise OSError(int(found[1]), os.strerror(int(found[1]))) from error
        raise InputError(f"{folder} was not saved, since {outcome}.") from error
    finally:
        if meeting and global_state.client:
            global_state.client.key_value_set(f"{meeting}/{me}", outcome)


def _hear(meeting: str | None, processes: Sequence[int]) -> None:
    """Wait for these processes to report, and fail if one of them did."""
    for process in processes:
        assert global_state.client is not None
        if failure := global_state.client.blocking_key_value_get(f"{meeting}/{process}", PATIENCE_MS):
            raise RuntimeError(failure)


def _gather(parts: Sequence[Path]) -> None:
    """Move every shard into the first part, list the checksums, and flush it all to the disk."""
    whole, *others = parts
    for part in others:
        if not part.is_dir():
            raise ValueError("its arrays are sharded over processes that do not share this folder")
        for shard in list(filter(Path.is_file, part.rglob("[0-9]*"))):
            shard.replace(whole / shard.relative_to(part))
    checksums = {
        path.relative_to(whole).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in sorted(filter(Path.is_file, whole.rglob("*")))
    }
    (whole / CHECKSUMS).write_text(json.dumps(checksums))
    for path in (*whole.rglob("*"), whole):
        _sync(path)


def _verify(folder: Path, arrays: Leaves) -> None:
    """Read everything back, and compare it with the part that this process holds."""
    try:
        found = read(folder)
    except DamagedArrays as error:
        raise ValueError(f"{error} when it is read back. Check the disk") from error
    for name, leaf in arrays.items():
        shards = leaf.addressable_shards if isinstance(leaf, jax.Array) else None
        own = [(..., leaf)] if shards is None else [(shard.index, shard.data) for shard in shards]
        if any(found[name][index].tobytes() != np.asarray(data).tobytes() for index, data in own):
            raise ValueError(f"{name} differs when it is read back. Check the disk")


def _sync(path: Path) -> None:
    if os.name == "posix":  # Windows flushes no folder, and no file that is open for reading.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _save(folder: Path, arrays: Leaves) -> None:
    """Orbax writes what this process holds, and waits for no other. Its parent is emptied first."""
    remove(folder.parent)
    folder.parent.mkdir(parents=True)
    with _without_logs(), _plainly_named(folder.parent.resolve()) as parent:
        _checkpointer().save(parent / folder.name, nested(arrays))
    # Orbax only asks whether this is there. It wrote the whole path into it, which can name the user.
    (folder / "commit_success.txt").write_text("Saved")


@functools.cache
def _checkpointer() -> Any:
    import orbax.checkpoint as ocp
    from orbax.checkpoint.serialization import async_serialize

    class LeafHandler(ocp.type_handlers.NumpyHandler):
        """Marks every leaf as NumPy's, since a `jax.Array` is restored only to the devices that it came from.

        Orbax's own handlers also refuse an empty array, and write NumPy's only in process 0.
        """

        async def serialize(self, values: Sequence[Any], infos: Sequence[Any], args: Any = None) -> list:
            # Nothing reaches the disk before the commit, so a failure leaves no write under way.
            transaction = tensorstore.Transaction()
            for value, info in zip(values, infos, strict=True):
                is_sharded = isinstance(value, jax.Array)
                shard = value.sharding.shard_shape(value.shape) if is_sharded else value.shape
                chunk = tuple(max(size, 1) for size in shard)
                spec = ocp.type_handlers.get_json_tspec_write(info, False, value.shape, chunk, value.dtype)
                staged = {"context": info.ts_context, "transaction": transaction}
                if is_sharded:  # To split a replica among its holders would compile a program.
                    await async_serialize(
                        value, spec, primary_host=None, use_replica_parallel=False, **staged
                    )
                else:
                    await (await tensorstore.open(spec, create=True, **staged)).write(value)
            await transaction.commit_async()
            return []

    me, leaves = jax.process_index(), LeafHandler()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handlers = ocp.type_handlers.create_type_handler_registry((np.ndarray, leaves), (jax.Array, leaves))
    handler = ocp.PyTreeCheckpointHandler(
        use_ocdbt=False,  # Its merging takes a path for a glob pattern.
        use_zarr3=False,  # Plain Orbax warns of a checkpoint with neither OCDBT nor Zarr 2.
        multiprocessing_options=alone,
        type_handler_registry=handlers,
    )
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


@contextmanager
def _plainly_named(folder: Path) -> Iterator[Path]:
    """Orbax misreads a backslash, `**`, `gs:/` and bytes that are not UTF-8, so such a folder gets a link."""
    if not re.search(r"\\|\*\*|\w\w:/|[\ud800-\udfff]", folder.as_posix()):
        yield folder
        return
    with tempfile.TemporaryDirectory() as temporary:
        link = Path(temporary, "link")
        link.symlink_to(folder)
        yield link


@contextmanager
def _without_logs() -> Iterator[None]:
    """Drop Orbax's messages. No level or filter would do: absl first gives the root logger a handler."""
    from absl import logging

    log = logging.log

    @logging.skip_log_prefix
    def log_others(*args: Any, **kwargs: Any) -> None:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals is vars(logging):
            frame = frame.f_back
        if not frame.f_globals.get("__name__", "").startswith("orbax."):
            log(*args, **kwargs)

    logging.log = log_others
    try:
        yield
    finally:
        logging.log = log
