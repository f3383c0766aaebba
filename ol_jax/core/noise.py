"""Random numbers from a hash of their position, which XLA fuses into whatever reads them."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, UInt32


class Noise(NamedTuple):
    """A stream of random numbers, and the rate of dropout that goes with it.

    On a CPU, `jax.random` would take longer to draw a small network's dropout than the network takes, and
    each draw would add about ten kernels to compile.
    """

    seed: UInt32[ArrayLike, ""]
    dropout: Float[ArrayLike, ""] | None = None
    """None on validation rows."""

    @staticmethod
    def of(key: PRNGKeyArray) -> "Noise":
        words = jax.random.key_data(key)
        return Noise(_mixed(_mixed(words[0]) + words[1]))

    def fold(self, number: Int[ArrayLike, ""]) -> "Noise":
        """Another stream for each `number`."""
        return self._replace(seed=_mixed(self.seed + jnp.uint32(number + 1) * jnp.uint32(0x9E3779B9)))

    def uniform(self, shape: tuple[int, ...]) -> Float[Array, "*shape"]:
        """Strictly between 0 and 1."""
        return (jnp.float32(jnp.int32(self._bits(shape) >> 9)) + 0.5) / 2**23

    def below(self, ends: Int[ArrayLike, "*#shape"], shape: tuple[int, ...]) -> Int[Array, "*shape"]:
        """Whole numbers from 0 up to, but not including, `ends`."""
        return jnp.int32(self._bits(shape) % jnp.uint32(jnp.maximum(ends, 1)))

    def thinned(self, units: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """`units` under dropout."""
        if self.dropout is None:
            return units
        return jnp.where(self.uniform(units.shape) > self.dropout, units * (1 / (1 - self.dropout)), 0)

    def _bits(self, shape: tuple[int, ...]) -> UInt32[Array, "*shape"]:
        return _mixed(jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape) + self.seed)


def _mixed(bits: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """The last step of MurmurHash3."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
