"""Cells that a model never learned to read, and so takes as unknown.

They are a gap where training had none to learn from, and a category that it did not have. A model learns
what a priced feature's absence means from the states that have not bought it. A free one is in every state,
so training must withhold it now and then.
"""

from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Bool, Float

from ol_jax.core.encoder import Encoder
from ol_jax.core.env import State
from ol_jax.core.noise import Noise
from ol_jax.core.prices import array_module, segment_any
from ol_jax.data.schema import UNSEEN

WITHHELD_SHARE = 0.15
"""Of the training states, those that may lack free features."""


class Readable(NamedTuple):
    """What training has taught of each feature."""

    gap: Bool[Any, " #features"]
    unseen: Bool[Any, " features"]
    """True of a number, for which `UNSEEN` is a value like any other, and of a lone category's absence."""

    @staticmethod
    def of(encoder: Encoder, features: int) -> "Readable":
        is_gap_flag = (encoder.if_empty > 0) & (encoder.high == 0)
        is_second_category = encoder.is_category & (encoder.offset > 0)
        return Readable(
            segment_any(is_gap_flag, encoder.feature, features),
            ~segment_any(is_second_category, encoder.feature, features),
        )

    def __call__(self, cells: Float[Any, "*rows features"]) -> Bool[Any, "*rows features"]:
        xp = array_module(cells, self.gap)
        gap, unseen = (xp.broadcast_to(each, cells.shape) for each in self)
        return (gap | ~xp.isnan(cells)) & (unseen | (cells != UNSEEN))


def as_read(encoder: Encoder, state: State) -> State:
    """The state without the cells that a model with this encoder cannot read."""
    return state._replace(known=state.known & Readable.of(encoder, len(state.known))(state.cells))


def blind_to_new_gaps(encoder: Encoder, features: int) -> Encoder:
    """A gap that has no flag of its own leaves every input at 0, as an unknown cell does."""
    own = jax.device_get(encoder)
    return encoder._replace(
        if_empty=jax.device_put(own.if_empty * Readable.of(own, features).gap[own.feature])
    )


def withheld(noise: Noise, rows: int, columns: int) -> Bool[Array, "rows columns"]:
    """What training states lack of what they would always have: mostly nothing, and else from one to all."""
    density = 1 - noise.fold(0).uniform((rows, 1)) / WITHHELD_SHARE
    return noise.fold(1).uniform((rows, columns)) < density
