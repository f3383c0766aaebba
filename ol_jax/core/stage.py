"""The steps of training, as the driver sees them: pure functions of rows that live on the device."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ol_jax.core.backend import Effort
from ol_jax.core.noise import Noise
from ol_jax.core.tiles import spread, take

Metrics = Mapping[str, Float[Array, ""]]
"""A step's figures for the log."""


class Batch(NamedTuple):
    """Some rows of a table."""

    cells: Float[Any, "rows features"]
    labels: Int[Any, " rows"]
    """The class or, in regression, the range of the target. -1 where there is none."""
    values: Float[Any, " rows"] | None = None
    """In regression, the target itself, standardised."""

    def take(self, index: Int[Array, "*some"]) -> "Batch":
        return jax.tree.map(lambda field: take(field, index), self)


class DeviceRows(NamedTuple):
    """A table on the device, padded to a round number of rows so that like tables share their programs."""

    rows: Batch
    weights: Float[Any, " rows"]
    """How much each row counts: its class's weight, or 0 for padding and for a row that is left out."""
    order: Int[Any, " rows"]
    """The rows that count, class after class, and shuffled within each. Those with no label come last."""
    sizes: Int[Any, " classes+1"]
    cumulative: Float[Any, " classes+1"]
    """The share of all the weight that lies in each class and those before it."""

    @property
    def starts(self) -> Int[Array, " classes+1"]:
        """Where each class begins in `order`."""
        return jnp.cumsum(self.sizes) - self.sizes

    def draw(self, noise: Noise, count: int) -> Batch:
        """Rows in proportion to their weights, with replacement."""
        kind = jnp.sum(noise.fold(0).uniform((count, 1)) >= self.cumulative[None, :-1], axis=1)
        places = take(self.starts, kind) + noise.fold(1).below(take(self.sizes, kind), (count,))
        return self.rows.take(spread(take(self.order, places)))


class Given(NamedTuple):
    """What the driver hands to each function of a `Stage`."""

    key: PRNGKeyArray
    """Differs by seed, fold, stage and step, and by nothing else. So a resumed run draws the same."""
    step: Int[Array, ""]
    """From 0, within the stage."""
    steps: Int[Array, ""]
    """How many the stage takes at the most. A schedule reads this, since a time limit may lower it."""
    train: DeviceRows
    """All training rows or, of a table that is too large for the device, a sample."""
    validation: DeviceRows
    """In a random order, so that the first ones are a sample."""
    window: DeviceRows | None
    """Of a table that is too large: rows from all of it, which the driver renews as they are used."""
    constants: Any
    """The stage's own."""

    @property
    def noise(self) -> Noise:
        return Noise.of(self.key)

    def draw(self, count: int, noise: Noise | None = None) -> Batch:
        """Training rows at random, by their weights, divided among the devices.

        A step that draws more than once gives each draw its own `noise`, such as `given.noise.fold(1)`.
        """
        return (self.window or self.train).draw(noise or self.noise, count)


class Stage(NamedTuple):
    """A part of training that runs on the device. The driver compiles its functions and loops over `step`.

    Define the functions at the top level of a module, and hand them what they need through `constants`.
    Fits whose functions are the same, and whose arrays have the same shapes, share their compiled programs.

    Attributes:
        name: names the stage's result, and the stage in logs.
        init: `init(given, *needed)` gives the first state, a pytree of arrays.
        step: `step(given, state)` gives the next state, and a dictionary of figures for the log.
        steps: how many steps to take, unless `done` or the time limit ends them sooner.
        finish: `finish(given, state)` gives the result, from the state after any step. Default: the state.
        done: `done(state)` says that no more steps are needed, as in early stopping.
        needs: the earlier stages whose results `init` takes. `"name.field"` takes one field of a result,
            and None stands for itself.
        constants: any pytree of arrays, which comes back as `given.constants`.
        rows: how many rows a step draws. A table that is too large for the device is read at this pace.
        share: the stage's weight when a time limit is divided. At 0, it is never cut short.
        scheduled: whether a step depends on `given.steps`. A time limit then settles that beforehand.
        arrange: `arrange(state)` marks the parts of a state to divide among devices. Default: none.
        efforts: how hard a CPU's compiler is to work on `init`, `step` and `finish`.
    """

    name: str
    init: Callable[..., Any]
    step: Callable[[Given, Any], tuple[Any, Metrics]] | None = None
    steps: int = 0
    finish: Callable[[Given, Any], Any] | None = None
    done: Callable[[Any], Any] | None = None
    needs: tuple[str | None, ...] = ()
    constants: Any = None
    rows: int = 256
    share: float = 1.0
    scheduled: bool = False
    arrange: Callable[[Any], Any] | None = None
    efforts: tuple[Effort, Effort, Effort] = ("usual", "most", "usual")


class HostStage(NamedTuple):
    """A part of training that JAX cannot run. It runs in a thread, beside the stages that do not need it.

    Attributes:
        name: names its result.
        run: `run(given, go_on, *needed)` gives the result. It calls `go_on()` before each of its own steps,
            and finishes with what it has once that is false.
        blank: a result with the right structure and, in what later stages need, the right shapes. Without
            one, the result is in no checkpoint, and a resumed run works it out again.

    The others are as in `Stage`.
    """

    name: str
    run: Callable[..., Any]
    blank: Any = None
    needs: tuple[str | None, ...] = ()
    constants: Any = None
    rows: int = 0
    share: float = 1.0


def round_up(count: int, least: int = 64) -> int:
    """To a multiple of `least`, and by at most an eighth beyond that."""
    return max(count + -count % max(2 ** (int(count).bit_length() - 4), least), least)
