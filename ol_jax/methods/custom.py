"""A method made of the user's own parts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ol_jax.core import env
from ol_jax.core.arrays import filled, rebuilt, under
from ol_jax.core.calibration import unweighted
from ol_jax.core.env import State
from ol_jax.core.noise import Noise
from ol_jax.core.settings import static
from ol_jax.core.task import Probs
from ol_jax.core.value_model import Gains, GainUnit, safe_log
from ol_jax.data.names import listing
from ol_jax.data.prices import PriceList
from ol_jax.data.schema import Schema
from ol_jax.errors import InputError
from ol_jax.inference.model import env_params
from ol_jax.io.labels import class_names, kind_of_text, typed_label
from ol_jax.methods.dime import DimeMethod
from ol_jax.methods.epochs import EpochMethod, Objective, new_chooser, new_mlp
from ol_jax.methods.gdfs import GdfsMethod
from ol_jax.methods.masked import Cells, Mask, MaskedNetwork, Mlp, logits_in
from ol_jax.methods.protocol import Problem, Stored

# What the user brings, as parts of a value model: a Flax module, a JAX function, or a policy.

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


# The method that trains them.


@dataclass(frozen=True, eq=False)
class Custom(EpochMethod):
    """A method with parts of your own. Whatever you leave out is a network of two layers.

    Modules and functions take one sample, as `(values, known)`: its raw cells, with 0 for those that are not
    known, and 1 for each that is.

    Args:
        p: a Flax NNX module that gives a logit for each class. A copy of it is trained.
        frozen: in place of `p`, a predictor that stays as it is. Either a JAX function that gives the class
            probabilities, or a fitted scikit-learn or LightGBM classifier that accepts NaN.
        q: a module that gives a number for each action. A copy of it learns what to buy.
        policy: in place of `q`, a JAX function of `(state, probs)` that scores each action.
        method: how `q` is trained, and whose settings hold.

    Example:
        >>> from sklearn.ensemble import HistGradientBoostingClassifier
        >>> trees = HistGradientBoostingClassifier(max_iter=5).fit(X[["bmi", "glucose"]], y)
        >>> model = OpportunisticClassifier(method=Custom(frozen=trees))
    """

    p: nnx.Module | None = None
    q: nnx.Module | None = None
    frozen: Any = None
    policy: OwnPolicy | None = None
    method: Literal["dime", "gdfs"] = "dime"

    def __post_init__(self) -> None:
        for first, second, job in (("p", "frozen", "predict"), ("q", "policy", "choose what to buy")):
            if getattr(self, first) is not None and getattr(self, second) is not None:
                raise InputError(f"{first} and {second} would both {job}. Give one of them.")
            if not isinstance(getattr(self, first), nnx.Module | None):
                raise InputError(
                    f"{first} must be an instance of a flax.nnx.Module, not {getattr(self, first)!r}."
                )
        if self.method not in ("dime", "gdfs"):
            raise InputError(f"Parts of your own are trained by 'dime' or 'gdfs', not by {self.method!r}.")
        if self.method == "gdfs" and _is_on_host(self.frozen):
            raise InputError("GDFS needs the predictor's gradients, which this one cannot give. Use 'dime'.")

    def __deepcopy__(self, memo: dict[int, Any]) -> "Custom":
        """Nothing changes it, and scikit-learn's `clone` would copy a large model for each fold."""
        return self

    @cached_property
    def name(self) -> str:
        return "ol_jax:Custom"

    @property
    def settings(self) -> Any:  # type: ignore[override]
        return self._base.settings

    @property
    def runs_on_host(self) -> bool:
        return _is_on_host(self.frozen)

    def objectives(self, problem: Problem) -> Sequence[Objective]:
        return () if self.policy else self._base.objectives(problem)

    def untrained_model(self, problem: Problem) -> Any:
        dataset, settings = problem.dataset, problem.settings
        if dataset.prices.more:
            raise InputError("A part of your own is given a mask of bundles, so bundles must not overlap.")
        if self.frozen is not None and settings.balance != "none":
            raise InputError("A frozen predictor cannot be balanced. Weigh the classes when you fit it.")
        predictor, chooser = self._parts(dataset.schema, dataset.prices)
        actions, cells = len(dataset.prices.actions), problem.taught.cells[:2]
        sample = cells[0], np.ones(actions, np.float32)
        if isinstance(predictor, FrozenOnHost):
            FittedClassifier(self.frozen, dataset.schema).check(cells)
        if predictor is not None:
            _check("frozen" if self.p is None else "p", problem.classes, "class", predictor, *sample)
        if chooser is not None:
            _check("q", actions, "action", chooser, *sample)
        if self.policy is not None:
            state = jax.eval_shape(
                lambda own: env.reset(env_params(dataset.prices, settings), own, 0), cells[0]
            )
            _check("policy", actions, "action", self.policy, state, np.ones(problem.classes, np.float32))
        predictor = predictor or new_mlp(problem, problem.classes)
        if self.policy is not None:
            return WithPolicy(predictor, problem.class_weights, self.policy)
        return self._base.model_type(predictor, chooser or new_chooser(problem))

    def restore(self, stored: Stored) -> Any:
        """The user's parts get their stored weights. The others are all arrays."""

        def part(name: str, own: MaskedNetwork | None) -> MaskedNetwork:
            return (
                rebuilt(Mlp, under(name, stored.arrays))
                if own is None
                else filled(own, under(name, stored.arrays))
            )

        parts, kind = self._parts(stored.schema, stored.prices), self._base.model_type
        if self.policy is not None:
            return WithPolicy(part("predictor", parts[0]), stored.arrays["class_weights"], self.policy)
        return kind(*map(part, kind._fields, parts))

    @property
    def _base(self) -> EpochMethod:
        return GdfsMethod() if self.method == "gdfs" else DimeMethod()

    def _parts(self, schema: Schema, prices: PriceList) -> tuple[MaskedNetwork | None, MaskedNetwork | None]:
        """The user's predictor and chooser."""
        action_of = prices.arrays().action_of
        chooser = None if self.q is None else FlaxNetwork.of(self.q, action_of)
        if self.p is None and self.frozen is None:
            return None, chooser
        schema.require_classes("A predictor of your own", "Bring only q or a policy.")
        if self.p is not None:
            return FlaxNetwork.of(self.p, action_of), chooser
        if not _is_on_host(self.frozen):
            return FrozenFunction(action_of, self.frozen), chooser
        return FrozenOnHost(action_of, FittedClassifier(self.frozen, schema), len(schema.classes)), chooser


