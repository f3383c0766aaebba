"""What the user brings, as parts of a value model: a Flax module, a JAX function, or a policy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ol_jax.core.calibration import unweighted
from ol_jax.core.env import State
from ol_jax.core.noise import Noise
from ol_jax.core.settings import static
from ol_jax.core.task import Probs
from ol_jax.core.value_model import Gains, GainUnit, safe_log
from ol_jax.methods.masked import Cells, Mask, MaskedNetwork, logits_in

Features = Float[Array, " features"]
OwnPolicy = Callable[[State, Probs], Gains]


def _each_sample(
    function: Callable[..., Array], action_of: Int[Array, " features"], cells: Cells, mask: Mask, *more: Array
) -> Float[Array, "... outputs"]:
    """`function(values, known, ...)`. A gap is not known, and the value of what is not known is 0."""
    shown = mask @ jax.nn.one_hot(action_of, mask.shape[-1], axis=0)
    cells, shown = jnp.broadcast_arrays(cells, shown)
    known = jnp.where(jnp.isnan(cells), 0, shown).reshape(-1, cells.shape[-1])
    values = jnp.where(jnp.isnan(cells), 0, cells).reshape(known.shape) * known
    return jax.vmap(function)(values, known, *more).reshape(*cells.shape[:-1], -1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FlaxNetwork:
    """A module of one sample. Its parameters learn, and its dropout is on in training. The rest is fixed."""

    weights: nnx.State
    rest: tuple[Any, ...]
    """The leaves of its other state."""
    action_of: Int[Array, " features"]
    graph: Any = static()
    structure: Any = static()

    @classmethod
    def of(cls, module: nnx.Module, action_of: Int[Array, " features"]) -> Self:
        (module := nnx.clone(module)).eval()
        graph, weights, *rest = nnx.split(module, nnx.Param, ...)
        leaves, structure = jax.tree.flatten(rest)
        return cls(weights, tuple(leaves), action_of, graph, structure)

    def __call__(self, cells: Cells, mask: Mask, noise: Noise | None = None) -> Float[Array, "... outputs"]:
        def apply(values: Features, known: Features, key: PRNGKeyArray | None = None) -> Array:
            module = nnx.merge(self.graph, self.weights, *self.structure.unflatten(self.rest), copy=True)
            if key is not None:
                module.set_attributes(deterministic=False, raise_if_not_found=False)
                streams = (node for _, node in nnx.iter_graph(module) if isinstance(node, nnx.RngKey))
                for number, stream in enumerate(streams):
                    stream.set_value(jax.random.fold_in(key, number))
            return module(values, known)

        if noise is None or noise.dropout is None:
            return _each_sample(apply, self.action_of, cells, mask)
        count = mask.size // mask.shape[-1]
        return _each_sample(
            apply, self.action_of, cells, mask, jax.random.split(jax.random.key(noise.seed), count)
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FrozenFunction:
    """A JAX function from one sample's values, and which are known, to its class probabilities."""

    action_of: Int[Array, " features"]
    function: Callable[[Features, Features], Probs] = static()

    def __call__(self, cells: Cells, mask: Mask, noise: Noise | None = None) -> Float[Array, "... classes"]:
        return safe_log(_each_sample(self.function, self.action_of, cells, mask))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FrozenOnHost:
    """A NumPy function from rows, with NaN for what is not known, to their class probabilities."""

    action_of: Int[Array, " features"]
    function: Callable[[Any], Any] = static()
    classes: int = static()

    def __call__(self, cells: Cells, mask: Mask, noise: Noise | None = None) -> Float[Array, "... classes"]:
        seen = jnp.where(
            mask[..., self.action_of] > 0,
            jnp.broadcast_to(cells, (*mask.shape[:-1], cells.shape[-1])),
            jnp.nan,
        )
        shape = jax.ShapeDtypeStruct((*seen.shape[:-1], self.classes), jnp.float32)
        return safe_log(jax.pure_callback(self.function, shape, seen, vmap_method="broadcast_all"))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class WithPolicy:
    """Buys by the policy's scores as they are. It sees the prices and the budget in the state."""

    predictor: MaskedNetwork
    class_weights: Float[Any, " classes"]
    policy: OwnPolicy = static()

    reads_budget = reads_prices = True

    @property
    def gain_unit(self) -> GainUnit:
        return "per_cost"

    def _replace(self, predictor: MaskedNetwork) -> Self:
        return replace(self, predictor=predictor)

    def probs(self, state: State) -> Probs:
        return jax.nn.softmax(logits_in(self.predictor, state))

    def gains(self, state: State) -> Gains:
        return jnp.float32(self.policy(state, unweighted(self.probs(state), self.class_weights)))
