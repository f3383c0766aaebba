"""Writing a file so that a failure or a kill leaves the old one whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".partial"


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """A write that fails does not say of which file, or names a draft."""
    try:
        yield
    except OSError as error:
        if error.errno is None or (error.filename and PARTIAL not in str(error.filename)):
            raise
        shown = Path(*(part for part in path.parts if not part.endswith(PARTIAL)))
        raise OSError(error.errno, error.strerror, str(shown)) from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    if path.exists() and not path.is_file():  # A pipe or a device can only be written in place.
        with naming(path), path.open("wb") as file:
            yield file
        return
    target = path.resolve()
    partial = target.with_name(f".{target.name}{PARTIAL}")
    with naming(path):
        try:
            with partial.open("wb") as file:
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def appending(path: Path) -> Iterator[BinaryIO]:
    with naming(path), path.open("ab") as file:
        yield file


def link(source: Path | str, target: Path | str) -> None:
    """Give a file a second name or, where the disk cannot, copy it."""
    try:
        os.link(source, target)
    except OSError:
        with Path(source).open("rb") as file, replacing(Path(target)) as copy:
            shutil.copyfileobj(file, copy)


def move_in(draft: Path, folder: Path, last: str) -> None:
    """Move the entries of `draft` into `folder`, `last` at the end. Until then, `draft` stays whole."""
    for source in sorted(draft.iterdir(), key=lambda path: path.name == last):
        remove(second := folder / f".{source.name}{PARTIAL}")
        if source.is_dir():
            shutil.copytree(source, second, copy_function=link)
            remove(folder / source.name)
        else:
            link(source, second)
        second.replace(folder / source.name)
    discard(draft)


def discard(folder: Path) -> None:
    """Remove a folder so that a reader, or a kill, never finds a part of it."""
    remove(draft := folder.with_name(f".{folder.name}{PARTIAL}"))
    remove(folder.rename(draft))


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
