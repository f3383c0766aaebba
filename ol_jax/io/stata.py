"""Reading Stata's .dta files."""

import io
import warnings
from dataclasses import replace

from ol_jax.data.table import Table, cells_of, check_shape
from ol_jax.io.files import Request, unless_damaged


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
