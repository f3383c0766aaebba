"""Who may ask: anyone on this machine, or else whoever has the token."""

import hashlib
import hmac
import os
import re
from ipaddress import ip_address
from pathlib import Path

from ol_jax.errors import InputError

VARIABLE = "OL_JAX_TOKEN"
_TOKEN = re.compile(rb"[!-~]{16,}")
_HOST = re.compile(r"(?:\[([^\]]*)\]|([^:]*))(?::\d*)?")


def token_for(host: str, file: Path | None) -> bytes | None:
    """The token in the `file`, or else in the environment. Only the loopback address may go without."""
    if file is None and not os.environ.get(VARIABLE):
        if is_loopback(host):
            return None
        raise InputError(
            f"Other machines could reach --host {host}, so it needs a token. Put one in ${VARIABLE} or in a "
            "--token-file."
        )
    token = (file.read_bytes() if file else os.fsencode(os.environ[VARIABLE])).strip()
    if not _TOKEN.fullmatch(token):
        raise InputError(
            f"The token in {file or '$' + VARIABLE} must be at least 16 ASCII characters, with no spaces. "
            "Make one with `openssl rand -hex 16`."
        )
    return token


def is_loopback(host: str) -> bool:
    """No name is looked up, as its owner could point it elsewhere later."""
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def names_loopback(header: bytes) -> bool:
    """Whether a Host header names this machine. A web page that points its own name here does not."""
    found = _HOST.fullmatch(header.decode("latin-1"))
    return found is not None and is_loopback(found[1] or found[2] or "")


def bears(header: bytes, token: bytes) -> bool:
    """Whether an Authorization header holds the token. Digests are compared, to hide its length too."""
    scheme, _, given = header.partition(b" ")
    digests = hashlib.sha256(given.strip()).digest(), hashlib.sha256(token).digest()
    return hmac.compare_digest(*digests) and scheme.lower() == b"bearer"
