"""The interface between a method and training, as `ValueModel` is for inference."""

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Bool, Float, Int, PRNGKeyArray

from ol_jax.core.arrays import Arrays, rebuilt
from ol_jax.core.averaged import Averaged
from ol_jax.core.encoder import Encoder
from ol_jax.core.prices import Prices
from ol_jax.core.settings import Settings
from ol_jax.core.stage import HostStage, Stage
from ol_jax.core.value_model import ValueModel
from ol_jax.data.dataset import Dataset
from ol_jax.data.encoding import fit_encoder
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import Rows, Schema
from ol_jax.errors import InputError
from ol_jax.inference.model import Model
from ol_jax.inference.user_code import NO_CODE, UserCode
from ol_jax.preprocessing.imbalance import class_weights

Result = TypeVar("Result")
Fitted = Mapping[str, Any]
"""The result of each stage, by its name."""

DEFAULTS: dict[str, Any] = {
    "gaps": "charged",
    "overshoot": False,
    "overhead": 0.0,
    "stakes": False,
    "budget": None,
    "balance": "none",
    "calibrate": True,
    "seed": 0,
}
"""Of the settings that all methods share."""
STREAM_ROUND = 16
"""A stream learns after this many labels."""


class Diverged(InputError):
    """The weights are no longer finite."""

    def __init__(self) -> None:
        super().__init__(
            "Training diverged. Lower learning_rate in the settings, and check that no part of your own "
            "gives NaN."
        )


class Shape(NamedTuple):
    """All that a method may know of the data when it chooses its settings."""

    class_sizes: tuple[int, ...]
    """The training rows of each class."""
    features: int
    actions: int
    grouped: bool = False
    """Whether rows belong together, as a patient's do. Folds would part them."""
    streamed: bool = False
    regression: bool = False
    """Whether the classes are ranges of a number."""
    free: int = 0
    """The actions that cost nothing, and so are never bought."""
    shuffled: bool = False
    """Whether the validation rows are a random part of the table, which could as well be trained on."""


