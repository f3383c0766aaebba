"""Downloading a file into the user's cache, where it appears whole and checked or not at all."""

import logging
import os
import sys
from http import HTTPStatus
from pathlib import Path
from typing import Any

from ol_jax.datasets.addresses import Address
from ol_jax.errors import InputError
from ol_jax.io.files import read_bytes

MAY_BE_GZIPPED = (".data", ".xpt")
PATIENCE = 30
"""Seconds to wait for a host that says nothing."""
RETRIES = 3
"""After a broken connection or a fault of the host's own, with a second more between each."""


class DownloadError(Exception):
    """The message is the cause alone: the caller knows the remedy."""


class Refused(DownloadError):
    """An answer that asking again would not change."""


def cache_folder() -> Path:
    """Laid out like the data folder."""
    try:
        root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    except RuntimeError:  # A user with no home, as in some containers.
        root = Path(".cache")
    return root / "ol_jax" / "data"


def mirror() -> str:
    return os.environ.get("OL_JAX_MIRROR", "").rstrip("/")


def download(file: str, address: Address) -> Path:
    """`file` is a path under the data folder. A mirror, like that folder, may hold it gzipped."""
    if os.environ.get("OL_JAX_OFFLINE", "0") not in ("", "0"):
        raise DownloadError("OL_JAX_OFFLINE is set")
    path = cache_folder() / file
    url = f"{mirror()}/{file}" if mirror() else address.url
    print(f"Downloading {url} to {path.parent}", file=sys.stderr, flush=True)

    import pooch
    import requests

    def get(url: str, partial: str) -> None:
        try:
            pooch.HTTPDownloader(chunk_size=2**16, timeout=PATIENCE)(url, partial, None)
        except requests.HTTPError as error:
            if (status := error.response.status_code) < 500 and status != HTTPStatus.TOO_MANY_REQUESTS:
                raise Refused(f"{url} answered {status}") from None
            raise

    def save(url: str, partial: str, _: Any) -> None:
        try:
            get(url, partial)
        except Refused:
            if not mirror() or not file.endswith(MAY_BE_GZIPPED):
                raise
            get(f"{url}.gz", partial)
            try:
                Path(partial).write_bytes(read_bytes(Path(partial)))
            except InputError:
                raise DownloadError(f"{url}.gz cannot be unpacked") from None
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
