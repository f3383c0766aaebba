"""Reading the files of statistical packages: Stata's .dta, and SAS transport files."""

import io
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ol_jax.data.table import Cells, Table, cells_of, check_shape
from ol_jax.errors import InputError
from ol_jax.io.files import Request, decode, unless_damaged

# Reading Stata's .dta files.


def read_stata(content: bytes, request: Request) -> Table:
    """A variable is categories if each of its values has a label. Otherwise its numbers are read."""
    import pandas as pd

    with unless_damaged(request.source, "a Stata file"), warnings.catch_warnings(action="ignore"):
        frame = pd.read_stata(io.BytesIO(content), convert_categoricals=False)
        check_shape(request.source, *frame.shape)
        labelled = pd.read_stata(io.BytesIO(content)).select_dtypes("category")
    named = [name for name, cells in labelled.items() if cells.cat.categories.inferred_type == "string"]
    columns = [cells_of((labelled if name in named else frame)[name]) for name in frame]
    table = Table.from_typed(request.source, list(frame.columns), columns, request.options.decimal)
    return replace(table, categorical=tuple(map(str, named)))


# Reading SAS transport files (XPT, version 5), in which NHANES and clinical trials are published.

CARD = 80
"""The file is padded with blanks to a multiple of this many bytes."""
CELL_BREAK = b"\t\n\t"
"""Joins the cells of a column of text, so that one encoding is found for all."""
FALSE_ZERO = 16.0**-65
"""What pandas reads for 0: 5.4e-79."""
EPOCH = np.datetime64("1960-01-01", "s")
SECONDS_IN_UNIT = {
    **dict.fromkeys([b"DATE", b"DDMMYY", b"MMDDYY", b"YYMMDD", b"MONYY", b"E8601DA", b"IS8601DA"], 86_400),
    **dict.fromkeys([b"DATETIME", b"E8601DT", b"IS8601DT"], 1),
}
"""SAS stores a date as a number, and only its format says so."""


def read_xport(content: bytes, request: Request) -> Table:
    import pandas as pd

    source = request.source
    if b"LIBV8" in content[:CARD] or content.count(b"HEADER RECORD*******MEMBER ") > 1:
        raise InputError(
            f"{source} is a SAS XPT file of version 8, or has several data sets. "
            "Export one data set as version 5, or as CSV."
        )
    with unless_damaged(source, "a SAS XPT file"):
        if len(content) % CARD:
            raise EOFError("it ends early")
        reader: Any = pd.read_sas(io.BytesIO(content), format="xport", encoding=None, iterator=True)
        reader.nobs = _count_rows(content[reader.record_start :], reader.record_length)
        if not reader.nobs:
            raise InputError(f"{source} has no rows. It needs one for each sample.")
        check_shape(source, reader.nobs, len(reader.columns))
        frame = reader.read()
        fields = zip(reader.columns, reader.fields, strict=True)
        columns = [_cells(frame[name].to_numpy(), field, request) for name, field in fields]
        return Table.from_typed(source, reader.columns, columns, request.options.decimal)


def _count_rows(body: bytes, length: int) -> int:
    """pandas takes any blanks near the end for padding, and so loses rows that have blank text."""
    return -(-max(len(body.rstrip(b" ")), len(body) - CARD + 1) // length)


def _cells(values: np.ndarray, field: dict[str, Any], request: Request) -> Cells:
    if field["ntype"] == "char":
        return decode(CELL_BREAK.join(values), request.source, request.options.encoding).split(
            CELL_BREAK.decode()
        )
    values = np.where(np.abs(values) == FALSE_ZERO, 0, values)
    if seconds := SECONDS_IN_UNIT.get(field["nform"].upper()):
        return pa.array(EPOCH + (values * seconds).astype("timedelta64[s]"))
    return pa.array(values)