@dataclass(frozen=True, eq=False)
class Problem:
    """One learner's task. A run has one for each fold.

    Args:
        dataset: the whole table, with its schema and prices.
        settings: of the method's own type.
        train: the training rows, with any that SMOTE has made. `given.train` holds the same.
        weights: how much each of them counts. A row of this learner's fold has 0.
        validation: the rows that judge this learner.
        fold: its number.
        start: the value model to go on from, under `--init` or `warm_start`.
        code: the user's own reward and stopping rule.
    """

    dataset: Dataset
    settings: Any
    train: Rows
    weights: Float[np.ndarray, " rows"]
    validation: Rows
    fold: int = 0
    start: Any = None
    code: UserCode = NO_CODE
    cache: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @property
    def features(self) -> int:
        return len(self.dataset.schema.features)

    @property
    def classes(self) -> int:
        return len(self.dataset.schema.classes)

    @cached_property
    def taught(self) -> Rows:
        """The training rows that count."""
        return self.train if self.weights.all() else self.train.take(self.weights > 0)

    @cached_property
    def class_weights(self) -> Float[np.ndarray, " classes"]:
        """How much more often than its share of the table each class is drawn."""
        sizes, settings = self.dataset.class_sizes, self.settings
        return class_weights(sizes, settings.balance, settings.ratio, self.dataset.schema.scale).astype("f4")

    @cached_property
    def balanced_weights(self) -> Float[np.ndarray, " classes"]:
        """Those by which to fit bins and inputs, which are then the same under every remedy."""
        balance = "none" if self.settings.balance == "none" else "weights"
        return class_weights(self.dataset.class_sizes, balance, scale=self.dataset.schema.scale)

    def standardised(self, values: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        """Values of a regression's target, less the mean of its training values and over their spread."""
        scale = self.dataset.schema.scale
        assert scale is not None
        centre = np.average(scale.means, weights=scale.sizes)
        squares = (scale.ranges.means - centre) ** 2 + scale.ranges.spreads**2
        spread = np.sqrt(np.average(squares, weights=scale.sizes))
        return ((values - centre) / spread).astype(np.float32)

    def rng(self, *purpose: int | str) -> np.random.Generator:
        """Random numbers on the host, such as first weights, that differ by seed, fold and purpose."""
        return np.random.default_rng([self.settings.seed, self.fold, *repr(purpose).encode()])

    def once(self, key: Hashable, work: Callable[[], Result]) -> Result:
        """`work()`, done once for all the folds and seeds that have this table and ask with this `key`."""
        if (key := (id(self.dataset.train), key)) not in self.cache:
            self.cache[key] = work()
        return self.cache[key]


class Stored(NamedTuple):
    """What a run holds of a model."""

    arrays: Arrays
    """The value model's, by their paths in its pytree, joined by hyphens."""
    schema: Schema
    prices: PriceList
    settings: Any
    encoder: Encoder
    kind: str | None = None
    """For a method of the user's, the name of the value model's class."""


class Bought(NamedTuple):
    """Labelled samples of a stream. They hold only what they paid for."""

    key: PRNGKeyArray
    prices: Prices
    cells: Float[Any, "rows features"]
    """NaN where unknown."""
    known: Bool[Any, "rows features"]
    purchases: Int[Any, "rows steps"]
    """The actions in the order bought, then -1."""
    labels: Int[Any, " rows"]


class Online(NamedTuple):
    """How a model goes on learning from a stream.

    Args:
        update: `update(constants, value_model, memory, bought)` gives the next value model and memory.
        memory: the arrays that learning needs beside the model, such as an optimiser's. A stream saves them.
        constants: any pytree that stays as it is.
        round: the samples in each update. The last before a pause may have fewer.
        epsilon: the chance that a purchase is made at random.
        weighs_classes: whether `update` applies the class weights. Otherwise a sample comes as often as
            its weight.
        without_rows: gives the memory less any samples that it holds. With none, a stream that is saved
            without rows keeps no memory.
    """

    update: Callable[[Any, Any, Any, Bought], tuple[Any, Any]]
    memory: Any = None
    constants: Any = None
    round: int = STREAM_ROUND
    epsilon: float = 0.03
    weighs_classes: bool = False
    without_rows: Callable[[Any], Any] | None = None


class StreamShape(NamedTuple):
    """All that a method may know of a stream when it chooses its settings."""

    shape: Shape
    purchases: int
    """The most that one sample can make."""
    recipe: str


class Method:
    """A way to learn a `ValueModel` from a table. `docs/new-method.md` has a whole example.

    A subclass gives `settings`, `stages` and `model`. The driver gives it the rest: compiled loops, seeds
    side by side, devices, hosts, folds, remedies for rare classes, checkpoints, the time limit, logs and
    calibration.

    Attributes:
        settings: a dataclass that extends `Settings`. Its fields are the method's `--set` keys.
        update: optional. `update(value_model, bought)` gives the value model after some labelled samples of
            a stream. It is a pure function, and the stream compiles it.
    """

    settings: type[Settings] = Settings
    update: Callable[[Any, Bought], Any] | None = None

    model_type: ClassVar[Any] = None
    """The class of a built-in method's value model."""
    recipes: ClassVar[tuple[str, ...]] = ()
    """The names that `--recipe` takes."""
    learns_unlabelled: ClassVar[bool] = False
    """Whether rows with no label are drawn too."""
    calibrates: ClassVar[bool] = False
    """Whether its own stages calibrate. Otherwise the driver fits temperatures, if the settings ask."""
    built_in: ClassVar[tuple[str, ...]] = ()
    """The settings that a trained model cannot change when it goes on learning."""
    is_its_rows: ClassVar[bool] = False
    """Whether its value model holds training rows."""

    @cached_property
    def name(self) -> str:
        """What a run calls it."""
        return f"{type(self).__module__}:{type(self).__qualname__}"

    @property
    def module(self) -> Any:
        return sys.modules[type(self).__module__]

    def stages(self, problem: Problem) -> Sequence[Stage | HostStage]:
        """The parts of training, in order."""
        raise InputError(f"The method {self.name} has no stages(problem). Give it some.")

    def model(self, problem: Problem, fitted: Fitted) -> ValueModel:
        """The value model, from NumPy copies of the stages' results.

        For a checkpoint, `fitted` lacks the stages to come, and has the present one as far as it has got.
        """
        raise InputError(f"The method {self.name} has no model(problem, fitted). Give it one.")

    def restore(self, stored: Stored) -> ValueModel:
        """The value model that a run holds.

        A named tuple of arrays, or of other such tuples, needs no more. For anything else, such as a Flax
        module, make an untrained one and let `ol_jax.core.arrays.filled` put the arrays into it.
        """
        kind = self.model_type or getattr(self.module, str(stored.kind), None)
        if not (hasattr(kind, "_fields") or is_dataclass(kind)):
            raise InputError(
                f"The method {self.name} cannot load its value model, a {stored.kind}. Make that a named "
                "tuple of arrays, at the top level of the method's module, or give the method a `restore`."
            )
        return rebuilt(kind, stored.arrays)

    def defaults(
        self, shape: Shape, given: Mapping[str, Any], recipe: str, time_limit: float | None
    ) -> dict[str, Any]:
        """The settings for data of this shape, beyond their type's own defaults and with those `given`."""
        own = {each.name for each in fields(self.settings) if hasattr(self.settings, each.name)}
        return {key: value for key, value in DEFAULTS.items() if key not in own} | dict(given)

    def encoder(self, problem: Problem) -> Encoder:
        """The cells as a network's inputs: z-scores, one-hot categories, and flags for known and empty."""
        schema, rows = problem.dataset.schema, problem.dataset.train
        return problem.once(
            "encoder", lambda: fit_encoder(schema, rows, np.ones(len(rows)), 0, 0, True, True)
        )

    def merged(self, models: Sequence[Any]) -> ValueModel:
        """One value model from those of all folds."""
        return Averaged.of(models)

    def online(self, model: Model, budget: float | None, code: UserCode) -> Online | None:
        """Override this in place of `update` where learning needs a memory of its own."""
        return self.update and Online(_Update(self.update))

    def on_stream(self, model: Model, stream: StreamShape, given: Mapping[str, Any]) -> Model:
        """A trained model with the settings that suit a stream, and those `given`."""
        shared = {each.name for each in fields(Settings)} - {"folds", "ratio"}
        if fixed := [key for key in given.keys() - shared if given[key] != getattr(model.settings, key)]:
            raise InputError(f"A trained model cannot change its {min(fixed)}. Leave that setting out.")
        return replace(model, settings=replace(model.settings, **given))

    def stream_settings(self, stream: StreamShape, given: Mapping[str, Any]) -> Settings:
        """With `untrained`, lets a stream begin with no model."""
        raise InputError(f"The method {self.name} cannot begin on a stream. Fit it to a table first.")

    def untrained(
        self,
        schema: Schema,
        prices: PriceList,
        settings: Any,
        rows: Rows,
        bought: Bool[np.ndarray, "rows features"],
    ) -> tuple[Encoder, ValueModel]:
        """From what the first samples of a stream `bought` at random."""
        raise InputError(f"The method {self.name} cannot begin on a stream. Fit it to a table first.")


@dataclass(frozen=True)
class _Update:
    """A plain `update` in the form of `Online.update`. Equal ones share a compiled program."""

    update: Callable[[Any, Bought], Any]

    def __call__(self, constants: None, model: Any, memory: None, bought: Bought) -> tuple[Any, None]:
        return self.update(model, bought), None
