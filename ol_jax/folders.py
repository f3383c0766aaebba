"""Whose work a folder holds, so that no command writes over another's."""

import json
from pathlib import Path
from typing import NamedTuple

from ol_jax.errors import InputError, either
from ol_jax.files import PARTIAL

LOCK = ".lock"
NEXT = f"next{PARTIAL}"
"""Inside a run or a sweep: the work that is to replace it, until that is whole."""


class Work(NamedTuple):
    name: str
    marker: str
    """The file that says what the folder is."""
    keys: set[str]
    """Tell a marker in JSON from a file of the user's that has the same name."""
    files: tuple[str, ...]
    """Patterns of the files and folders that cannot be made again from the others."""


_MODEL = ("run.json", "config.json", "model")
_OF_TRAINING = (
    "rows.*",
    "table.json",
    "checkpoints",
    "checkpoints.json",
    "init",
    "pruned.json",
    "estimator.json",
    "evaluation.json",
    "log.jsonl",
)
_TABLES = ("results.csv", "summary.csv")
RUN = Work("run", "run.json", {"format", "schema"}, (*_MODEL, *_OF_TRAINING))
STREAM = Work("stream", "stream.npz", set(), (*_MODEL, "stream.npz", "predictions.csv", "journal-*.jsonl"))
SWEEP = Work("sweep", "sweep.json", {"base", "format"}, ("sweep.json", *_TABLES))
COMPARISON = Work("comparison", "compare.json", {"format", "methods"}, ("compare.json", "traces", *_TABLES))


def work_in(folder: Path) -> Work | None:
    """A stream's folder holds a model too. With a table, it is a run that was written over a stream.

    With neither a model nor a journal beside it, a stream's file is one that `Stream.save` wrote.
    """
    if (folder / STREAM.marker).is_file():
        if _is_marked(folder, RUN):
            return RUN if any((folder / name).exists() for name in ("rows.npz", "table.json")) else STREAM
        if any(folder.glob("journal-*.jsonl")):
            return STREAM
    return next((work for work in (RUN, SWEEP, COMPARISON) if _is_marked(folder, work)), None)


def check_folder(folder: Path, wanted: Work, replaces: bool = True, left: tuple[Path, ...] = ()) -> None:
    """Refuse a folder that holds anything but this kind of work, or what a start that failed has `left`."""
    another = either("Choose another folder with --out.", "Choose another folder.")
    if folder.is_file():
        raise InputError(f"{folder} is a file, not a folder. {another}")
    if (found := work_in(folder)) not in (None, wanted):
        assert found is not None
        raise InputError(f"{folder} holds a {found.name}, and is not a {wanted.name}. {another}")
    others = (
        own for own in folder.glob("*") if own.name != LOCK and own.suffix != PARTIAL and own not in left
    )
    if found is None and any(others):
        raise InputError(f"{folder} is not empty, and is not a {wanted.name}. {another}")
    if replaces and found and work_in(above := folder.resolve().parent.parent) == SWEEP:
        raise InputError(f"{folder} is part of the sweep in {above}. {another}")


def already_holds(folder: Path, work: Work) -> InputError:
    return InputError(
        f"{folder} already holds a {work.name}. Go on with --resume, replace it with --overwrite, "
        "or choose another folder with --out."
    )


def check_output(path: Path) -> None:
    """Refuse a file that belongs to a run, a stream, a sweep or a comparison."""
    whole = path.resolve()
    for entry in (whole, *whole.parents[:2]):
        if entry.exists() and (work := work_in(entry.parent)) and any(map(entry.match, work.files)):
            raise InputError(
                f"{path} is part of the {work.name} in {entry.parent}, and would be lost. Name another file."
            )


def _is_marked(folder: Path, work: Work) -> bool:
    try:
        return work.keys <= set(json.loads((folder / work.marker).read_bytes()))
    except (OSError, TypeError):
        return False
    except ValueError:  # A damaged run can still be replaced.
        return work == RUN