@dataclass(frozen=True, eq=False)
class FittedClassifier:
    """Hands cells to a scikit-learn classifier, or a LightGBM `Booster`, as the table that they came from."""

    estimator: Any
    schema: Schema

    def __eq__(self, other: object) -> bool:
        """Equal ones share their compiled programs."""
        return (
            isinstance(other, FittedClassifier)
            and other.estimator is self.estimator
            and other.schema == self.schema
        )

    def __hash__(self) -> int:
        return id(self.estimator)

    def __call__(self, cells: Float[np.ndarray, "*rows features"]) -> Float[np.ndarray, "*rows classes"]:
        estimator, table = self.estimator, self._table(np.asarray(cells).reshape(-1, cells.shape[-1]))
        probs = np.asarray(getattr(estimator, "predict_proba", estimator.predict)(table), np.float32)
        probs = np.stack([1 - probs, probs], 1) if probs.ndim == 1 else probs
        return probs[:, [*map(self._classes.index, self.schema.classes)]].reshape(*cells.shape[:-1], -1)

    def check(self, cells: Float[np.ndarray, "rows features"]) -> None:
        """What it raised during training would come from deep inside a compiled program."""
        if not hasattr(self.estimator, "predict_proba") and not hasattr(self.estimator, "feature_name"):
            raise InputError("frozen gives no probabilities. It needs `predict_proba`, or to be a Booster.")
        if sorted(self._classes) != sorted(self.schema.classes):
            raise InputError(
                f"frozen has the classes {listing(self._classes)}, and y has {listing(self.schema.classes)}."
            )
        try:
            self(np.concatenate([cells, np.full_like(cells, np.nan)]))
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"frozen raised {type(error).__name__}: {cause} It must be fitted, on the columns of X, and "
                "accept NaN for what is not bought. Put an imputer before it if it does not."
            ) from error

    @property
    def _classes(self) -> list[str]:
        """A `Booster` knows its classes only by their number."""
        return [*class_names(getattr(self.estimator, "classes_", self.schema.classes))]

    def _table(self, cells: Float[np.ndarray, "rows features"]) -> Any:
        columns: dict[str, Any] = {}
        for feature, column in zip(self.schema.features, cells.T, strict=True):
            columns[feature.name] = np.float64(column) + feature.origin if feature.origin else column
            if (categories := feature.categories) is not None:
                values = [typed_label(text, kind_of_text(categories)) for text in categories]
                column = pd.Categorical.from_codes(
                    np.nan_to_num(column, nan=-1).astype(int), pd.Index(values)
                )
                is_coded = kind_of_text(categories) != "text" and not self._wants_categoricals
                columns[feature.name] = np.asarray(column.astype(object), float) if is_coded else column
        frame, names = pd.DataFrame(columns), self._names
        if names is None:
            return frame.to_numpy()
        spelled = {name.replace(" ", "_"): name for name in columns}  # As LightGBM spells them.
        return frame[[name if name in frame else spelled[name] for name in names]]

    @property
    def _booster(self) -> Any:
        return getattr(self.estimator, "booster_", self.estimator)

    @property
    def _names(self) -> list[str] | None:
        """None if it was fitted on an array."""
        if hasattr(self._booster, "feature_name"):
            return None if (names := self._booster.feature_name())[0] == "Column_0" else names
        return [*self.estimator.feature_names_in_] if hasattr(self.estimator, "feature_names_in_") else None

    @property
    def _wants_categoricals(self) -> bool:
        return any(
            not isinstance(each[0], str) for each in getattr(self._booster, "pandas_categorical", None) or ()
        )


def _is_on_host(frozen: Any) -> bool:
    return hasattr(frozen, "predict")


def _check(name: str, size: int, unit: str, function: Callable[..., Any], *arguments: Any) -> None:
    try:
        shape = jax.eval_shape(lambda *given: function(*given), *arguments).shape
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{name} raised {type(error).__name__}: {cause} It runs under jax.jit, on one sample."
        ) from error
    if shape != (size,):
        raise InputError(f"{name} gives the shape {shape}. It must give a number for each {unit}: ({size},).")
