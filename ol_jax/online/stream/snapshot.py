"""A stream's whole state as one NPZ file of arrays and JSON. `docs/streams.md` gives the format."""

import json
import zipfile
from dataclasses import dataclass, field, replace
from typing import IO, Any

import numpy as np
from pydantic import TypeAdapter

from ol_jax.core.arrays import DamagedArrays, filled, flatten, under
from ol_jax.errors import InputError
from ol_jax.inference.user_code import UserCode
from ol_jax.online.stream.control import Recency
from ol_jax.online.stream.process import Progress, StreamLoop
from ol_jax.online.stream.terms import StreamConfig
from ol_jax.storage.migrations import runs as old
from ol_jax.storage.packing import pack, unpack, upgraded

FORMAT = 2


@dataclass(frozen=True)
class Snapshot:
    format: int
    terms: StreamConfig
    progress: Progress
    keeper: dict[str, Any] = field(default_factory=dict)
    """What the code that feeds the stream must remember with it."""


_ADAPTER = TypeAdapter(Snapshot)


def write_snapshot(
    file: IO[bytes], process: StreamLoop, keeper: dict[str, Any], *, rows: bool = True
) -> None:
    """With no `rows`, the file holds no sample at all, and the stream in it can take no late labels."""
    process = process if rows else process.finished()
    text = _ADAPTER.dump_json(Snapshot(FORMAT, process.terms, process.progress, keeper))
    arrays = {"stream": np.frombuffer(text, np.uint8)}
    if process.learner is not None:
        arrays |= pack(process.learner.model)
        arrays |= flatten({"learning": process.learner.states, "recency": vars(process.recency)})
    np.savez(file, allow_pickle=False, **arrays)


def read_snapshot(file: IO[bytes], source: str, code: UserCode) -> tuple[StreamLoop, dict[str, Any]]:
    try:
        arrays = dict(np.load(file, allow_pickle=False))
        text = arrays["stream"].tobytes()
        if (version := json.loads(text)["format"]) > FORMAT:
            raise InputError(f"{source} has format {version}, from a later ol_jax than this. Upgrade ol_jax.")
        snapshot = _ADAPTER.validate_json(text)
        terms = replace(snapshot.terms, settings=old.settings(snapshot.terms.settings))
        process = StreamLoop(terms, unpack(arrays, code.method) if "manifest" in arrays else None, code)
        process.progress = snapshot.progress
        if process.learner is not None:
            # What a method has begun to remember since the file was written starts anew.
            new = process.learner.states
            process.learner.states = filled(new, flatten(new) | under("learning", upgraded(arrays)))
            process.recency = Recency(**{name: arrays[f"recency-{name}"] for name in vars(process.recency)})
    except InputError:
        raise
    except (DamagedArrays, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{source} is damaged, or is not a saved stream. Restore it from a copy.") from error
    return process, snapshot.keeper
