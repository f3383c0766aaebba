"""Rows as plain numbers, for the methods that know no gaps and no categories."""

import numpy as np
from jaxtyping import Bool, Float, Int

from ol_jax.core.encoder import Encoder, encode_rows
from ol_jax.data.encoding import fit_encoder
from ol_jax.data.schema import NO_LABEL, Rows, Schema

Points = Float[np.ndarray, "rows inputs"]


class Standardiser:
    """Numbers become z-scores, and categories one-hot. A gap is the mean, with a flag beside it."""

    def __init__(self, schema: Schema, cells: Float[np.ndarray, "rows features"], open: bool = False) -> None:
        """An `open` one also shows a gap in a column that had none, and a change in one that was constant."""
        rows = Rows(cells, np.full(len(cells), NO_LABEL, np.int32), np.empty(len(cells)))
        bought = np.ones(cells.shape, bool) if open else None
        self.encoder = fit_encoder(schema, rows, np.ones(len(cells)), 0, 0, False, True, bought)
        self.feature: Int[np.ndarray, " inputs"] = np.asarray(self.encoder.feature)
        self.is_flag: Bool[np.ndarray, " inputs"] = np.asarray(self.encoder.if_empty) > 0

    def __call__(self, cells: Float[np.ndarray, "rows features"]) -> Points:
        return standardised(self.encoder, cells)


def standardised(encoder: Encoder, cells: Float[np.ndarray, "rows features"]) -> Points:
    return np.asarray(encode_rows(encoder, cells, np.ones(cells.shape[1], bool)), np.float64)
