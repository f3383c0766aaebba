"""From a path to text: compression, encodings, and the formats that cannot be read."""

import bz2
import gzip
import io
import json
import lzma
import re
import unicodedata
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ol_jax.data.limits import MAX_BYTES, check_bytes
from ol_jax.errors import InputError, InputWarning

DECOMPRESSORS: dict[bytes, Callable[[io.BytesIO], io.BufferedIOBase]] = {
    rb"\x1f\x8b": lambda packed: gzip.GzipFile(fileobj=packed),
    rb"BZh\d1AY": bz2.BZ2File,
    rb"\xfd7zXZ": lzma.LZMAFile,
}
CHUNK_BYTES = 2**24
OTHER_FORMATS = {
    rb"\x28\xb5\x2f\xfd": "a Zstandard file",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"\x00{12}\xc2\xea\x81\x60": "a sas7bdat file",
    rb"\*\*COMPRESSED\*\*": "a SAS CPORT file",
    rb"ARROW1\x00": "an Arrow file",
    rb"\xd0\xcf\x11\xe0": "an xls or password-protected workbook",
    rb"\x89HDF": "an HDF5 file",
    rb"SQLite format": "an SQLite database",
    rb"%PDF-": "a PDF file",
    rb"(?i)\s*<(\?xml|!doctype|html|table)": "an HTML or XML file",
    rb"(?i)(%.*\n|\s)*@relation": "an ARFF file",
}
"""Known by how they start, since a file's name may say anything."""


def read_bytes(path: Path) -> bytes:
    """The contents of a file, decompressed."""
    try:
        check_bytes(str(path), size := path.stat().st_size, size)
        with path.open("rb") as file:
            content = _within_limit(file, str(path), lambda: MAX_BYTES)
        for signature, decompress in DECOMPRESSORS.items():
            if re.match(signature, content):
                packed = io.BytesIO(content)
                return _within_limit(decompress(packed), str(path), packed.tell)
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"There is no file {path}. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Name a file in it.") from None
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path} cannot be read: {error}. Check that it is whole and readable.") from None
    return content


def _within_limit(file: io.BufferedIOBase, source: str, consumed: Callable[[], int]) -> bytes:
    """All of `file`. Its growth is held against the packed bytes `consumed` so far, to stop a bomb early."""
    content = io.BytesIO()
    while content.write(file.read(CHUNK_BYTES)):
        check_bytes(source, content.tell(), consumed())
    return content.getvalue()


@contextmanager
def unless_damaged(source: str, kind: str) -> Iterator[None]:
    """Around a library's parser, which may raise anything at all for a damaged file."""
    try:
        yield
    except (InputError, InputWarning, ImportError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(
            f"{source} starts as {kind} but cannot be read ({cause}). "
            "Check that it is whole, or save it again."
        ) from None


def read_text(path: Path, encoding: str | None = None) -> str:
    return decode(read_bytes(path), str(path), encoding)


def decode(content: bytes, source: str, encoding: str | None = None) -> str:
    for signature, kind in OTHER_FORMATS.items():
        if re.match(signature, content[:4096]):
            raise InputError(f"{source} is {kind}, which cannot be read. Save it as CSV.")
    try:
        # The json module's detector knows UTF-8, -16 and -32, with or without a byte-order mark.
        text = content.decode(encoding or json.detect_encoding(content))
    except LookupError:
        raise InputError(f"--encoding {encoding} is not known. Try utf-8, cp1252 or utf-16.") from None
    except UnicodeError as error:
        if encoding or b"\0" in content:
            raise InputError(
                f"{source} is not text in the expected encoding ({error}). "
                "Save it as UTF-8, or set --encoding."
            ) from None
        warnings.warn(
            f"{source} is not UTF-8, so it is read as Windows-1252. "
            "If its letters look wrong, save it as UTF-8 or set --encoding.",
            InputWarning,
            stacklevel=2,
        )
        text = content.decode("cp1252", errors="backslashreplace")
    refuse_nul(text, source)
    # An accent may be stored with its letter or after it; names and labels must match either way.
    return unicodedata.normalize("NFC", text.lstrip("\ufeff").rstrip("\x1a"))


def refuse_nul(text: str, source: str) -> None:
    if "\0" in text:
        raise InputError(f"{source} holds NUL characters, so it is not plain text. Save it as CSV.")
