"""P and Q as one network, for accelerators, where a small product costs little more than its launch.

With sharing, the two layers at each depth read the same units: Q's own, then P's. Their kernels join into
one, with zeros where P would read Q. That halves the launches.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ol_jax.core.backend import platform
from ol_jax.core.encoder import encode
from ol_jax.core.env import State
from ol_jax.core.policy import Scores
from ol_jax.methods.layers import Activations, Kernel, bias_of
from ol_jax.methods.opportunistic.agent import Agent, output, output_from
from ol_jax.methods.opportunistic.networks import Networks, Units
from ol_jax.methods.opportunistic.settings import OpportunisticSettings

TILE = 32
"""Dead units fill each layer up to a multiple of this, or XLA would pad it anew at every step."""


class JointLayer(NamedTuple):
    kernel: Kernel
    bias: Float[Array, " fan_out"]


def joined(networks: Networks) -> list[JointLayer]:
    p_network, q_network = networks.p_network, networks.q_network
    of_p = [(layer.kernel[...], bias_of(layer)) for layer in (p_network.first, *p_network.rest)]
    of_q = [(layer.kernel[...], bias_of(layer)) for layer in q_network.layers]
    of_q.append((q_network.head[...].T, q_network.head_bias[...]))
    layers: list[JointLayer] = []
    for (p, p_bias), (q, q_bias) in zip(of_p, of_q, strict=True):
        kernel = jnp.hstack([q, jnp.pad(p, [(len(q) - len(p), 0), (0, 0)])])
        dead_in, dead_out = -len(kernel) % TILE if layers else 0, -kernel.shape[1] % TILE
        bias = jnp.concatenate([q_bias, p_bias, jnp.zeros(dead_out)])
        layers.append(JointLayer(jnp.pad(kernel, [(0, dead_in), (0, dead_out)]), bias))
    return layers


def p_first_kernel(layers: Sequence[JointLayer], settings: OpportunisticSettings) -> Kernel:
    """The barrier keeps XLA from reading it out of the flat vector, which it would then have to copy."""
    own = slice(settings.q_widths[0], settings.q_widths[0] + settings.p_widths[0])
    return jax.lax.optimization_barrier(layers[0].kernel)[:, own]


def joint_outputs(
    agent: Agent,
    layers: Sequence[JointLayer],
    inputs: Float[Array, "inputs *states"],
    masks: Sequence[Float[Array, "units *states"]] | None = None,
) -> tuple[Float[Array, "outputs *states"], Float[Array, "actions *states"]]:
    """P's outputs and Q's. Q reads P's activations after their dropout `masks`."""
    actions, others = agent.prices.actions, [(0, 0)] * (inputs.ndim - 1)
    first, *rest = layers
    sums = _plus(first.bias, _forward(first.kernel, inputs))
    for depth, (q_in, q_out) in enumerate(pairwise([*agent.settings.q_widths, actions])):
        units = jax.nn.relu(sums)
        if masks is not None:
            around = q_in, len(units) - q_in - len(masks[depth])
            units *= jnp.pad(masks[depth], [around, *others], constant_values=1)
        sums = _plus(rest[depth].bias, _product(q_in, q_out, rest[depth].kernel, units))
    return sums[actions : actions + agent.task.outputs], sums[:actions]


def acting_values(agent: Agent, networks: Networks) -> Callable[[State, Sequence[Units] | None], Scores]:
    """The values of `output`, for use at many steps."""
    if platform() == "cpu" or not agent.settings.shared:
        return lambda state, masks: output(agent, networks, state, masks).gains
    layers = joined(networks)

    def values(state: State, masks: Sequence[Units] | None) -> Scores:
        inputs = encode(agent.encoder, state.cells, state.known)
        return output_from(agent, *joint_outputs(agent, layers, inputs, masks)).gains

    return values


def _forward(kernel: Kernel, units: Float[Array, "units *states"]) -> Float[Array, "fan_out *states"]:
    return (units.T @ kernel).T


_plus = jax.vmap(jnp.add)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _product(q_in: int, q_out: int, kernel: Kernel, units: Activations) -> Activations:
    return _forward(kernel, units)


def _gradients(
    q_in: int, q_out: int, saved: tuple[Kernel, Activations], of_outputs: Activations
) -> tuple[Kernel, Activations]:
    """The zeros stay zeros, and no gradient flows from Q back into P."""
    kernel, units = saved
    rows, columns = jnp.indices(kernel.shape)
    from_q, to_q = rows < q_in, columns < q_out
    return jnp.where(to_q | ~from_q, units @ of_outputs.T, 0), jnp.where(
        to_q == from_q, kernel, 0
    ) @ of_outputs


_product.defvjp(lambda q_in, q_out, kernel, units: (_forward(kernel, units), (kernel, units)), _gradients)


@jax.custom_jvp
def picked(values: Float[Array, "actions states"], actions: Int[Array, " states"]) -> Float[Array, " states"]:
    """Each state's value of its action. Unlike a gather's, the gradient fuses with what follows it."""
    return values[actions, jnp.arange(len(actions))]


picked.defjvps(
    lambda change, _, values, actions: jnp.sum(change * jax.nn.one_hot(actions, len(values), axis=0), 0), None
)
