"""Choosing a reader by what a file holds, since its name may say anything."""

import io
import re
from collections.abc import Callable
from zipfile import ZipFile

from ol_jax.data.limits import check_bytes
from ol_jax.data.table import Table
from ol_jax.errors import InputError
from ol_jax.io.arrays import read_npy, read_npz
from ol_jax.io.delimited import parse_table
from ol_jax.io.files import decode, unless_damaged
from ol_jax.io.parquet import read_parquet
from ol_jax.io.request import Request
from ol_jax.io.svmlight import is_svmlight, parse_svmlight
from ol_jax.io.xport import read_xport

Reader = Callable[[bytes, Request], Table]


def _read_zip(content: bytes, request: Request) -> Table:
    with unless_damaged(request.source, "an xlsx, NPZ or other ZIP file"):
        members = {member.filename: member.file_size for member in ZipFile(io.BytesIO(content)).infolist()}
    check_bytes(request.source, sum(members.values()), len(content))
    if "xl/workbook.xml" in members:
        from ol_jax.io.workbook import read_workbook  # openpyxl is slow to import.

        return read_workbook(content, request)
    if members and all(name.endswith(".npy") for name in members):
        return read_npz(content, request)
    raise InputError(
        f"{request.source} is a ZIP file, but neither xlsx nor NPZ. "
        "Unpack it or, if it is a spreadsheet (ods, xlsb, Numbers), save it as xlsx or CSV."
    )


READERS: dict[bytes, Reader] = {
    rb"PAR1\x15": read_parquet,
    rb"PK\x03\x04": _read_zip,
    rb"\x93NUMPY": read_npy,
    rb"HEADER RECORD\*": read_xport,
}
"""The formats that are not text, by how they start."""


def binary_reader(content: bytes) -> Reader | None:
    return next((reader for signature, reader in READERS.items() if re.match(signature, content)), None)


def check_decimal(request: Request) -> None:
    if request.options.decimal not in (None, ".", ","):
        raise InputError(f"--decimal {request.options.decimal!r} cannot be used. Give '.' or ','.")


def parse(content: bytes, request: Request) -> Table:
    check_decimal(request)
    if reader := binary_reader(content):
        return reader(content, request)
    text = decode(content, request.source, request.options.encoding)
    if is_svmlight(text):
        return parse_svmlight(text, request)
    return parse_table(
        text, request.source, request.options, request.expected, needs_target=request.needs_target
    )
