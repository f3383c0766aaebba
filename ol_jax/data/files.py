"""From a path to text: compression, encodings, and the formats that are not text."""

import bz2
import gzip
import json
import lzma
import re
import unicodedata
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path

from ol_jax.errors import InputError, InputWarning

DECOMPRESSORS: dict[bytes, Callable[[bytes], bytes]] = {
    rb"\x1f\x8b": gzip.decompress,
    rb"BZh\d1AY": bz2.decompress,
    rb"\xfd7zXZ": lzma.decompress,
}
OTHER_FORMATS = {
    rb"PAR1\x15": "a Parquet file",
    rb"ARROW1\x00": "an Arrow file",
    rb"PK\x03\x04": "an xlsx, ods, NPZ or other ZIP file",
    rb"\xd0\xcf\x11\xe0": "an xls workbook",
    rb"\x93NUMPY": "a NumPy file",
    rb"\x89HDF": "an HDF5 file",
    rb"HEADER RECORD\*": "a SAS XPT file",
    rb"SQLite format": "an SQLite database",
    rb"%PDF-": "a PDF file",
    rb"(?i)\s*<(\?xml|!doctype|html|table)": "an HTML or XML file",
    rb"[-+.\d]+ (qid:\d+ )?\d+:[-.\d]+ \d+:[-.\d]+\s": "an SVMlight file",
    rb"(?i)(%.*\n|\s)*@relation": "an ARFF file",
}
"""Known by how they start, since a file's name may say anything."""


def read_bytes(path: Path) -> bytes:
    """The contents of a file, decompressed."""
    try:
        content = path.read_bytes()
        for signature, decompress in DECOMPRESSORS.items():
            if re.match(signature, content):
                return decompress(content)
    except FileNotFoundError:
        raise InputError(f"There is no file {path}. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Name a file in it.") from None
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path} cannot be read: {error}. Check that it is whole and readable.") from None
    return content


def read_text(path: Path, encoding: str | None = None) -> str:
    content = read_bytes(path)
    for signature, kind in OTHER_FORMATS.items():
        if re.match(signature, content[:4096]):
            raise InputError(f"{path} is {kind}, which cannot be read. Save it as CSV.")
    try:
        # The json module's detector knows UTF-8, -16 and -32, with or without a byte-order mark.
        text = content.decode(encoding or json.detect_encoding(content))
    except LookupError:
        raise InputError(f"--encoding {encoding} is not known. Try utf-8, cp1252 or utf-16.") from None
    except UnicodeError as error:
        if encoding or b"\0" in content:
            raise InputError(
                f"{path} is not text in the expected encoding ({error}). Save it as UTF-8, or set --encoding."
            ) from None
        warnings.warn(
            f"{path} is not UTF-8, so it is read as Windows-1252. "
            "If its letters look wrong, save it as UTF-8 or set --encoding.",
            InputWarning,
            stacklevel=2,
        )
        text = content.decode("cp1252", errors="backslashreplace")
    if "\0" in text:
        raise InputError(f"{path} holds NUL characters, so it is not plain text. Save it as CSV.")
    # An accent may be stored with its letter or after it; names and labels must match either way.
    return unicodedata.normalize("NFC", text.lstrip("\ufeff").rstrip("\x1a"))
