"""Saving a data frame in each format, as the usual programs do."""

import io
import math
import struct
from zipfile import ZipFile

import numpy as np
import openpyxl
import pandas as pd


def saved(save, *args, **kwargs):
    file = io.BytesIO()
    save(file, *args, **kwargs)
    return file.getvalue()


def grid(frame):
    return [list(frame.columns), *frame.astype(object).where(frame.notna(), None).to_numpy().tolist()]


def xlsx(rows, edit=lambda sheet: None, **sheets_before):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, content in (sheets_before | {"Data": rows}).items():
        sheet = book.create_sheet(title)
        for row in content:
            sheet.append(row)
    edit(sheet)
    return saved(book.save)


def rewritten(content, changes):
    """A ZIP file with text replaced in its members, for what other programs write and openpyxl does not."""
    original, file = ZipFile(io.BytesIO(content)), io.BytesIO()
    members = {name: original.read(name).decode() for name in original.namelist()}
    for old, new in changes.items():
        assert any(old in text for text in members.values())
        members = {name: text.replace(old, new) for name, text in members.items()}
    with ZipFile(file, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return file.getvalue()


def arrays(frame):
    return {
        name: cells.to_numpy() if cells.dtype.kind in "bifM" else cells.fillna("").to_numpy(str)
        for name, cells in frame.items()
    }


def records(frame):
    return np.rec.fromarrays(list(arrays(frame).values()), names=list(frame.columns))


def xpt(frame):
    """Version 5, after SAS's technical note TS-140."""

    def cards(content):
        return content + b" " * (-len(content) % 80)

    def header(kind, digits="0" * 30):
        return cards(f"HEADER RECORD*******{kind:8}HEADER RECORD!!!!!!!{digits}".encode())

    fields, columns = [], []
    for number, (name, cells) in enumerate(frame.items(), start=1):
        form = b"DATE" if cells.dtype.kind == "M" else b""
        if form:
            cells = (cells - pd.Timestamp("1960-01-01")).dt.days
        is_number = cells.dtype.kind in "if"
        column = [
            _ibm(cell) if is_number else cell.encode().ljust(16)
            for cell in arrays(cells.to_frame()).popitem()[1].astype(float if is_number else str)
        ]
        texts = name.encode().ljust(8), b" " * 40, form.ljust(8)
        fields.append(
            struct.pack(">4h8s40s8s", 2 - is_number, 0, len(column[0]), number, *texts).ljust(140, b"\0")
        )
        columns.append(column)
    return b"".join(
        [
            header("LIBRARY"),
            cards(b"SAS     SAS     SASLIB") + b" " * 80,
            header("MEMBER", "000000000000000001600000000140") + header("DSCRPTR"),
            cards(b"SAS     DATA    SASDATA") + b" " * 80,
            header("NAMESTR", f"{len(fields):010}" + "0" * 20) + cards(b"".join(fields)),
            header("OBS") + cards(b"".join(b"".join(row) for row in zip(*columns, strict=True))),
        ]
    )


def _ibm(number):
    if math.isnan(number) or number == 0:
        return (b"." if number else b"").ljust(8, b"\0")
    exponent = math.ceil(math.frexp(number)[1] / 4)
    return bytes([128 * bool(number < 0) + 64 + exponent]) + int(
        abs(number) * 16.0 ** (14 - exponent)
    ).to_bytes(7)
