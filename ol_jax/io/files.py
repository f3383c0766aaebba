"""What every reader starts from: the request, and a file's unpacked bytes or its text."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import unicodedata
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import chardet

from ol_jax.data import roles
from ol_jax.data.names import loose, match
from ol_jax.data.schema import TableOptions
from ol_jax.data.spelling import decimal_mark
from ol_jax.data.table import Table
from ol_jax.errors import InputError, InputWarning, warn

MAX_BYTES = 4 * 10**9
MAX_EXPANSION, ALWAYS_UNPACKED = 500, 10**8
"""How many times larger a file may grow when unpacked, once it is past that many bytes."""
BLOCK_BYTES = 2**24
DECOMPRESSORS: dict[bytes, Any] = {rb"\x1f\x8b": gzip.open, rb"BZh\d1AY": bz2.open, rb"\xfd7zXZ": lzma.open}
ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be cp1252"
"""Those that are recognised. Given a free choice, the detector misreads short files."""


@dataclass(frozen=True)
class Request:
    """What a reader is told of the table that is wanted from it."""

    source: str
    """The file, for messages."""
    options: TableOptions
    features: Sequence[str] = ()
    """The columns of a model that is already trained."""
    needs_target: bool = True
    every_row: bool = False
    """Whether a row with nothing in it counts, as it must where the answers are to line up with the rows."""
    categories: Collection[str] = ()
    """Those of a trained model. A row that has one is a sample."""

    def __post_init__(self) -> None:
        if self.options.decimal not in (None, ".", ","):
            raise InputError(f"--decimal {self.options.decimal!r} cannot be used. Give '.' or ','.")

    @property
    def expected(self) -> list[str]:
        """Every column that is known by name. They tell the header from any titles above it."""
        return [*roles.set_aside(self.options), *self.options.categorical, *self.features]

    def counts_empty_rows(self, columns: Collection[str]) -> bool:
        """Where rows have ids, the answers go by those, and a row without even an id is no sample."""
        return self.every_row and not (self.options.id and match([self.options.id], columns))

    def decimal_hint(self, table: Table, default: str | None) -> str | None:
        """From the columns that are read as values. An id, or a column that is left out, has no say."""
        unused = match([*self.options.drop, *filter(None, [self.options.id])], table.columns).values()
        used = match([*self.features, self.options.target or ""], table.columns).values()
        names = {*(used if self.features and used else table.columns)} - {*unused}
        return decimal_mark([table.columns[name] for name in names], default)

    @property
    def trained_indices(self) -> list[int]:
        """Those of the columns x0, x1... that a trained model has, as features or set aside."""
        numbered = (name for name in self.expected if self.features and re.fullmatch(r"x[0-9]{1,5}", name))
        return [int(name[1:]) for name in numbered]

    @property
    def names_but_target(self) -> list[str]:
        return [name for name in self.options.names if loose(name) != loose(self.options.target or "")]

    @property
    def label_name(self) -> str:
        """For formats that keep the label apart: `y`, unless --names lists the target."""
        is_listed = len(self.names_but_target) < len(self.options.names)
        return self.options.target if self.options.target and is_listed else "y"


def read_bytes(path: Path) -> bytes:
    """The contents of a file, unpacked."""
    try:
        check_size(str(path), path.stat().st_size)
        with path.open("rb") as file:
            return join_blocks(read_blocks(file, str(path), BLOCK_BYTES), str(path))
    except FileNotFoundError:
        raise InputError(f"There is no file {path}. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Name a file in it.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error}. Check that it is whole and readable.") from None


def read_blocks(file: io.BufferedReader, source: str, size: int, *, live: bool = False) -> Iterator[bytes]:
    """The unpacked bytes, in blocks of `size` or, if `live`, of as much of that as has arrived."""
    head = file.peek(8)
    reader = next((unpack(file) for start, unpack in DECOMPRESSORS.items() if re.match(start, head)), file)
    try:
        while block := (reader.read1 if live else reader.read)(size):
            if file.seekable():
                check_growth(source, reader.tell(), file.tell())
            yield block
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{source} cannot be read: {error}. Check that it is whole and readable.") from None


def join_blocks(blocks: Iterable[bytes], source: str) -> bytes:
    content = io.BytesIO()
    for block in blocks:
        content.write(block)
        check_size(source, content.tell())
    return content.getvalue()


def check_size(source: str, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{source} holds more than the limit of {MAX_BYTES:,} bytes. Use fewer rows.")


def check_growth(source: str, unpacked: int, packed: int) -> None:
    if unpacked > max(ALWAYS_UNPACKED, MAX_EXPANSION * packed):
        raise InputError(
            f"{source} unpacks to more than the limit of {MAX_EXPANSION} times its size. "
            "If it is a real table, save it without compression."
        )


def read_text(path: Path) -> str:
    return decode(read_bytes(path), str(path))


def decode(content: bytes, source: str, encoding: str | None = None) -> str:
    return clean_text("".join(decode_blocks(iter([content]), source, encoding)))


def decode_blocks(blocks: Iterator[bytes], source: str, encoding: str | None) -> Iterator[str]:
    """The text of each block, with every line end as a line feed. The first block tells the encoding."""
    head = next(blocks, b"")
    known = ENCODINGS.split()
    found = chardet.detect(head, max_bytes=MAX_BYTES, include_encodings=known, compat_names=False)["encoding"]
    codec = encoding or (found if found in known[1:] else "utf-8")  # After ASCII, other letters may follow.
    if codec == "cp1252" and not encoding:
        warn(
            f"{source} is not UTF-8, so it is read as Windows-1252. "
            "If its letters look wrong, save it as UTF-8 or set --encoding."
        )
    try:
        "".encode(codec)  # Raises for a codec that is not of text, such as bz2.
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(codec)(), translate=True)
        for block in chain([head], blocks, [b""]):
            if "\0" in (text := decoder.decode(block, final=not block)):
                raise InputError(f"{source} holds NUL characters, so it is not plain text. Save it as CSV.")
            yield text
    except LookupError:
        raise InputError(f"--encoding {encoding} is not known. Try utf-8, cp1252 or utf-16.") from None
    except UnicodeError as error:
        raise InputError(
            f"{source} is not text in the expected encoding ({error}). Save it as UTF-8, or set --encoding."
        ) from None


def clean_text(text: str) -> str:
    """Without a byte-order or end-of-file mark, and with accents joined to their letters."""
    return unicodedata.normalize("NFC", text.lstrip("\ufeff").rstrip("\x1a"))


@contextmanager
def unless_damaged(source: str, kind: str) -> Iterator[None]:
    """Around a library's parser, which may raise anything at all for a damaged file."""
    try:
        yield
    except (InputError, InputWarning, ImportError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(
            f"{source} starts as {kind} but cannot be read ({cause}). "
            "Check that it is whole, or save it again."
        ) from None
