"""What a data set is read from, and finding or downloading its files."""

import logging
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import Any

from ol_jax.data.addresses import ADDRESSES, Address
from ol_jax.data.chunks import Chunks
from ol_jax.data.prices import Price
from ol_jax.data.schema import TableOptions
from ol_jax.data.table import Table
from ol_jax.errors import InputError
from ol_jax.io.files import read_bytes

MAY_BE_GZIPPED = (".data", ".xpt")
TIMEOUT_SECONDS, RETRIES = 30, 3


@dataclass(frozen=True)
class Source:
    """A table, with whatever else a named data set brings along."""

    table: Table | Chunks
    options: TableOptions
    test: Table | Chunks | None = None
    prices: Sequence[Price] = ()
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Categories that a code book fixes, whichever rows are drawn for training."""
    validation: Table | Chunks | None = None

    @property
    def tables(self) -> list[Table | Chunks]:
        return [table for table in (self.table, self.validation, self.test) if table is not None]


class DownloadError(Exception):
    """pooch does not retry after one. The message is the cause alone: the caller knows the remedy."""


def data_folder(data_dir: Path | None) -> Path | None:
    folder = data_dir or os.environ.get("OL_JAX_DATA")
    return Path(folder).expanduser() if folder else None


def cache_folder() -> Path:
    """Laid out like the data folder."""
    try:
        root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    except RuntimeError:  # A user with no home, as in some containers.
        root = Path(".cache")
    return root / "ol_jax" / "data"


def mirror() -> str:
    return os.environ.get("OL_JAX_MIRROR", "").rstrip("/")


def find(file: str, data_dir: Path | None) -> Path | None:
    """A file of a named data set, in the data folder or else in the cache."""
    for place in filter(None, (data_folder(data_dir), cache_folder())):
        for name in (file, f"{file}.gz") if file.endswith(MAY_BE_GZIPPED) else (file,):
            if os.path.isfile(path := place / name):  # noqa: PTH113 (it never raises)
                return path
    return None


def locate(file: str, data_dir: Path | None) -> Path:
    """As `find`, but a file that is absent is downloaded, if its address is known."""
    if path := find(file, data_dir):
        return path
    needs = f"This data set needs the file {file}"
    place = (data_folder(data_dir) or cache_folder()) / file
    where = f"at {place}, or under another folder that --data-dir or OL_JAX_DATA names."
    if (address := ADDRESSES.get(file)) is None:
        raise InputError(f"{needs}. Put it {where} docs/datasets.md says where each data set comes from.")
    try:
        return download(file, address)
    except DownloadError as error:
        raise InputError(
            f"{needs}, which was not downloaded ({error}). Get it from {address.url} and put it {where}"
        ) from None


def download(file: str, address: Address) -> Path:
    """Into the cache, where it appears whole and checked or not at all. A mirror may hold it gzipped."""
    import pooch
    import requests

    if os.environ.get("OL_JAX_OFFLINE", "0") not in ("", "0"):
        raise DownloadError("OL_JAX_OFFLINE is set")
    path = cache_folder() / file
    url = f"{mirror()}/{file}" if mirror() else address.url
    print(f"Downloading {url} to {path.parent}", file=sys.stderr, flush=True)

    def save(asked: str, partial: str, _: Any) -> None:
        try:
            pooch.HTTPDownloader(chunk_size=2**16, timeout=TIMEOUT_SECONDS)(asked, partial, None)
            if asked != url:
                Path(partial).write_bytes(read_bytes(Path(partial)))
        except requests.HTTPError as error:
            if (status := error.response.status_code) >= 500 or status == HTTPStatus.TOO_MANY_REQUESTS:
                raise
            if not (mirror() and asked.endswith(MAY_BE_GZIPPED)):
                raise DownloadError(f"{asked} answered {status}") from None
            save(f"{url}.gz", partial, None)
        except InputError:
            raise DownloadError(f"{asked} cannot be unpacked") from None
        if address.checksums and pooch.file_hash(partial) not in address.checksums:
            raise DownloadError(f"what {url} sent has the wrong checksum")
        if not Path(partial).read_bytes().startswith(address.signature):
            raise DownloadError(f"what {url} sent is another kind of file")

    pooch.get_logger().setLevel(logging.WARNING)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        files = pooch.Pooch(path.parent, "", {path.name: None}, {path.name: url}, retry_if_failed=RETRIES)
        files.fetch(path.name, downloader=save)
    except requests.HTTPError as error:
        raise DownloadError(f"{url} answered {getattr(error.response, 'status_code', error)}") from None
    except requests.RequestException as error:
        raise DownloadError(f"no whole answer came from {url}: {type(error).__name__}") from None
    except OSError as error:
        raise DownloadError(f"{error}; XDG_CACHE_HOME moves the cache") from None
    return path
